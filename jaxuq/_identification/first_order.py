"""Runs an Optax optimiser on the fit."""

from typing import Any

import equinox as eqx
import numpy as np
import optax

from .._runtime.arrays import Array
from .._runtime.errors import InputError
from .problem import Point

_PATIENCE, _HALVINGS = 10, 20


def check_optimizer(optimizer: Any) -> None:
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"optimizer must be an Optax optimiser, such as optax.adam(0.05), not {optimizer!r}.")


# Made once, so that their compiled updates are kept.
ADAM_THEN_LBFGS = (optax.adam(0.1), optax.lbfgs())


def optimise(point: Point, optimizer: Any, max_steps: int) -> Point:
    """The best point that `optimizer` visits.

    It sees parameters in units of their starting values, and a loss that starts at 1/2. So one learning rate
    suits problems in any units.
    """
    problem, first, best, stale = point.problem, point, point, 0
    scale = np.where(point.x != 0, np.abs(point.x), 1.0)
    state = _init(optimizer, point.x / scale)

    def loss(point: Point) -> float:
        return np.sum((point.residual * point.sd / first.sd) ** 2) / (2 * first.squares)

    for _ in range(max_steps if first.squares > 0 else 0):
        weights = point.sd / first.sd / np.sqrt(first.squares)
        jacobian, residual = point.jacobian * weights[:, None] * scale, point.residual * weights
        quadratic = loss(point), -residual @ jacobian, jacobian.T @ jacobian
        update, state = _update(optimizer, state, point.x / scale, *map(np.asarray, quadratic))
        step = scale * np.asarray(update)
        for _ in range(_HALVINGS if np.isfinite(step).all() else 0):
            trial = Point(problem, np.clip(point.x + step, problem.low, problem.high))
            if loss(trial) < 10 * loss(point) and trial.is_usable:
                break
            step /= 2
        else:
            break
        point = trial
        stale = 0 if loss(point) < 0.999 * loss(best) else stale + 1
        best = min(best, point, key=loss)
        if stale >= _PATIENCE:
            break
    return best


@eqx.filter_jit
def _init(optimizer: Any, x: Array) -> Any:
    return optimizer.init(x)


@eqx.filter_jit
def _update(optimizer: Any, state: Any, x: Array, value: Array, gradient: Array, curvature: Array) -> Any:
    # A line search runs on the Gauss-Newton model of the loss, which needs no further runs of the model.
    def loss(y: Array) -> Array:
        return value + (y - x) @ (gradient + curvature @ (y - x) / 2)

    update = optax.with_extra_args_support(optimizer).update
    return update(gradient, state, x, value=value, grad=gradient, value_fn=loss)
