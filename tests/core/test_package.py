"""The command line, the layers, the process-wide settings, and the examples of the manual."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from typer.testing import CliRunner

import jaxuq as uq
from jaxuq._cli import app

ROOT = Path(__file__).parents[2]
# A layer imports only from those after it. Names in one string may not import each other.
LAYERS = [
    *("__main__", "_cli", "drive", "_loading", "_calibration _identification", "_posterior", "_report", "_samplers"),
    *("_surrogates", "_designs", "_quadrature", "_data", "_models", "_distributions", "_rodas", "_runtime"),
]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


def python(code, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True, check=True).stdout


def test_imports_point_one_way():
    rank = {name: place for place, names in enumerate(LAYERS) for name in names.split()}
    for path in (ROOT / "jaxuq").rglob("*.py"):
        parts = path.relative_to(ROOT / "jaxuq").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and parts[0] != "__init__":
                assert rank[node.module.split(".")[0]] > rank[parts[0]], f"{path} imports {node.module}"


def test_every_public_name_loads_and_is_documented():
    assert [name for name in uq.__all__ if not getattr(uq, name).__doc__] == []


def test_help_does_not_load_jax():
    code = "import sys; from jaxuq._cli import app; app(['--help'], standalone_mode=False); print('jax' in sys.modules)"
    assert re.search(r"(?s)drive.*False\s*$", python(code))


def test_the_users_settings_are_kept(tmp_path):
    code = "import jaxuq, jax as j; print(j.device_count(), j.config.jax_compilation_cache_dir, j.numpy.ones(1).dtype)"
    assert python(code, JAX_NUM_CPU_DEVICES="3", JAX_COMPILATION_CACHE_DIR=str(tmp_path)).split() == [
        "3",
        str(tmp_path),
        "float64",
    ]


def test_results_are_right_when_jax_has_already_started():
    code = (
        "import jax.numpy as jnp; jnp.ones(1) + 1; import jaxuq as uq;"
        "found = uq.calibrate(lambda x: {'y': x}, {'y': [1e9 + 1]}, {'x': uq.Normal(1e9, 1)}, {'y': 1});"
        "print(found['x'].mean() - 1e9)"
    )
    assert float(python(code)) == pytest.approx(0.5, abs=0.06)


def test_small_loops_compile_to_one_kernel():
    solve = jax.jit(lambda voltage: uq.drive.steady_state(voltage)["speed"])
    assert "xla_cpu_small_call" in solve.lower(0.9).compile().as_text() or jax.__version_info__ >= (0, 12)


@pytest.mark.parametrize("simulated", [False, True])
def test_the_drive_command(data, tmp_path, simulated):
    result = CliRunner().invoke(app, ["drive", *[str(data / "runs.csv")] * (not simulated), "--out", str(tmp_path)])
    assert result.exit_code == 0
    assert "voltage.sd" in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["posterior.nc", "report.html"]
    exact = json.loads((data / "runs_posterior.json").read_text())["voltage.mean"]
    mean, room = (0.9, 3 * 0.0047) if simulated else (exact["mean"], 0.09 * exact["sd"])
    assert uq.load(tmp_path / "posterior.nc")["voltage.mean"].mean() == pytest.approx(mean, abs=room)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (None, [], "no file"),
        ("run,torque\n1,0.9\n", [], "speed"),
        ("speed\n0.9\nfast\n0.8\n", [], "fast"),
        ("speed\n", [], "no rows|empty"),
        ("speed\n0.9\n", ["--mean", "1", "0.5"], "low"),
        ("speed\n4100\n4200\n3950\n", [], "gross misfit"),
    ],
)
def test_the_drive_command_refuses_in_one_line(tmp_path, text, options, cause):
    if text:
        (tmp_path / "runs.csv").write_text(text)
    result = CliRunner().invoke(app, ["drive", str(tmp_path / "runs.csv"), "--out", str(tmp_path / "out"), *options])
    assert result.exit_code == 1
    assert re.fullmatch(f"jaxuq: .*({cause}).*\n", result.stderr)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_the_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
    assert blocks
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, str(page), "exec"), namespace)
