"""Polynomial chaos on a sparse grid that grows, a node at a time, where the model needs it."""

import math
import warnings

import numpy as np

from ..._distributions.base import require_number
from ..._distributions.copula import Joint
from ..._models.model import Model
from ..._quadrature import indices
from ..._quadrature.indices import Index
from ..._quadrature.polynomials import Polynomials
from ..._quadrature.rules import leja
from ..._runtime.errors import InputError, whole_number
from ..._runtime.progress import Progress
from ..base import AbstractMethod, Inputs
from ..checks import check_count, check_points
from ..record import Record, is_flat, relative_error
from .expansion import PolynomialChaos, as_columns, from_columns
from .terms import Terms

_MOST_RUNS = 50_000
_DEFAULT_RUNS = 5000
_DEFAULT_TOLERANCE = 1e-3
_ROUNDING = 1e-13
_HIGHEST_DEGREE = 100
_GROWTH = 0.15
# The measured error is itself uncertain, so it must clear the tolerance by this factor.
_MARGIN = 0.6
# A term that turns out small by chance passes on this share of what was expected of it.
_INHERITED = 0.03


class AdaptiveProjection(AbstractMethod):
    """Adds terms where they matter, a run for each, until the error is below `tolerance` or the runs are spent.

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
        joint, random = Joint.of(inputs), np.random.default_rng(seed)
        budget = int(self.max_runs or _DEFAULT_RUNS)
        unstated = _ROUNDING if self.max_runs else _DEFAULT_TOLERANCE
        tolerance = max(unstated if self.tolerance is None else self.tolerance, _ROUNDING)
        if budget < len(joint) + 5:
            raise InputError(f"max_runs is {budget}, and {len(joint)} inputs need at least {len(joint) + 5}.")
        first_checks = min(check_count(len(joint), 0), max(budget // 4, 4), budget - len(joint) - 1)
        points, weights = check_points(joint, first_checks, random)
        outputs = model.run(points)
        actual, grid = as_columns(outputs), _Interpolant(joint)
        predicted, batch = np.zeros_like(actual), [(), *(((i, 1),) for i in range(len(joint)))]
        history, best = [], (math.inf, 0)
        with Progress("Refining", budget) as progress:
            while batch:
                start = len(grid.members)
                grid.add(
                    batch,
                    as_columns(model.run(grid.points(batch))),
                    _importance(from_columns(actual, outputs)),
                )
                predicted += grid.predict(points, start)
                if len(actual) < min(len(grid.members) // 10, 200, (budget - len(grid.members)) // 3):
                    more, more_weights = check_points(joint, len(actual), random)
                    points = {name: np.append(points[name], more[name]) for name in points}
                    weights, actual = (
                        np.append(weights, more_weights),
                        np.vstack([actual, as_columns(model.run(more))]),
                    )
                    predicted, best = grid.predict(points), (math.inf, 0)
                pairs = zip(
                    from_columns(actual, outputs).values(),
                    from_columns(predicted, outputs).values(),
                    strict=True,
                )
                error, spent = (
                    max(relative_error(*pair, weights) for pair in pairs),
                    len(grid.members) + len(actual),
                )
                history.append((spent, error))
                # Interpolation of a rough model can get worse. A larger grid is kept unless it clearly has.
                best = (min(error, best[0]), len(grid.members)) if error <= 1.3 * best[0] else best
                progress.update(spent)
                count = min(max(2, int(_GROWTH * len(grid.members))), budget - spent)
                batch = grid.next_batch(count, error) if error > _MARGIN * tolerance else []
        codes, coefficients = grid.orthonormal(best[1])
        expansion = PolynomialChaos.of(
            joint, grid.families, codes, from_columns(coefficients, outputs), Record()
        )
        record = Record.of(from_columns(actual, outputs), expansion.predict_rows(points), weights)
        expansion = expansion.with_record(record, runs=spent, history=tuple(history))
        if expansion.error > tolerance and (self.max_runs is None or (spent < budget and self.tolerance)):
            warnings.warn(
                f"AdaptiveProjection stopped after {spent} runs with an error of {expansion.error:.2g}, above "
                f"the tolerance of {tolerance:.2g}. Raise max_runs, or use uq.GP() if the model is not smooth.",
                stacklevel=2,
            )
        return expansion


class _Interpolant:
    """Newton interpolation on weighted Leja nodes: an index names both a node and the term that it adds."""

    def __init__(self, inputs: Joint) -> None:
        self.inputs = inputs
        self.families = [Polynomials.of(marginal, _HIGHEST_DEGREE) for marginal in inputs.values()]
        self.nodes, self.newton = [], []
        for i, (marginal, family) in enumerate(zip(inputs.values(), self.families, strict=True)):
            # The first node is off centre, by another amount for each input. An interaction that vanishes on
            # the axes, as x * y does, does not vanish on the lines through it.
            anchor = marginal.from_normal(0.15 + 0.2 * (0.618034 * (i + 1) % 1))
            self.nodes.append(leja(marginal, family, _HIGHEST_DEGREE + 1, family.standardise(anchor)))
            self.newton.append(_Newton(family, self.nodes[-1]))
        self.members: list[Index] = []
        self.surpluses = np.empty((0, 0))
        self.worth: dict[Index, float] = {}  # the log of each member's relative size
        self.frontier: dict[Index, float] = {}  # the same, as expected, for indices whose parents are members

    def points(self, batch: list[Index]) -> dict[str, np.ndarray]:
        places = indices.to_dense(indices.to_codes(batch), len(self.nodes)).T
        return {
            name: np.clip(family.physical(nodes[place]), *self.inputs[name].support)
            for name, family, nodes, place in zip(self.inputs, self.families, self.nodes, places, strict=True)
        }

    def predict(self, points: dict[str, np.ndarray], start: int = 0) -> np.ndarray:
        """The sum of the terms from `start` on."""
        standardised = np.array(
            [f.standardise(points[k]) for k, f in zip(self.inputs, self.families, strict=True)]
        )
        return self._sum(standardised, start)

    def add(self, batch: list[Index], values: np.ndarray, importance: np.ndarray) -> None:
        """Take in the runs at these nodes. Each new term is zero at the others, once the constant is in."""
        if not self.members:
            self.members, self.surpluses, self.worth = [()], values[:1], {(): 0.0}
            batch, values = batch[1:], values[1:]
        places = indices.to_dense(indices.to_codes(batch), len(self.nodes)).T
        own = np.prod(
            [newton.at_own_node[place] for newton, place in zip(self.newton, places, strict=True)], axis=0
        )
        standardised = np.array([nodes[place] for nodes, place in zip(self.nodes, places, strict=True)])
        surpluses = (values - self._sum(standardised, 0)) / own[:, None]
        self.members, self.surpluses = self.members + batch, np.vstack([self.surpluses, surpluses])
        for index, size in zip(batch, np.log(surpluses**2 @ importance + 1e-40) / 2, strict=True):
            self.worth[index] = max(size, self.frontier.pop(index, -math.inf) + math.log(_INHERITED))
        for index in batch:
            for child in (indices.changed(index, dimension, 1) for dimension in range(len(self.nodes))):
                if child not in self.frontier and (expected := self._expected(child)) is not None:
                    self.frontier[child] = expected

    def next_batch(self, count: int, error: float) -> list[Index]:
        """The most promising indices; or, if they cannot account for the error, in part the lowest ones."""
        ranked = sorted(self.frontier, key=self.frontier.__getitem__, reverse=True)
        promised = np.linalg.norm(np.exp(list(self.frontier.values())))
        trusted = count if error < 3 * promised else count // 2
        lowest = (
            sorted(ranked[trusted:], key=lambda index: sum(value for _, value in index))
            if trusted < count
            else []
        )
        return ranked[:trusted] + lowest[: count - trusted]

    def orthonormal(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the orthonormal coefficients of the first `count` terms, one input at a time."""
        members, coefficients = self.members[:count], self.surpluses[:count].copy()
        row_of, codes = {index: row for row, index in enumerate(members)}, indices.to_codes(members)
        for dimension, degrees in enumerate(indices.to_dense(codes, len(self.nodes)).T):
            for degree in range(
                1, degrees.max() + 1
            ):  # upwards, so that each row is read before it is added to
                rows = np.flatnonzero(degrees == degree)
                sources, matrix = coefficients[rows], self.newton[dimension].matrix
                coefficients[rows] *= matrix[degree, degree]
                for lower in range(degree):
                    targets = [
                        row_of[indices.changed(members[row], dimension, lower - degree)] for row in rows
                    ]
                    coefficients[targets] += matrix[degree, lower] * sources
        return codes, coefficients

    def _expected(self, index: Index) -> float | None:
        """The geometric mean of its parents' sizes, if it may join."""
        total = 0.0
        for dimension, value in index:
            if value > _HIGHEST_DEGREE or (parent := indices.changed(index, dimension, -1)) not in self.worth:
                return None
            total += self.worth[parent]
        return total / len(index)

    def _sum(self, standardised: np.ndarray, start: int) -> np.ndarray:
        terms = Terms(indices.to_codes(self.members[start:]), len(self.nodes))
        blocks = np.array_split(standardised, 1 + standardised.shape[1] * len(terms) // 2**21, axis=1)
        return np.vstack([terms.matrix(self.newton, block).T @ self.surpluses[start:] for block in blocks])


class _Newton:
    """Polynomials of norm 1, of which the k-th is zero at the first k nodes."""

    def __init__(self, family: Polynomials, nodes: np.ndarray) -> None:
        self.nodes, self.norms = nodes, np.ones(len(nodes))
        self.matrix = np.eye(len(nodes))  # row k holds the k-th in terms of the orthonormal family
        off = np.diag(family.off_diagonal[:-1], 1)
        times_t = np.diag(family.diagonal) + off + off.T
        for k in range(1, len(nodes)):
            row = times_t @ self.matrix[k - 1] - nodes[k - 1] * self.matrix[k - 1]
            self.norms[k] = np.linalg.norm(row)
            self.matrix[k] = row / self.norms[k]
        self.at_own_node = np.diag(self.table(nodes, len(nodes) - 1))

    def table(self, t: np.ndarray, degree: int) -> np.ndarray:
        factors = (t - self.nodes[:degree, None]) / self.norms[1 : degree + 1, None]
        return np.vstack([np.ones_like(t), np.cumprod(factors, axis=0)])


def _importance(outputs: dict[str, np.ndarray]) -> np.ndarray:
    """For each column, one over its output's variance, so that units do not decide which output is refined."""
    variances = [v.var(axis=0).sum() for v in outputs.values()]
    return np.concatenate(
        [
            np.full(v[0].size, 0.0 if is_flat(np.linalg.norm(v[0]), variance) else 1 / variance)
            for v, variance in zip(outputs.values(), variances, strict=True)
        ]
    )
