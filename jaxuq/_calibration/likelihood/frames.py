"""Where each unit's integrand peaks and how wide it is, in the scores of its population.

Arrays have the units along their last axis. Small matrices are written out, which lets XLA vectorise across
units instead of calling a library for each.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._runtime.arrays import Array

# No unit is looked for further into its population's tail than this.
MAX_SCORE = 40.0
_DIFFERENCE_STEP = 0.01
_SETTLED = 0.03
_WRITTEN_OUT = 3


class Frame(NamedTuple):
    """The bell `scores = centre + axes' e`, for standard normal `e`. `axes` is lower triangular."""

    centre: Array  # (k, units)
    axes: Array  # (k, k, units)

    def place(self, node: Array) -> Array:
        """The scores at a node shaped (k, units) or (k, 1)."""
        return self.centre + _transposed_times(self.axes, node)

    def log_volume(self) -> Array:
        return jnp.log(math.prod(self.axes[i, i] for i in range(len(self.centre))))

    def log_density(self, scores: Array) -> Array:
        """The bell's log density, less a constant."""
        rest, square = scores - self.centre, 0.0
        for i in reversed(range(len(rest))):
            node = rest[i] / self.axes[i, i]
            rest, square = rest - self.axes[i] * node, square + node**2
        return -0.5 * square - self.log_volume()


class Anchor(NamedTuple):
    """A unit's log likelihood near one peak, as a quadratic in its linked values. All zero if unknown."""

    point: Array  # (k, units)
    slope: Array  # (k, units)
    curvature: Array  # (k, k, units)

    def frame(self, offset: Array, matrix: Array) -> Frame:
        """The frame under a population whose linked values are `offset + matrix scores`. Runs no model."""
        transposed = matrix.T[..., None]
        curvature = _product(transposed, _product(self.curvature, matrix[..., None]))
        axes = _inverse_root(curvature + jnp.eye(len(offset))[..., None])
        pull = _times(transposed, self.slope + _times(self.curvature, self.point - offset[:, None]))
        centre = _transposed_times(axes, _times(axes, pull))
        return Frame(jnp.clip(centre, -MAX_SCORE, MAX_SCORE), axes)


class Peak(NamedTuple):
    frame: Frame
    misfit: Array  # the sum of squared residuals and scores there
    iterations: Array


class _Climb(NamedTuple):
    done: Array
    scores: Array
    axes: Array
    cost: Array
    step: Array
    promise: Array  # the length of the step, in widths of the peak; infinite after a rejected one
    radius: Array


def find_peak(residuals: Callable[[Array], Array], start: Frame, iterations: Array) -> Peak:
    """Where Gauss-Newton steps lead. `residuals` gives (cells, units).

    Slopes are differences along the frame's own axes, so the model needs no derivative. A traced
    `iterations` is a limit, and the climb ends when all units have settled; an int is taken in full.
    """
    size, units = start.centre.shape

    def iterate(state: _Climb) -> _Climb:
        trial, axes = state.scores + state.step, state.axes
        values = jax.vmap(residuals)(trial + _DIFFERENCE_STEP * jnp.concatenate([jnp.zeros_like(axes[:1]), axes]))
        slopes = (values[1:] - values[0]) / _DIFFERENCE_STEP
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0.0)
        cost = (trial**2).sum(0) + (values[0] ** 2).sum(0)
        root = _inverse_root(_product(axes, axes.swapaxes(0, 1)) + (slopes[:, None] * slopes[None]).sum(2))
        pull = _times(root, _times(axes, trial) + (slopes * values[0]).sum(1))
        axes = _product(root, axes)
        step = jnp.clip(trial - _transposed_times(axes, pull), -MAX_SCORE, MAX_SCORE) - trial
        better = (cost < state.cost + 0.01) & jnp.isfinite(step).all(0)
        return _Climb(
            state.done + 1,
            jnp.where(better, trial, state.scores),
            jnp.where(better, axes, state.axes),
            jnp.where(better, cost, state.cost),
            jnp.where(better, step * state.radius / jnp.maximum(jnp.abs(step).max(0), state.radius), state.step / 4),
            jnp.where(better, (pull**2).sum(0), jnp.inf),
            jnp.where(better, 3 * state.radius, jnp.maximum(jnp.abs(state.step).max(0) / 4, 1e-9)),
        )

    def unsettled(state: _Climb) -> Array:
        is_moving = (state.promise > _SETTLED**2) & ((jnp.abs(state.step).max(0) > 1e-12) | (state.done == 0))
        return (state.done < iterations) & is_moving.any()

    far = jnp.full(units, jnp.inf)
    state = _Climb(jnp.asarray(0), *start, far, jnp.zeros((size, units)), far, jnp.full(units, 4.0))
    if isinstance(iterations, int):
        state = jax.lax.fori_loop(0, iterations, lambda _, state: iterate(state), state) if iterations else state
    else:
        state = jax.lax.while_loop(unsettled, iterate, state)
    centre = state.scores + jnp.where(state.promise < jnp.inf, state.step, 0.0)
    return Peak(Frame(centre, state.axes), state.cost, state.done)


def sum_rows(terms: Array) -> Array:
    """The sum along axis 0. Written out, a short one fuses with its neighbours; a long one would compile slowly."""
    return sum(terms[i] for i in range(len(terms))) if len(terms) <= _WRITTEN_OUT else terms.sum(0)


def _times(matrix: Array, vector: Array) -> Array:
    return _transposed_times(matrix.swapaxes(0, 1), vector)


def _transposed_times(matrix: Array, vector: Array) -> Array:
    return sum_rows(matrix * vector[:, None])


def _product(left: Array, right: Array) -> Array:
    return sum_rows(left.swapaxes(0, 1)[:, :, None] * right[:, None])


def _inverse_root(matrix: Array) -> Array:
    """The lower triangular `W` for which `W'W` is the inverse of a positive definite matrix."""
    size, index = len(matrix), np.arange(len(matrix))[:, None, None]

    def eliminate(j: Array, rows: Array) -> Array:
        # Where rounding has eaten a pivot, the floor leaves a frame that is too narrow instead of NaN.
        row = rows[j] / jnp.sqrt(jnp.maximum(rows[j, j], 1e-14 * matrix[j, j]))
        return jnp.where(index == j, row, rows - (index > j) * row[:size, None] * row)

    rows = jnp.concatenate([matrix, jnp.broadcast_to(jnp.eye(size)[..., None], matrix.shape)], axis=1)
    if size > _WRITTEN_OUT:
        return jax.lax.fori_loop(0, size, eliminate, rows)[:, size:]
    finished = []
    for j in range(size):  # the same steps, on only the rows that are left
        finished.append(rows[0] / jnp.sqrt(jnp.maximum(rows[0, j], 1e-14 * matrix[j, j])))
        rows = rows[1:] - finished[-1][j + 1 : size, None] * finished[-1]
    return jnp.stack(finished)[:, size:]
