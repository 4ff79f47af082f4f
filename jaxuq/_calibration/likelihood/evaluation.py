"""The likelihood as Python sees it: batches of positions in, NumPy arrays out, and every run counted."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from ..._data.batches import Batch
from ..._models.model import Callback
from ..._runtime.arrays import Array
from ..._runtime.parallel import Shared, map_rows, on_cpu
from ..problem.parameters import Parameters
from ..problem.statement import Problem
from .densities import Marginal
from .frames import Anchor
from .rules import Rule, gauss_hermite
from .units import Block, Blocks

SEARCH_ITERATIONS = 25
# Rough costs in seconds, which set how much searching is affordable. They are fixed, not measured, so that
# a seed gives the same result on any machine.
_FORMULA_CELL, _SOLVE = 5e-9, 3e-5


class OutOfRuns(Exception):
    """The next step would take more runs of the true model than the budget has left."""


class Details(NamedTuple):
    """Arrays shaped (position, unit, ...), with the units in the order of their labels."""

    log_value: np.ndarray
    misfit: np.ndarray
    lost_share: np.ndarray
    centres: np.ndarray  # of the first peak: (..., k)
    axes: np.ndarray  # (..., k, k)


class Likelihood:
    """`functions` has the model, or a stand-in, for each batch. `max_runs` is None for a stand-in."""

    def __init__(
        self, problem: Problem, batches: Sequence[Batch], functions: Sequence[Any], max_runs: float | None
    ) -> None:
        self.problem, self.max_runs = problem, max_runs
        self.size = len(problem.parameters.families)
        self.groups = tuple(map(self._cut, batches, functions))
        self.units = [problem.observations.unit[group.batch.rows[:, 0]] for group in self.groups]
        self.unit_count = len(problem.observations.labels)
        self.rule = gauss_hermite(self.size, 1, SEARCH_ITERATIONS if self.size else 0)
        self._anchors: Anchor | None = None
        self._dearness = getattr(functions[0], "dearness", 1.0)
        self._sent: dict[int, Shared] = {}
        self._last_sent: dict[int, Shared] = {}  # by any copy
        self._calls = [_block(g.batch).calls(values_vary_by_unit=self.size > 0) for g in self.groups]
        self._rounds = [len(group.is_real) for group in self.groups]

    def replace(self, **changes: Any) -> "Likelihood":
        changed = copy.copy(self)
        vars(changed).update(changes, _sent={} if changes.keys() & {"rule", "groups"} else self._sent)
        return changed

    def with_anchors(self, anchors: Anchor) -> "Likelihood":
        """`anchors` are shaped (unit, peak, ...)."""

        def anchored(group: Blocks, units: np.ndarray) -> Blocks:
            laid_out = Anchor(*(np.ascontiguousarray(np.moveaxis(leaf[units], 1, -1)) for leaf in anchors))
            return dataclasses.replace(group, anchors=laid_out)

        return self.replace(groups=tuple(map(anchored, self.groups, self.units)), _anchors=anchors)

    def without_anchors(self) -> "Likelihood":
        """This likelihood with each unit's frame, before any iteration, being the whole population."""
        vectors = np.zeros((self.unit_count, 1, self.size))
        return self.with_anchors(Anchor(vectors, vectors, vectors[..., None] * vectors[:, :, None]))

    @property
    def is_anchored(self) -> bool:
        return self._anchors is not None and bool(self._anchors.point.any())

    def like(self, other: "Likelihood") -> "Likelihood":
        """This likelihood with the anchors and the rule of another, of the same problem."""
        return (self.with_anchors(other._anchors) if other._anchors else self).replace(rule=other.rule)

    def subset(self) -> "Likelihood":
        """The same on the first block of each group: an even sample of the units, to search on."""
        return self.replace(_rounds=[1] * len(self.groups)) if self.size and max(self._rounds) > 1 else self

    @property
    def peaks(self) -> int:
        return self.groups[0].anchors.point.shape[1]

    @property
    def units_are_bells(self) -> bool:
        """Whether a short rule on one peak has proved enough."""
        return self.peaks == 1 and self.rule.count <= 5**self.size

    @property
    def is_simulator(self) -> bool:
        return isinstance(self.groups[0].function, Callback)

    @property
    def has_loops(self) -> bool:
        return self.groups[0].function.has_loops

    @property
    def runs_per_prediction(self) -> int:
        """The model runs that it takes to predict every measurement once."""
        return int(np.dot(self._calls, self._rounds))

    @property
    def seconds_per_node(self) -> float:
        cells = sum(
            g.batch.rows[0].size * len(g.batch.measured) * n for g, n in zip(self.groups, self._rounds, strict=True)
        )
        return _FORMULA_CELL * self._dearness * (cells + 10) + _SOLVE * self.has_loops * self.runs_per_prediction

    def density(self) -> Marginal:
        return Marginal(self.problem.traceable, self.groups, self.rule)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """The log posterior at each row; NaN where the model fails."""
        total = self.problem.parameters.log_prior(positions) + self.rule.correction(positions)
        rows = self._rows(positions, 0.0)
        for group, rounds in enumerate(self._rounds):
            # A few positions over many blocks are cut up, so that every device has work.
            parts = min(rounds, jax.local_device_count() if len(positions) < 16 else 1)
            [totals] = self._launch(group, rows, np.arange(parts + 1) * rounds // parts, _totals)
            total = total + totals[:, 0].reshape(-1, parts).sum(axis=1)
        return total

    def details(self, positions: np.ndarray, shifts: Array = 0.0) -> Details:
        """Each unit's integral at each position. `shifts` move the start of the search for its peak."""
        rows = self._rows(positions, shifts)
        per_group = [self._launch(i, rows, np.arange(len(units) + 1), tuple)[1] for i, units in enumerate(self.units)]
        scalars, centres, axes = np.split(self.by_unit(per_group, len(rows)), [3, 3 + self.size], axis=-1)
        log_value, misfit, lost_share = np.moveaxis(scalars, -1, 0)
        return Details(log_value, misfit, lost_share, centres, axes.reshape(*centres.shape, self.size))

    def draw_scores(self, positions: np.ndarray, rng: np.random.Generator, *, roughly: bool = False) -> np.ndarray:
        """For each position, a draw of every unit's scores: (position, unit, k).

        With `roughly`, a unit whose integrand is close to a bell is drawn from the bell.
        """
        if not self.size:
            return np.zeros((len(positions), self.unit_count, 0))
        if roughly and self.units_are_bells:
            return self._draw_from_bells(positions, rng)
        candidates = int(np.clip(self.rule.count, 12 * self.size**2, 512))
        counts = np.array([self.rule.iterations, candidates])
        per_group = []
        for group, (blocks, units) in enumerate(zip(self.groups, self.units, strict=True)):
            indices = np.tile(np.arange(len(units)), len(positions))
            uniforms = rng.random((len(indices), self.size + 1, units.shape[1]))
            rows = (np.repeat(self.problem.parameters.table(positions), len(units), axis=0), indices, uniforms)
            scores, predictions = map_rows(_draw, (self.problem.structure, blocks, counts), rows)
            self.count_runs(predictions.sum() * self._calls[group], 0)
            per_group.append(scores)
        return self.by_unit(per_group, len(positions))

    def _draw_from_bells(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Each unit gets one draw from every slice of its bell, so that a few draws already describe it well.
        count = len(positions)
        levels = (np.arange(count) + 0.5) / count if count > 20 else rng.random((self.unit_count, self.size, count))
        slices = np.broadcast_to(scipy.special.ndtri(levels), (self.unit_count, self.size, count))
        scores = np.moveaxis(rng.permuted(slices, axis=-1), -1, 0)
        for part in np.array_split(np.arange(count), min(count, math.ceil(scores.size / 2**20))):
            found = self.details(positions[part])
            scores[part] = found.centres + np.einsum("puj,puji->pui", scores[part], found.axes)
        return scores

    def by_unit(self, per_group: Sequence[np.ndarray], count: int) -> np.ndarray:
        """Each group's (position x block, ..., unit) array, joined as (position, unit, ...)."""
        joined = np.empty((count, self.unit_count, *per_group[0].shape[1:-1]))
        for values, units in zip(per_group, self.units, strict=True):
            joined[:, units.ravel()] = np.moveaxis(values, -1, 1).reshape(count, units.size, *joined.shape[2:])
        return joined

    def count_runs(self, runs: float, failures: float) -> None:
        """Add runs made by compiled code to the true model's count. A simulator counts its own."""
        if self.max_runs is not None and not self.is_simulator:
            self.problem.model.runs += int(runs)
            self.problem.model.failed_runs += int(failures)

    def _rows(self, positions: np.ndarray, shifts: Array) -> np.ndarray:
        return np.hstack([np.zeros((len(positions), self.size)) + shifts, self.problem.parameters.table(positions)])

    def _launch(self, group: int, rows: np.ndarray, edges: np.ndarray, pick: Any) -> Any:
        """Each of `rows` on each range of blocks between `edges`."""
        blocks, model = self.groups[group], self.problem.model
        least = len(rows) * edges[-1] * self._calls[group] * self.rule.count * self.peaks
        ranges = np.tile(np.stack([edges[:-1], edges[1:]], axis=1), (len(rows), 1))
        rows = np.hstack([ranges, np.repeat(rows, len(edges) - 1, axis=0)])
        if self.max_runs is not None and model.runs + least > self.max_runs:
            raise OutOfRuns
        units = blocks.is_real.shape[1]
        width = 1 if on_cpu() and not self.is_simulator else 16
        steps = int(np.clip(2**16 // (units * width * (3 + self.size + self.size**2)), 2, 256 // width))
        if group not in self._sent:
            shared = (self.problem.structure, blocks, self.rule.adjustable())
            self._sent[group] = self._last_sent[group] = Shared(shared, self._last_sent.get(group))
        result = map_rows(_integrate, self._sent[group], rows, width=width, steps=steps, pick=pick)
        self.count_runs(result[0][:, 1].sum() * self._calls[group], result[0][:, 2].sum())
        return result

    def _cut(self, batch: Batch, function: Any) -> Blocks:
        cells, units = batch.rows.shape
        if not on_cpu():
            width = 2**16
        elif not self.size:
            width = units if function.has_loops else max(2**12 // cells, 16)
        else:  # small enough to stay in cache, and to make the search on one block cheap
            width = 16 if function.has_loops else int(np.clip(2**12 // cells, 16, 128))
        count = math.ceil(units / width)
        places = np.arange(count * math.ceil(units / count)).reshape(-1, count).T
        taken = np.minimum(places, units - 1)

        def cut(leaf: np.ndarray) -> np.ndarray:
            columns = taken if leaf.shape[1] > 1 else np.zeros((count, 1), int)
            return np.ascontiguousarray(leaf[:, columns].swapaxes(0, 1))

        vectors = np.zeros((count, 1, self.size, taken.shape[1]))
        unknown = Anchor(vectors, vectors, np.zeros((count, 1, self.size, self.size, taken.shape[1])))
        return Blocks(function, jax.tree.map(cut, batch), places < units, unknown)


def _block(batch: Batch) -> Batch:
    return jax.tree.map(lambda leaf: leaf[0], batch)


def _integrate(shared: tuple[Parameters, Blocks, Rule], row: Array) -> tuple[Array, Array]:
    """The log likelihood and the counts, summed over a range of blocks; and the last block's details.

    Arguments and results are packed into few arrays, since each one adds to the cost of a launch.
    """
    parameters, blocks, rule = shared
    size, (first, end) = len(parameters.families), row[:2].astype(int)
    shift, values = row[2 : 2 + size], parameters.from_row(row[2 + size :])

    def add_block(index: Array, carry: tuple) -> tuple:
        block = Block(parameters, blocks, values, index)
        found = block.integrate(rule, shift)
        log_value = jnp.where(block.is_real, found.log_value, 0.0).sum()
        details = jnp.vstack([*found[:3], found.frame.centre, *found.frame.axes])
        return carry[0] + jnp.append(log_value, found.counts), details

    if len(blocks.is_real) == 1:
        return add_block(0, (0.0,))
    empty = jnp.zeros((3 + size + size**2, blocks.is_real.shape[1]))
    return jax.lax.fori_loop(first, end, add_block, (jnp.zeros(3), empty))


def _draw(shared: tuple[Parameters, Blocks, Array], row: tuple) -> tuple[Array, Array]:
    (parameters, blocks, (iterations, candidates)), (values, index, uniforms) = shared, row
    return Block(parameters, blocks, parameters.from_row(values), index).draw(iterations, candidates, uniforms)


def _totals(result: tuple) -> tuple:
    return result[:1]
