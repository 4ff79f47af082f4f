"""Problems built to fool the library, each with its exact posterior by brute force in NumPy.

Every model takes `xp`, so the same formula runs in JAX, as a black box, and on the brute-force grid.
All data are simulated.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special, stats

import jaxuq as uq
from experiments.common import parse, write_table

MAX_SHIFT = 0.15  # in posterior sds: the library's 0.05, and four Monte Carlo errors
MAX_SD_ERROR = 0.1


@dataclass
class Shared:
    """Unknowns shared by all rows. `grids` cover the posterior of each."""

    formula: Callable
    measured: dict
    noise: float
    priors: dict
    grids: dict
    conditions: dict = field(default_factory=dict)

    def arguments(self):
        return self.conditions | self.measured, self.priors, dict.fromkeys(self.measured, self.noise)

    def exact(self):
        mesh = dict(zip(self.grids, np.meshgrid(*self.grids.values(), indexing="ij"), strict=True))
        log_density = sum(self.priors[name].logpdf(values) for name, values in mesh.items())
        for row in range(len(next(iter(self.measured.values())))):
            outputs = self.formula(np, **mesh, **{k: v[row] for k, v in self.conditions.items()})
            for name, values in self.measured.items():
                log_density = log_density + stats.norm.logpdf(values[row], outputs[name], self.noise)
        return moments(mesh, log_density)


@dataclass
class Fleet:
    """One value `x` for each unit, from a population with two unknown parameters under uniform priors."""

    formula: Callable
    truth: tuple
    ranges: dict
    noise: float
    span: tuple  # covers the units' values
    units: int = 60
    family: Callable = uq.Normal
    reference: Callable = stats.norm
    df: float | None = None

    @functools.cached_property
    def measured(self):
        rng = np.random.default_rng(self.units)
        errors = rng.standard_t(self.df, self.units) if self.df else rng.standard_normal(self.units)
        values = self.reference(*self.truth).rvs(self.units, random_state=rng)
        return self.formula(np, x=values)["y"] + self.noise * errors

    def arguments(self):
        population = uq.Population(self.family, **{k: uq.Uniform(*ends) for k, ends in self.ranges.items()})
        noise = uq.StudentNoise(self.noise, self.df) if self.df else self.noise
        return {"y": self.measured}, {"x": population}, {"y": noise}

    def exact(self):
        edges = np.linspace(*self.span, 4001)
        errors = (self.measured[:, None] - self.formula(np, x=(edges[1:] + edges[:-1]) / 2)["y"]) / self.noise
        likelihoods = stats.t.pdf(errors, self.df) if self.df else stats.norm.pdf(errors)
        first, second = (cells(*ends, 90) for ends in self.ranges.values())
        masses = (np.diff(self.reference(value, second[:, None]).cdf(edges)) for value in first)
        log_density = np.array([np.log(mass @ likelihoods.T).sum(axis=1) for mass in masses])
        mesh = np.meshgrid(first, second, indexing="ij")
        return moments({f"x.{name}": values for name, values in zip(self.ranges, mesh, strict=True)}, log_density)


def cells(low, high, count=20_000):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def moments(mesh, log_density):
    weights = special.softmax(np.nan_to_num(log_density, nan=-np.inf))
    means = {name: (weights * values).sum() for name, values in mesh.items()}
    return {k: (mean, np.sqrt((weights * (mesh[k] - mean) ** 2).sum())) for k, mean in means.items()}


def one(formula, measured, noise, prior, low, high):
    return Shared(formula, measured, noise, {"a": prior}, {"a": cells(low, high, 200_000)})


def two(formula, measured, noise, prior, first, second, **conditions):
    grids = {"a": cells(*first, 1500), "b": cells(*second, 1500)}
    return Shared(formula, measured, noise, {"a": prior, "b": prior}, grids, conditions)


def between(low, high):
    return stats.uniform(low, high - low)


NORMAL, TIMES = stats.norm(), np.linspace(0, 1, 8)
WOBBLE = np.random.default_rng(0).standard_normal(8)
SPREAD = {"mean": (-1, 2), "sd": (0, 1.5)}

TRAPS = {
    "kink": one(lambda xp, a: {"y": xp.maximum(a, 0.1 * a)}, {"y": [0.01]}, 0.02, NORMAL, -3, 3),
    "cusp": one(lambda xp, a: {"y": xp.abs(a - 0.3)}, {"y": [0.02, 0.03]}, 0.02, between(-2, 2), -2, 2),
    "threshold": one(lambda xp, a: {"y": 0.2 * a + (a > 0.5)}, {"y": [1.1]}, 0.05, NORMAL, -4, 4),
    "dead band": one(lambda xp, a: {"y": a - xp.clip(a, -0.5, 1)}, {"y": [0.0, 0.02]}, 0.05, NORMAL, -4, 4),
    "steep exponential": one(lambda xp, a: {"y": xp.exp(12 * a)}, {"y": [40.0]}, 2.0, between(-1, 1), -1, 1),
    "5 sds into the tail": one(lambda xp, a: {"y": a + 0.1 * a**2}, {"y": [7.6]}, 0.05, NORMAL, 4, 6),
    "a thousandth of the prior": one(lambda xp, a: {"y": xp.sinh(a)}, {"y": [1.3]}, 0.0016, NORMAL, 1, 1.2),
    "unequal modes": one(lambda xp, a: {"y": a**2}, {"y": [1.0]}, 0.05, stats.norm(0.5, 1), -2, 2),
    "a narrow and a wide mode": one(
        lambda xp, a: {"y": xp.where(a < 0, 8 * a**2, 0.3 * a**2)}, {"y": [1.0]}, 0.05, NORMAL, -4, 4
    ),
    "many modes": one(lambda xp, a: {"y": xp.sin(5 * a)}, {"y": [0.3]}, 0.03, stats.norm(0.3, 0.7), -5, 5),
    "a decoy mode": one(
        lambda xp, a: {"y": a**2, "w": 0.05 * xp.sin(3 * a)}, {"y": [2.25], "w": [0.01]}, 0.02, NORMAL, -2, 2
    ),
    "a narrow resonance": one(
        lambda xp, a: {"y": 1 / (1 + ((a - 0.7) / 0.03) ** 2)}, {"y": [0.8]}, 0.05, between(-2, 2), -2, 2
    ),
    "NaN beside the mode": one(lambda xp, a: {"y": xp.sqrt(a)}, {"y": [0.1]}, 0.2, NORMAL, 0, 3),
    "straight ridge": two(lambda xp, a, b: {"y": a + 2 * b}, {"y": [1.0]}, 0.01, NORMAL, (-5, 5), (-3, 3)),
    "curved ridge": two(lambda xp, a, b: {"y": a * b}, {"y": [1.0]}, 0.02, between(0.2, 4), (0.2, 4), (0.2, 4)),
    "ring": two(lambda xp, a, b: {"y": a**2 + b**2}, {"y": [2.0]}, 0.05, stats.norm(0.3, 1), (-2, 2), (-2, 2)),
    "swapped rates": two(
        lambda xp, a, b, t: {"y": xp.exp(-a * t) + 1.02 * xp.exp(-b * t)},
        {"y": np.exp(-TIMES) + 1.02 * np.exp(-5 * TIMES) + 0.01 * WOBBLE},
        0.01,
        between(0, 8),
        (0, 8),
        (0, 8),
        t=TIMES,
    ),
    "change point": two(
        lambda xp, a, b, t: {"y": b * xp.maximum(t - a, 0)},
        {"y": 0.8 * np.maximum(TIMES - 0.45, 0) + 0.03 * WOBBLE},
        0.03,
        between(0, 2),
        (0, 2),
        (0, 2),
        t=TIMES,
    ),
    "units with two peaks": Fleet(
        lambda xp, x: {"y": x**2}, (0.6, 0.5), {"mean": (0, 2), "sd": (0, 1.5)}, 0.03, (-4, 4)
    ),
    "mirrored populations": Fleet(lambda xp, x: {"y": x**2}, (0.8, 0.2), SPREAD, 0.05, (-3, 3), 30),
    "saturating sensor": Fleet(lambda xp, x: {"y": xp.minimum(x, 1.0)}, (0.8, 0.4), SPREAD, 0.02, (-4, 9)),
    "soft saturation": Fleet(lambda xp, x: {"y": xp.tanh(3 * x)}, (0.5, 0.4), SPREAD, 0.02, (-5, 9)),
    "units across a threshold": Fleet(lambda xp, x: {"y": 0.3 * x + (x > 0.5)}, (0.4, 0.3), SPREAD, 0.1, (-3.5, 4.5)),
    "steep units": Fleet(lambda xp, x: {"y": xp.exp(5 * x)}, (0.0, 0.4), SPREAD, 0.3, (-7, 2)),
    "heavy-tailed noise": Fleet(lambda xp, x: {"y": x}, (0.5, 0.5), SPREAD, 0.05, (-5, 6), df=2),
    "spread far below the noise": Fleet(
        lambda xp, x: {"y": x + 0.2 * x**2}, (0.5, 0.002), {"mean": (0.35, 0.65), "sd": (0, 0.15)}, 0.1, (-0.5, 1.5)
    ),
    "three units": Fleet(lambda xp, x: {"y": x + 0.1 * x**3}, (0.5, 0.3), SPREAD, 0.05, (-3, 3), 3),
    "a hard bound": Fleet(
        lambda xp, x: {"y": x},
        (0.2, 0.9),
        {"low": (0, 0.4), "high": (0.7, 1.1)},
        0.02,
        (0, 1.1),
        family=uq.Uniform,
        reference=lambda low, high: stats.uniform(low, high - low),
    ),
    "a skewed population": Fleet(
        lambda xp, x: {"y": x},
        (1.2, 0.5),
        {"shape": (0.4, 3), "scale": (0.1, 1.5)},
        0.1,
        (0, 8),
        family=uq.Gamma,
        reference=lambda shape, scale: stats.gamma(shape, scale=scale),
    ),
}


def attempt(name, black_box, seed=0, **options):
    """How the library fares on one trap: "right", "refused" or "WRONG", with the figures behind that."""
    trap = TRAPS[name]
    model = functools.partial(trap.formula, np if black_box else jnp)
    row = {"problem": name, "model": "black box" if black_box else "JAX"}
    try:
        posterior = uq.calibrate(uq.BlackBox(model) if black_box else model, *trap.arguments(), seed=seed, **options)
    except uq.UnreliableResult as refusal:
        return row | {"outcome": "refused", "reason": str(refusal)[33:90]}
    with np.errstate(all="ignore"):
        exact = trap.exact()
    shift = max(abs(posterior[k].mean() - mean) / sd for k, (mean, sd) in exact.items())
    sd_error = max(abs(posterior[k].std() / sd - 1) for k, (_, sd) in exact.items())
    outcome = "right" if shift <= MAX_SHIFT and sd_error <= MAX_SD_ERROR else "WRONG"
    return row | {"outcome": outcome, "shift": shift, "sd error": sd_error, "runs": posterior.model_runs}


def main(argv=None):
    options = parse(__doc__, argv)
    names = list(TRAPS)[:1] if options.quick else TRAPS
    table = pd.DataFrame([attempt(name, black_box, options.seed) for black_box in (False, True) for name in names])
    write_table(table, options.out, "traps")
    print(table.groupby(["model", "outcome"]).size().to_string())
    return table


if __name__ == "__main__":
    main()
