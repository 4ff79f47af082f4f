"""A surrogate gives the true model's posterior, or a refusal."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxuq as uq
from experiments.calibration.traps import TRAPS, attempt

PROBLEM = {"data": {"y": [3.0, 3.4]}, "priors": {"x": uq.Uniform(-2, 2)}, "noise": {"y": 0.8}}


def curved(x):
    return {"y": jnp.exp(2 * x)}


def exact():
    grid = np.linspace(-2, 2, 20_000)
    weights = special.softmax(stats.norm.logpdf([[3.0], [3.4]], np.exp(2 * grid), 0.8).sum(axis=0))
    return weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)


QUICK = ["unequal modes", "a narrow resonance", "curved ridge", "soft saturation"]


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in TRAPS])
def test_traps_are_answered(name):
    assert attempt(name, black_box=False)["outcome"] == "right"


@pytest.mark.parametrize("name", [n if n in QUICK[:2] else pytest.param(n, marks=pytest.mark.slow) for n in TRAPS])
def test_traps_as_black_boxes_are_answered_or_refused(name):
    assert attempt(name, black_box=True)["outcome"] != "WRONG"


def test_five_unknowns_take_few_runs_and_all_are_counted(agrees):
    time, calls = np.linspace(0, 5, 30), []

    def ringing(time, height, decay, pitch, phase, drift, xp=np):
        return {"y": height * xp.exp(-decay * time) * xp.cos(pitch * time + phase) + drift * time}

    def counted(time, height, decay, pitch, phase, drift):
        calls.append(1)
        return ringing(time, height, decay, pitch, phase, drift)

    measured = ringing(time, 1.2, 0.4, 1.7, 0.2, 0.1)["y"] + np.random.default_rng(0).normal(0, 0.03, 30)
    ranges = {"height": (0.5, 2), "decay": (0.1, 1), "pitch": (1, 2.5), "phase": (-1, 1), "drift": (-0.5, 0.5)}
    problem = ({"time": time, "y": measured}, {k: uq.Uniform(*ends) for k, ends in ranges.items()}, {"y": 0.03})
    posterior = uq.calibrate(uq.BlackBox(counted), *problem, over="time")
    assert posterior.model_runs == len(calls) <= 300
    direct = uq.calibrate(lambda time, **unknown: ringing(time, **unknown, xp=jnp), *problem, over="time", ess=20_000)
    for name in ranges:
        agrees(posterior[name], direct[name].mean(), direct[name].std())


def test_a_method_that_is_too_coarse_is_refused_with_its_work():
    with pytest.raises(uq.UnreliableResult, match="error of Projection") as refusal:
        uq.calibrate(curved, **PROBLEM, surrogate=uq.Projection(order=1))
    assert refusal.value.result.model_runs > 0
    unchecked = uq.calibrate(curved, **PROBLEM, surrogate=uq.Projection(order=1), check=False)
    assert not unchecked.checked
    assert "Unchecked" in str(unchecked)


@pytest.mark.parametrize("method", [uq.Projection(order=9), uq.GP(runs=4), uq.Regression(runs=30)], ids=repr)
def test_a_method_gets_its_region_and_a_gp_is_refined(agrees, method):
    agrees(uq.calibrate(curved, **PROBLEM, surrogate=method)["x"], *exact(), 0.12, 0.1)


def test_a_fitted_surrogate_is_checked(agrees):
    def fitted(low, high, order):
        return uq.fit(curved, {"x": uq.Uniform(low, high)}, uq.Projection(order=order))

    agrees(uq.calibrate(curved, **PROBLEM, surrogate=fitted(-2, 2, 12))["x"], *exact(), sd_error=0.1)
    with pytest.raises(uq.UnreliableResult, match="error of the given surrogate"):
        uq.calibrate(curved, **PROBLEM, surrogate=fitted(-2, 2, 2))
    with pytest.raises(uq.UnreliableResult, match="where the surrogate was fitted"):
        uq.calibrate(curved, **PROBLEM, surrogate=fitted(-2, 0, 12))


@pytest.mark.parametrize("max_runs", [2, 6])
def test_the_budget_is_never_overrun(max_runs):
    calls = []

    def model(x):
        calls.append(x)
        return {"y": np.exp(2 * x) + np.sin(9 * x)}

    with pytest.raises(uq.UnreliableResult, match="max_runs"):
        uq.calibrate(uq.BlackBox(model), **PROBLEM, max_runs=max_runs)
    assert len(calls) <= max_runs


def test_delayed_acceptance_is_exact_on_a_poor_surrogate(agrees):
    model = uq.BlackBox(lambda x: {"y": np.exp(2 * x)})
    poor = uq.fit(curved, {"x": uq.Uniform(-2, 2)}, uq.Projection(order=5))
    with pytest.raises(uq.UnreliableResult):
        uq.calibrate(model, **PROBLEM, surrogate=poor)
    posterior = uq.calibrate(model, **PROBLEM, surrogate=poor, sampler=uq.DelayedAcceptance())
    agrees(posterior["x"], *exact(), sd_error=0.1)
    assert 2000 < posterior.model_runs < 30_000


@pytest.mark.parametrize("sampler", [None, uq.MALA()], ids=repr)
def test_a_black_box_can_be_sampled_directly(agrees, sampler):
    model = uq.BlackBox(lambda x: {"y": np.exp(2 * x)})
    agrees(uq.calibrate(model, **PROBLEM, surrogate=None, sampler=sampler)["x"], *exact(), sd_error=0.1)


def test_a_shared_grid_of_times_is_checked_where_the_posterior_lies(agrees):
    """The rise is slow at the middle of the prior, and too quick for the first grid at the posterior."""
    rng = np.random.default_rng(0)
    time = rng.uniform(0, 10, 600) ** 1.3
    measured = -np.expm1(-60 * time) + rng.normal(0, 0.002, 600)
    table, priors = {"unit": np.arange(600) // 15, "time": time, "y": measured}, {"k": uq.LogNormal(0, 2)}
    model = uq.BlackBox(lambda time, k: {"y": -np.expm1(-k * time)})
    posterior = uq.calibrate(model, table, priors, {"y": 0.002}, unit="unit", over="time")
    grid = np.linspace(55, 65, 2000)
    errors = (measured + np.expm1(-grid[:, None] * time)) / 0.002
    weights = special.softmax(stats.lognorm(2).logpdf(grid) - (errors**2).sum(axis=1) / 2)
    agrees(posterior["k"], weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2))
    with pytest.raises(uq.InputError, match="surrogate first"):
        posterior.share_outside("y", high=1)
