"""Chooses the cheapest rule for the units' integrals that a far more careful one agrees with."""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

from .evaluation import SEARCH_ITERATIONS, Likelihood
from .rules import MAX_CORRECTION, Rule, even_grid, gauss_hermite, stretched

# Beyond this many values a unit, carrying the units along is cheaper than integrating them out.
MAX_INTEGRATED = 5
_TOLERANCE, _ACCEPTABLE = 0.015, 0.04
_MANY_UNITS = 500
_MAX_GAUSS_NODES = 800
# Points along each axis, and steps towards the peak.
_GAUSS_RULES = ((3, 0), (3, 1), (3, 2), (4, 1), (5, 0), (5, 2), (7, 4), (11, 6))
_TAIL_LEVEL, _TAIL_SHARE = 0.01, 0.04


class Probes(NamedTuple):
    """Positions that stand for a posterior, and the share of it that each stands for."""

    positions: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray, count: int, rng: np.random.Generator) -> Self:
        """About `count` different draws. Errors gather in the tails, so each unknown has a probe in both of its."""
        size, cut = draws.shape[1], int(_TAIL_LEVEL * len(draws))
        tails = np.unique(draws[np.argsort(draws, axis=0)[[cut, -1 - cut]].ravel()], axis=0)
        drawn = draws[rng.permutation(len(draws))[: max(count - len(tails), size + 2)]]
        drawn = drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])]
        in_tails = min(2 * size * _TAIL_SHARE, 0.5)
        shares = np.repeat([(1 - in_tails) / len(drawn), in_tails / len(tails)], [len(drawn), len(tails)])
        return cls(np.vstack([drawn, tails]), shares)


def choose_rule(likelihood: Likelihood, probes: Probes) -> Rule | None:
    """A rule whose error changes little across `probes`, or None if there is none.

    An error moves no posterior mean by more posterior sds than its own sd over the posterior.
    """
    size, has_one_peak = likelihood.size, likelihood.peaks == 1
    if size > MAX_INTEGRATED and has_one_peak:
        return None
    values: dict[int, np.ndarray] = {}
    # With many units the posterior is narrow, and their errors at two points say more than totals at many.
    by_unit = likelihood.unit_count >= _MANY_UNITS and has_one_peak and likelihood.is_anchored and size <= 2

    positions, shares = (probes.positions[:2], np.ones(2)) if by_unit else probes

    def log_values(rule: Rule) -> np.ndarray:
        if id(rule) not in values:
            ruled = likelihood.replace(rule=rule)
            values[id(rule)] = ruled.details(positions).log_value if by_unit else ruled(positions)[:, None]
        return values[id(rule)]

    def error(rule: Rule, reference: Rule) -> float:
        usable = np.isfinite(log_values(reference)).all(axis=1)
        difference = log_values(rule)[usable] - log_values(reference)[usable]
        if usable.sum() < 2 or not np.isfinite(difference).all():
            return np.inf
        totals = difference.sum(axis=1)
        across_units = by_unit * difference.var(axis=1).mean() * difference.shape[1]
        spread = math.sqrt(max(float(np.cov(totals, aweights=shares[usable])), across_units))
        # A constant error moves only the evidence, so it gets more room.
        return max(spread, abs(totals.mean()) / max(4, likelihood.unit_count / 25))

    def cheapened(good: Rule, reference: Rule) -> Rule:
        """With three values a unit or more, each coarser rule costs a fraction. `good` vouches for the reference."""
        for rule in (rule for rule in candidates if size > 2 and rule.runs < good.runs):
            if found := _detrended(rule, probes, (log_values(rule) - log_values(reference))[:, 0]):
                return found
        return good

    def ladder(level: int, iterations: int) -> Rule | None:
        return stretched(size, level, iterations) if likelihood.is_anchored else even_grid(size, level)

    candidates = [gauss_hermite(size, *pair) for pair in _GAUSS_RULES if pair[0] ** size <= _MAX_GAUSS_NODES]
    candidates, best, level = candidates if likelihood.is_anchored else [], None, 0
    while reference := ladder(level, SEARCH_ITERATIONS):
        if good := next((rule for rule in candidates if error(rule, reference) <= _TOLERANCE), None):
            return cheapened(good, reference)
        best = next((rule for rule in candidates if error(rule, reference) <= _ACCEPTABLE), None)
        if best and level >= 4:  # the last digits are not worth a rule many times dearer
            break
        if size <= 2 or not has_one_peak:
            candidates += [rule for iterations in (0, 8) if (rule := ladder(level, iterations))]
        level += 1
    return best


def _detrended(rule: Rule, probes: Probes, errors: np.ndarray) -> Rule | None:
    """The rule less the linear trend of its errors, if that leaves little error at each probe when it is left out."""
    if not np.abs(errors).max() < MAX_CORRECTION:
        return None
    design = np.column_stack([np.ones(len(errors)), probes.positions])
    solver = np.linalg.pinv(design)
    left_out = (errors - design @ solver @ errors) / (1 - np.diag(design @ solver))
    is_enough = len(errors) >= 2 * design.shape[1] and np.sqrt(probes.shares @ left_out**2) <= _TOLERANCE
    return dataclasses.replace(rule, trend=solver @ errors) if is_enough else None
