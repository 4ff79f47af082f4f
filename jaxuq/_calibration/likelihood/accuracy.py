"""Chooses the cheapest rule for the units' integrals that a far more careful one agrees with."""

import dataclasses

import numpy as np

from .evaluation import SEARCH_ITERATIONS, Details, Likelihood
from .frames import Anchor
from .rules import MAX_CORRECTION, Rule, even_grid, gauss_hermite, stretched

MAX_PEAKS = 12
# Beyond this many values a unit, carrying the units along is cheaper than integrating them out.
MAX_INTEGRATED = 5
_NEGLIGIBLE_PEAK = 16.0
_TOLERANCE, _ACCEPTABLE = 0.015, 0.04
_MANY_UNITS = 500
_MAX_GAUSS_NODES = 800
# Points along each axis, and steps towards the peak.
_GAUSS_RULES = ((3, 0), (3, 1), (3, 2), (4, 1), (5, 0), (5, 2), (7, 4), (11, 6))


class TooManyPeaks(Exception):
    """A unit's measurements fit more separate values than are kept track of."""


def anchor(likelihood: Likelihood, modes: np.ndarray, rng: np.random.Generator) -> Likelihood:
    """The likelihood, told where each unit's peaks are. They are sought from many starts, at each mode."""
    size = likelihood.size
    affordable = 0.003 / (likelihood.seconds_per_node * 6 * (size + 1))
    count = int(np.clip(affordable, 4 * size + 1, 48))
    shifts = np.linspace(-3.5, 3.5, count)[:, None] if size == 1 else 1.8 * rng.standard_normal((count // 2, size))
    shifts = shifts if size == 1 else np.vstack([np.zeros(size), shifts, -shifts])
    found = []
    for mode in modes:
        details = likelihood.details(np.tile(mode, (len(shifts), 1)), shifts)
        found.append(_as_anchors(likelihood, mode, *_distinct_peaks(details)))
    return likelihood.with_anchors(Anchor(*(np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))))


def _distinct_peaks(details: Details) -> tuple[np.ndarray, np.ndarray]:
    """Centres and precisions shaped (unit, peak, ...). A unit with fewer peaks repeats its first."""
    masses = np.nan_to_num(details.log_value, nan=-np.inf)
    units, lowest = np.arange(masses.shape[1]), masses.max(axis=0) - _NEGLIGIBLE_PEAK
    first = masses.argmax(axis=0)
    centres: list[np.ndarray] = []
    precisions: list[np.ndarray] = []
    while not centres or (masses > lowest).any():
        if len(centres) == MAX_PEAKS:
            raise TooManyPeaks
        best = np.where(masses.max(axis=0) > lowest, masses.argmax(axis=0), first)
        inverse = _inverse(details.axes[best, units])
        centres.append(details.centres[best, units])
        precisions.append(inverse @ inverse.swapaxes(-1, -2))
        nodes = np.einsum("suj,uji->sui", details.centres - centres[-1], inverse, optimize=False)
        masses = np.where((nodes**2).sum(-1) > 4, masses, -np.inf)
    return np.stack(centres, axis=1), np.stack(precisions, axis=1)


def _inverse(lower: np.ndarray) -> np.ndarray:
    """The inverses of many small lower triangular matrices, by substitution across all of them at once."""
    inverse = np.zeros_like(lower) + np.eye(lower.shape[-1])
    for i in range(lower.shape[-1]):
        inverse[:, i] /= lower[:, i, i, None]
        inverse[:, i + 1 :] -= lower[:, i + 1 :, i, None] * inverse[:, i, None]
    return inverse


def _as_anchors(likelihood: Likelihood, mode: np.ndarray, centres: np.ndarray, precisions: np.ndarray) -> Anchor:
    parameters = likelihood.problem.parameters
    offset, matrix = parameters.linearised(parameters.values(mode))
    inverse = np.linalg.pinv(matrix, rtol=0)
    # At a peak the likelihood's slope cancels the population's, which in scores is the peak's own place.
    return Anchor(
        offset + centres @ matrix.T, centres @ inverse, inverse.T @ (precisions - np.eye(len(offset))) @ inverse
    )


def choose_rule(likelihood: Likelihood, probes: np.ndarray) -> Rule | None:
    """A rule whose error changes little across `probes`, or None if there is none.

    An error moves no posterior mean by more posterior sds than its own sd over the posterior.
    """
    size, has_one_peak = likelihood.size, likelihood.peaks == 1
    if size > MAX_INTEGRATED and has_one_peak:
        return None
    values: dict[int, np.ndarray] = {}
    # With many units the posterior is narrow, and their errors at two points say more than totals at many.
    by_unit = likelihood.unit_count >= _MANY_UNITS and has_one_peak and likelihood.is_anchored and size <= 2

    def log_values(rule: Rule) -> np.ndarray:
        if id(rule) not in values:
            ruled = likelihood.replace(rule=rule)
            values[id(rule)] = ruled.details(probes[:2]).log_value if by_unit else ruled(probes)[:, None]
        return values[id(rule)]

    def error(rule: Rule, reference: Rule) -> float:
        usable = np.isfinite(log_values(reference)).all(axis=1)
        difference = log_values(rule)[usable] - log_values(reference)[usable]
        if usable.sum() < 2 or not np.isfinite(difference).all():
            return np.inf
        totals = difference.sum(axis=1)
        spread = max(totals.std(ddof=1), by_unit * np.sqrt(difference.var(axis=1).mean() * difference.shape[1]))
        # A constant error moves only the evidence, so it gets more room.
        return max(spread, abs(totals.mean()) / max(4, likelihood.unit_count / 25))

    def sufficient(rule: Rule, reference: Rule) -> Rule | None:
        if error(rule, reference) <= _TOLERANCE:
            return rule
        return _detrended(rule, probes, (log_values(rule) - log_values(reference))[:, 0]) if size > 2 else None

    def ladder(level: int, iterations: int) -> Rule | None:
        return stretched(size, level, iterations) if likelihood.is_anchored else even_grid(size, level)

    candidates = [gauss_hermite(size, *pair) for pair in _GAUSS_RULES if pair[0] ** size <= _MAX_GAUSS_NODES]
    candidates, best, level = candidates if likelihood.is_anchored else [], None, 0
    while reference := ladder(level, SEARCH_ITERATIONS):
        if good := next(filter(None, (sufficient(rule, reference) for rule in candidates)), None):
            return good
        best = next((rule for rule in candidates if error(rule, reference) <= _ACCEPTABLE), None)
        if best and level >= 4:  # the last digits are not worth a rule many times dearer
            break
        if size <= 2 or not has_one_peak:
            candidates += [rule for iterations in (0, 8) if (rule := ladder(level, iterations))]
        level += 1
    return best


def _detrended(rule: Rule, probes: np.ndarray, errors: np.ndarray) -> Rule | None:
    """The rule less the linear trend of its errors, if that leaves little error at each probe when it is left out.

    With three values a unit or more, the next finer rule would cost several times as much.
    """
    design = np.column_stack([np.ones(len(probes)), probes])
    if len(probes) < 2 * design.shape[1] or not np.abs(errors).max() < MAX_CORRECTION:
        return None
    solver = np.linalg.pinv(design)
    left_out = (errors - design @ solver @ errors) / (1 - np.diag(design @ solver))
    return dataclasses.replace(rule, trend=solver @ errors) if np.sqrt(np.mean(left_out**2)) <= _TOLERANCE else None
