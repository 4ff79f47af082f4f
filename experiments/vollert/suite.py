"""The test functions with their numbers of runs, and how a fit to them is scored."""

import numpy as np
from scipy.stats import qmc

from experiments.functions import PROBLEMS

# Ten and twenty runs for each input, and the borehole at 400.
CASES = [
    *[("pepelyshev", 30), ("pepelyshev", 60), ("ishigami", 30), ("ishigami", 60), ("park", 40), ("park", 80)],
    *[("friedman", 50), ("friedman", 100), ("sobol_g", 60), ("sobol_g", 120), ("otl", 60), ("otl", 120)],
    *[("borehole", 80), ("borehole", 400)],
]
DESIGNS = 5


def unit_design(name, runs, seed):
    """A plain Latin hypercube, which favours no library."""
    return qmc.LatinHypercube(len(PROBLEMS[name].inputs), seed=seed).random(runs)


def unit_test_points(name):
    return np.random.default_rng(123).random((5000, len(PROBLEMS[name].inputs)))


def table_at(name, unit):
    """The runs at points of the unit cube, with the output in the column "y"."""
    problem = PROBLEMS[name]
    points = {k: marginal.quantile(u) for (k, marginal), u in zip(problem.inputs.items(), unit.T, strict=True)}
    return points | {"y": np.asarray(problem.model(**points))}


def score(name, gp, count=5000):
    """RMSE over sd at test points, and the share of them inside the 95% intervals."""
    points = table_at(name, unit_test_points(name)[:count])
    truth = points.pop("y")
    found = (gp(**points), *gp.interval(0.95, **points))
    mean, low, high = (part["y"] if isinstance(part, dict) else part for part in found)
    return {
        "error": np.sqrt(np.mean((mean - truth) ** 2)) / truth.std(),
        "coverage": np.mean((low <= truth) & (truth <= high)),
    }
