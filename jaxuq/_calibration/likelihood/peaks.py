"""Finds the peaks of each unit's likelihood, on which the rules for its integral are placed."""

import numpy as np

from .evaluation import Details, Likelihood
from .frames import Anchor

MAX_PEAKS = 12
_NEGLIGIBLE_PEAK = 16.0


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
    """The inverses of many small lower triangular matrices, by substitution: `np.linalg.inv` takes them one by one."""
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
