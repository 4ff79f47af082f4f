"""Gauss-Newton steps within a trust region and the bounds (the method of Levenberg and Marquardt).

The steps are taken in NumPy. Only the model is compiled, so they serve a black box too. SciPy's
`least_squares` takes one start and one point at a time, which would leave the devices and the workers idle.
"""

from typing import NamedTuple

import numpy as np

from .directions import Directions
from .problem import Point

# Gains are falls in the squared residual, in units of the noise variance: a gain g is a step of sqrt(g) sds.
_FINISHED, _FINISHED_IF_COSTLY, _FINISHED_IF_SOLVED = 1e-18, 1e-11, 1e-8
_FIRST_RADIUS = 0.1
_FLAT = 1e-3
# Where no step helps, as at a kink, a fit may end within one sd. One that only ran out of steps may not.
_GOOD_ENOUGH, _GOOD_ENOUGH_IF_MOVING = 1.0, 1e-4
_CHANCE = 20.0  # what noise alone may promise along the undetermined directions


class Fit(NamedTuple):
    point: Point
    converged: bool


def descend(point: Point, max_steps: int) -> Fit:
    """The nearest minimum. The noise that is unknown is estimated afresh at each step."""
    fit = _iterate(point, max_steps)
    return fit if fit.converged else _iterate(_sweep(fit.point), max_steps)


def _sweep(point: Point) -> Point:
    """A full step in each parameter alone, where it helps. This frees one whose start was far too small."""
    for i, unit in enumerate(np.eye(len(point.x))):
        if point.influence[i] > 0:
            step = point.linear[1] @ point.linear[0][:, i] / point.influence[i] ** 2
            trial = Point(point.problem, np.clip(point.x + step * unit, point.problem.low, point.problem.high))
            point = trial if trial.cost < point.cost and trial.is_usable and trial.influence[i] > 0 else point
    return point


def _iterate(point: Point, max_steps: int) -> Fit:
    is_cheap, radius = point.problem.predictions.is_cheap, _FIRST_RADIUS
    is_solved = point.problem.predictions.is_solved and not point.evaluation.by_differences
    finished = _FINISHED if is_cheap else _FINISHED_IF_SOLVED if is_solved else _FINISHED_IF_COSTLY
    (gain, frozen), rejections = _gain(point, patient=is_cheap), 0
    for _ in range(max_steps):
        if gain <= finished * _variance(point):
            break
        matrix, residual = point.linear
        x = _bounded_step(point, residual, radius, frozen)
        moved, change = np.linalg.norm((x - point.x) / point.size), matrix @ (x - point.x)
        promised = change @ (2 * residual - change)
        if moved < 1e-15 or not promised > 1e-4 * min(gain, 1e-4 * _variance(point)):
            break
        trial = Point(point.problem, x)
        fall = _fall(point, trial)
        if -np.inf < fall < 0.75 * promised:
            # Aiming off by what the linear model missed bends the step along a curved valley.
            missed = trial.residual * trial.sd / point.sd - point.residual + point.jacobian @ (x - point.x)
            aim = residual + np.linalg.lstsq((matrix * point.size).T, missed @ point.jacobian * point.size)[0]
            bent = Point(point.problem, _bounded_step(point, aim, radius, frozen))
            trial, fall = (bent, _fall(point, bent)) if _fall(point, bent) > fall else (trial, fall)
        ratio = fall / promised
        # Very near the minimum, rounding and a solver's error hide the fall, but the slopes still show it.
        is_hidden = ratio < 0.25 and max(gain, abs(fall)) < 1e-2 * _variance(point)
        if is_hidden and trial.is_usable and _gain(trial, patient=is_cheap)[0] < 0.5 * gain:
            ratio = 0.5
        if ratio > 1e-4 and trial.is_usable:
            radius = 0.5 * moved if ratio < 0.25 else max(radius, 2 * moved) if ratio > 0.75 else radius
            point, (gain, frozen), rejections = trial, _gain(trial, patient=is_cheap), 0
        else:
            radius, rejections = 0.25 * moved, rejections + 1
            if not is_cheap and rejections >= 2 and gain < 1e-2 * _variance(point):
                break  # what is left is the model's own noise, and not worth more runs
    else:
        return Fit(point, _has_converged(point, _GOOD_ENOUGH_IF_MOVING))
    return Fit(point, _has_converged(point, min(_GOOD_ENOUGH, 0.01 * len(point.residual))))


def _fall(point: Point, trial: Point) -> float:
    fall = point.squares - np.sum((trial.residual * trial.sd / point.sd) ** 2)
    return fall if np.isfinite(fall) else -np.inf


def _variance(point: Point) -> float:
    return point.squares / len(point.residual)


def _gain(point: Point, *, patient: bool) -> tuple[float, np.ndarray]:
    """What a full step promises, and a row for each direction in which it must not go."""
    directions = Directions(point, point.free)
    used = ~directions.null
    # Following noise along an undetermined direction takes many steps, to values that are no better founded.
    chance = min(_CHANCE, 0.1 * len(point.residual)) * max(_variance(point), 1.0)
    if not patient and directions.gains[directions.weak & used].sum() < chance:
        used &= ~directions.weak
    return directions.gains[used].sum(), directions.vectors[~used] / directions.size


def _bounded_step(point: Point, residual: np.ndarray, radius: float, frozen: np.ndarray) -> np.ndarray:
    """The end of the damped step. Each parameter that meets a bound stops there, and the others go on."""
    # The trust region is in units of each parameter's size, so one with little effect cannot leap away.
    matrix, size, low, high = point.linear[0], point.size, point.problem.low, point.problem.high
    x, free = point.x.copy(), point.free.copy()
    rules = np.zeros((len(frozen), len(x)))
    rules[:, free] = frozen
    while free.any():
        step = np.zeros_like(x)
        basis = np.linalg.svd(rules[:, free] * size[free])[2][len(rules) :].T * size[free, None]
        step[free] = basis @ _damped(matrix[:, free] @ basis, residual - matrix @ (x - point.x), radius)
        ends = np.where(step > 0, high, low)
        room = np.where(step != 0, (ends - x) / step, np.inf)
        if room[first := room.argmin()] >= 1:
            return np.clip(x + step, low, high)
        x, radius = x + room[first] * step, radius * (1 - room[first])
        x[first], free[first], rules = ends[first], False, rules[:0]
    return np.clip(x, low, high)


def _damped(matrix: np.ndarray, residual: np.ndarray, radius: float) -> np.ndarray:
    """The least-squares solution whose length is at most about `radius`."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > 1e-15 * values.max(initial=0)
    pull, squares = (values * (residual @ left))[kept], values[kept] ** 2
    damping = 0.0
    for _ in range(30):  # Newton's method on 1 / length, which is nearly linear in the damping
        step = pull / (squares + damping)
        if (length := np.sqrt(step @ step)) <= 1.05 * radius:
            break
        damping += (length / radius - 1) * length**2 / (step @ (step / (squares + damping)))
    return step @ right[kept]


def _has_converged(point: Point, good_enough: float) -> bool:
    """Whether a full step would not matter: its gain is small, or lost in the model's own error."""
    predictions = point.problem.predictions
    gain, _ = _gain(point, patient=False)
    accuracy = 1e-5 if predictions.is_solved else 1e-12
    lost = np.sum((accuracy * point.problem.magnitude / point.sd) ** 2)
    # On a plateau, where no parameter acts any more, there is nothing to gain either.
    is_flat = np.all(point.influence * point.size < _FLAT)
    return bool(gain <= max(good_enough * _variance(point), lost) and not (is_flat and point.squares > lost))
