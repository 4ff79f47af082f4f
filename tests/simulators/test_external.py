"""Real programs, a real FMU and a real cluster, each started by the tests."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

import jaxuq as uq

SOLVER = """
    import subprocess, sys, time
    a = float(open("model.inp").read().split("=")[1])
    if a == -1:
        sys.exit("negative resistance")
    if a == -2:
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(1000)"])
        print(child.pid, file=sys.stderr, flush=True)
        child.wait()
    if a != -3:
        open("result.txt", "w").write(f"status: converged\\ny = {2 * a + 1!r}\\nz: 1.5D+00 2\\n")
"""
LAG = """
    import math
    from pythonfmu import Fmi2Causality, Fmi2Slave, Fmi2Variability, Real

    class Lag(Fmi2Slave):
        def __init__(self, **options):
            super().__init__(**options)
            self.a, self.tau, self.y = 1.0, 0.5, 0.0
            for name in ("a", "tau"):
                self.register_variable(
                    Real(name, causality=Fmi2Causality.parameter, variability=Fmi2Variability.tunable)
                )
            self.register_variable(Real("y", causality=Fmi2Causality.output))

        def do_step(self, time, step):
            self.y += (2 * self.a + 1 - self.y) * -math.expm1(-step / self.tau)
            return True
"""


@pytest.fixture
def command(tmp_path, script):
    (template := tmp_path / "model.inp.template").write_text("$ {deck} a = {{ a }}")
    python, solver = script(SOLVER)
    defaults = {"template": template, "output": "result.txt", "folder": tmp_path / "runs"}
    return lambda **options: uq.Command([python, "-S", solver], **defaults | options)


@pytest.fixture
def fmu(tmp_path, script):
    def build(source=LAG):
        path = script(source, "lag.py")[1]
        subprocess.run([sys.executable, "-m", "pythonfmu", "build", "-f", path, "-d", tmp_path], check=True)
        return tmp_path / "Lag.fmu"

    return build


@pytest.fixture(scope="module")
def cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local, Client(local) as client:
        yield client


def assert_calibrates(model):
    """The model is y = 2 a + 1, so with a normal prior the posterior is known."""
    y, noise = np.array([2.1, 1.8, 2.4]), 0.3
    precision = 1 + len(y) * 4 / noise**2
    mean, sd = 2 * (y - 1).sum() / noise**2 / precision, precision**-0.5
    posterior = uq.calibrate(model, {"y": y}, priors={"a": uq.Normal(0, 1)}, noise={"y": noise}, seed=0)
    assert abs(posterior["a"].mean() - mean) < 0.1 * sd
    assert posterior["a"].std() == pytest.approx(sd, rel=0.1)
    assert 0 < posterior.model_runs < 200


def test_a_command(command, tmp_path):
    result = uq.BlackBox(command())(a=0.1)
    assert (result["y"], result["z"].tolist()) == (2 * 0.1 + 1, [1.5, 2])
    assert [path.read_text() for path in tmp_path.glob("runs/*/model.inp")] == ["$ {deck} a = 0.1"]
    assert command(read=lambda path: len(path.read_text().splitlines()))(a=1) == 3


@pytest.mark.parametrize(
    ("output", "text", "expected"),
    [
        ("o.json", '{"y": [1, 2], "status": "ok"}', [1, 2]),
        ("o.csv", "t, y\n0,1\n1,2\n", [1, 2]),
        ("o.csv", "y\n3", 3),
        ("o.txt", "step: 3 of 5\ny = 3.5 m/s2\r\n", 3.5),
        ("o.txt", "y = 1 2 inf", [1, 2, np.inf]),
    ],
)
def test_output_formats(script, output, text, expected):
    program = uq.Command([*script(f"open({output!r}, 'w').write({text!r})"), "{{a}}"], output=output)
    assert program(a=1)["y"].tolist() == expected


def test_arguments_reach_the_program_as_typed(script):
    echo = script("import sys; assert sys.argv[2] == '$HOME; *'; print('y =', sys.argv[1])")
    assert uq.Command([*echo, "{{time:.1f}}", "$HOME; *"])(time=np.array([1.26, 2]))["y"].tolist() == [1.3, 2]


def test_failed_commands_are_reported_with_what_they_said(command, points, tmp_path, wait_until):
    (crashed, hung, silent, good), _ = uq.BlackBox(command(timeout=3)).run_all(points(-1, -2, -3, 0))
    assert "exit code 1" in crashed.reason and "negative resistance" in crashed.reason
    assert "wrote no result.txt" in silent.reason and str(tmp_path / "runs") in silent.reason
    assert "time limit" in hung.reason and good["y"] == 1
    child = int(hung.reason.split()[-1])
    wait_until(lambda: not any(p.pid == child and p.status() != "zombie" for p in psutil.process_iter()))


def test_a_command_changes_with_its_template_and_program(command, tmp_path):
    box = uq.BlackBox(command())
    seen = {box.fingerprint, uq.BlackBox(command(timeout=5, folder=None)).fingerprint}
    for name in ("model.inp.template", "script.py"):
        (tmp_path / name).write_text((tmp_path / name).read_text() + "\n")
        seen.add(box.fingerprint)
    assert len(seen) == 3


def test_bad_commands_are_refused(command):
    with pytest.raises(uq.InputError, match="no program 'no-such-solver'"):
        uq.Command("no-such-solver {{a}}")
    for options, message in [({"template": ()}, "no arguments"), ({"output": "../out"}, "run's folder")]:
        with pytest.raises(uq.InputError, match=message):
            command(**options)


def test_an_fmu(fmu):
    box = uq.BlackBox(uq.FMU(fmu(), stop_time=2), executor=1)
    assert str(box.signature) == "(*, a=1.0, tau=0.5, time=None)"
    assert box(a=2)["y"] == pytest.approx(5 * -np.expm1(-4), rel=1e-12)
    time = np.array([0, 0.00123, 0.0171, 0.0171, 0.4, 3.3333])
    np.testing.assert_allclose(box(tau=0.01, time=time)["y"], 3 * -np.expm1(-time / 0.01), rtol=1e-9)
    with pytest.raises(uq.ModelError, match=r"(?s)tau=0.*division"):
        box(tau=0)
    with pytest.raises(uq.InputError, match="no variable 'Y'"):
        uq.FMU(box.function._path, outputs=["Y"])
    before = box.fingerprint
    fmu(LAG.replace("2 *", "3 *"))
    assert box.fingerprint != before


def test_a_killed_dask_worker_loses_nothing(cluster, tmp_path, points):
    def simulator(a):
        if a == 7 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return [a**2, os.getpid()]

    box = uq.BlackBox(simulator, cluster.get_executor(), store=tmp_path)
    results, paid = box.run_all(points(*range(20)))
    values, processes = np.transpose(results)
    assert (values.tolist(), paid) == ([a**2 for a in range(20)], 20)
    assert os.getpid() not in processes and (tmp_path / "killed").exists()
    assert box.run_all(points(*range(20)))[1] == 0


def test_a_time_limit_on_dask(cluster):
    with pytest.raises(uq.ModelError, match="time limit"):
        uq.BlackBox(lambda a: sum(range(10**15)), cluster, timeout=0.2)(a=1)


def test_calibrating_through_a_command(command):
    assert_calibrates(uq.BlackBox(command()))


def test_calibrating_through_an_fmu(fmu):
    assert_calibrates(uq.BlackBox(uq.FMU(fmu(), stop_time=20, output_interval=10)))


def test_calibrating_through_dask(cluster):
    assert_calibrates(uq.BlackBox(lambda a: {"y": 2 * a + 1}, cluster))


@pytest.mark.parametrize("helper", ["physics.py", "laws/inner.py"])
def test_a_command_changes_with_what_its_script_imports(tmp_path, helper):
    (tmp_path / "laws").mkdir()
    (tmp_path / "run.sh").write_text(f'{sys.executable} -BS "$(dirname "$0")/main.py" "$1"')
    (tmp_path / "main.py").write_text("import sys, physics\nprint('y =', physics.K * float(sys.argv[1]))")
    (tmp_path / "physics.py").write_text("from laws.inner \\\n import *")
    (tmp_path / "laws/inner.py").write_text("K = 2")
    model = uq.BlackBox(uq.Command(["sh", tmp_path / "run.sh", "{{x}}"]), store=tmp_path / "runs")
    assert model(x=1)["y"] == 2
    before = model.fingerprint
    (tmp_path / "notes.py").write_text("K = 5")
    assert model.fingerprint == before
    (tmp_path / helper).write_text("K = 30")
    assert model(x=1)["y"] == 30
