"""The class that a sampler subclasses."""

import abc
import math
from typing import Any, ClassVar

import numpy as np

from .._runtime.arrays import Array
from .._runtime.modules import Module
from .mixture import Mixture
from .target import LogDensity

Info = dict[str, Array]


class AbstractSampler(Module):
    """One chain's step. Chains, devices, warm-up, stopping, checks and checkpoints come from the library.

    The log density takes a flat vector, in coordinates that the library keeps close to a standard normal.
    """

    needs_gradient: ClassVar[bool] = False
    target_acceptance: ClassVar[float] = 0.3

    @abc.abstractmethod
    def init(self, log_density: LogDensity, key: Array, position: Array) -> Any:
        """A state with a `position` attribute. It is made anew between compiled chunks of steps."""

    @abc.abstractmethod
    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Any) -> tuple[Any, Info]:
        """The next state, and a dict of scalars about the step.

        The library reads these keys where they are given: `acceptance_rate`, `evaluations` of the density
        (otherwise 1), `diverging`, and `failed` for a proposal at which the density was NaN.
        """

    def first_tuning(self, guess: Mixture) -> Any:
        """The tuning to start with, as a pytree of NumPy arrays. By default it is a step size."""
        return np.asarray(1 / math.sqrt(guess.dimension))

    def tune(self, tuning: Any, info: dict[str, np.ndarray], gain: float) -> Any:
        """Better tuning, given the (chain, step) arrays of a few warm-up steps. `gain` falls from 1.

        By default the step size moves towards `target_acceptance`.
        """
        return tuned_step_size(tuning, info, gain, self.target_acceptance) if "acceptance_rate" in info else tuning

    def warmup_steps(self, dimension: int) -> int:
        """How long each chain is tuned before draws are kept."""
        return 160 if self.needs_gradient else min(200 + 40 * dimension, 4000)

    def patience(self, dimension: int) -> int:
        """How many steps per effective draw mean that the sampler is not getting anywhere."""
        return 2000 + 200 * dimension


def tuned_step_size(step_size: Array, info: dict[str, np.ndarray], gain: float, target: float) -> np.ndarray:
    """A step size moved towards the one that is accepted at the rate `target`."""
    error = np.nan_to_num(info["acceptance_rate"]).mean() - target
    return np.asarray(step_size * math.exp(gain * error / math.sqrt(target * (1 - target))))
