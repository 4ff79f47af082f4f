"""Distributions made from another one, from samples, or from SciPy."""

import math
from typing import Any

import equinox as eqx
import numpy as np

from .._runtime.arrays import Array, is_traced, namespace, special
from .._runtime.errors import InputError
from .base import TINY, AbstractDistribution, normal_score, require_number, score_from_tails
from .special import AbstractSpecial
from .tabulated import Tabulated

# Stands in for an infinite normal score, whose gradient would be NaN.
_FAR = 1e4


def as_distribution(value: Any, name: str) -> AbstractDistribution:
    """`value` as one of our distributions. `name` says in an error what it was given for."""
    if isinstance(value, AbstractDistribution):
        return value
    if is_distribution(value):
        return SciPyDistribution(value)
    raise InputError(
        f"{name} must be a continuous distribution, such as uq.Uniform(0, 1) or a frozen one from SciPy, not {value!r}."
    )


def is_distribution(value: Any) -> bool:
    """Whether `as_distribution` takes this value."""
    is_frozen = all(hasattr(value, name) for name in ("dist", "ppf", "isf", "logpdf"))
    return isinstance(value, AbstractDistribution) or (is_frozen and hasattr(value.dist, "pdf"))


class Truncated(AbstractDistribution):
    """`base`, kept only between `low` and `high`. Either bound may be left out."""

    base: AbstractDistribution
    low: Array
    high: Array

    def __init__(self, base: Any, low: Array = None, high: Array = None) -> None:
        self.base = as_distribution(base, "Truncated: base")
        self.low = None if isinstance(low, float) and low == -math.inf else low
        self.high = None if isinstance(high, float) and high == math.inf else high

    def __check_init__(self) -> None:
        for name, bound in (("low", self.low), ("high", self.high)):
            if bound is not None:
                require_number("Truncated", name, bound)
        if self.low is not None and self.high is not None:
            self._require_ordered(self.low, self.high)
        if not is_traced(self) and not np.all(np.less(*self.support) & np.less(*self._scores())):
            raise InputError(f"Truncated: {self.base} has no mass from low={self.low} to high={self.high}.")

    @property
    def support(self) -> tuple[Array, Array]:
        xp, (low, high) = namespace(self), self.base.support
        low = low if self.low is None else xp.maximum(low, self.low)
        return low, high if self.high is None else xp.minimum(high, self.high)

    def for_tracing(self) -> "Truncated":
        return Truncated(self.base.for_tracing(), self.low, self.high)

    def from_normal(self, z: Array) -> Array:
        xp, log_ndtr = namespace(self, z), special(self, z).log_ndtr
        first, last = self._scores()
        share, rest = log_ndtr(z), log_ndtr(-z)
        below = xp.logaddexp(log_ndtr(first) + rest, log_ndtr(last) + share)
        above = xp.logaddexp(log_ndtr(-first) + rest, log_ndtr(-last) + share)
        return xp.clip(self.base.from_normal(_score_from_log_tails(below, above)), *self.support)

    def to_normal(self, x: Array) -> Array:
        first, last = self._scores()
        score, total = namespace(self, x).clip(self.base.to_normal(x), first, last), _log_mass(first, last)
        return _score_from_log_tails(_log_mass(first, score) - total, _log_mass(score, last) - total)

    def _log_density(self, x: Array) -> Array:
        return self.base.log_prob(x) - _log_mass(*self._scores())

    def _scores(self) -> tuple[Array, Array]:
        first = -_FAR if self.low is None else self.base.to_normal(self.low)
        return first, _FAR if self.high is None else self.base.to_normal(self.high)


def _score_from_log_tails(below: Array, above: Array) -> Array:
    xp = namespace(below, above)
    score = normal_score(xp.where(below < above, below, above))
    return xp.where(below < above, score, -score)


def _log_mass(first: Array, last: Array) -> Array:
    """The log of the standard normal's mass between two scores, taken in whichever tail is nearer."""
    xp, log_ndtr = namespace(first, last), special(first, last).log_ndtr
    mirrored = first + last > 0
    outer, inner = log_ndtr(xp.where(mirrored, -last, first)), log_ndtr(xp.where(mirrored, -first, last))
    return inner + xp.log(xp.maximum(-xp.expm1(outer - inner), TINY))


class Empirical(AbstractDistribution):
    """The distribution of these samples, with quantiles interpolated linearly between them."""

    samples: Array

    def __init__(self, samples: Any) -> None:
        try:
            values = np.sort(np.asarray(samples, dtype=float).ravel())
        except (TypeError, ValueError):
            raise InputError("Empirical: samples must be numbers.") from None
        if not np.all(np.isfinite(values)):
            raise InputError("Empirical: samples must be finite, and some are NaN or infinite.")
        if len(values) < 2 or values[0] == values[-1]:
            raise InputError("Empirical: samples must hold at least two different values.")
        self.samples = values

    @property
    def support(self) -> tuple[Array, Array]:
        return self.samples[0], self.samples[-1]

    def from_normal(self, z: Array) -> Array:
        return namespace(self, z).interp(special(self, z).ndtr(z), self._levels(), self.samples)

    def to_normal(self, x: Array) -> Array:
        level = namespace(self, x).interp(x, self.samples, self._levels())
        return score_from_tails(level, 1 - level)

    def _log_density(self, x: Array) -> Array:
        # Single gaps between samples are too noisy to give a density, so difference over several.
        xp, count = namespace(self, x), len(self.samples)
        level, reach = xp.interp(x, self.samples, self._levels()), 0.5 * count ** (-1 / 3)
        ends = xp.clip(xp.stack([level - reach, level + reach]), 0, 1)
        values = xp.interp(ends, self._levels(), self.samples)
        return xp.log(ends[1] - ends[0]) - xp.log(xp.maximum(values[1] - values[0], TINY))

    def _levels(self) -> np.ndarray:
        # With these levels the mean is exactly the mean of the samples.
        return (np.arange(len(self.samples)) + 0.5) / len(self.samples)

    def __repr__(self) -> str:
        return f"Empirical({len(self.samples)} samples)"


class SciPyDistribution(AbstractSpecial):
    """A frozen continuous distribution from `scipy.stats`."""

    frozen: Any = eqx.field(static=True)

    def __check_init__(self) -> None:
        median = self.frozen.ppf(0.5)
        if np.ndim(median) or not np.isfinite(median):
            raise InputError(f"{self} must have valid scalar parameters.")

    @property
    def support(self) -> tuple[Array, Array]:
        low, high = self.frozen.support()
        return float(low), float(high)

    def _log_density(self, x: Array) -> Array:
        return self.for_tracing().log_prob(x) if is_traced(x) else self.frozen.logpdf(x)

    def _tails(self, x: Array) -> tuple[Array, Array]:
        return self.frozen.cdf(x), self.frozen.sf(x)

    def _tail_quantiles(self, probability: Array) -> tuple[Array, Array]:
        return self.frozen.ppf(probability), self.frozen.isf(probability)

    def _integrated(self) -> Tabulated:
        return Tabulated.of(self)

    def __repr__(self) -> str:
        named = (f"{name}={value}" for name, value in self.frozen.kwds.items())
        return f"scipy.stats.{self.frozen.dist.name}({', '.join([*map(str, self.frozen.args), *named])})"
