"""Cools particles from a broad density to the target, and measures the target's total mass on the way."""

import numpy as np
import scipy.special

from .._runtime.arrays import Array
from .._runtime.modules import Module
from .checkpoint import Checkpoint
from .ensemble import Ensemble
from .importance import Guess
from .kernels.metropolis import RandomWalk
from .mixture import Mixture
from .refit import refit
from .target import LogDensity, Target
from .weights import finite, largest_power, resample

_KEPT_SHARE = 0.6
_MAX_STAGES = 200


class _Tempered(Module):
    broad: Mixture
    log_density: LogDensity
    power: Array

    def __call__(self, position: Array) -> Array:
        return (1 - self.power) * self.broad(position) + self.power * self.log_density(position)


def temper(
    target: Target, guess: Guess, broad: Mixture, count: int, rng: np.random.Generator, checkpoint: Checkpoint | None
) -> tuple[Guess, float]:
    """A guess made of `count` particles, and the log of the integral of the target."""
    particles, bells = broad.sample(count, rng), broad
    is_dense = broad.scales.ndim == 3
    power, log_mass, step_size = 0.0, 0.0, None
    for stage in range(_MAX_STAGES):
        log_ratios = finite(target(particles) - broad(particles))
        if not np.isfinite(log_ratios).any():
            return guess, np.nan
        left = 1 - power
        rise = left if stage == _MAX_STAGES - 1 else largest_power(log_ratios, _KEPT_SHARE * count, left)
        power = 1.0 if rise == left else power + rise
        log_mass += scipy.special.logsumexp(rise * log_ratios) - np.log(count)
        particles = particles[resample(rise * log_ratios, count, rng)]
        if is_dense:
            bells = refit(bells, particles[:2048], rng)
        else:
            bells = Mixture([1.0], [particles.mean(axis=0)], [particles.std(axis=0) + 1e-300])
        # Jumps to the known modes keep a narrow one from being lost while the particles are still hot.
        jumps = bells.joined(guess.mixture, 0.25)
        tempered = Target(_Tempered(broad, target.log_density, np.asarray(power)), target.lockstep)
        ensemble = Ensemble(
            tempered,
            RandomWalk(),
            Guess(jumps, particles),
            particles,
            seed=int(rng.integers(2**62)),
            jumps=True,
            kept=broad.dimension,
            checkpoint=checkpoint,
        )
        ensemble.capacity, ensemble.tuning = 1, ensemble.tuning if step_size is None else step_size
        chunk = ensemble.advance(1, 4 + broad.dimension, is_warmup=True)
        particles, step_size = ensemble.positions, ensemble.sampler.tune(ensemble.tuning, chunk.info, 1.0)
        target.compiled += tempered.compiled
        target.failures += tempered.failures
        if power == 1:
            break
    return Guess(jumps, particles, 0.0, has_several_modes=True), float(log_mass)
