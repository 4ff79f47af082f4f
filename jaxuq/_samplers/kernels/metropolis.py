"""Metropolis-Hastings samplers, which need no derivative."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._runtime.arrays import Array
from ..base import AbstractSampler, Info
from ..mixture import Mixture
from ..target import LogDensity
from . import blackjax


def metropolis_step(
    log_density: LogDensity, key: Array, state: Any, propose: Callable[[Array], Array]
) -> tuple[Any, Info]:
    """Accept or reject `propose(key)`, where proposing is symmetric."""
    info = {}

    def watched(position: Array) -> Array:
        value = log_density(position)
        info["failed"] = jnp.isnan(value)
        return value

    state, outcome = blackjax.mcmc.random_walk.build_rmh()(key, state, watched, lambda key, _: propose(key))
    return state, {"acceptance_rate": outcome.acceptance_rate, **info}


def importance_of(log_density: LogDensity, mixture: Mixture) -> LogDensity:
    """The log density relative to `mixture`, against which drawing from the mixture is symmetric."""
    return lambda position: log_density(position) - mixture(position)


def jump(log_density: LogDensity, key: Array, position: Array, mixture: Mixture) -> Array:
    """One independence step, which can carry a chain from one mode to another."""
    relative = importance_of(log_density, mixture)
    return metropolis_step(relative, key, blackjax.mcmc.random_walk.init(position, relative), mixture.draw)[0].position


class RandomWalk(AbstractSampler):
    """Random-walk Metropolis-Hastings. It learns the shape and the size of its steps during warm-up."""

    def init(self, log_density: LogDensity, key: Array, position: Array) -> Any:
        return blackjax.mcmc.random_walk.init(position, log_density)

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Array) -> tuple[Any, Info]:
        def propose(key: Array) -> Array:
            return state.position + tuning * jax.random.normal(key, state.position.shape)

        return metropolis_step(log_density, key, state, propose)

    def first_tuning(self, guess: Mixture) -> Array:
        return np.asarray(2.38 / math.sqrt(guess.dimension))


class AbstractJumping(AbstractSampler):
    """A sampler that proposes from the fitted mixture. That is all of its tuning, so it needs no warm-up."""

    def first_tuning(self, guess: Mixture) -> Mixture:
        return guess

    def tune(self, tuning: Mixture, info: dict[str, np.ndarray], gain: float) -> Mixture:
        return tuning

    def warmup_steps(self, dimension: int) -> int:
        return 0


class Independence(AbstractJumping):
    """Proposes from a mixture or a bent bell, fitted to the posterior. The fastest sampler for a few unknowns."""

    def init(self, log_density: LogDensity, key: Array, position: Array) -> Any:
        return blackjax.mcmc.random_walk.init(position, log_density)

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Mixture) -> tuple[Any, Info]:
        relative = state._replace(logdensity=state.logdensity - tuning(state.position))
        relative, info = metropolis_step(importance_of(log_density, tuning), key, relative, tuning.draw)
        return relative._replace(logdensity=relative.logdensity + tuning(relative.position)), info

    def patience(self, dimension: int) -> int:
        return 300
