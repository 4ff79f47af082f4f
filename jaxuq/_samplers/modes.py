"""Finds the peaks of a log density and their widths, from many starts at once and without derivatives.

Differences are taken along each climber's own axes, at a fraction of the width found so far. That makes the
search blind to units, and tolerant of kinks and of the small noise of an adaptive solver.
"""

from dataclasses import dataclass

import numpy as np

from .mixture import Mixture
from .target import Evaluate
from .weights import finite

# Above this many unknowns a full curvature matrix costs more than it saves.
MAX_DENSE = 48
_STEP = 0.2
_STRIDES = np.array([2.5, 1.0, 0.5, 0.15, 0.03, 0.003])
_MAX_ROUNDS = 150
# A peak with less than exp(-12) of the main one's mass is dropped.
_NEGLIGIBLE = 12.0
_MAX_MODES = 64


@dataclass
class Modes:
    """Peaks, by falling mass."""

    centres: np.ndarray
    scales: np.ndarray
    heights: np.ndarray
    agreeing: int = 0  # how many climbers ended on the first

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, rows: object) -> "Modes":
        return Modes(self.centres[rows], self.scales[rows], self.heights[rows])  # type: ignore[call-overload]

    @property
    def log_masses(self) -> np.ndarray:
        return self.heights + np.linalg.slogdet(self.scales)[1]

    def important(self) -> "Modes":
        return self[np.flatnonzero(self.log_masses >= self.log_masses[0] - _NEGLIGIBLE)[:_MAX_MODES]]

    def mixture(self) -> Mixture:
        # The floor keeps a mode in sight whose mass its curvature understates.
        weights = np.maximum(np.exp(self.log_masses - self.log_masses[0]), 0.03)
        return Mixture(weights, self.centres, self.scales)


def climb(evaluate: Evaluate, starts: np.ndarray, scales: np.ndarray, *, widest: float | None) -> Modes:
    """The distinct peaks that Newton's method reaches. `widest` bounds a peak's width and, loosely, a step."""
    centres = np.array(starts, dtype=float)
    scales = np.array(np.broadcast_to(scales, (*centres.shape, centres.shape[1])))
    heights = np.full(len(centres), -np.inf)
    active, alive, is_sized = np.ones((3, len(centres)), bool)
    for done in range(_MAX_ROUNDS):
        rows = np.flatnonzero(active)
        if not len(rows):
            break
        before = scales[rows]
        heights[rows], scales[rows], steps, promised = newton(evaluate, centres[rows], before, widest)
        change = np.abs(np.log(np.linalg.svd(np.linalg.solve(before, scales[rows]), compute_uv=False))).max(1)
        gain = np.zeros(len(rows))
        if (far := promised > 0.01).any():
            gain[far] = stride(evaluate, centres, heights, rows[far], steps[far])
        # A climber stops once it gains nothing, or too little to catch up with the best in the time left.
        lag = heights.max() - heights[rows] - 10 * _NEGLIGIBLE if np.isfinite(heights.max()) else 0
        hopeless = (done > 8) & (gain * (_MAX_ROUNDS - done) < lag)
        active[rows] = ((gain > 0.03 + 1e-8 * np.abs(heights[rows])) | ((change > 0.7) & (done < 40))) & ~hopeless
        # Only climbers that know their width can tell whether they share a peak.
        is_sized[rows] = (change < 0.7) | ~active[rows]
        alive &= np.isfinite(heights)
        sized = np.flatnonzero(alive & is_sized)
        alive[sized] = ~_shadowed(centres[sized], scales[sized], heights[sized])
        active &= alive
    found = Modes(centres, scales, heights)[alive]
    found = found[np.argsort(-found.log_masses)]
    if len(found):
        found.agreeing = int(((np.linalg.solve(found.scales[0], (centres - found.centres[0]).T) ** 2).sum(0) < 9).sum())
    return found


