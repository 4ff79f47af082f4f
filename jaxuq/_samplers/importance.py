"""Fits a proposal to a density by rounds of importance sampling, and measures how well it fits."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import scipy.special

from .bend import Bend, fit_bend
from .mixture import Mixture
from .refit import refit
from .target import Evaluate
from .weights import effective_count, finite, largest_power, normalised, resample

_MAX_ROUNDS = 12
_MAX_BENDS = 5
_GOOD_ENOUGH, _WELL_BENT, _USEFUL_BEND = 0.55, 0.78, 0.4
_WIDER_SHARE, _DEFENSIVE_SHARE = 0.12, 0.02


@dataclass
class Guess:
    """What is known of a density before chains run."""

    mixture: Mixture
    draws: np.ndarray  # roughly from the density
    efficiency: float = 0.0  # about the effective share of draws from `proposal`; 0 if it is not known
    has_several_modes: bool = False
    bend: Bend | None = None
    unguarded: Mixture | None = None  # `mixture` without its wider copies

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
        log_weights = finite(evaluate(points)) - proposal(points)
        if np.isfinite(log_weights).sum() < 4:
            mixture = mixture.widened(0.1)
            continue
        efficiency = effective_count(log_weights) / size
        stalled = 0 if efficiency > 1.15 * best.efficiency else stalled + 1
        # A heavy weight shows a region that earlier rounds missed, so an old figure is not kept for long.
        if efficiency > 0.7 * best.efficiency or stalled > 1:
            best = Guess(
                proposal, points[resample(log_weights, size, rng)], efficiency, has_several_modes, unguarded=mixture
            )
        if efficiency > _GOOD_ENOUGH or (stalled >= 2 and efficiency > 0.25):
            break
        power = largest_power(log_weights, max(5 * mixture.dimension, 0.03 * size))
        mixture = refit(mixture, points, rng, normalised(power * log_weights))
    return best


def adapt_bend(evaluate: Evaluate, bell: Mixture, broad: Mixture, rng: np.random.Generator) -> Guess | None:
    """A guess with a bent bell as its proposal, if that fits. It takes fewer evaluations than `adapt`."""
    size = 400 + bell.dimension**3 // 2
    points, log_values = np.zeros((0, bell.dimension)), np.zeros(0)
    proposals: list[Mixture | Bend] = [_guarded(bell, broad)]
    while True:
        fresh = proposals[-1].sample(size, rng)
        points, log_values = np.vstack([points, fresh]), np.append(log_values, finite(evaluate(fresh)))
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
        try:
            proposals.append(fit_bend(points, log_values, log_drawn, broad))
        except np.linalg.LinAlgError:  # too few points carry any weight
            return None
    draws = points[resample(log_values - log_drawn, len(points), rng)]
    straight = Mixture([1.0], [latest.centre], [latest.scale])
    guess = Guess(_guarded(straight, broad), draws, efficiency, bend=latest, unguarded=straight)
    return guess if efficiency > _USEFUL_BEND else None


def relearn(
    evaluate: Evaluate, guess: Guess, draws: np.ndarray, broad: Mixture | None, rng: np.random.Generator
) -> Guess:
    """A better guess, from chains that `guess` left stuck. Where they stuck shows what it misses."""
    mixture = refit(guess.unguarded or guess.mixture, rng.permutation(draws)[:4096], rng)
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
