"""The model as a surrogate sees it: a few numbers in, and one vector out for each measured column.

A condition with few values is not an input: the model is run once for each, and the results are laid end to
end. So are the times of a series. Each row of the data then reads one *slot* of that vector.
"""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..._data.batches import check_outputs, make_batches
from ..._data.observations import Observations
from ..._runtime.arrays import Array, namespace
from ..._runtime.modules import Module
from ..likelihood.evaluation import Likelihood, OutOfRuns
from ..problem.statement import Problem

SLOT = "<slot>"  # no argument can have this name
TIME_GRIDS = (160, 1280)
_MOST_PROBED_TIMES = 5000
_MOST_CASES = 500
# A first sieve, at the middle of the priors. The test that counts is made at the posterior, against the noise.
_SAME_SERIES = 1e-3


class StandIn(Module):
    """A surrogate with the face of a traced model. Outside `low` to `high` it is flat, or NaN if `is_strict`."""

    surrogate: Any
    low: Array
    high: Array
    is_strict: Array
    times: Array | None  # of each slot, where rows fall between slots
    inputs: tuple[str, ...] = eqx.field(static=True)
    in_logs: tuple[bool, ...] = eqx.field(static=True)
    has_loops = False

    @property
    def dearness(self) -> float:
        """About how many times dearer than a short formula it is. Unless it says, its size is the guide."""
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.surrogate))
        return getattr(self.surrogate, "dearness", max(1.0, size / 100) ** 0.75)

    def __call__(self, point: dict[str, Array]) -> dict[str, Array]:
        x = [jnp.log(point[k]) if in_log else point[k] for k, in_log in zip(self.inputs, self.in_logs, strict=True)]
        inside = [jnp.clip(value, self.low[i], self.high[i]) for i, value in enumerate(x)]
        refused = self.is_strict & (sum(a != b for a, b in zip(x, inside, strict=True)) > 0)
        vectors = self.surrogate.predict(dict(zip(self.inputs, inside, strict=True)))
        slot = point.get(SLOT)
        return {k: jnp.where(refused, jnp.nan, read_slots(v.reshape(-1), slot, self.times)) for k, v in vectors.items()}


def read_slots(vector: Array, slot: Array | None, times: Array | None) -> Array:
    """The entries of `vector` at `slot`; between slots, the cubic through the four nearest."""
    xp = namespace(vector, slot, times)
    if slot is None:
        return vector[0]
    if times is None:
        return xp.asarray(vector)[slot.astype(int)]
    times, length = xp.asarray(times), len(times)
    case, place = xp.divmod(slot, length)
    time = xp.interp(place, xp.arange(length), times)
    near = [xp.clip(place.astype(int) - 1, 0, length - 4) + offset for offset in range(4)]
    total = 0.0
    for i, index in enumerate(near):
        factors = [(time - times[other]) / (times[index] - times[other]) for other in near[:i] + near[i + 1 :]]
        total += factors[0] * factors[1] * factors[2] * vector[case.astype(int) * length + index]
    return total