def axis_widths(evaluate: Evaluate, point: np.ndarray) -> np.ndarray:
    """The width of the density along each axis at `point`, for problems too large for `climb`."""
    widths = np.where(point == 0, 1.0, np.abs(point))
    if len(point) > 4096:
        return np.ones_like(point)
    height, rows = evaluate(point[None])[0], np.arange(len(point))
    for _ in range(12):
        offsets = np.zeros((len(rows), len(point)))
        offsets[np.arange(len(rows)), rows] = _STEP * widths[rows]
        ahead, behind = evaluate(point + np.vstack([offsets, -offsets])).reshape(2, -1)
        curvature = np.nan_to_num(np.abs(2 * height - ahead - behind) / _STEP**2, nan=100, posinf=100)
        widths[rows] /= np.sqrt(np.clip(curvature, 1e-3, 1e8))
        if not len(rows := rows[(curvature < 0.25) | (curvature > 4)]):
            break
    return widths


def newton(evaluate: Evaluate, centres: np.ndarray, scales: np.ndarray, widest: float | None) -> tuple:
    """Each climber's height, its new scale, its Newton step, and the gain that the step promises."""
    count, size = centres.shape
    axes, (first, second) = np.eye(size), np.triu_indices(size, 1)
    stencil = _STEP * np.vstack([np.zeros(size), axes, -axes, axes[first] + axes[second]])
    points = centres[:, None] + stencil @ scales.swapaxes(1, 2)
    values = evaluate(points.reshape(-1, size)).reshape(count, -1)
    values = np.where(np.isfinite(values), values, np.nan)
    rises = values[:, 1:] - values[:, :1]
    ahead, behind, diagonal = np.split(rises, [size, 2 * size], axis=1)
    # Beside a wall, treat the density as falling there as steeply as it changes on the open side.
    ahead, behind = (np.where(np.isnan(a), -np.abs(b), a) for a, b in ((ahead, behind), (behind, ahead)))
    curvature = np.zeros((count, size, size))
    curvature[:, first, second] = curvature[:, second, first] = np.nan_to_num(
        ahead[:, first] + ahead[:, second] - diagonal
    )
    curvature[:, range(size), range(size)] = np.nan_to_num(-ahead - behind, nan=100 * _STEP**2)
    slope = np.clip(np.nan_to_num(ahead - behind), -1e100, 1e100) / (2 * _STEP)
    stiffness, directions = np.linalg.eigh(np.clip(curvature, -1e100, 1e100) / _STEP**2)
    stiffness = np.maximum(np.abs(stiffness), np.maximum(1e-2, 1e-10 * np.abs(stiffness).max(1, keepdims=True)))
    along = np.einsum("sij,si->sj", directions, slope) / np.sqrt(stiffness)
    natural = scales @ (directions / np.sqrt(stiffness)[:, None])
    steps = np.einsum("sij,sj->si", natural, along)
    # A steep wall inside the stencil overstates the curvature, so a scale shrinks only so much at a time.
    scales = scales @ (directions / np.sqrt(np.minimum(stiffness, 1e6))[:, None])
    if widest is not None:
        turn, lengths, _ = np.linalg.svd(scales)
        scales = turn * np.clip(lengths, 1e-12, widest)[:, None]
        reach = widest * np.maximum(2, np.abs(centres).max(axis=1) / 2)
        steps *= (reach / np.maximum(np.abs(steps).max(axis=1), reach))[:, None]
    return np.nan_to_num(values[:, 0], nan=-np.inf), scales, steps, (along**2).sum(axis=1) / 2


def stride(
    evaluate: Evaluate, centres: np.ndarray, heights: np.ndarray, rows: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Move each of `rows` to the best point along its step, and return the gains."""
    trials = centres[rows, None] + _STRIDES[:, None] * steps[:, None]
    values = finite(evaluate(trials.reshape(-1, centres.shape[1]))).reshape(len(rows), -1)
    best = values.argmax(axis=1)
    gain = np.maximum(values.max(axis=1) - heights[rows], 0)
    better = gain > 0
    centres[rows[better]] = trials[better, best[better]]
    heights[rows] += gain
    return gain


def _shadowed(centres: np.ndarray, scales: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Which climbers are on the same peak as a higher one: each lies within the other's width."""
    offsets = np.einsum("aij,abj->abi", np.linalg.inv(scales), centres[None] - centres[:, None])
    near = (offsets**2).sum(axis=-1) < 4
    rank = np.argsort(np.argsort(-heights, kind="stable"))
    return (near & near.T & (rank[:, None] > rank[None])).any(axis=1)
