"""Other people's measurements against their published answers, all with default settings."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jaxuq as uq
from experiments.calibration import micromouse
from experiments.calibration.problems import lynx_hare, theophylline


@pytest.fixture
def public(shared):
    return shared / "data"


def published(public, name):
    return json.loads((public / name).read_text())


def covers(draws, value):
    low, high = np.quantile(draws, [0.05, 0.95])
    return low <= value <= high


def test_lynx_hare(public, agrees):
    posterior = uq.calibrate(**lynx_hare(public))
    reference = published(public, "lynx_hare/reference.json")["parameters"]
    for name, exact in zip(posterior, reference.values(), strict=True):
        agrees(posterior[name], exact["mean"], exact["sd"], 0.1, 0.1)


def test_eight_schools(public, agrees):
    raw, reference = (published(public, f"eight_schools/{name}.json") for name in ("data", "reference"))
    population = uq.Population(uq.Normal, mean=uq.Normal(0, 5), sd=uq.HalfCauchy(5))
    table = {"y": raw["y"], "sigma": raw["sigma"]}
    posterior = uq.calibrate(lambda theta: {"y": theta}, table, {"theta": population}, {"y": "sigma"})
    *schools, mu, tau = reference["parameters"].values()
    agrees(posterior["theta.mean"], mu["mean"], mu["sd"], 0.1, 0.1)
    agrees(posterior["theta.sd"], tau["mean"], tau["sd"], 0.1, 0.1)
    for (_, row), exact in zip(posterior.units().iterrows(), schools, strict=True):
        assert row["theta.mean"] == pytest.approx(exact["mean"], abs=0.1 * exact["sd"])
        assert row["theta.sd"] == pytest.approx(exact["sd"], rel=0.1)


def test_orange_trees(public):
    def girth(age, A, xmid, scal):
        return {"circumference": A / (1 + jnp.exp(-(age - xmid) / scal))}

    priors = {
        "A": uq.Population(uq.Normal, mean=uq.Uniform(50, 400), sd=uq.HalfNormal(100)),
        "xmid": uq.Uniform(200, 1500),
        "scal": uq.Uniform(50, 1000),
    }
    noise = {"circumference": uq.HalfNormal(30)}
    posterior = uq.calibrate(girth, public / "orange/Orange.csv", priors, noise, unit="Tree")
    fit = published(public, "orange/published.json")["random_asymptote_ml"]
    for ours, theirs in zip(posterior, ["Asym", "sd_Asym", "xmid", "scal", "sigma"], strict=True):
        assert covers(posterior[ours], fit[theirs])


@pytest.mark.parametrize("correlated", [(), pytest.param(("ke", "ka", "clearance"), marks=pytest.mark.slow)])
def test_theophylline(public, correlated):
    posterior = uq.calibrate(**theophylline(public), correlated=correlated)
    fit = published(public, "theophylline/published.json")["full_covariance" if correlated else "diagonal"]
    for name, mean in zip(("ke", "ka", "clearance"), fit["mean"], strict=True):
        assert covers(posterior[f"{name}.log_mean"], mean)
    assert covers(posterior["conc.noise"], fit["sigma"])


def test_micromouse_sweeps_agree_with_each_motors_own_least_squares(public, tmp_path):
    sweeps = micromouse.read_sweeps(public)
    posterior = micromouse.main(["--data", str(public), "--out", str(tmp_path), "--quick"])
    top = posterior["top_speed"].mean()

    def curve(volts, gain, dead_band):
        return np.sign(volts) * top * (1 - np.exp(-gain * np.maximum(abs(volts) - dead_band, 0) / top))

    for label, row in posterior.units().iterrows():
        own = sweeps[sweeps.motor == label]
        gain, dead_band = optimize.curve_fit(curve, own.volts, own.rpm, [400, 1.3])[0]
        assert row["gain.mean"] == pytest.approx(gain, abs=2 * row["gain.sd"])
        assert row["dead_band.mean"] == pytest.approx(dead_band, abs=2 * row["dead_band.sd"])
