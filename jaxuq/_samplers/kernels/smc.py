"""Tempered sequential Monte Carlo, as the user names it. The tempering itself is in `tempering.py`."""

from typing import Any

from ..._runtime.arrays import Array
from ..._runtime.errors import whole_number
from ..base import AbstractSampler, Info
from ..mixture import Mixture
from ..target import LogDensity
from .metropolis import RandomWalk


class SMC(AbstractSampler):
    """Cools a cloud of particles from the prior to the posterior, which gives `posterior.log_evidence`.

    The particles then carry on as chains, so the draws are unweighted and have the usual diagnostics.
    """

    particles: int = 4096

    def __check_init__(self) -> None:
        whole_number("SMC: particles", self.particles, minimum=64)

    def init(self, log_density: LogDensity, key: Array, position: Array) -> Any:
        return RandomWalk().init(log_density, key, position)

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Array) -> tuple[Any, Info]:
        return RandomWalk().step(log_density, key, state, tuning)

    def first_tuning(self, guess: Mixture) -> Array:
        return RandomWalk().first_tuning(guess)
