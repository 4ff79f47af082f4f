"""Finding the posterior mode of a kernel's parameters."""

from typing import NamedTuple

import jax
import numpy as np

from .ascent import Position, climb
from .likelihood import Layout, log_likelihood, log_reference_prior, log_robust_prior

# Up to this k n^2, a whole fit in NumPy takes less time than compiling its objective.
_MOST_UNCOMPILED = 200_000
# A larger fit starts from the mode of a quarter of its runs.
_MOST_UNSTAGED = 200
# What the log posterior pays for each factor of e in the nugget, so that only noisy data get one.
_NUGGET_COST = 0.25
# A fit whose typical one-step-ahead error is this share of the output's sd may be a false mode.
_POOR_FIT = 0.1
_RELAXED_ROUNDS = 20
_LEAST_LEVELS = 8
_OFF = 50.0  # a logit or a log weight that is as good as infinite

_compiled_likelihood = jax.jit(log_likelihood, static_argnums=0)
_reference_prior = jax.jit(jax.value_and_grad(log_reference_prior, argnums=2), static_argnums=(0, 1))


class Form(NamedTuple):
    """Which kernel is fitted, and how. `GP` and `AdditiveGP` document the fields; order 0 is the product."""

    order: int
    weights: str
    correlation: str
    prior: str
    estimation: str
    nugget: float | None


class Mode(NamedTuple):
    """The estimate, and how many of the runs' degrees of freedom its intervals should count as spent."""

    layout: Layout
    theta: np.ndarray
    spent: float


