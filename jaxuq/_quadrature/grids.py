"""Smolyak, anisotropic and full tensor grids: their size, their nodes, and projection on them."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._distributions.copula import Joint
from .._runtime.errors import InputError, suggest, whole_number
from . import indices
from .indices import BASE
from .rules import Rule

MOST_NODES = 1_000_000
MOST_COORDINATES = 200_000_000
_FINEST_BUDGET = 720_720  # divisible by every level up to 16


@dataclass(frozen=True)
class _Batch:
    """Tensor grids of one shape. Axis j of tensor i is stage `stages[j]` of input `dims[i, j]`."""

    stages: tuple[int, ...]
    dims: np.ndarray
    coefficients: np.ndarray


class Grid:
    """A signed sum of tensor grids, whose levels l satisfy sum(l[i] / level[i]) <= 1; or one full tensor."""

    def __init__(self, inputs: Joint, level: Any, rule: Any, tensor: bool = False, word: str = "level") -> None:
        self.names, self.tensor, self.word = list(inputs), tensor, word
        self.levels = [whole_number(word, value, 0) for value in _per_input(word, level, self.names, None)]
        rule_names = _per_input("rule", rule, self.names, "gauss")
        self.rules = [
            Rule(r, inputs[name], n, name) for r, n, name in zip(rule_names, self.levels, inputs, strict=True)
        ]
        self.budget = min(math.lcm(*filter(None, self.levels)), _FINEST_BUDGET)
        # What one level of each input costs.
        self.prices = [self.budget // n if n else self.budget + 1 for n in self.levels]

    def count(self) -> int:
        """The number of nodes, found without making them wherever a formula gives it."""
        bound = self._bound()
        is_exact = self.tensor or all(r.family.nested for r in self.rules) or len(set(self.levels)) == 1
        return bound if is_exact or bound > MOST_NODES else len(self._layout[0])

    def refuse_if_large(self) -> None:
        count, limit = self._bound(), min(MOST_NODES, MOST_COORDINATES // len(self.names))
        if count > limit:
            raise InputError(
                f"This grid has {count:,} nodes, and the limit for {len(self.names)} inputs is {limit:,}. "
                f"Use a lower {self.word}, one per input, uq.AdaptiveProjection or uq.Regression."
            )

    def nodes(self) -> dict[str, np.ndarray]:
        """The value of each input at each node."""
        places, nodes = indices.to_dense(self._layout[0], len(self.names)), {}
        for name, rule, (values, _), column in zip(self.names, self.rules, self._axes, places.T, strict=True):
            nodes[name] = np.clip(rule.polynomials.physical(values), *rule.distribution.support)[column]
        return nodes

    def weights(self) -> np.ndarray:
        """The quadrature weights, which sum to 1. Some are negative."""
        codes, places = self._layout
        weights = np.zeros(len(codes))
        for batch, place in zip(self._batches, places, strict=True):
            product = batch.coefficients
            for matrices in self._projectors(batch):
                product = np.einsum("t...,tn->t...n", product, matrices[:, 0])
            weights += np.bincount(place.ravel(), product.ravel(), len(weights))
        return weights

    def project(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The codes of the terms within the levels, and their coefficients, from a row of values per node.

        Each tensor gives only the terms that it resolves. One weighted sum over all nodes would alias.
        """
        import scipy.sparse

        # Taking off one value makes a constant exact, and keeps a large mean from drowning the rest.
        centred, blocks, terms = values - values[0], [], []
        for batch, place in zip(self._batches, self._layout[1], strict=True):
            block, degrees = centred[place], []
            for axis, matrices in enumerate(self._projectors(batch), 1):
                matrices = matrices[:, : max(self.levels) + 1]
                stacked = block.reshape(len(block), -1, block.shape[axis], math.prod(block.shape[axis + 1 :]))
                block = (matrices[:, None] @ stacked).reshape(*block.shape[:axis], -1, *block.shape[axis + 1 :])
                degrees.append(np.arange(matrices.shape[1]))
            blocks.append((batch.coefficients * block.T).T.reshape(-1, values.shape[1]))
            terms.append(_codes(batch.dims, degrees))
        codes, places = indices.distinct(terms)
        rows = np.concatenate([place.ravel() for place in places])
        gather = scipy.sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
        coefficients = gather @ np.concatenate(blocks)
        coefficients[0] += values[0]
        costs = np.array(self.prices)[codes // BASE] * (codes % BASE)
        kept = (costs.max(axis=1) if self.tensor else costs.sum(axis=1)) <= self.budget
        return codes[kept], coefficients[kept]

    def _bound(self) -> int:
        """Exact, except that Gauss rules of unequal levels may need fewer."""
        if self.tensor or len(self.rules) == 1:
            return math.prod(rule.stages[-1].size for rule in self.rules)
        added, fixed = [], []
        for rule in self.rules:
            sizes = np.array([stage.size for stage in rule.stages])
            centres = sizes % 2 * rule.symmetric * (not rule.family.nested)
            fixed.append(0 * sizes if rule.family.nested else sizes - centres)
            added.append(np.diff(sizes, prepend=0) if rule.family.nested else np.append(1, fixed[-1][1:]))
        # A tensor has no weight if its levels can all be raised at once. Nodes that only it holds drop out.
        return int(self._sum_within(added, self.budget) - self._sum_within(fixed, self.budget - sum(self.prices)))

    def _sum_within(self, counts: list[np.ndarray], budget: int) -> float:
        """The sum, over the tensors that `budget` affords, of the product of their stages' counts."""
        if budget < 0:
            return 0
        by_cost = np.eye(1, budget + 1)[0]
        for costs, per_stage in zip(self._costs, counts, strict=True):
            previous, by_cost = by_cost, np.zeros(budget + 1)
            for cost, count in zip(costs, per_stage, strict=True):
                by_cost[cost:] += count * previous[: max(budget + 1 - cost, 0)]
        return min(by_cost.sum(), 1e300)

    @functools.cached_property
    def _costs(self) -> list[list[int]]:
        return [[price * s.level for s in rule.stages] for rule, price in zip(self.rules, self.prices, strict=True)]

    @functools.cached_property
    def _batches(self) -> list[_Batch]:
        self.refuse_if_large()
        if self.tensor or len(self.rules) == 1:
            tensors = {tuple((i, len(r.stages) - 1) for i, r in enumerate(self.rules) if r.stages[1:]): 1}
        else:
            tensors = indices.combination(indices.within_budget(self._costs, self.budget))
        groups: dict[tuple, list] = {}
        for index, coefficient in tensors.items():
            index = index or ((0, 0),)  # the centre, as a tensor of one axis
            shape = tuple((self.rules[dimension].name, stage) for dimension, stage in index)
            groups.setdefault(shape, []).append([coefficient, *(dimension for dimension, _ in index)])
        return [
            _Batch(tuple(stage for _, stage in shape), np.array(rows)[:, 1:], np.array(rows)[:, 0] * 1.0)
            for shape, rows in groups.items()
        ]

    @functools.cached_property
    def _axes(self) -> list[tuple[np.ndarray, dict[int, np.ndarray]]]:
        """For each input, its distinct nodes with the centre first, and the places of each used stage's."""
        used: list[set[int]] = [{0} for _ in self.rules]
        for batch in self._batches:
            for stage, dims in zip(batch.stages, batch.dims.T, strict=True):
                for dimension in set(dims.tolist()):
                    used[dimension].add(stage)
        axes = []
        for rule, stages in zip(self.rules, used, strict=True):
            rule.projector(max(stages))  # if it overflows, that shows before any run is spent
            seen: dict[float, int] = {}
            places = {s: np.array([seen.setdefault(x, len(seen)) for x in rule.nodes(s)]) for s in sorted(stages)}
            axes.append((np.array(list(seen)), places))
        return axes

    @functools.cached_property
    def _layout(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The codes of the distinct nodes, and for each batch the node at each place of each tensor."""
        blocks = []
        for batch in self._batches:
            pairs = zip(batch.stages, batch.dims.T.tolist(), strict=True)
            blocks.append(_codes(batch.dims, [np.array([self._axes[d][1][s] for d in dims]) for s, dims in pairs]))
        return indices.distinct(blocks)

    def _projectors(self, batch: _Batch) -> list[np.ndarray]:
        pairs = zip(batch.stages, batch.dims.T.tolist(), strict=True)
        return [np.array([self.rules[d].projector(stage) for d in dims]) for stage, dims in pairs]


def _codes(dims: np.ndarray, values: list[np.ndarray]) -> np.ndarray:
    """The codes of all combinations of the axes' values, shaped (tensor, *sizes, axis)."""
    axes = []
    for j, value in enumerate(values):
        code = np.where(value > 0, dims[:, j, None] * BASE + value, 0)
        axes.append(code.reshape(len(dims), *(-1 if k == j else 1 for k in range(len(values)))))
    return np.stack(np.broadcast_arrays(*axes), axis=-1)


def _per_input(what: str, value: Any, names: list[str], default: Any) -> list[Any]:
    if not isinstance(value, Mapping):
        return [value] * len(names)
    for name in value.keys() - names:
        raise InputError(f"{what} names {name!r}, which is no input. {suggest(name, names)}")
    if default is None and (missing := [name for name in names if name not in value]):
        raise InputError(f"{what} has no value for the input {missing[0]!r}.")
    return [value.get(name, default) for name in names]


def sparse_grid(
    inputs: Mapping[str, Any],
    level: int | Mapping[str, int],
    rule: str | Mapping[str, str] = "gauss",
    *,
    tensor: bool = False,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The nodes, by name, and the weights of a Smolyak grid. `weights @ f(**nodes)` estimates the mean of f.

    Args:
        inputs: A distribution for each name.
        level: Counts from 0. A dict of levels by name makes the grid anisotropic.
        rule: "gauss" or "leja" for any input, "clenshaw-curtis" for bounded ones, "gauss-patterson" for
            uniform and "genz-keister" for normal ones; or a dict of these by name. "clenshaw-curtis-slow"
            and "gauss-patterson-slow" grow only as exactness demands.
        tensor: Make the full tensor grid instead.
    """
    grid = Grid(Joint.of(inputs), level, rule, tensor)
    return grid.nodes(), grid.weights()


def sparse_grid_size(
    inputs: Mapping[str, Any],
    level: int | Mapping[str, int],
    rule: str | Mapping[str, str] = "gauss",
    *,
    tensor: bool = False,
) -> int:
    """The number of nodes of `sparse_grid`, which is also the cost of a `Projection` of that order."""
    return Grid(Joint.of(inputs), level, rule, tensor).count()
