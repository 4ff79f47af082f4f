"""Fits a proposal to a density by rounds of importance sampling, and measures how well it fits."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import scipy.special

from .bend import Bend, fit_bend
from .mixture import Mixture
from .target import Evaluate
from .weights import effective_count, largest_power, normalised, resample

_MAX_ROUNDS = 12
_MAX_SPLITS = 8
_MAX_BENDS = 5
_GOOD_ENOUGH, _WELL_BENT, _USEFUL_BEND = 0.55, 0.78, 0.4
_WIDER_SHARE, _DEFENSIVE_SHARE = 0.12, 0.02
# A t with the covariance of a normal target is too narrow at the shoulders; this much wider is best.
_SCALE_PER_SD = 0.97


@dataclass
class Guess:
    """What is known of a density before chains run."""

    mixture: Mixture
    draws: np.ndarray  # roughly from the density
    efficiency: float = 0.0  # the effective share of draws from `proposal`; 0 if it is not known
    has_several_modes: bool = False
    bend: Bend | None = None

    @property
    def proposal(self) -> Bend | Mixture:
        """The best picture of the density, for use in NumPy."""
        return self.bend or self.mixture


def adapt(evaluate: Evaluate, mixture: Mixture, broad: Mixture | None, size: int, rng: np.random.Generator) -> Guess:
    """Improve `mixture`, with `size` evaluations a round. `broad` covers everything that is plausible."""
    has_several_modes = len(mixture.weights) > 1
    best, stalled = Guess(mixture, mixture.centres, 0.0, has_several_modes), 0
    for _ in range(_MAX_ROUNDS):
        proposal = _guarded(mixture, broad)
        points = proposal.sample(size, rng)
        log_weights = _finite(evaluate(points)) - proposal(points)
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


def bend(evaluate: Evaluate, bell: Mixture, broad: Mixture | None, rng: np.random.Generator) -> Guess | None:
    """A guess with a bent bell as its proposal, if that fits. It takes fewer evaluations than `adapt`."""
    size = 400 + bell.dimension**3 // 2
    points, log_values = np.zeros((0, bell.dimension)), np.zeros(0)
    proposals: list[Mixture | Bend] = [_guarded(bell, broad)]
    while True:
        fresh = proposals[-1].sample(size, rng)
        points, log_values = np.vstack([points, fresh]), np.append(log_values, _finite(evaluate(fresh)))
        if np.isfinite(log_values[-size:]).mean() < 0.5:  # walls are no shape for a bend
            return None
        log_densities = np.array([proposal(points) for proposal in proposals])
        log_drawn = np.logaddexp.reduce(log_densities) - np.log(len(proposals))
        if isinstance(latest := proposals[-1], Bend):
            # Earlier rounds count too: they may have seen a tail that the bend leaves out.
            log_weights = log_values - log_densities[-1]
            efficiency = min(
                effective_count(log_weights[-size:]) / size, _efficiency(log_weights, log_values - log_drawn)
            )
            if efficiency > _WELL_BENT or len(proposals) > _MAX_BENDS:
                break
        proposals.append(fit_bend(points, log_values, log_drawn, broad))
    draws = points[resample(log_values - log_drawn, len(points), rng)]
    straight = _guarded(Mixture([1.0], [latest.centre], [latest.scale]), broad)
    return Guess(straight, draws, efficiency, bend=latest) if efficiency > _USEFUL_BEND else None


def relearn(
    evaluate: Evaluate, guess: Guess, draws: np.ndarray, broad: Mixture | None, rng: np.random.Generator
) -> Guess:
    """A better guess, from chains that `guess` left stuck. Where they stuck shows what it misses."""
    draws = rng.permutation(draws)[:4096]
    start = Mixture([1.0], guess.mixture.centres[:1], guess.mixture.scales[:1]) if guess.bend else guess.mixture
    mixture = refit(start, draws, np.full(len(draws), 1 / len(draws)), rng)
    learnt = adapt(evaluate, mixture, broad, 1200 + 300 * mixture.dimension, rng)
    kept = guess.bend and dataclasses.replace(guess.bend, guard=learnt.mixture, guard_share=0.5)
    return dataclasses.replace(learnt, has_several_modes=guess.has_several_modes, bend=kept)


def _efficiency(log_weights: np.ndarray, log_pooled: np.ndarray) -> float:
    """The effective share of a proposal's draws, from its weights at points that have the weights `log_pooled`."""
    log_mass = scipy.special.logsumexp(log_pooled) - np.log(len(log_pooled))
    return float(np.exp(2 * log_mass + np.log(len(log_pooled)) - scipy.special.logsumexp(log_pooled + log_weights)))


def _guarded(mixture: Mixture, broad: Mixture | None) -> Mixture:
    """With wider copies, which keep a chain from sticking in a tail that the fit has too few draws to see."""
    return mixture.joined(mixture.widened(1.7), _WIDER_SHARE).joined(broad or mixture.widened(4), _DEFENSIVE_SHARE)


def _finite(log_values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(log_values), log_values, -np.inf)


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
