"""Observations laid out as rectangular arrays, and a model evaluated on that layout.

Every array is (cells, units): a cell is one row of a unit. Units come last so that compiled code works
across them in vector registers.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._models.model import Callback, Model
from .._runtime.arrays import Array
from .._runtime.errors import InputError, suggest
from .._runtime.modules import Module
from .._runtime.parallel import on_cpu
from .observations import Observations

# Padding is cheaper than another compiled program until it adds about this many cells.
_FREE_PADDING = 20_000
_PADDING_PROBES = 64


class Batch(Module):
    """Units of similar length. A short unit repeats its last row, with `present` false there."""

    conditions: dict[str, Array]  # an axis along which one is constant has length 1
    measured: dict[str, Array]  # 1 where there is no measurement
    present: dict[str, Array]
    extras: dict[str, Array]
    rows: Array  # each cell's index in the observations
    over: str | None = eqx.field(static=True)

    def example(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """The arguments of the first model call, with `values` for those that are not conditions."""
        first = {k: v[:, 0] if k == self.over else v[0, 0] for k, v in self.conditions.items()}
        return {**values, **first}

    def calls(self, *, values_vary_by_unit: bool) -> int:
        """How many model runs one `predict` makes."""
        shapes = [(1, v.shape[-1]) if k == self.over else v.shape[-2:] for k, v in self.conditions.items()]
        return math.prod(np.broadcast_shapes((1, self.rows.shape[-1] if values_vary_by_unit else 1), *shapes))

    def predict(self, function: Any, values: Mapping[str, Array]) -> dict[str, Array]:
        """The measured outputs in every cell. `function` is from `Model.trace`.

        Each of `values` is a scalar or has one entry per unit.
        """
        inputs = {**{k: jnp.reshape(v, (1, -1)) for k, v in values.items()}, **self.conditions}
        series = {self.over: inputs.pop(self.over).T[None]} if self.over else {}
        grid = np.broadcast_shapes((1, 1), *(v.shape[:2] for v in (*inputs.values(), *series.values())))

        def measured_at(point: dict[str, Array]) -> dict[str, Array]:
            outputs = function(point)
            return {k: outputs[k] if self.over else outputs[k].reshape(()) for k in self.measured}

        one_by_one = function.has_loops and on_cpu() and not isinstance(function, Callback)
        outputs = (_map_in_turn if one_by_one else _map_at_once)(measured_at, inputs | series, grid)
        return {k: jnp.broadcast_to(v[0].T if self.over else v, self.rows.shape) for k, v in outputs.items()}


def _map_in_turn(function: Any, inputs: dict[str, Array], grid: tuple[int, ...]) -> dict[str, Array]:
    flat = {k: jnp.broadcast_to(v, grid + v.shape[2:]).reshape(-1, *v.shape[2:]) for k, v in inputs.items()}
    return {k: v.reshape(grid + v.shape[1:]) for k, v in jax.lax.map(function, flat).items()}


def _map_at_once(function: Any, inputs: dict[str, Array], grid: tuple[int, ...]) -> dict[str, Array]:
    if not grid:
        return function(inputs)
    axes = {k: 0 if v.shape[0] > 1 else None for k, v in inputs.items()}
    arguments = {k: v if v.shape[0] > 1 else v[0] for k, v in inputs.items()}
    inner = jax.vmap(lambda row: _map_at_once(function, row, grid[1:]), in_axes=(axes,), axis_size=grid[0])
    return inner(arguments)


def make_batches(observations: Observations, model: Model | None, values: Mapping[str, Array]) -> list[Batch]:
    """The observations in as few batches as keep padding harmless and small.

    `values` holds plausible values, one or many, of the arguments that are not conditions. With no `model`, padding
    is taken to be harmless. Evaluate a batch with `batch.predict(trace_for(...), ...)`.
    """
    lengths = np.bincount(observations.unit)
    starts = np.cumsum(lengths) - lengths
    if observations.over and model and not _may_pad_series(observations, model, values, starts, lengths):
        kinds = lengths
    elif lengths.max() * len(lengths) <= 2 * lengths.sum() + _FREE_PADDING:
        kinds = np.zeros_like(lengths)
    else:
        kinds = np.log2(lengths.max() / lengths).astype(int) // 2
    return [_batch(observations, starts[kinds == kind], lengths[kinds == kind]) for kind in np.unique(kinds)]


def trace_for(batch: Batch, model: Model, values: Mapping[str, Array]) -> Any:
    """The model traced for this batch, once its outputs are known to fit the measurements."""
    function = model.trace(batch.example(values))
    check_outputs(function.shapes, batch.measured, batch.over, len(batch.rows), model.returns_bare_value)
    return function


def check_outputs(
    shapes: Mapping[str, tuple], measured: Iterable[str], over: str | None, length: int, is_bare: bool
) -> None:
    """Refuse a model whose outputs cannot be set against the measurements, one number to a row."""
    for name in measured:
        if is_bare:
            raise InputError(f"The model must return a dict of named outputs, such as {{{name!r}: ...}}.")
        if name not in shapes:
            raise InputError(f"The model has no output {name!r}. {suggest(name, shapes)}")
        if over and shapes[name] != (length,):
            raise InputError(
                f"The model's output {name!r} has shape {shapes[name]}, but should have one value for each "
                f"of the {length} values of {over!r}."
            )
        if not over and math.prod(shapes[name]) != 1:
            raise InputError(
                f"The model's output {name!r} has shape {shapes[name]}, but a row of the table holds one "
                "number. For a series, name the column along which it runs with over=."
            )


def _batch(observations: Observations, starts: np.ndarray, lengths: np.ndarray) -> Batch:
    cells = np.arange(lengths.max())[:, None]
    rows = starts + np.minimum(cells, lengths - 1)
    present = {k: (cells < lengths) & ~np.isnan(v[rows]) for k, v in observations.measured.items()}
    conditions = {}
    for name, column in observations.conditions.items():
        laid_out = column[rows]
        if name != observations.over and np.all(laid_out == laid_out[:1]):
            laid_out = laid_out[:1]
        conditions[name] = laid_out[:, :1] if np.all(laid_out == laid_out[:, :1]) else laid_out
    return Batch(
        conditions,
        {k: np.where(present[k], v[rows], 1.0) for k, v in observations.measured.items()},
        present,
        {k: np.where(v[rows] > 0, v[rows], 1.0) for k, v in observations.extras.items()},
        rows,
        observations.over,
    )


def _may_pad_series(
    observations: Observations, model: Model, values: Mapping[str, Array], starts: Array, lengths: Array
) -> bool:
    """Whether repeating the last time leaves a series as it was. It does not if the model takes, say, a mean."""
    if model.is_black_box or len(np.unique(lengths)) <= 2:
        return False
    # Many units and many values, since an effect can vanish for a control unit or within a dead band.
    short, rng = (
        min(lengths[lengths < lengths.max()], key=lambda length: (length < 3, abs(length - 3))),
        np.random.default_rng(0),
    )
    firsts = rng.choice(starts[lengths >= short], _PADDING_PROBES)[:, None]
    probes = {
        k: np.resize(v, _PADDING_PROBES) if np.ndim(v) else v + 0.1 * (abs(v) or 1) * rng.random(_PADDING_PROBES)
        for k, v in values.items()
    }

    def outputs(cells: int) -> np.ndarray:
        rows = firsts + np.minimum(np.arange(cells), short - 1)
        points = probes | {
            k: v[rows if k == observations.over else rows[:, 0]] for k, v in observations.conditions.items()
        }
        shapes = model.trace({name: column[0] for name, column in points.items()}).shapes
        check_outputs(shapes, observations.measured, observations.over, cells, model.returns_bare_value)
        result = model.run(points, allow_failures=True)
        return np.stack([result[name][:, :short] for name in observations.measured])

    plain, padded = outputs(short), outputs(lengths.max())
    worked = np.isfinite(plain).all(axis=(0, 2))
    plain, padded = plain[:, worked], padded[:, worked]
    return bool(worked.any() and np.all(np.abs(padded - plain) <= 1e-9 * np.abs(plain).max(axis=2, keepdims=True)))
