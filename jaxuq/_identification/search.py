"""Looks for the best minimum from several starts, with more effort where the first one looks wrong."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .directions import Directions
from .gauss_newton import Fit, descend
from .problem import Point, Problem

_STARTS = 8
_STARTS_IF_LOST = 64  # further ones for a formula whose best fit explains little of the data
# Steps for a start given by the user or the best so far, for a scattered one, and for each Optax optimiser.
_STEPS_IF_CHEAP, _STEPS_IF_COSTLY = (3000, 100, 200), (300, 40, 30)
_MISFIT = 0.02  # a pattern in the residuals counts once it is this share of the spread of the data


def search(problem: Problem, given: np.ndarray, starts: int | None, optimizer: Any, seed: int) -> Fit | None:
    """The best fit, or None if the model fails at every start. `given` has a row for each of the user's."""
    is_cheap = problem.predictions.is_cheap
    many_steps, few_steps, optax_steps = _STEPS_IF_CHEAP if is_cheap else _STEPS_IF_COSTLY
    random = np.random.default_rng(seed)
    scattered = _scatter(problem, max((starts or _STARTS) - len(given), 0), random)
    optimizers = () if optimizer is None else (optimizer,)

    def improve(best: Fit | None, points: Iterable[np.ndarray], optimizers: Sequence, steps: int) -> Fit | None:
        before = best
        for x in points:
            if not (point := Point(problem, x)).is_usable:
                continue
            for optimizer in optimizers:
                from .first_order import optimise

                point = optimise(point, optimizer, optax_steps)
            fit = descend(point, steps)
            best = fit if best is None or _is_better(fit, best) else best
        return best if best is None or best is before or steps == many_steps else descend(best.point, many_steps)

    best = improve(None, given, optimizers, many_steps)
    if is_cheap or starts or best is None or not best.converged or _misfits(best.point):
        best = improve(best, scattered, optimizers, few_steps)
    if is_cheap and not starts and best and unexplained(best.point):
        best = improve(best, _scatter(problem, _STARTS_IF_LOST, random), (), few_steps)
    # Gauss-Newton steps can run out onto a plateau, where a parameter no longer acts. Short steps do not.
    if best and (not best.converged or (_is_degenerate(best.point) and _misfits(best.point))):
        from .first_order import ADAM_THEN_LBFGS

        best = improve(best, [*given, *scattered[: None if is_cheap else 0]], ADAM_THEN_LBFGS, few_steps)
    return best


def unexplained(point: Point) -> list[str]:
    """The outputs whose data follow a curve that the fit mostly misses, as in a false minimum."""
    predictions, names = point.problem.predictions, []
    for output, name in enumerate(predictions.outputs):
        measured, fitted = (values[predictions.output == output] for values in (predictions.measured, point.fitted))
        error = measured - fitted
        # Neighbours' errors are correlated by no more than this if they are noise.
        by_chance = 3.5 / np.sqrt(len(error))
        if error @ error > 0.5 * len(error) * measured.var() > 0 and error[1:] @ error[:-1] > by_chance * (
            error @ error
        ):
            names.append(name)
    return names


def _scatter(problem: Problem, count: int, random: np.random.Generator) -> np.ndarray:
    """Starts off the user's by factors of 1.2 to 10. Within bounds, every other one may be anywhere."""
    start, low, high = problem.start, problem.low, problem.high
    normal = random.standard_normal((count, len(start)))
    reach = np.geomspace(0.2, 2.3, count)[:, None]
    points = np.where(start != 0, start * np.exp(reach * normal), reach * normal)
    points = np.where(points < low, 2 * low - points, np.where(points > high, 2 * high - points, points))
    spread = np.isfinite(high - low) & ((np.arange(count)[:, None] % 2 == 1) | (points < low) | (points > high))
    return np.where(spread, low + (high - low) * random.uniform(size=points.shape), points)


def _is_better(fit: Fit, best: Fit) -> bool:
    """Models are often symmetric in their parameters. Of fits that tie, the one nearer the start is meant."""
    problem = fit.point.problem
    accuracy = 1e-6 if problem.predictions.is_solved else 1e-14
    lost = np.sum((accuracy * problem.magnitude / best.point.sd) ** 2)
    if abs(fit.point.cost - best.point.cost) > 1e-3 + lost + 2 * np.sqrt(lost):
        return fit.point.cost < best.point.cost
    if fit.converged != best.converged:
        return fit.converged
    scale = np.where(problem.start != 0, np.abs(problem.start), 1.0)
    new, old = (np.abs(np.arcsinh(f.point.x / scale) - np.arcsinh(problem.start / scale)).sum() for f in (fit, best))
    return bool(new < 0.9 * old)


def _is_degenerate(point: Point) -> bool:
    return bool(Directions(point, np.ones(len(point.x), bool)).weak.any())


def _misfits(point: Point) -> bool:
    """Whether the residuals hold more than noise. Along a curve, that is the part that neighbours share."""
    problem = point.problem
    measured = problem.predictions.measured
    spread = problem.mean_by_output((measured - problem.mean_by_output(measured)) ** 2)
    error = (measured - point.fitted) / np.sqrt(np.where(spread > 0, spread, problem.magnitude**2))
    for output in range(len(problem.predictions.outputs)):
        own = error[problem.predictions.output == output]
        pattern = own @ own
        if problem.predictions.is_ordered and len(own) >= 15 and pattern < 0.25 * len(own):
            pattern = own[1:] @ own[:-1] - pattern * min(3 / np.sqrt(len(own)), 0.4)
        if pattern > _MISFIT**2 * len(own):
            return True
    return False
