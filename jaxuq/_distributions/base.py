"""What every distribution offers."""

import abc
import dataclasses
import math
from typing import Any

import numpy as np

from .._runtime.arrays import Array, is_traced, namespace, special
from .._runtime.errors import InputError
from .._runtime.modules import Module

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
TINY = 1e-300


class AbstractDistribution(Module):
    """A continuous distribution of one value.

    Methods return NumPy arrays for concrete arguments, and also work under `jit`, `vmap` and `grad`.
    """

    @property
    @abc.abstractmethod
    def support(self) -> tuple[Array, Array]:
        """The lowest and the highest possible value."""

    @abc.abstractmethod
    def from_normal(self, z: Array) -> Array:
        """The value whose probability level is that of `z` in the standard normal."""

    @abc.abstractmethod
    def to_normal(self, x: Array) -> Array:
        """The inverse of `from_normal`."""

    @abc.abstractmethod
    def _log_density(self, x: Array) -> Array:
        """The log density inside the support."""

    def log_prob(self, x: Array) -> Array:
        """The log density, which is minus infinity outside the support."""
        xp = namespace(self, x)
        x = xp.asarray(x, dtype=float)
        low, high = self.support
        outside = (x < low) | (x > high)
        # The median stands in for outside values, so that no NaN reaches a gradient.
        inside = self._log_density(xp.where(outside, self.from_normal(0.0), x))
        return xp.where(outside, -xp.inf, inside)[()]

    def cdf(self, x: Array) -> Array:
        """The probability of a value of at most `x`."""
        xp = namespace(self, x)
        x = xp.asarray(x, dtype=float)
        low, high = self.support
        level = special(self, x).ndtr(self.to_normal(x))
        return xp.where(x < low, 0.0, xp.where(x >= high, 1.0, level))[()]

    def quantile(self, probability: Array) -> Array:
        """The value below which this share of the distribution lies."""
        return self.from_normal(special(probability).ndtri(probability))

    def sample(self, size: int | tuple[int, ...], seed: Any = None) -> np.ndarray:
        """Independent draws. `seed` is a number or a NumPy generator."""
        return np.asarray(self.from_normal(np.random.default_rng(seed).standard_normal(size)))

    def for_tracing(self) -> "AbstractDistribution":
        """This distribution, in the form that is cheapest to evaluate in a compiled loop."""
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in dataclasses.fields(self))
        return f"{type(self).__name__}({arguments})"

    def _require(self, *, finite: tuple[str, ...] = (), positive: tuple[str, ...] = ()) -> None:
        for name in (*finite, *positive):
            require_number(type(self).__name__, name, getattr(self, name), positive=name in positive)

    def _require_ordered(self, low: Array, high: Array) -> None:
        if not is_traced(low, high) and not np.all(low < high):
            raise InputError(f"{type(self).__name__}: low ({low}) must be less than high ({high}).")


def require_number(owner: str, name: str, value: Any, *, positive: bool = False) -> None:
    """Refuse a parameter that is not finite, or not positive where it must be. Traced values pass."""
    if is_traced(value):
        return
    if isinstance(value, AbstractDistribution):
        raise InputError(
            f"{owner}: {name} must be a number. For an unknown {name}, write "
            f"uq.Population(uq.{owner}, {name}=..., ...)."
        )
    if isinstance(value, list | tuple) or np.asarray(value).dtype.kind not in "fiu":
        raise InputError(f"{owner}: {name} must be a number, not {value!r}.")
    if not np.all(np.isfinite(value)) or (positive and not np.all(value > 0)):
        raise InputError(f"{owner}: {name} must be {'positive and ' * positive}finite, not {value}.")


def normal_score(log_probability: Array) -> Array:
    """The standard normal quantile of `exp(log_probability)`, accurate far into the lower tail."""
    functions = special(log_probability)
    if not is_traced(log_probability):
        return functions.ndtri_exp(log_probability)
    xp = namespace(log_probability)
    near = functions.ndtri(xp.exp(xp.clip(log_probability, -600, -1e-16)))
    depth = -2 * (xp.minimum(log_probability, -600) + LOG_ROOT_TWO_PI)
    square = depth
    for _ in range(3):  # solves the asymptotic series of the tail for z^2
        square = depth - xp.log(square) + 2 * xp.log1p((3 / square - 1) / square)
    return xp.where(log_probability > -600, near, -xp.sqrt(square))


def score_from_tails(below: Array, above: Array) -> Array:
    """The normal score of a point with these two tail probabilities, taken from the more accurate one."""
    xp = namespace(below, above)
    lower = below < above
    score = special(below, above).ndtri(xp.maximum(xp.where(lower, below, above), TINY))
    return xp.where(lower, score, -score)
