"""Rules for one unit's integral, in coordinates where its integrand is about a standard normal bell."""

import functools
import itertools
import math

import numpy as np

from ..._runtime.arrays import Array
from ..._runtime.modules import Module

MAX_NODES = 8192
MAX_CORRECTION = 0.3
# Stretched rules take even steps near the peak, and growing ones out to 300 widths, for plateaus and heavy tails.
_STRETCH, _END = 0.01, 11


class Rule(Module):
    """`sum(exp(log_weights) f(nodes))` is the integral of `f`, after `iterations` steps towards the peak."""

    nodes: Array  # (count, dimension)
    log_weights: Array
    count: Array
    iterations: Array
    trend: Array | None = None  # of the rule's error over the posterior: a constant, and a slope for each unknown

    def correction(self, position: Array) -> Array:
        """What to add to the total over all units. It is bounded, since the trend is known only locally."""
        if self.trend is None:
            return 0.0
        return -(self.trend[0] + (self.trend[1:] * position).sum(-1)).clip(-MAX_CORRECTION, MAX_CORRECTION)

    def adjustable(self) -> "Rule":
        """This rule with its sizes as data, so that one compiled program serves every rule."""
        nodes, log_weights = np.zeros((MAX_NODES, self.nodes.shape[1])), np.zeros(MAX_NODES)
        nodes[: self.count], log_weights[: self.count] = self.nodes, self.log_weights
        return Rule(nodes, log_weights, np.asarray(self.count), np.asarray(self.iterations))

    @property
    def runs(self) -> int:
        """The most model runs that it takes, for each call of a unit and each peak."""
        return self.count + self.iterations * (self.nodes.shape[1] + 1)


@functools.cache
def gauss_hermite(dimension: int, points: int, iterations: int) -> Rule:
    """With one point, this is Laplace's approximation."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return _product(dimension, nodes, np.log(weights) + nodes**2 / 2, iterations)


@functools.cache
def stretched(dimension: int, level: int, iterations: int) -> Rule | None:
    """A rule that assumes little about the integrand, and is finer at each level. None past `MAX_NODES`."""
    if dimension > 2:
        return _quasi_random(dimension, 1024 * 2**level, iterations) if 1024 * 2**level <= MAX_NODES else None
    step = 1 / 2 ** (level / dimension)
    grid = step * np.arange(-int(_END / step), int(_END / step) + 1)
    nodes, slopes = grid + _STRETCH * (np.sinh(grid) - grid), 1 + _STRETCH * (np.cosh(grid) - 1)
    rule = _product(dimension, nodes, np.log(step * slopes), iterations)
    # A tail runs along one direction, so the corners of the grid are left out.
    kept = (_product(dimension, grid, grid, 0).nodes ** 2).sum(axis=1) <= _END**2
    return (
        Rule(rule.nodes[kept], rule.log_weights[kept], int(kept.sum()), iterations) if kept.sum() <= MAX_NODES else None
    )


@functools.cache
def even_grid(dimension: int, level: int) -> Rule | None:
    """The last resort: even steps over the whole population, with no search for peaks. None past `MAX_NODES`."""
    points = int((255 * 2**level) ** (1 / dimension))
    if dimension > 2 or points**dimension > MAX_NODES:
        return None
    grid, step = np.linspace(-7, 7, points, retstep=True)
    return _product(dimension, grid, np.full(points, np.log(step)), 0)


def heavy_tailed(levels: Array) -> tuple[Array, Array]:
    """Nodes for levels in (0, 1), from a Student-t of two degrees of freedom, and one over their density."""
    nodes = (2 * levels - 1) / (2 * levels * (1 - levels)) ** 0.5
    return nodes, (2 + nodes**2) * (2 + nodes**2) ** 0.5


def _quasi_random(dimension: int, count: int, iterations: int) -> Rule:
    from ..._designs.space_filling import sobol_points

    levels = np.clip(sobol_points(count, dimension, count), 1e-12, 1 - 1e-12)
    logits = np.log(levels / (1 - levels))
    # Logistic tails: wider than the bell, but not so wide that most nodes are wasted in many dimensions.
    log_weights = np.log(0.65 / (levels * (1 - levels))).sum(axis=1) - math.log(count)
    return Rule(0.65 * logits, log_weights, count, iterations)


def _product(dimension: int, nodes: np.ndarray, log_weights: np.ndarray, iterations: int) -> Rule:
    rows = np.array(list(itertools.product(range(len(nodes)), repeat=dimension)), dtype=int)
    return Rule(nodes[rows], log_weights[rows].sum(axis=1), len(rows), iterations)
