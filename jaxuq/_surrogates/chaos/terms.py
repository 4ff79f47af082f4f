"""The terms of an expansion, and two ways to evaluate them."""

import functools
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from ..._quadrature.indices import BASE, to_dense
from ..._runtime.arrays import Array


class Tabulates(Protocol):
    """One input's polynomials."""

    def table(self, t: np.ndarray, degree: int) -> np.ndarray: ...


class Terms:
    """Products of one polynomial per input, as rows of codes with the constant first. Compares by value."""

    def __init__(self, codes: np.ndarray, dimension: int) -> None:
        self.codes, self.dimension = np.asarray(codes, np.int64), dimension
        self._key = (dimension, self.codes.shape, self.codes.tobytes())
        self.highest = np.zeros(dimension, int)  # the degree in each input
        np.maximum.at(self.highest, self.codes // BASE, self.codes % BASE)

    def __len__(self) -> int:
        return len(self.codes)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Terms) and self._key == other._key

    @functools.cached_property
    def degrees(self) -> np.ndarray:
        """A row per term and a column per input."""
        return to_dense(self.codes, self.dimension)

    @functools.cached_property
    def places(self) -> np.ndarray:
        """Where each factor of each term is, among all inputs' polynomials laid end to end."""
        starts = np.cumsum(self.highest + 1) - self.highest - 1
        return starts[self.codes // BASE] + self.codes % BASE

    def matrix(self, families: Sequence[Tabulates], standardised: Iterable[np.ndarray]) -> np.ndarray:
        """A row per term and a column per point, in NumPy."""
        triples = zip(families, standardised, self.highest, strict=True)
        table = np.concatenate([family.table(t, degree) for family, t, degree in triples])
        product = table[self.places[:, -1]]
        for column in self.places.T[:-1]:
            rows = np.flatnonzero(column)  # most terms have few factors
            product[rows] *= table[column[rows]]
        return product

    def nested_sum(self, values: Sequence[Sequence[Array]], coefficients: Sequence[Array]) -> Array:
        """The sum with common factors taken out, which costs one multiply-add a term."""
        root: dict = {}
        for term, row in enumerate(self.codes.tolist()):
            node = root
            for code in filter(None, row):
                node = node.setdefault(code, {})
            node[0] = term

        def total(node: dict) -> Array:
            parts = [
                values[code // BASE][code % BASE] * total(child) if code else coefficients[child]
                for code, child in node.items()
            ]
            return sum(parts[1:], parts[0])

        return total(root)
