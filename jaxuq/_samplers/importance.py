"""Fits a mixture to a density by rounds of importance sampling, and measures how well it fits."""

from dataclasses import dataclass

import numpy as np

from .mixture import Mixture
from .target import Evaluate

_MAX_ROUNDS = 12
_MAX_SPLITS = 8
_GOOD_ENOUGH = 0.55
_WIDER_SHARE, _DEFENSIVE_SHARE = 0.12, 0.02
# A t with the covariance of a normal target is too narrow at the shoulders; this much wider is best.
_SCALE_PER_SD = 0.97


@dataclass
class Guess:
    """What is known of a density before chains run."""

    mixture: Mixture
    draws: np.ndarray  # roughly from the density
    efficiency: float = 0.0  # the effective share of draws from the mixture; 0 if it is not known
    has_several_modes: bool = False


def effective_count(log_weights: np.ndarray) -> float:
    """How many equally weighted draws these weighted ones are worth."""
    weights = normalised(log_weights)
    return float(1 / (weights @ weights))


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def largest_power(log_weights: np.ndarray, count: float, limit: float = 1.0) -> float:
    """The largest power up to `limit` that leaves the weights worth `count` draws."""
    finite = log_weights[np.isfinite(log_weights)]
    count = min(count, len(finite) / 2)
    if effective_count(limit * finite) >= count:
        return limit
    low, high = np.log(limit) - 70, np.log(limit)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if effective_count(np.exp(middle) * finite) >= count else (low, middle)
    return float(np.exp(low))


def resample(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers drawn systematically by weight, in random order."""
    edges = np.cumsum(normalised(log_weights))
    return rng.permutation(np.searchsorted(edges, edges[-1] * (np.arange(count) + rng.random()) / count))


def adapt(evaluate: Evaluate, mixture: Mixture, broad: Mixture | None, size: int, rng: np.random.Generator) -> Guess:
    """Improve `mixture`, with `size` evaluations a round. `broad` covers everything that is plausible."""
    has_several_modes = len(mixture.weights) > 1
    best, stalled = Guess(mixture, mixture.centres, 0.0, has_several_modes), 0
    for _ in range(_MAX_ROUNDS):
        # Wider copies keep a chain from sticking in a tail that the fit has too few draws to see.
        proposal = mixture.joined(mixture.widened(1.7), _WIDER_SHARE).joined(
            broad or mixture.widened(4), _DEFENSIVE_SHARE
        )
        points = proposal.sample(size, rng)
        log_weights = evaluate(points) - proposal(points)
        log_weights[~np.isfinite(log_weights)] = -np.inf
        if np.isfinite(log_weights).sum() < 4:
            mixture = mixture.widened(0.1)
            continue
        efficiency = effective_count(log_weights) / size
        stalled = 0 if efficiency > 1.15 * best.efficiency else stalled + 1
        # A heavy weight shows a region that earlier rounds missed, so an old figure is not kept for long.
        if efficiency > 0.7 * best.efficiency or stalled > 1:
            best = Guess(proposal, points[resample(log_weights, size, rng)], efficiency, has_several_modes)
        if efficiency > _GOOD_ENOUGH or (stalled >= 2 and efficiency > 0.25):
            break
        power = largest_power(log_weights, max(5 * mixture.dimension, 0.03 * size))
        mixture = refit(mixture, points, normalised(power * log_weights), rng)
    return best


def refit(mixture: Mixture, points: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Mixture:
    """The mixture moved towards weighted points by expectation-maximisation, and split if they allow it."""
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
