"""Fits a proposal to a density by rounds of importance sampling, and measures how well it fits."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from .base import AbstractSampler
from .batched import runs_in_batches
from .bend import MAX_BENT, Bend, fit_bend
from .kernels.metropolis import AbstractJumping, Independence
from .mixture import Mixture
from .refit import refit
from .ridge import along_ridges
from .tails import PATCHES, SCOUTING_SHARE, Pool, cover_tails
from .target import Evaluate
from .weights import effective_count, finite, largest_power, normalised, resample

# Below this efficiency a proposal is too poor to be the only move.
GOOD_GUESS = 0.25
# Bells that fit a density this efficiently leave no room for a curved ridge.
NEARLY_NORMAL = 0.68
_MAX_ROUNDS = 12
_MAX_BENDS = 6
_THIN, _TOO_THIN = 0.75, 0.33
_GOOD_ENOUGH, _WELL_BENT, _USEFUL_BEND = 0.55, 0.8, 0.3
_WIDER_SHARE, _DEFENSIVE_SHARE = 0.12, 0.02


@dataclass
class Guess:
    """What is known of a density before chains run."""

    mixture: Mixture
    draws: np.ndarray  # roughly from the density
    efficiency: float = 0.0  # about the effective share of draws from `proposal`; 0 if it is not known
    has_several_modes: bool = False
    bend: Bend | None = None
    lacks_tails: bool = False  # so that chains cannot rely on the proposal alone

    @property
    def is_one_bell(self) -> bool:
        """Whether the mixture's first scale describes the whole density. Up to three more bells only guard it."""
        return self.efficiency > 0.5 and len(self.mixture.weights) <= 4

    @property
    def proposal(self) -> Bend | Mixture:
        """The best picture of the density, for use in NumPy."""
        return self.bend or self.mixture


def fit_guess(
    evaluate: Evaluate, bells: Mixture, broad: Mixture | None, sampler: AbstractSampler | None, rng: np.random.Generator
) -> Guess:
    """The guess for `sampler`, from a bell at each mode. `broad` covers everything that is plausible."""
    size, modes = bells.dimension, len(bells.weights)
    count = 600 + 150 * size + 30 * modes
    if not isinstance(sampler, AbstractJumping | None):  # it needs only starts, a scale and jumps between modes
        return adapt(evaluate, bells, broad, count, rng)
    # Only the independence sampler on a CPU draws from a bend. In few dimensions a mixture does as well.
    may_bend = modes == 1 and 3 < size <= MAX_BENT and runs_in_batches(sampler or Independence())
    if may_bend and (guess := adapt_bend(evaluate, bells, broad or bells.widened(4), rng)):
        return guess
    guess = adapt(evaluate, bells, broad, count, rng, rounds=1 if size <= MAX_BENT else _MAX_ROUNDS)
    if size <= MAX_BENT and guess.efficiency < NEARLY_NORMAL:
        guess = adapt(evaluate, along_ridges(evaluate, bells), broad, count, rng)
        guess.has_several_modes = modes > 1
    if guess.efficiency < GOOD_GUESS:
        return guess
    pool = Pool(evaluate, count, rng)
    pool.add(guess.mixture.scouting())
    return _covered(guess, pool, rng)


def adapt(
    evaluate: Evaluate,
    mixture: Mixture,
    broad: Mixture | None,
    size: int,
    rng: np.random.Generator,
    rounds: int = _MAX_ROUNDS,
) -> Guess:
    """Improve `mixture`, with `size` evaluations a round."""
    has_several_modes = len(mixture.weights) > 1
    best, stalled = Guess(mixture, mixture.centres, 0.0, has_several_modes), 0
    for _ in range(rounds):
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
            best = Guess(proposal, points[resample(log_weights, size, rng)], efficiency, has_several_modes)
        if efficiency > _GOOD_ENOUGH or (stalled >= 2 and efficiency > GOOD_GUESS):
            break
        power = largest_power(log_weights, max(5 * mixture.dimension, 0.03 * size))
        mixture = refit(mixture, points, rng, normalised(power * log_weights))
    return best


def adapt_bend(evaluate: Evaluate, bell: Mixture, broad: Mixture, rng: np.random.Generator) -> Guess | None:
    """A guess with a bent bell as its proposal, if that fits. It takes fewer evaluations than `adapt`."""
    pool = Pool(evaluate, 400 + bell.dimension**3 // 2, rng)
    pool.add(_guarded(bell, broad))
    if np.isfinite(pool.log_values).mean() < 0.5:  # walls are no shape for a bend
        return None
    ridges = None
    for _ in range(_MAX_BENDS):
        try:
            bend = fit_bend(pool.points, pool.log_values, pool.log_drawn, broad)
        except np.linalg.LinAlgError:  # too few points carry any weight
            return None
        if bend.thinness < _TOO_THIN:
            return None
        pool.add(bend.scouting())
        efficiency = pool.efficiency(pool.weights(bend))
        if bend.thinness < _THIN and not ridges:  # it may fit one stretch, and look well for never finding the rest
            pool.add(ridges := along_ridges(evaluate, bell))
            broad = broad.joined(ridges, 0.8)
        elif efficiency > _WELL_BENT:
            break
    if not efficiency > _USEFUL_BEND:
        return None
    straight = _guarded(Mixture([1.0], [bend.centre], [bend.scale]), broad)
    return _covered(Guess(straight, pool.points, bend=bend), pool, rng)


def relearn(evaluate: Evaluate, guess: Guess, draws: np.ndarray, rng: np.random.Generator) -> Guess:
    """A better guess, from chains that `guess` left stuck. Where they stuck shows what it misses."""
    points, stays = np.unique(draws[:: -(-len(draws) // 50_000)], axis=0, return_counts=True)
    rows, pool = np.argsort(-stays)[:PATCHES], Pool(evaluate, 1000 + 200 * draws.shape[1], rng)
    if not guess.bend:  # a mixture may be off in its bulk too, which patches would not mend
        moved = refit(guess.mixture, rng.permutation(draws)[:4096], rng)
        guess = dataclasses.replace(guess, mixture=adapt(evaluate, moved, guess.mixture, pool.size, rng).mixture)
    pool.add(guess.proposal)
    pool.add(guess.proposal.scouting().patched(points[rows], np.sqrt(stays[rows]), SCOUTING_SHARE))
    return _covered(guess, pool, rng)


def _covered(guess: Guess, pool: Pool, rng: np.random.Generator) -> Guess:
    if guess.bend:
        bend, efficiency, has_tails = cover_tails(pool, dataclasses.replace(guess.bend, patches=None, patch_share=0.0))
        guess = dataclasses.replace(guess, bend=bend)
    else:
        mixture, efficiency, has_tails = cover_tails(pool, guess.mixture)
        guess = dataclasses.replace(guess, mixture=mixture)
    draws = pool.points[resample(pool.log_values - pool.log_drawn, min(len(pool.points), 4096), rng)]
    return dataclasses.replace(guess, draws=draws, efficiency=efficiency, lacks_tails=not has_tails)


def _guarded(mixture: Mixture, broad: Mixture | None) -> Mixture:
    """With wider copies, which keep a chain from sticking in a tail that the fit has too few draws to see."""
    return mixture.joined(mixture.widened(1.7), _WIDER_SHARE).joined(broad or mixture.widened(4), _DEFENSIVE_SHARE)
