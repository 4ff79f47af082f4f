"""Whole `calibrate` calls with default settings. Simulated data are checked against the values behind them."""

import json
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxuq as uq
from experiments.benchmarks.workload import PUBLIC_DATA, Job
from experiments.calibration import problems

DATA = Path(os.environ.get("DATA", Path(__file__).parents[3] / "tests/data"))
DRIVE_TRUTH = {"voltage.mean": 0.9, "voltage.sd": 0.047, "R0.log_mean": -0.8, "R0.log_sd": 0.08}


def _job(expected, limit, **arguments):
    """`expected` has a value for some unknowns, which must lie within `limit` posterior sds of their means."""

    def check(posterior):
        shift = max(abs(posterior[k].mean() - v) / posterior[k].std() for k, v in expected.items() if k in posterior)
        ess = float(posterior.summary().ess_bulk.min())
        return {"shift": float(shift), "ess": ess, "ok": bool(shift < limit and ess >= arguments.get("ess", 2000))}

    return Job(lambda: uq.calibrate(**arguments), check)


def _drive(name, size, **arguments):
    """At ten times the size, the runner has put simulated tables in `DATA`, for the peers too."""
    if size > 1:
        return _job(DRIVE_TRUTH, 4, data=DATA / f"{name}.csv", **arguments)
    exact = json.loads((DATA / f"{name}_posterior.json").read_text())
    return _job({k: v["mean"] for k, v in exact.items()}, 0.1, data=DATA / f"{name}.csv", **arguments)


def runs(size, ess=10_000):
    return _drive("runs", size, model=uq.drive.steady_state, priors=problems.PRIORS, noise=problems.NOISE, ess=ess)


def runs_long(size):
    return runs(size, 100_000)


def fleet(size):
    return _drive(
        "fleet", size, model=problems.speed_and_inrush, priors=problems.FLEET_PRIORS, noise=problems.FLEET_NOISE
    )


def large_fleet(size):
    """10,000 units, or 100,000."""
    table = problems.simulated_fleet(10_000 * size)
    return _job(
        DRIVE_TRUTH,
        4,
        model=problems.speed_and_inrush,
        data=table,
        priors=problems.FLEET_PRIORS,
        noise=problems.FLEET_NOISE,
    )


def lynx_hare(size):
    """Real data do not grow, so ten times the size is ten times the effective sample size."""
    reference = json.loads((PUBLIC_DATA / "lynx_hare/reference.json").read_text())["parameters"]
    expected = {name: reference[f"theta[{i + 1}]"]["mean"] for i, name in enumerate("abcd")}
    return _job(expected, 0.1, **problems.lynx_hare(PUBLIC_DATA), ess=2000 * size)


def theophylline(size):
    expected = {"ke.log_mean": -2.455, "ka.log_mean": 0.466, "clearance.log_mean": -3.227, "conc.noise": 0.709}
    return _job(expected, 1.645, **problems.theophylline(PUBLIC_DATA), ess=2000 * size)


def few_units(size):
    """One unknown from five springs, or fifty."""
    rng = np.random.default_rng(0)
    table = {"pitch": np.sqrt(rng.lognormal(1, 0.2, 5 * size)) + rng.normal(0, 0.05, 5 * size)}
    priors = {"stiffness": uq.Population(uq.LogNormal, log_mean=uq.Normal(0, 2), log_sd=0.2)}
    model = lambda stiffness: {"pitch": jnp.sqrt(stiffness)}  # noqa: E731
    return _job({"stiffness.log_mean": 1}, 4, model=model, data=table, priors=priors, noise={"pitch": 0.05})


def twenty_unknowns(size):
    """The heights and widths of ten spectral lines, from 500 points or 5,000."""

    def spectrum(x, **lines):
        return {"y": sum(lines[f"h{i}"] / (1 + ((x - i) / lines[f"w{i}"]) ** 2) for i in range(10))}

    rng, x = np.random.default_rng(0), np.linspace(-1, 10, 500 * size)
    truth = {f"h{i}": rng.uniform(0.5, 2) for i in range(10)} | {f"w{i}": rng.uniform(0.1, 0.4) for i in range(10)}
    table = {"x": x, "y": spectrum(x, **truth)["y"] + rng.normal(0, 0.05, len(x))}
    priors = {name: uq.LogNormal(0 if name[0] == "h" else -1.5, 0.7) for name in truth}
    return _job(truth, 4, model=spectrum, data=table, priors=priors, noise={"y": 0.05})


def long_series(size):
    """Eight cooling curves of 2,000 points, or 20,000, with a rate per unit and unknown noise."""

    def cooling(time, rate, ambient):
        return {"temperature": ambient + 60 * jnp.exp(-rate * time)}

    rng, time = np.random.default_rng(0), np.linspace(0, 10, 2000 * size)
    curves = 21 + 60 * np.exp(-rng.lognormal(-1, 0.1, (8, 1)) * time) + rng.normal(0, 0.3, (8, len(time)))
    table = {"unit": np.repeat(np.arange(8), len(time)), "time": np.tile(time, 8), "temperature": curves.ravel()}
    priors = {
        "rate": uq.Population(uq.LogNormal, log_mean=uq.Normal(0, 1), log_sd=uq.HalfNormal(0.5)),
        "ambient": uq.Normal(20, 5),
    }
    truth = {"rate.log_mean": -1, "ambient": 21, "temperature.noise": 0.3}
    return _job(
        truth,
        4,
        model=cooling,
        data=table,
        priors=priors,
        noise={"temperature": uq.HalfNormal(1)},
        unit="unit",
        over="time",
    )
