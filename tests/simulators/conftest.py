import importlib.util
import sys
import textwrap
import time

import numpy as np
import pytest


@pytest.fixture
def points():
    """`points(1, 2)` is the runs at a = 1 and a = 2."""
    return lambda *values: [{"a": np.float64(value)} for value in values]


@pytest.fixture
def script(tmp_path):
    """Writes a Python file, and returns the command that runs it."""

    def script(source, name="script.py"):
        (tmp_path / name).write_text(textwrap.dedent(source))
        return [sys.executable, str(tmp_path / name)]

    return script


@pytest.fixture
def module(script, monkeypatch):
    """Writes a user's module and imports it afresh."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def module(source, name="users_model"):
        spec = importlib.util.spec_from_file_location(name, script(source, f"{name}.py")[1])
        monkeypatch.setitem(sys.modules, name, loaded := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(loaded)
        return loaded

    return module


@pytest.fixture
def wait_until():
    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait_until
