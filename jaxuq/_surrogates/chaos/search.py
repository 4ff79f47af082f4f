"""Finds the terms that a regression should consider, without listing all those of a high degree."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._quadrature import indices
from ..._quadrature.indices import Index
from .selection import select

HIGHEST_DEGREE = 30
_MOST_TERMS = 500
_FIRST_CANDIDATES = 500
_MOST_PAIRS = 6000
_MOST_ROUNDS = 12
_AFFORDABLE = 200_000  # candidates times runs
# The terms allowed, as a share of the runs: in the first rounds, which only scout, and for the folds.
_SCOUTING_SHARES = (0.15, 0.3, 0.45)
_FINAL_SHARE = 0.62
# Further rounds follow for as long as each cuts the squared error to this share.
_PROGRESS = 0.15
# A parent that is e to this power times the noise makes its child as promising as can be.
_FULL_STRENGTH = 5.0


class Search:
    """Selects terms, offers their neighbours, and selects again.

    `matrix` gives terms' values at the runs, and `highest` is the degree that each input allows.
    """

    def __init__(self, matrix: Callable[[list[Index]], np.ndarray], highest: list[int], runs: int) -> None:
        self.matrix, self.highest, self.runs = matrix, highest, runs
        dimension = len(highest)
        degree = 2 if math.comb(dimension + 2, 2) <= _MOST_PAIRS else 1
        while degree < HIGHEST_DEGREE and math.comb(dimension + degree + 1, dimension) <= _FIRST_CANDIDATES:
            degree += 1
        self.base = indices.within_budget([range(top + 1) for top in highest], degree)
        self.base_matrix = matrix(self.base)

    def choose(
        self, targets: np.ndarray, folds: np.ndarray, rounding: float
    ) -> tuple[list[Index], list[np.ndarray] | None]:
        """Terms, and the rows of them that each fold chose; or terms that fit exactly, and None."""
        pool, candidates = self.base, self.base_matrix
        priors, previous = np.array([0.7 ** _complexity(index) for index in pool]), math.inf
        everything, exact = np.ones((1, targets.shape[1])), max(rounding, 1e-26)
        for round_ in range(_MOST_ROUNDS):
            most = self._allowed(_SCOUTING_SHARES[min(round_, len(_SCOUTING_SHARES) - 1)], self.runs - 1, pool)
            (chosen,), (error,) = select(candidates, targets, priors, everything, most, exact)
            terms, values = [pool[row] for row in chosen], candidates[chosen]
            if error <= exact:
                return terms, None
            sizes = np.linalg.norm(np.linalg.solve(values @ values.T, values @ targets.T), axis=1)
            noise = 0.5 * math.sqrt(error / self.runs)
            pool, priors = self._widened(dict(zip(terms, np.log(np.maximum(sizes / noise, 1)), strict=True)))
            candidates = np.vstack([self.base_matrix, self.matrix(pool[len(self.base) :])])
            if round_ + 1 >= len(_SCOUTING_SHARES) and error > _PROGRESS * previous:
                break
            previous = error
        if candidates.size > _AFFORDABLE:  # the folds cost most, so they see only the likelier candidates
            simplest, kept = 2 * len(self.highest) + self.runs // 2, set(terms)
            likely = [row for row, index in enumerate(pool) if priors[row] > 1 or row < simplest or index in kept]
            pool, candidates, priors = [pool[row] for row in likely], candidates[likely], priors[likely]
        most = self._allowed(_FINAL_SHARE, folds.sum(axis=1).min() - 1, pool)
        choices, _ = select(candidates, targets, priors, 1.0 * folds, most, exact)
        union = np.unique(np.concatenate(choices))
        return [pool[row] for row in union], [np.searchsorted(union, rows) for rows in choices]

    def _allowed(self, share: float, ceiling: int, pool: list[Index]) -> int:
        # However few the runs, there is room for a plane and a little more.
        return int(min(max(share * self.runs, len(self.highest) + 4), ceiling, len(pool), _MOST_TERMS))

    def _widened(self, strength: dict[Index, float]) -> tuple[list[Index], np.ndarray]:
        """New candidates and their priors. `strength` is the log of a chosen term's size over noise."""
        strength[()] = math.inf
        added = set(strength)
        for index in strength:
            degrees = dict(index)
            for dimension, top in enumerate(self.highest):
                # Steps of two reach past the terms that are absent from an even or an odd function.
                steps = range(1, min(2, top - degrees.get(dimension, 0)) + 1)
                added.update(indices.changed(index, dimension, step) for step in steps)
        priors = {index: _prior(index, strength) for index in added.union(self.base)}
        ranked = sorted(added.difference(self.base), key=lambda index: (index not in strength, -priors[index], index))
        pool = self.base + ranked[: max(2 * self.runs, _FIRST_CANDIDATES)]
        return pool, np.array([priors[index] for index in pool])


def _prior(index: Index, strength: dict[Index, float]) -> float:
    """A term is as promising as its weakest parent. Its own size is left out, or the folds would learn it."""
    weakest = _FULL_STRENGTH
    for parent, grandparent in _ancestors(index):
        weakest = min(weakest, max(strength.get(parent, 0.0), strength.get(grandparent, 0.0) / 2))
        if not weakest:
            break
    return math.exp(0.8 * weakest) * 0.93 ** _complexity(index)


@functools.lru_cache(2**15)
def _ancestors(index: Index) -> list[tuple[Index, Index]]:
    """Along each axis, the terms one and two degrees lower. At degree 1 both are the parent."""
    return [(indices.changed(index, i, -1), indices.changed(index, i, -min(degree, 2))) for i, degree in index]


@functools.lru_cache(2**15)
def _complexity(index: Index) -> float:
    return sum(degree + 0.3 for _, degree in index)
