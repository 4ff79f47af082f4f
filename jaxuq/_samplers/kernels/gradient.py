"""Samplers that follow the gradient of the log density."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ..._runtime.arrays import Array
from ..._runtime.errors import InputError
from ..base import AbstractSampler, Info, tuned_step_size
from ..mixture import Mixture
from ..target import LogDensity
from . import blackjax

_MAX_LEAPFROG_STEPS = 512


class MALA(AbstractSampler):
    """Metropolis-adjusted Langevin: a random walk that drifts uphill."""

    needs_gradient: ClassVar[bool] = True
    target_acceptance: ClassVar[float] = 0.55

    def init(self, log_density: LogDensity, key: Array, position: Array) -> Any:
        return blackjax.mcmc.mala.init(position, log_density)

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Array) -> tuple[Any, Info]:
        # Now and then a far shorter step frees a chain from a steep tail, where the drift overshoots.
        jitter_key, key = jax.random.split(key)
        step_size = tuning * jnp.minimum(1, (5 * jax.random.uniform(jitter_key)) ** 3)
        state, info = blackjax.mcmc.mala.build_kernel()(key, state, log_density, step_size)
        return state, {"acceptance_rate": info.acceptance_rate}

    def warmup_steps(self, dimension: int) -> int:
        return min(400 + 10 * dimension, 2000)


class AbstractHamiltonian(AbstractSampler):
    """A higher `acceptance` takes shorter steps. The library raises it if trajectories diverge."""

    acceptance: float = 0.8
    needs_gradient: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if not 0 < self.acceptance < 1:
            raise InputError(f"acceptance must lie between 0 and 1, not {self.acceptance}.")

    def init(self, log_density: LogDensity, key: Array, position: Array) -> Any:
        return blackjax.mcmc.hmc.init(position, log_density)


class NUTS(AbstractHamiltonian):
    """The no-U-turn sampler. A higher `acceptance` takes shorter steps, for sharply curved posteriors."""

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Array) -> tuple[Any, Info]:
        state, info = blackjax.mcmc.nuts.build_kernel()(key, state, log_density, tuning, jnp.ones_like(state.position))
        ends = info.trajectory_leftmost_state.logdensity + info.trajectory_rightmost_state.logdensity
        return state, _trajectory_info(info, ends)

    def first_tuning(self, guess: Mixture) -> Array:
        return np.asarray(guess.dimension**-0.25)

    def tune(self, tuning: Array, info: dict[str, np.ndarray], gain: float) -> Array:
        return tuned_step_size(tuning, info, gain, self.acceptance)

    def patience(self, dimension: int) -> int:
        return 150


class AbstractLeapfrog(AbstractHamiltonian):
    """Hamiltonian Monte Carlo, with a step size and a longest trajectory as its tuning."""

    def first_tuning(self, guess: Mixture) -> dict[str, Array]:
        return {"step_size": np.asarray(guess.dimension**-0.25), "length": np.asarray(3.0)}

    def tune(self, tuning: dict[str, Array], info: dict[str, np.ndarray], gain: float) -> dict[str, Array]:
        # Shorter steps do not help a trajectory that runs into a wall, so walls do not count against them.
        open_ended = info["walled"] == 0
        rates = info["acceptance_rate"][open_ended] if open_ended.any() else info["acceptance_rate"]
        step_size = tuned_step_size(tuning["step_size"], {"acceptance_rate": rates}, gain, self.acceptance)
        return {**tuning, "step_size": step_size}

    def patience(self, dimension: int) -> int:
        return 500

    def _leap(self, log_density: LogDensity, key: Array, state: Any, tuning: dict[str, Array]) -> tuple:
        # A random length, so that no direction of the posterior swings back to its start every time.
        length_key, key = jax.random.split(key)
        length = jax.random.uniform(length_key, minval=0.05) * tuning["length"]
        steps = jnp.clip(jnp.ceil(length / tuning["step_size"]), 1, _MAX_LEAPFROG_STEPS).astype(int)
        step_size = jnp.minimum(tuning["step_size"], length / steps)
        state, outcome = blackjax.mcmc.hmc.build_kernel()(
            key, state, log_density, step_size, jnp.ones_like(state.position), steps
        )
        info = _trajectory_info(outcome, outcome.proposal.logdensity)
        return state, {**info, "walled": ~jnp.isfinite(outcome.proposal.logdensity)}, outcome.proposal, length


class HMC(AbstractLeapfrog):
    """Hamiltonian Monte Carlo, with trajectories of random length up to half an orbit of the posterior."""

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Any) -> tuple[Any, Info]:
        return self._leap(log_density, key, state, tuning)[:2]


class ChEES(AbstractLeapfrog):
    """Hamiltonian Monte Carlo whose trajectory length is learnt from many chains (Hoffman et al. 2021).

    Every chain does bounded work in a step, which suits thousands of chains on a GPU.
    """

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Any) -> tuple[Any, Info]:
        moved, info, end, length = self._leap(log_density, key, state, tuning)
        # The slope, in the log length, of the squared change in squared distance. BlackJAX flips the momentum.
        change = (end.position**2).sum() - (state.position**2).sum()
        slope = -length * change * (end.position * end.momentum).sum()
        return moved, {**info, "length_slope": info["acceptance_rate"] * jnp.nan_to_num(slope, posinf=0, neginf=0)}

    def tune(self, tuning: dict[str, Array], info: dict[str, np.ndarray], gain: float) -> dict[str, Array]:
        slopes = info["length_slope"]
        length = tuning["length"] * math.exp(gain * slopes.mean() / (np.abs(slopes).mean() + 1e-300))
        return {**super().tune(tuning, info, gain), "length": np.clip(np.asarray(length), 0.1, 100)[...]}


def _trajectory_info(info: Any, end_log_density: Array) -> Info:
    # Leaving the support is an ordinary rejection. Only a blow-up inside it shows a region left unexplored.
    return {
        "acceptance_rate": info.acceptance_rate,
        "evaluations": info.num_integration_steps,
        "diverging": info.is_divergent & jnp.isfinite(end_log_density),
        "failed": jnp.isnan(end_log_density),
    }