class View:
    """It has `run` and `runs`, so that a surrogate method takes it for a model. Its inputs are *coordinates*:
    each is the value or its logarithm, whichever has the more symmetric prior.
    """

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        max_runs: float,
        continuous: Collection[str] | None,
        grid_sizes: Sequence[int],
    ) -> None:
        self.problem, self.max_runs = problem, max_runs
        observations = problem.observations
        conditions = {k: v for k, v in observations.conditions.items() if k != observations.over}
        if continuous is None:
            continuous = _continuous(conditions, bool(problem.parameters.families))
        self.continuous = {name: values for name, values in conditions.items() if name in continuous}
        listed = {name: values for name, values in conditions.items() if name not in continuous}
        self.cases, self.slots = _distinct(listed, len(observations.unit))
        self.times: np.ndarray | None = None
        self.probes: list[np.ndarray] = []  # rows whose own times are not the grid that the model is run on
        self.finer_grids: Sequence[int] = ()
        if observations.over:
            self._lay_out_series(observations.over, grid_sizes)
        rows = rng.integers(len(observations.unit), size=2000)
        plausible = problem.prior_arguments(len(rows), rng) | {k: v[rows] for k, v in self.continuous.items()}
        self.inputs = tuple(plausible)
        self.in_logs = tuple(map(_prefers_log, plausible.values()))
        self.prior_box = np.quantile(self.coordinates(plausible), [0.002, 0.998], axis=0)
        for name, values in self.continuous.items():
            ends = np.array([values.min(), values.max()])
            self.prior_box[:, self.inputs.index(name)] = np.log(ends) if self.in_logs[self.inputs.index(name)] else ends
        self.x = np.zeros((0, len(self.inputs)))  # the runs that did not fail
        self.outputs: dict[str, np.ndarray] = {}
        self.tried = self.x

    @property
    def runs(self) -> int:
        return self.problem.model.runs

    @property
    def can_list_conditions(self) -> bool:
        """Whether it would be affordable to run every combination of the conditions one by one."""
        count = len(_distinct(self.continuous, 0)[0]) * len(self.cases)
        return count <= _MOST_CASES and self.max_runs - self.runs > 20 * count

    @property
    def slot_count(self) -> int:
        over = self.problem.observations.over
        return sum(len(case[over]) if over else 1 for case in self.cases)

    @property
    def affordable(self) -> float:
        """How many more points the budget allows."""
        return np.floor((self.max_runs - self.runs) / len(self.cases))

    def coordinates(self, arguments: dict[str, np.ndarray]) -> np.ndarray:
        columns = np.broadcast_arrays(*(arguments[name] for name in self.inputs))
        return np.stack(
            [np.log(np.maximum(v, 1e-300)) if log else v for v, log in zip(columns, self.in_logs, strict=True)], -1
        )

    def within_priors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.prior_box[0], self.prior_box[1], (count, len(self.inputs)))

    def named(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.inputs, x.T, strict=True))

    def arguments(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {k: np.exp(v) if log else v for (k, v), log in zip(self.named(x).items(), self.in_logs, strict=True)}

    def run(self, points: dict[str, Array], *, allow_failures: bool = False) -> dict[str, np.ndarray]:
        """Each measured column's (point, slot) array. The runs are kept in `x` and `outputs`."""
        x = np.stack([np.asarray(points[name], float) for name in self.inputs], axis=1)
        if len(x) > self.affordable:
            raise OutOfRuns
        outputs = self._run_cases(self.arguments(x), self.cases, allow_failures)
        worked = np.isfinite(np.hstack(list(outputs.values()))).all(axis=1)
        self.x, self.tried = np.vstack([self.x, x[worked]]), np.vstack([self.tried, x])
        self.outputs = {k: np.vstack([self.outputs.get(k, v[:0]), v[worked]]) for k, v in outputs.items()}
        return outputs

    def stand_in(self, surrogate: Any, box: np.ndarray, *, strict: bool = False, physical: bool = False) -> StandIn:
        """`surrogate` for use within `box`. With `physical`, it takes the values and not the coordinates."""
        low, high = np.stack(list(self.arguments(box).values()), axis=1) if physical else box
        in_logs = (False,) * len(self.inputs) if physical else self.in_logs
        return StandIn(surrogate, low, high, np.asarray(strict), self.times, self.inputs, in_logs)

    def likelihood(self, stand_in: StandIn) -> Likelihood:
        observations: Observations = self.problem.observations
        slots = {SLOT: self.slots} if observations.over or self.slots.any() else {}
        by_slot = dataclasses.replace(observations, conditions=self.continuous | slots, over=observations.over and SLOT)
        batches = make_batches(by_slot, None, {})
        return Likelihood(self.problem, batches, [stand_in] * len(batches), None)

    def _run_cases(
        self, arguments: dict[str, np.ndarray], cases: list[dict], allow_failures: bool
    ) -> dict[str, np.ndarray]:
        model, observations = self.problem.model, self.problem.observations
        count, parts = len(next(iter(arguments.values()))), {}
        lengths = np.array([len(case[observations.over]) if observations.over else 1 for case in cases])
        for length in np.unique(lengths):  # cases of one shape go together, so that they run in parallel
            chosen = np.flatnonzero(lengths == length)
            points = {k: np.repeat([cases[i][k] for i in chosen], count, axis=0) for k in cases[0]}
            points |= {name: np.tile(values, len(chosen)) for name, values in arguments.items()}
            outputs = model.run(points, allow_failures=allow_failures)
            shapes = {name: values.shape[1:] for name, values in outputs.items()}
            check_outputs(shapes, observations.measured, observations.over, length, model.returns_bare_value)
            for place, index in enumerate(chosen):
                parts[int(index)] = {
                    k: outputs[k].reshape(len(chosen), count, length)[place] for k in observations.measured
                }
        return {name: np.hstack([parts[i][name] for i in range(len(cases))]) for name in observations.measured}

    def _lay_out_series(self, over: str, grid_sizes: Sequence[int]) -> None:
        """Run on one grid of times if that gives what each unit's own times give, and else on each unit's own."""
        observations = self.problem.observations
        units = np.split(np.arange(len(self.slots)), np.flatnonzero(np.diff(observations.unit)) + 1)
        time, cases, case_of_row = observations.conditions[over], self.cases, self.slots
        union = np.unique(time)
        odd = [rows for rows in units if not np.array_equal(time[rows], union)]
        for place, size in enumerate(grid_sizes):
            is_exact = len(union) <= 2 * size or not odd
            blend = (np.quantile(union, np.linspace(0, 1, size)) + np.linspace(union[0], union[-1], size)) / 2
            grid = union if is_exact else blend
            self.cases, self.times = [{**case, over: grid} for case in cases], None if is_exact else grid
            self.slots = case_of_row * len(grid) + np.interp(time, grid, np.arange(len(grid)))
            self.finer_grids = () if is_exact else grid_sizes[place + 1 :]
            self.probes = [max(odd, key=lambda rows: time[rows[0]]), min(odd, key=len)] if odd else []
            if not is_exact:  # one run at the times of many units shows where the grid is too coarse
                alike = np.flatnonzero(case_of_row == case_of_row[0])
                alike = alike[np.unique(time[alike], return_index=True)[1]]
                self.probes.append(alike[:: math.ceil(len(alike) / _MOST_PROBED_TIMES)])
            compared = (self.on_own_times(self.problem.typical_arguments, rows) for rows in self.probes)
            if all(
                np.abs(own - read).max() <= _SAME_SERIES * np.abs(own).max()
                for c in compared
                for own, read in c.values()
            ):
                return
            if is_exact:
                break
        self.cases, self.times, self.probes, first_slots = [], None, [], {}
        self.slots = np.zeros(len(time))
        for rows in units:
            if (key := (case_of_row[rows[0]], time[rows].tobytes())) not in first_slots:
                first_slots[key] = self.slot_count
                self.cases.append({**cases[int(key[0])], over: time[rows]})
            self.slots[rows] = first_slots[key] + np.arange(len(rows))

    def on_own_times(self, arguments: dict[str, Array], rows: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each column as the true model gives it at the times of these rows, and as read from the shared grid."""
        observations, over = self.problem.observations, str(self.problem.observations.over)
        if self.max_runs - self.runs < 2:
            raise OutOfRuns
        case, slots = np.divmod(self.slots[rows], len(self.cases[0][over]))
        on_grid = self.cases[int(case[0])]
        point = arguments | {name: values[rows[0]] for name, values in self.continuous.items()}
        both = [{**on_grid, over: observations.conditions[over][rows]}, on_grid]
        outputs = self._run_cases({k: np.reshape(v, 1) for k, v in point.items()}, both, True)
        return {k: (v[0, : len(rows)], read_slots(v[0, len(rows) :], slots, self.times)) for k, v in outputs.items()}


def _continuous(conditions: dict[str, np.ndarray], has_populations: bool) -> list[str]:
    """The conditions that take too many values to run one by one."""
    count = len(_distinct(conditions, 0)[0])
    if count <= (6 if has_populations else 40):
        return []

    def is_a_setting(values: np.ndarray) -> bool:  # such as a gear, between whose values the model means nothing
        distinct = np.unique(values)
        return len(distinct) <= (6 if np.all(distinct % 1 == 0) else 3)

    return [name for name, values in conditions.items() if not is_a_setting(values)]


def _distinct(conditions: dict[str, np.ndarray], rows: int) -> tuple[list[dict], np.ndarray]:
    """The combinations of values that occur, and which one each row has."""
    if not conditions:
        return [{}], np.zeros(rows)
    combinations, index = np.unique(np.stack(list(conditions.values()), axis=1), axis=0, return_inverse=True)
    return [dict(zip(conditions, row, strict=True)) for row in combinations], 1.0 * index.ravel()


def _prefers_log(values: np.ndarray) -> bool:
    def lopsidedness(x: np.ndarray) -> float:
        low, middle, high = np.quantile(x, [0.02, 0.5, 0.98])
        return abs(high + low - 2 * middle) / max(high - low, 1e-300)

    return bool(values.min() > 0 and lopsidedness(values) > 0.08 + 2 * lopsidedness(np.log(values)))
