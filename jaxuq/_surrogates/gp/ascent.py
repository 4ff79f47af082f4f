"""Damped Newton ascent, for an objective that is dear, is noisy, and knows its curvature roughly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MOST_STEPS = 80
_LONGEST_STEP = 4.0
_REMEMBERED_STEPS = 4
_NOISE = 1e-3


class Position(NamedTuple):
    """An objective at `theta`. `curvature` stands in for minus the Hessian, and is never negative."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: np.ndarray


def climb(
    objective: Callable[[np.ndarray], Position], at: Position, low: np.ndarray, high: np.ndarray, tolerance: float
) -> Position:
    """Climb within bounds until a step promises less than `tolerance`. A NaN counts as a step too far."""
    damping = 1.0
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(_MOST_STEPS):
        model = _corrected(at.curvature, secants[-_REMEMBERED_STEPS:])
        least, most = np.maximum(low - at.theta, -_LONGEST_STEP), np.minimum(high - at.theta, _LONGEST_STEP)
        step = _boxed_step(model + damping * np.eye(len(model)), at.gradient, least, most)
        promise = at.gradient @ step - step @ model @ step / 2
        # The first damping is a guess, and would hide a long gentle slope. A large one means failing steps.
        is_flat = promise < tolerance and (damping < 0.1 or not step.any())
        if promise >= 0 and (is_flat or (damping > 30 and promise < max(tolerance, _NOISE))):
            break
        if promise < 0:  # the box spoilt the step
            damping *= 6
            continue
        trial = objective(np.clip(at.theta + step, low, high))
        gain = trial.value - at.value
        if gain > 0:
            change = at.gradient - trial.gradient
            if change @ step > 0.1 * step @ trial.curvature @ step:
                secants.append((step, change))
            at = trial
        if gain > 0.5 * promise > 0:
            damping = max(damping / 4, 0.01)
        elif not gain > 0.1 * promise > 0:
            damping = max(damping * 6, 0.3)
    return at


def _boxed_step(model: np.ndarray, gradient: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """The Newton step, where parameters that leave the box are held at its wall and the rest solved again."""
    step = np.zeros_like(gradient)
    free = ((least < 0) | (gradient > 0)) & ((most > 0) | (gradient < 0)) & (least < most)
    while free.any():
        pull = gradient - model[:, ~free] @ step[~free]
        step[free] = np.linalg.solve(model[np.ix_(free, free)], pull[free])
        outside = (step < least) | (step > most)
        if not outside.any():
            break
        step, free = np.clip(step, least, most), free & ~outside
    return step


def _corrected(curvature: np.ndarray, secants: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The curvature after a BFGS update for each recent step."""
    model = curvature + 1e-6 * np.eye(len(curvature))
    for step, change in secants:
        bent = model @ step
        model = model + np.outer(change, change) / (change @ step) - np.outer(bent, bent) / (bent @ step)
    return model
