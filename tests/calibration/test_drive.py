"""The main job, against posteriors found by brute-force quadrature."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import special, stats

import jaxuq as uq
from experiments.calibration.problems import FLEET_NOISE, FLEET_PRIORS, NOISE, PRIORS, speed_and_inrush
from jaxuq._calibration import exploration


def matches(posterior, path, agrees):
    for name, exact in json.loads(path.read_text()).items():
        agrees(posterior[name], exact["mean"], exact["sd"])


@pytest.mark.parametrize("sampler", [None, uq.RandomWalk(), uq.Independence(), uq.NUTS(), uq.SMC()], ids=repr)
def test_runs_match_the_exact_posterior(data, agrees, sampler):
    posterior = uq.calibrate(uq.drive.steady_state, data / "runs.csv", PRIORS, NOISE, sampler=sampler)
    matches(posterior, data / "runs_posterior.json", agrees)
    assert posterior.summary().ess_bulk.min() >= 2000
    assert posterior.findings == []


def test_order_three_takes_a_handful_of_runs(data, agrees):
    posterior = uq.calibrate(uq.drive.steady_state, data / "runs.csv", PRIORS, NOISE, surrogate=uq.Projection(order=3))
    matches(posterior, data / "runs_posterior.json", agrees)
    assert posterior.model_runs <= 20


def test_fleet_matches_the_exact_posterior(data, agrees):
    posterior = uq.calibrate(speed_and_inrush, data / "fleet.csv", FLEET_PRIORS, FLEET_NOISE)
    matches(posterior, data / "fleet_posterior.json", agrees)


@pytest.mark.parametrize(
    ("name", "model", "priors", "noise", "limit"),
    [("runs", uq.drive.steady_state, PRIORS, NOISE, 12), ("fleet", speed_and_inrush, FLEET_PRIORS, FLEET_NOISE, 60)],
)
def test_a_black_box_is_checked_in_few_runs(data, agrees, name, model, priors, noise, limit):
    posterior = uq.calibrate(uq.BlackBox(model), data / f"{name}.csv", priors, noise)
    matches(posterior, data / f"{name}_posterior.json", agrees)
    assert posterior.model_runs <= limit


@pytest.mark.parametrize(
    ("count", "mean", "sd"), [(3, 0.9, 0.047), (100, 0.85, 0.0003), (100, 1.002, 0.03)], ids=["three", "narrow", "edge"]
)
def test_awkward_data_match_brute_force(agrees, count, mean, sd):
    knots = np.linspace(0.4, 1.4, 9)
    curve = np.polynomial.Polynomial.fit(knots, [float(uq.drive.steady_state(v)["speed"]) for v in knots], 8)
    rng = np.random.default_rng(1)
    speed = curve(rng.normal(mean, sd, count)) + rng.normal(0, 0.00603, count)
    posterior = uq.calibrate(uq.drive.steady_state, {"speed": speed}, PRIORS, NOISE, ess=8000)

    def cells(name, low, high):
        draws = posterior[name]
        low, high = max(low, draws.min() - 2 * draws.std()), min(high, draws.max() + 2 * draws.std())
        return low + (high - low) * (np.arange(70) + 0.5) / 70

    means, sds = np.meshgrid(cells("voltage.mean", 0.65, 1), cells("voltage.sd", 0, 0.065))
    edges = np.linspace(0.5, 1.3, 4001)
    masses = np.diff(special.ndtr((edges - means.reshape(-1, 1)) / sds.reshape(-1, 1)))
    likelihoods = stats.norm.pdf(speed, curve((edges[1:] + edges[:-1]) / 2)[:, None], 0.00603)
    weights = special.softmax(np.log(masses @ likelihoods + 1e-300).sum(axis=1))
    for name, grid in (("voltage.mean", means.ravel()), ("voltage.sd", sds.ravel())):
        agrees(posterior[name], weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2), shift=0.05)
    assert any("edge" in finding for finding in posterior.findings) or count == 3


@pytest.mark.parametrize("wrap", [lambda model: model, uq.BlackBox], ids=["jax", "black box"])
def test_speeds_in_rpm_are_refused(wrap):
    rpm = {"speed": uq.drive.bench_runs()["speed"] * 480 * 30 / np.pi}
    with pytest.raises(uq.UnreliableResult, match="gross misfit") as refusal:
        uq.calibrate(wrap(uq.drive.steady_state), rpm, PRIORS, NOISE)
    assert refusal.value.result["voltage.mean"].mean() > 0.99


def test_a_polynomial_of_the_posterior_that_swings_high_in_a_tail_is_dropped(data, agrees, monkeypatch):
    expand = exploration.expand

    def with_a_swing(*arguments):
        expansion = expand(*arguments)
        coefficients = expansion.coefficients.copy()
        coefficients[0] += 60
        return dataclasses.replace(expansion, coefficients=coefficients)

    monkeypatch.setattr(exploration, "expand", with_a_swing)
    posterior = uq.calibrate(uq.drive.steady_state, data / "runs.csv", PRIORS, NOISE)
    matches(posterior, data / "runs_posterior.json", agrees)
