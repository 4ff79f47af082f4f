"""Moves a mixture towards weighted points."""

import numpy as np

from .mixture import Mixture

_MAX_SPLITS = 8
# A t with the covariance of a normal target is too narrow at the shoulders; this much wider is best.
_SCALE_PER_SD = 0.97


def refit(mixture: Mixture, points: np.ndarray, rng: np.random.Generator, weights: np.ndarray | None = None) -> Mixture:
    """The mixture moved towards weighted points by expectation-maximisation, and split if they allow it."""
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    count, dimension = 1 / (weights @ weights), mixture.dimension
    affordable = min(_MAX_SPLITS, count / (15 * dimension + dimension**2))
    while len(mixture.weights) + 1 <= affordable:
        mixture = _split_heaviest(mixture, rng)
    start, memory = mixture, dimension + 2
    for _ in range(8 if len(mixture.weights) > 1 else 1):
        # Cubing sharpens the heavy-tailed bells, so that distant components leave each other alone.
        parts = mixture.log_parts(points)
        shares = np.exp(3 * (parts - parts.max(axis=0)))
        shares *= weights / shares.sum(axis=0)
        centres, scales = [], []
        for share, old_centre, old_scale in zip(shares, start.centres, start.scales, strict=True):
            total = max(share.sum(), 1e-300)
            worth = total**2 / max(share @ share, 1e-300)
            trust = worth / (worth + memory)
            local = np.linalg.solve(old_scale, (points - old_centre).T)
            shift = trust * (local @ share) / total
            local -= shift[:, None]
            spread = trust * _SCALE_PER_SD**2 * (local * share) @ local.T / total + (1 - trust) * np.eye(dimension)
            centres.append(old_centre + old_scale @ shift)
            scales.append(old_scale @ np.linalg.cholesky(spread + 1e-12 * spread.trace() * np.eye(dimension)))
        mixture = Mixture(np.maximum(shares.sum(axis=1), 0.1 / len(shares)), centres, scales)
    order = np.argsort(-mixture.weights)
    return Mixture(mixture.weights[order], mixture.centres[order], mixture.scales[order])


def _split_heaviest(mixture: Mixture, rng: np.random.Generator) -> Mixture:
    heaviest = mixture.weights.argmax()
    rows = np.append(np.arange(len(mixture.weights)), heaviest)
    weights, centres = mixture.weights[rows], mixture.centres[rows]
    direction = rng.standard_normal(mixture.dimension)
    offset = 0.7 * mixture.scales[heaviest] @ direction / np.linalg.norm(direction)
    weights[[heaviest, -1]] /= 2
    centres[[heaviest, -1]] += [offset, -offset]
    return Mixture(weights, centres, mixture.scales[rows])
