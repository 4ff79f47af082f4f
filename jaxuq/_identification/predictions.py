"""The model's value for each measurement, and its derivatives in the parameters, as NumPy arrays."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._data.batches import make_batches, trace_for
from .._data.observations import Observations
from .._models.model import Model
from .._runtime.arrays import Array

# Reverse mode runs backwards once per measurement. Past this many, differences are far quicker.
_MAX_CELLS_IN_REVERSE = 128
_MAX_CELLS_IF_CHEAP = 20_000
_STEP, _STEP_CHANGE, _STEP_RANGE = 1e-4, 30.0, (1e-8, 0.1)
# A difference is trusted when the two sides agree to this share: else it meets rounding, noise or curvature.
_AGREEMENT = 0.02
_CALLBACK_LOG = logging.getLogger(jax.pure_callback.__module__)


class Evaluation(NamedTuple):
    values: np.ndarray  # NaN where the model failed
    jacobian: Callable[[], np.ndarray]
    by_differences: bool


class Predictions:
    """The measurements as one vector, output after output, and the model's values in the same order."""

    def __init__(self, model: Model, observations: Observations, start: dict[str, float]) -> None:
        self.model, self.names = model, tuple(start)
        self.batches = make_batches(observations, model, start)
        self.functions = [trace_for(batch, model, start) for batch in self.batches]
        self.outputs = tuple(observations.measured)
        layout = [(i, b.rows, b.present[k]) for i, k in enumerate(self.outputs) for b in self.batches]
        present = np.concatenate([present.ravel() for _, _, present in layout])
        rows = np.concatenate([rows.ravel() for _, rows, _ in layout])
        output = np.concatenate([np.full(rows.size, i) for i, rows, _ in layout])
        varying = [values[rows] for values in observations.conditions.values() if np.ptp(values) > 0]
        # Whether neighbouring measurements are neighbours on a curve.
        self.is_ordered = observations.over is not None or len(varying) == 1
        order = np.lexsort([rows, *([] if observations.over else varying), output])
        self._cells = order[present[order]]
        self.row, self.output = rows[self._cells], output[self._cells]
        self.measured = np.stack(list(observations.measured.values()))[self.output, self.row]
        self.is_solved = any(function.has_loops for function in self.functions)  # and so is not exact
        self.is_cheap = not self.is_solved and len(rows) <= _MAX_CELLS_IF_CHEAP
        self._calls = sum(batch.calls(values_vary_by_unit=False) for batch in self.batches)
        self._steps = np.full(len(start), _STEP)
        self._floor = 1e-3 * np.array([abs(value) or 1.0 for value in start.values()])
        self._mode = None if model.is_black_box else self._find_mode(np.array(list(start.values())), len(rows))
        self.error: Exception | None = None  # the last that the model raised

    def at(self, point: np.ndarray, low: np.ndarray, high: np.ndarray) -> Evaluation:
        """The model at `point`. Differences stay within the bounds, and are only taken once asked for."""
        values, slopes = self._evaluate(point)
        # A derivative can be NaN where the value is fine, as for sqrt(a x) at x = 0.
        if slopes is not None and np.isfinite(slopes).all():
            return Evaluation(values, lambda: slopes.T, by_differences=False)
        jacobian = functools.cache(lambda: self._differences(point, values, low, high).T)
        return Evaluation(values, jacobian, by_differences=True)

    def _find_mode(self, point: np.ndarray, cells: int) -> Callable | None:
        """Forward differentiation, or else reverse: a Diffrax adjoint allows one, and a callback none."""
        code = jax.tree.structure(self.functions)
        for mode in (jax.jacfwd, jax.jacrev)[: 1 + (cells <= _MAX_CELLS_IN_REVERSE)]:
            if mode not in _refused(code):
                with contextlib.suppress(Exception):  # JAX and Equinox refuse with errors of many types
                    _with_jacobian.lower(point, self.functions, self.batches, self.names, self.outputs, mode)
                    return mode
                _refused(code).add(mode)
        return None

    def _evaluate(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if not self.model.is_black_box:  # which counts its own
            self.model.runs += self._calls
        # A failed trial is only a rejected step, so JAX need not log its traceback.
        _CALLBACK_LOG.addFilter(_silence)
        try:
            result = _with_jacobian(point, self.functions, self.batches, self.names, self.outputs, self._mode)
            values, slopes = (None if a is None else np.asarray(a).take(self._cells, -1) for a in result)
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # a check in the model, such as Diffrax's
            if self.model.is_black_box:  # its failed runs are NaN, so this is something else
                raise
            self.error = error
            return np.full(len(self._cells), np.nan), None
        finally:
            _CALLBACK_LOG.removeFilter(_silence)
        return np.asarray(values), slopes

    def _values(self, points: np.ndarray) -> np.ndarray:
        if not self.model.is_black_box:
            return np.stack([self._evaluate(point)[0] for point in points])
        values = _at_once(points, self.functions, self.batches, self.names, self.outputs)
        return np.asarray(values)[:, self._cells]

    def _differences(self, point: np.ndarray, values: np.ndarray, low: Array, high: Array) -> np.ndarray:
        """Differences of the second order that stay within the bounds. Each parameter learns its own step."""
        scale = np.maximum(np.abs(point), self._floor)
        # Outputs are judged together, each on its own scale.
        weight = 1 / (np.bincount(self.output, np.abs(values)) + 1e-300)[self.output]
        slopes, doubt = np.full((len(point), len(values)), np.nan), np.full(len(point), np.inf)
        steps = self._steps.copy()
        for factor in (1, _STEP_CHANGE, 1 / _STEP_CHANGE, _STEP_CHANGE**2):
            if not len(todo := np.flatnonzero(doubt > _AGREEMENT)):
                break
            trial = np.clip(steps * factor, *_STEP_RANGE)
            h = np.minimum(trial * scale, (high - low) / 4)
            offsets = np.stack([np.where(point + h > high, -2 * h, h), np.where(point - h < low, 2 * h, -h)])
            shifted = point + offsets[:, todo, None] * np.eye(len(point))[todo]
            a, b = offsets[:, todo, None]
            one, other = self._values(shifted.reshape(-1, len(point))).reshape(2, len(todo), -1) - values
            one, other = one / a, other / b
            # Where one side failed, the other serves alone.
            one, other = np.where(np.isfinite(one), one, other), np.where(np.isfinite(other), other, one)
            slope = (b * one - a * other) / (b - a)
            size, gap = (np.linalg.norm(weight * v, axis=1) for v in (slope, one - other))
            ratio = np.where(size == 0, 1e9, gap / size)
            better = ratio < doubt[todo]
            kept = todo[better]
            slopes[kept], doubt[kept], self._steps[kept] = slope[better], ratio[better], trial[kept]
        return slopes


def _silence(record: logging.LogRecord) -> bool:
    return False


@functools.lru_cache(maxsize=128)
def _refused(code: Any) -> set[Callable]:
    """The modes of differentiation that this program has refused. Finding that out takes a long trace."""
    return set()


def _predict(point: Array, functions: list, batches: list, names: tuple, outputs: tuple) -> Array:
    values = dict(zip(names, jnp.unstack(point), strict=True))
    predicted = [batch.predict(f, values) for f, batch in zip(functions, batches, strict=True)]
    return jnp.concatenate([batch[name].ravel() for name in outputs for batch in predicted])


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _with_jacobian(
    point: Array, functions: list, batches: list, names: tuple, outputs: tuple, mode: Callable | None
) -> tuple[Array, Array]:
    def twice(point: Array) -> tuple[Array, Array]:
        return (_predict(point, functions, batches, names, outputs),) * 2

    if mode is None:
        return twice(point)[0], None
    jacobian, values = mode(twice, has_aux=True)(point)
    return values, jacobian.T


_at_once = jax.jit(jax.vmap(_predict, in_axes=(0, None, None, None, None)), static_argnums=(3, 4))
