"""The studies in experiments/vollert, and the accuracy that the defaults promise."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxuq as uq
from experiments.benchmarks.workloads.gp import gp as workload
from experiments.vollert import accuracy, comparison, magnet, robustness


def test_magnet_field():
    field = magnet.field(a=10, b=6, c=4, gap=4, x=4)
    assert (field["Bx"], field["Bz"]) == pytest.approx((41.009949, 66.406835), abs=1e-6)


def test_defaults_on_friedman_and_the_borehole():
    table = accuracy.study(uq.AdditiveGP(), [("friedman", 50), ("friedman", 100), ("borehole", 80)])
    assert (table["error"] <= [0.007, 0.001, 0.0063]).all()
    assert (table["estimated_error"] / table["error"]).between(1 / 3, 3).all()


def test_benchmark_workload_is_right():
    job = workload(1)
    assert job.check(job.call())["ok"]


def test_quick_accuracy(tmp_path):
    accuracy.main(["--quick", "--out", str(tmp_path)])
    assert (pd.read_csv(tmp_path / "gp_accuracy.csv")["error"] < 0.1).all()


def test_quick_robustness(tmp_path):
    robustness.main(["--quick", "--out", str(tmp_path)])
    assert pd.read_csv(tmp_path / "gp_robustness.csv")["not_finite"].sum() == 0


def test_quick_comparison(tmp_path):
    comparison.main(["--quick", "--out", str(tmp_path)])
    errors = pd.read_csv(tmp_path / "gp_comparison.csv").set_index(["varied", "setting"])["error"]
    assert errors["design", "latin"] < errors["design", "cut"]


def test_quick_magnet(tmp_path):
    magnet.main(["--quick", "--out", str(tmp_path)])
    table = pd.read_csv(tmp_path / "magnet_calibration.csv").set_index(["surrogate", "parameter"])
    through_gp, exact = table.loc["GP"], table.loc["true model"]
    assert ((through_gp["mean"] - exact["mean"]).abs() < 0.2 * exact["sd"]).all()
    assert (tmp_path / "magnet_Bx.png").exists()


@pytest.mark.slow
def test_half_the_best_peers_error_with_honest_intervals():
    table = accuracy.study(uq.AdditiveGP())
    assert np.exp(np.log(table["error"] / table["best_peer"]).mean()) <= 0.5
    assert 0.88 <= table["coverage"].median() <= 0.99
    assert (table["error"] <= table["best_peer"])[table["function"] == "borehole"].all()


@pytest.mark.slow
@pytest.mark.parametrize("method", [uq.GP, uq.AdditiveGP])
def test_small_random_designs_never_degenerate(method):
    fits = robustness.study(method(), 200)
    assert not fits[["not_finite", "degenerate"]].any(axis=None)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
def test_2000_runs_fit_in_2_gb(request):
    script = """
import resource
import jaxuq as uq
from experiments.functions import PROBLEMS
problem = PROBLEMS["borehole"]
gp = uq.fit(problem.model, problem.inputs, uq.GP(2000))
print(problem.true_error(gp, 1000), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=request.config.rootpath)
    error, peak = map(float, printed.split())
    assert error < 0.0007
    assert peak < 2e9
