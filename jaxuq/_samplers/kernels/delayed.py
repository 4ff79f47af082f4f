"""Delayed acceptance: many steps on a cheap density, confirmed at once on the true one."""

from typing import Any

import jax
import jax.numpy as jnp

from ..._runtime.arrays import Array
from ..base import Info
from ..mixture import Mixture
from . import blackjax
from .metropolis import AbstractJumping, metropolis_step

_SCREENED_STEPS = 24


class DelayedAcceptance(AbstractJumping):
    """Draws that are exact for the true model, at one evaluation of it for each nearly independent draw.

    In `calibrate` the surrogate screens the proposals. On a bare log density, a fitted mixture does.
    """

    def init(self, log_density: Any, key: Array, position: Array) -> Any:
        return blackjax.mcmc.random_walk.init(position, lambda x: log_density(x) - log_density.screen(x))

    def step(self, log_density: Any, key: Array, state: Any, tuning: Mixture) -> tuple[Any, Info]:
        def screened_step(inner: Any, key: Array) -> tuple[Any, None]:
            # A random choice between a jump and a local step is reversible, as the confirmation requires.
            choice_key, step_key = jax.random.split(key)
            jumps = jax.random.bernoulli(choice_key)

            def offset(position: Array) -> Array:
                return jnp.where(jumps, tuning(position), 0.0)

            def propose(key: Array) -> Array:
                local = inner.position + jax.random.normal(key, inner.position.shape) / tuning.dimension**0.5
                return jnp.where(jumps, tuning.draw(key), local)

            relative = inner._replace(logdensity=inner.logdensity - offset(inner.position))
            moved, _ = metropolis_step(lambda x: log_density.screen(x) - offset(x), step_key, relative, propose)
            return moved._replace(logdensity=moved.logdensity + offset(moved.position)), None

        def propose(key: Array) -> Array:
            inner = blackjax.mcmc.random_walk.init(state.position, log_density.screen)
            return jax.lax.scan(screened_step, inner, jax.random.split(key, _SCREENED_STEPS))[0].position

        return metropolis_step(lambda x: log_density(x) - log_density.screen(x), key, state, propose)

    def patience(self, dimension: int) -> int:
        return 50
