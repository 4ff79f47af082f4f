import functools
import os
import subprocess

import pytest

import jaxuq as uq

SOURCE = """
import dataclasses, enum, functools, logging, re, threading
import numpy as np
from scipy.interpolate import interp1d
from scipy.stats import norm
import users_helpers

GAIN = 2.0
TABLE = np.linspace(0, 1, 5000)
CURVE = interp1d([0, 10], [0, 3])
WEAR = norm(1, 2)
NAMES = {"x", "y", "z"}
LOCK, LOG, PATTERN = threading.Lock(), logging.getLogger("model"), re.compile("a+")
UNUSED = 1

class Mode(enum.Enum):
    HOT = 1

@dataclasses.dataclass
class Motor:
    resistance: float
    @property
    def loss(self):
        return self.resistance * 7
    @staticmethod
    def drag():
        return 8

@functools.lru_cache
def helper(n):
    return n if n < 2 else helper(n - 1) + 9

def make(offset, motor):
    def model(a, b=1.5):
        from users_late import late
        with LOCK:
            LOG.debug("%s", (PATTERN, Mode.HOT, len(NAMES), a in {"p", "q", "r"}))
        parts = [GAIN * x for x in TABLE[2500:2502]]
        parts += [helper(3), motor.loss, motor.drag(), users_helpers.f(), CURVE(1), WEAR.cdf(1), late()]
        return a * b + offset + sum(parts)
    return model

model = make(0.25, Motor(0.5))
"""
FILES = {
    "users_late": "def late(): return 11",
    "users_helpers": "SCALE = 12\ndef f(): return SCALE\ndef other(): return 13",
    "users_model": SOURCE,
}


@pytest.fixture
def fingerprint(module):
    def fingerprint(old="", new=""):
        assert any(old in source for source in FILES.values())
        modules = [module(source.replace(old, new), name) for name, source in FILES.items()]
        return uq.BlackBox(modules[-1].model).fingerprint

    return fingerprint


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a * b", "a / b"),
        ("b=1.5", "b=1.6"),
        ("GAIN = 2.0", "GAIN = 2.0000000001"),
        ("0, 1, 5000", "0, 1.1, 5000"),
        ("[0, 3]", "[0, 4]"),
        ("norm(1, 2)", "norm(1, 3)"),
        ("make(0.25", "make(0.26"),
        ("Motor(0.5)", "Motor(0.6)"),
        ("* 7", "* 6"),
        ("return 8", "return 7"),
        ("+ 9", "+ 8"),
        ("return 11", "return 10"),
        ("SCALE = 12", "SCALE = 11"),
    ],
)
def test_whatever_the_function_uses_is_part_of_it(fingerprint, old, new):
    assert fingerprint(old, new) != fingerprint()


@pytest.mark.parametrize(
    ("old", "new"),
    [("UNUSED = 1", "UNUSED = 2"), ("return 13", "return 14"), ("def make", "# a comment\n\n\ndef make")],
)
def test_the_rest_of_its_file_is_not(fingerprint, old, new):
    assert fingerprint(old, new) == fingerprint()


def test_other_processes_agree(fingerprint, script):
    here = fingerprint()
    command = script("import jaxuq, users_model; print(jaxuq.BlackBox(users_model.model).fingerprint)")
    for seed in "12":
        assert subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True).strip() == here


def test_wrappers_do_not_hide_a_change():
    import jax

    def scaled(a, gain):
        return a * gain

    class Scaled:
        def __init__(self, gain):
            self.gain = gain

        def __call__(self, a):
            return a * self.gain

    makers = [
        lambda gain: functools.update_wrapper(functools.partial(scaled, gain=gain), scaled),
        lambda gain: jax.jit(lambda a: a * gain),
        lambda gain: Scaled(gain),
        lambda gain: Scaled(gain).__call__,
    ]
    for make in makers:
        first, again, other = (uq.BlackBox(make(gain)).fingerprint for gain in (1.0, 1.0, 2.0))
        assert first == again != other


def test_files_that_it_depends_on(tmp_path):
    table, code, log = (tmp_path / name for name in ("table.csv", "solver.py", "calls.log"))

    def logging_simulator(a):
        with open(log, "a") as file:
            return subprocess.call([code], stdout=file)

    def changes_with(path, box):
        before = box.fingerprint
        path.write_text(path.read_text() + "1")
        return box.fingerprint != before

    for path in (table, code, log):
        path.write_text("1")
    assert changes_with(table, uq.BlackBox(lambda a: a * float(table.read_text())))
    assert changes_with(table, uq.BlackBox(logging_simulator, files=table))
    assert changes_with(code, uq.BlackBox(logging_simulator))
    assert not changes_with(log, uq.BlackBox(logging_simulator))
