"""A sparse interpolant that grows one node at a time, and knows which node is likely to help most."""

import math

import numpy as np

from ..._distributions.copula import Joint
from ..._quadrature import indices
from ..._quadrature.indices import Index
from ..._quadrature.polynomials import Polynomials
from ..._quadrature.rules import leja
from .terms import Terms

_HIGHEST_DEGREE = 100
# A term that turns out small by chance passes on this share of what was expected of it.
_INHERITED = 0.03
# No term is this small by chance, so its children are not expected either.
_ABSENT = 1e-13
# An error this many times the size of all the expected terms lies where they do not lead.
_UNEXPLAINED = 30


class Interpolant:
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
        standardised = np.array([f.standardise(points[k]) for k, f in zip(self.inputs, self.families, strict=True)])
        return self._sum(standardised, start)

    def add(self, batch: list[Index], values: np.ndarray, importance: np.ndarray) -> None:
        """Take in the runs at these nodes. Each new term is zero at the others, once the constant is in."""
        if not self.members:
            self.members, self.surpluses, self.worth = [()], values[:1], {(): 0.0}
            batch, values = batch[1:], values[1:]
        places = indices.to_dense(indices.to_codes(batch), len(self.nodes)).T
        own = np.prod([newton.at_own_node[place] for newton, place in zip(self.newton, places, strict=True)], axis=0)
        standardised = np.array([nodes[place] for nodes, place in zip(self.nodes, places, strict=True)])
        surpluses = (values - self._sum(standardised, 0)) / own[:, None]
        self.members, self.surpluses = self.members + batch, np.vstack([self.surpluses, surpluses])
        for index, size in zip(batch, np.log(surpluses**2 @ importance + 1e-40) / 2, strict=True):
            inherited = self.frontier.pop(index, -math.inf) + math.log(_INHERITED)
            self.worth[index] = max(size, inherited) if size > math.log(_ABSENT) else size
        for index in batch:
            for child in (indices.changed(index, dimension, 1) for dimension in range(len(self.nodes))):
                if child not in self.frontier and (expected := self._expected(child)) is not None:
                    self.frontier[child] = expected

    def next_batch(self, most: int, error: float) -> list[Index]:
        """The most promising indices; or, if they cannot account for the error, in part the lowest ones."""
        ranked = sorted(self.frontier, key=self.frontier.__getitem__, reverse=True)
        if error < _UNEXPLAINED * np.linalg.norm(np.exp(list(self.frontier.values()))):
            # Those far behind the best wait, since the best one's children may overtake them.
            cut = self.frontier[ranked[0]] - 1
            return [index for i, index in enumerate(ranked[:most]) if i <= most // 5 or self.frontier[index] > cut]
        lowest = sorted(ranked[most // 2 :], key=lambda index: sum(value for _, value in index))
        return ranked[: most // 2] + lowest[: most - most // 2]

    def orthonormal(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the orthonormal coefficients of the first `count` terms, one input at a time."""
        members, coefficients = self.members[:count], self.surpluses[:count].copy()
        row_of, codes = {index: row for row, index in enumerate(members)}, indices.to_codes(members)
        for dimension, degrees in enumerate(indices.to_dense(codes, len(self.nodes)).T):
            for degree in range(1, degrees.max() + 1):  # upwards, so that a row is read before it changes
                rows = np.flatnonzero(degrees == degree)
                sources, matrix = coefficients[rows], self.newton[dimension].matrix
                coefficients[rows] *= matrix[degree, degree]
                for lower in range(degree):
                    targets = [row_of[indices.changed(members[row], dimension, lower - degree)] for row in rows]
                    coefficients[targets] += matrix[degree, lower] * sources
        return codes, coefficients

    def _expected(self, index: Index) -> float | None:
        """The size of its smallest parent, halved for each further input; None if it lacks a parent."""
        smallest = math.inf
        for dimension, value in index:
            parent = indices.changed(index, dimension, -1)
            if value > _HIGHEST_DEGREE or parent not in self.worth:
                return None
            smallest = min(smallest, self.worth[parent])
        return smallest - math.log(2) * (len(index) - 1)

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