def estimate(form: Form, points: np.ndarray, values: np.ndarray) -> Mode:
    """The mode for runs in the unit cube, of shape (n, k), and standardised values, of shape (n, columns)."""
    n = len(points)
    problem = _Problem(form, points, values)
    start = problem.start()
    if not values.size:
        return Mode(problem.layout, start, 0.0)
    if n > _MOST_UNSTAGED:
        some = np.random.default_rng(0).permutation(n)[: max(n // 4, _MOST_UNSTAGED // 2)]
        start = estimate(form, points[some], values[some][:, np.ptp(values[some], axis=0) > 0]).theta
        start[problem.nugget] = max(start[problem.nugget], -20)  # more runs may reveal noise
    best = problem.relax() if form.estimation.startswith("relaxed") else problem.begin(start)
    if form.estimation.endswith("joint"):
        best = problem.finish(best)
        if np.exp(-best.value / (n - 1)) / np.sqrt(n) > _POOR_FIT:
            best = max(best, problem.finish(problem.begin(problem.second_start())), key=lambda at: at.value)
    return Mode(problem.layout, best.theta, problem.spent(best))


class _Problem:
    """The log posterior of one form on one set of runs, with its bounds and its starting points."""

    def __init__(self, form: Form, points: np.ndarray, values: np.ndarray) -> None:
        n, k = points.shape
        self.form, self.points, self.values = form, points, values
        self.layout = layout = Layout(k, form.order)
        self.nugget = 3 * k
        self.is_classical = form.correlation == "matern" and (form.order == 0 or form.weights == "equal")
        self.tolerance = 1e-8 if self.is_classical else np.clip((n / 400) ** 2, 0.03, 10)

        levels = np.array([len(np.unique(column)) for column in points.T])
        # A coarse grid shows nothing between its levels, where freely fitted shapes and weights then go wild.
        is_coarse = levels.max() < min(_LEAST_LEVELS, n / 2) and k > 1
        is_plain = form.correlation == "matern" or is_coarse
        jitter = 2e-15 * max(n, 10)
        nuggets = np.log((jitter, 20) if form.nugget is None else [max(form.nugget, jitter)] * 2)
        warps, roughnesses = ((0, 0), (_OFF, _OFF)) if is_plain else ((-8, 8), (-25, 6))
        # At the start, all pairs together weigh about a quarter of the main effects.
        self.weights = np.r_[-2.0, np.zeros(k), np.full(k * k, np.log(0.6 / k))][: layout.terms]
        weights = (-30, 30) if form.order else (self.weights, self.weights)
        if form.order and form.weights == "equal":
            weights = (np.r_[-_OFF, np.zeros(layout.terms - 1)],) * 2
        elif form.order and is_coarse:
            weights = tuple(np.r_[product, np.zeros(layout.terms - 1)] for product in (-30, 30))
        # Once a range is far below the spacing of its levels, nothing has a slope that would bring it back.
        rates = (-9, np.log(20 * n if form.prior == "none" else 2 * levels))
        bounds = zip(rates, warps, roughnesses, nuggets, weights, strict=True)
        self.low, self.high = (layout.pack(*bound) for bound in bounds)

        # Wide normal priors hold the parameters that the classical forms lack. With under ten runs for each
        # input, a warp can bend any runs into a false fit, so they narrow towards a plain Matern kernel.
        plenty = min(1, n / (10 * k))
        self.centre = layout.pack(0, 0, -4 * plenty, 0, self.weights)
        wide = 4 * plenty**0.5
        sds = layout.pack(np.inf if self.is_classical else wide, 1.5 * plenty**2, wide, np.inf, 1.25 * wide)
        self.precision = (self.low < self.high) * (form.prior != "none") / sds**2
        self.slope = layout.pack(0, 0, 0, -_NUGGET_COST * (form.prior != "none" and form.nugget is None), 0)

    def __call__(self, theta: np.ndarray) -> Position:
        (n, k), prior = self.points.shape, self.form.prior
        likelihood = log_likelihood if k * n * n <= _MOST_UNCOMPILED else _compiled_likelihood
        value, gradient, curvature = map(np.array, likelihood(self.layout, theta, self.points, self.values))
        offset, diagonal = theta - self.centre, self.precision.copy()
        value += self.slope @ theta - self.precision @ offset**2 / 2
        gradient += self.slope - self.precision * offset
        if prior == "robust":
            density, slope, bend = log_robust_prior(theta[:k], self.points)
            value += density
            gradient[:k] += slope
            diagonal[:k] += bend
        elif prior != "none":
            density, slope = _reference_prior(self.layout, prior == "reference", theta, self.points)
            value += np.asarray(density)
            gradient += np.asarray(slope)
        is_finite = np.isfinite(value + gradient.sum() + curvature.sum())
        return Position(theta, float(value) if is_finite else -np.inf, gradient, curvature + np.diag(diagonal))

    def start(self, log_rate: float = 0.0, log_nugget: float = -7.0) -> np.ndarray:
        return np.clip(self.layout.pack(log_rate, 0, -2, log_nugget, self.weights), self.low, self.high)

    def second_start(self) -> np.ndarray:
        """Short ranges, to find oscillations; or long ones, where the runs are too sparse to show any."""
        n, k = self.points.shape
        levels = n ** (1 / k)
        return self.start(max(0.7, np.log(levels / 4)) if levels > 1.6 else -1.5, -20)

    def begin(self, theta: np.ndarray) -> Position:
        """The objective at `theta`, with the least nugget raised until the matrix can be factorised."""
        at = self(np.clip(theta, self.low, self.high))
        while at.value == -np.inf and self.low[self.nugget] < 0:
            self.low[self.nugget] = at.theta[self.nugget] + np.log(10)
            self.high = np.maximum(self.high, self.low)
            at = self(np.clip(theta, self.low, self.high))
        return at

    def finish(self, at: Position) -> Position:
        return climb(self, at, self.low, self.high, self.tolerance)

    def relax(self) -> Position:
        """Cycle over the inputs, fitting each with the nugget, which absorbs what is not fitted yet."""
        k, (first, second) = self.layout.k, self.layout.pairs
        inputs = np.arange(k)
        # The input whose turn moves each parameter, and the other input of a pair.
        owners = [
            self.layout.pack(inputs, inputs, inputs, -1, np.r_[0, inputs, side][: self.layout.terms])
            for side in (first, second)
        ]
        at = self.begin(self.start(log_nugget=-2.0))
        for _ in range(_RELAXED_ROUNDS if self.form.estimation == "relaxed" else 2):
            before = at.value
            for turn in range(k):
                moves = np.isin(owners, (turn, -1)).any(axis=0)
                low, high = np.where(moves, self.low, at.theta), np.where(moves, self.high, at.theta)
                at = climb(self, at, low, high, 0.01)
            if at.value - before < 0.01:
                break
        return at

    def spent(self, at: Position) -> float:
        """The effective number of fitted parameters. The classical forms count none, as published."""
        if self.is_classical:
            return 0.0
        free = (self.low < at.theta) & (at.theta < self.high)
        prior = np.diag(self.precision[free] + 1e-3)
        posterior = at.curvature[np.ix_(free, free)] + 1e-3 * np.eye(free.sum())
        return float(free.sum() - np.trace(np.linalg.solve(posterior, prior)))
