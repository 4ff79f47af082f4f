"""Any BlackJAX algorithm as a sampler."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from ..._runtime.arrays import Array
from ..base import AbstractSampler, Info, tuned_step_size
from ..target import LogDensity


class BlackJAX(AbstractSampler):
    """Wraps `build(log_density, step_size)`, which returns a BlackJAX algorithm with `init` and `step`.

    The step size is tuned towards `acceptance`. The density is whitened, so a unit mass matrix suits it.
    """

    # BlackJAX's own builders are not hashable, which a static argument of compiled code must be.
    build: Callable[[LogDensity, Array], Any] = eqx.field(converter=functools.partial)
    acceptance: float = 0.6
    needs_gradient: ClassVar[bool] = True

    def init(self, log_density: LogDensity, key: Array, position: Array) -> Any:
        init = self.build(log_density, 1.0).init
        return init(position, rng_key=key) if "rng_key" in inspect.signature(init).parameters else init(position)

    def step(self, log_density: LogDensity, key: Array, state: Any, tuning: Array) -> tuple[Any, Info]:
        state, outcome = self.build(log_density, tuning).step(key, state)
        names = {"acceptance_rate": "acceptance_rate", "num_integration_steps": "evaluations"}
        return state, {ours: getattr(outcome, theirs) for theirs, ours in names.items() if hasattr(outcome, theirs)}

    def tune(self, tuning: Array, info: dict[str, np.ndarray], gain: float) -> Array:
        return tuned_step_size(tuning, info, gain, self.acceptance) if "acceptance_rate" in info else tuning

    def warmup_steps(self, dimension: int) -> int:
        return min(400 + 10 * dimension, 2000)
