"""The paper's experiments in their quick mode, and the identification of the drive."""

import argparse
import json

import numpy as np
import pytest

from experiments.benchmarks.workloads import identification as identification_workload
from experiments.benchmarks.workloads import ode
from experiments.glaser import (
    grids,
    identification,
    micromouse,
    on_ode,
    on_surrogate,
    orders,
    outlook,
    samplers,
    sensors,
    setting,
)


@pytest.fixture
def run(tmp_path):
    def run(experiment, *arguments, quick=True):
        result = experiment.main([*map(str, arguments), "--out", str(tmp_path), *["--quick"] * quick])
        assert list(tmp_path.glob("*.png")) and list(tmp_path.glob("*.csv"))
        return result

    return run


def assert_exact(table):
    assert np.all(np.abs(table["mean"] - table["exact mean"]) < 4 * table["mcse"])
    np.testing.assert_allclose(table["sd"], table["exact sd"], rtol=0.1)


def test_the_grids_have_the_papers_sizes(run):
    assert list(run(grids).nodes) == [1089, 145]


def test_one_run_determines_three_parameters_and_leaves_the_papers_error(run):
    mean, sd = run(identification).ours
    assert abs(mean) < 0.002 and sd == pytest.approx(0.00603, rel=0.2)
    assert setting.identify_bench(0).undetermined == ["J", "eps_iron", "mu_A", "mu_B", "mu_worm"]


def test_further_sensors_determine_all_eight(run):
    table = run(sensors)
    assert list(table.undetermined) == ["J eps_iron mu_A mu_B mu_worm", ""]
    assert table["worst error in sds"].max() < 3.5


def test_the_micromouse_steps(run, shared):
    table = run(micromouse, shared / "data/micromouse")
    # Read off the logs: about 11.7 and 19.6 counts in 5 ms once settled.
    np.testing.assert_allclose(table.gain * table.duty, [2340, 3920], rtol=0.01)
    assert table.tau.between(0.03, 0.2).all() and (table["tau sd"] < 0.05 * table.tau).all()


def test_the_quadrature_gives_the_reference_posterior(data):
    exact = setting.exact_posterior(setting.load_setting(argparse.Namespace(runs=data / "runs.csv")))
    for name, expected in json.loads((data / "runs_posterior.json").read_text()).items():
        found = setting.moments(*exact[name.removeprefix("voltage.")])
        assert found == pytest.approx((expected["mean"], expected["sd"]), abs=3e-6)


def test_the_chain_on_the_ode(run):
    table, cost = run(on_ode)
    assert_exact(table)
    assert 5 * 4_000 <= cost["evaluations in the chains"] < cost["ODE solves"]


def test_the_chain_on_the_surrogate(run, data):
    table, cost = run(on_surrogate, "--runs", data / "runs.csv")
    assert_exact(table)
    assert cost["ODE solves"] == 111 and cost["evaluations in the chains"] >= 100 * 20_000


def test_order_three_is_ample_and_the_default_needs_fewer_runs(run):
    first, third, default = run(orders).to_dict("records")
    assert first["distance"] > 0.1 and third["distance"] < 1e-4 and default["distance"] < 0.02
    assert default["model runs"] < third["model runs"]


def test_the_samplers_are_compared_on_both_models(run):
    table = run(samplers)
    assert set(table.model) == {"ODE", "surrogate"} and (table.ESS > 5).all()


def test_voltage_and_resistance_are_recovered_together(run):
    table = run(outlook)
    assert np.all(np.abs(table["mean"] - table["on the bench"]) < 3.5 * table["sd"])


@pytest.mark.parametrize("workload", [ode.ode, identification_workload.identification])
def test_the_benchmarks_are_right_against_scipy(workload):
    job = workload(1)
    assert job.check(job.call())["ok"]


@pytest.mark.slow
def test_the_full_chains_agree_with_each_other_and_the_exact_posterior(run):
    (ode, _), (surrogate, _) = (run(experiment, quick=False) for experiment in (on_ode, on_surrogate))
    assert_exact(ode), assert_exact(surrogate)
    assert np.all(np.abs(ode["mean"] - surrogate["mean"]) < 4 * np.hypot(ode.mcse, surrogate.mcse))
