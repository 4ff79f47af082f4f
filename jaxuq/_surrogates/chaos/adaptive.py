"""Polynomial chaos on a sparse grid that grows, a node at a time, where the model needs it."""

import math
import warnings

import numpy as np

from ..._distributions.base import require_number
from ..._distributions.copula import Joint
from ..._models.model import Model
from ..._quadrature.indices import Index
from ..._runtime.errors import InputError, whole_number
from ..._runtime.progress import Progress
from ..base import AbstractMethod, Inputs
from ..checks import check_count, check_points
from ..record import Outputs, Record, is_flat, relative_error
from .expansion import PolynomialChaos, as_columns, from_columns
from .interpolant import Interpolant

_MOST_RUNS = 50_000
_DEFAULT_RUNS = 5000
_DEFAULT_TOLERANCE = 1e-3
_ROUNDING = 1e-13
_GROWTH = 0.15
# The measured error is itself uncertain, so it must clear the tolerance by this factor.
_MARGIN = 0.6
# Interpolation of a rough model can get worse. A larger grid is kept unless its error is this much higher.
_WORSE = 1.3
# A model is taken for a constant only if this many checks agree. It may act only past a threshold.
_CHECKS_OF_A_CONSTANT = 100


class AdaptiveProjection(AbstractMethod):
    """Adds terms where they matter, a run for each, until `tolerance` is met or the runs are spent.

    The nodes are nested, so no run is wasted. The error is measured at random points off the grid.

    Args:
        tolerance: The relative error to reach. Left out: 0.001, or with `max_runs`, as low as they allow.
        max_runs: The budget, checks included. Left out: 5,000.
    """

    tolerance: float | None = None
    max_runs: int | None = None

    def __check_init__(self) -> None:
        if self.tolerance is not None and self.tolerance != 0:
            require_number("AdaptiveProjection", "tolerance", self.tolerance, positive=True)
        if self.max_runs is not None and whole_number("max_runs", self.max_runs) > _MOST_RUNS:
            raise InputError(
                f"max_runs is {int(self.max_runs):,}, and the limit is {_MOST_RUNS:,}. For a model that "
                "cheap, use uq.Projection."
            )

    def fit(self, model: Model, inputs: Inputs, seed: int) -> PolynomialChaos:
        budget = int(self.max_runs or _DEFAULT_RUNS)
        unstated = _ROUNDING if self.max_runs else _DEFAULT_TOLERANCE
        tolerance = max(unstated if self.tolerance is None else self.tolerance, _ROUNDING)
        if budget < len(inputs) + 5:
            raise InputError(f"max_runs is {budget}, and these inputs need at least {len(inputs) + 5}.")
        expansion = _refine(model, Joint.of(inputs), tolerance, budget, seed)
        # A budget alone asks for no accuracy. A miss is no refusal: the runs are spent, and `error` is true.
        if expansion.error > tolerance and (self.tolerance or not self.max_runs):
            warnings.warn(
                f"AdaptiveProjection stopped after {expansion.model_runs} runs with an error of "
                f"{expansion.error:.2g}, above the tolerance of {tolerance:.2g}. Raise max_runs, or use "
                "uq.GP() if the model is not smooth.",
                stacklevel=4,
            )
        return expansion


def _refine(model: Model, inputs: Joint, tolerance: float, budget: int, seed: int) -> PolynomialChaos:
    grid, checks = Interpolant(inputs), _Checks(model, inputs, budget, seed)
    batch: list[Index] = [(), *(((i, 1),) for i in range(len(inputs)))]
    history, lowest, kept = [], math.inf, 0
    with Progress("Refining", budget) as progress:
        while batch:
            grid.add(batch, as_columns(model.run(grid.points(batch))), _importance(checks.actual))
            size = len(grid.members)
            if len(checks.weights) < min(size // 10, 200, (budget - size) // 3):
                checks.double()
                lowest = math.inf
            error, spent = checks.error(grid), size + len(checks.weights)
            lowest, kept = min(lowest, error), size if error <= _WORSE * lowest else kept
            history.append((spent, error))
            progress.update(spent)
            count = min(max(2, int(_GROWTH * size)), budget - spent)
            batch = grid.next_batch(count, error) if error > _MARGIN * tolerance else []
    codes, coefficients = grid.orthonormal(kept)
    expansion = PolynomialChaos.of(inputs, grid.families, codes, from_columns(coefficients, checks.actual), Record())
    record = Record.of(checks.actual, expansion.predict_rows(checks.points), checks.weights)
    return expansion.with_record(record, runs=spent, history=tuple(history))


class _Checks:
    """Runs off the grid, at which the interpolant is measured as it grows."""

    def __init__(self, model: Model, inputs: Joint, budget: int, seed: int) -> None:
        self.model, self.inputs, self.random = model, inputs, np.random.default_rng(seed)
        count = min(check_count(len(inputs), 0), max(budget // 4, 4), budget - len(inputs) - 1)
        self.points, self.weights = check_points(inputs, count, self.random)
        self.actual = model.run(self.points)
        self._predicted, self._terms = np.zeros(()), 0
        most = min(_CHECKS_OF_A_CONSTANT, (budget - len(inputs) - 1) // 4)
        while len(self.weights) < most and not _importance(self.actual).any():
            self.double()

    def double(self) -> None:
        points, weights = check_points(self.inputs, len(self.weights), self.random)
        self.points, self.actual = _joined(self.points, points), _joined(self.actual, self.model.run(points))
        self.weights = np.append(self.weights, weights)
        self._predicted, self._terms = np.zeros(()), 0

    def error(self, grid: Interpolant) -> float:
        self._predicted = self._predicted + grid.predict(self.points, self._terms)
        self._terms = len(grid.members)
        predicted = from_columns(self._predicted, self.actual)
        return max(relative_error(self.actual[name], predicted[name], self.weights) for name in predicted)


def _joined(first: Outputs, second: Outputs) -> Outputs:
    return {name: np.concatenate([values, second[name]]) for name, values in first.items()}


def _importance(outputs: Outputs) -> np.ndarray:
    """For each column, one over its output's variance, so that units do not decide what is refined."""
    variances = [v.var(axis=0).sum() for v in outputs.values()]
    return np.concatenate(
        [
            np.full(v[0].size, 0.0 if is_flat(np.linalg.norm(v[0]), variance) else 1 / variance)
            for v, variance in zip(outputs.values(), variances, strict=True)
        ]
    )
