"""Families whose quantiles have a closed form."""

import math

import numpy as np

from .._runtime.arrays import Array, is_traced, namespace, special
from .._runtime.errors import InputError
from .base import LOG_ROOT_TWO_PI, TINY, AbstractDistribution, normal_score, require_number, score_from_tails

_LARGEST_EXPONENT = 700


class Normal(AbstractDistribution):
    """The normal distribution with this mean and standard deviation."""

    mean: Array
    sd: Array

    def __check_init__(self) -> None:
        self._require(finite=("mean",), positive=("sd",))

    @property
    def support(self) -> tuple[Array, Array]:
        return -math.inf, math.inf

    def from_normal(self, z: Array) -> Array:
        return self.mean + self.sd * z

    def to_normal(self, x: Array) -> Array:
        return (x - self.mean) / self.sd

    def _log_density(self, x: Array) -> Array:
        return -0.5 * self.to_normal(x) ** 2 - namespace(self).log(self.sd) - LOG_ROOT_TWO_PI


class LogNormal(AbstractDistribution):
    """A positive value whose natural logarithm is normal."""

    log_mean: Array
    log_sd: Array

    def __check_init__(self) -> None:
        self._require(finite=("log_mean",), positive=("log_sd",))
        if not is_traced(self) and np.any(np.abs(self.log_mean) > _LARGEST_EXPONENT):
            raise InputError(
                f"LogNormal: log_mean is the mean of the logarithm, and exp({self.log_mean}) is out of "
                "range. To give the mean of the value itself, use LogNormal.from_moments(mean, sd)."
            )

    @classmethod
    def from_moments(cls, mean: Array, sd: Array) -> "LogNormal":
        """The lognormal distribution whose values have this mean and standard deviation."""
        require_number("LogNormal.from_moments", "mean", mean, positive=True)
        require_number("LogNormal.from_moments", "sd", sd, positive=True)
        xp = namespace(mean, sd)
        log_variance = xp.log1p((sd / mean) ** 2)
        return cls(xp.log(mean) - log_variance / 2, xp.sqrt(log_variance))

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, math.inf

    def from_normal(self, z: Array) -> Array:
        return namespace(self, z).exp(self.log_mean + self.log_sd * z)

    def to_normal(self, x: Array) -> Array:
        xp = namespace(self, x)
        return (xp.log(xp.maximum(x, TINY)) - self.log_mean) / self.log_sd

    def _log_density(self, x: Array) -> Array:
        xp = namespace(self, x)
        return -0.5 * self.to_normal(x) ** 2 - xp.log(xp.maximum(x, TINY) * self.log_sd) - LOG_ROOT_TWO_PI


class Uniform(AbstractDistribution):
    """Equally likely anywhere from `low` to `high`."""

    low: Array
    high: Array

    def __check_init__(self) -> None:
        self._require(finite=("low", "high"))
        self._require_ordered(self.low, self.high)

    @property
    def support(self) -> tuple[Array, Array]:
        return self.low, self.high

    def from_normal(self, z: Array) -> Array:
        return self.low + (self.high - self.low) * special(self, z).ndtr(z)

    def to_normal(self, x: Array) -> Array:
        width = self.high - self.low
        return score_from_tails((x - self.low) / width, (self.high - x) / width)

    def _log_density(self, x: Array) -> Array:
        return 0 * x - namespace(self).log(self.high - self.low)


class AbstractPositive(AbstractDistribution):
    """A family on the positive half-line."""

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, math.inf


def _hazard_from_normal(z: Array) -> Array:
    return -special(z).log_ndtr(-z)


def _hazard_to_normal(hazard: Array) -> Array:
    return -normal_score(-namespace(hazard).maximum(hazard, TINY))


class Exponential(AbstractPositive):
    """The exponential distribution with mean `1 / rate`."""

    rate: Array

    def __check_init__(self) -> None:
        self._require(positive=("rate",))

    def from_normal(self, z: Array) -> Array:
        return _hazard_from_normal(z) / self.rate

    def to_normal(self, x: Array) -> Array:
        return _hazard_to_normal(self.rate * x)

    def _log_density(self, x: Array) -> Array:
        return namespace(self).log(self.rate) - self.rate * x


class Weibull(AbstractPositive):
    """The Weibull distribution: the share above `x` is `exp(-(x / scale) ** shape)`."""

    shape: Array
    scale: Array

    def __check_init__(self) -> None:
        self._require(positive=("shape", "scale"))

    def from_normal(self, z: Array) -> Array:
        return self.scale * _hazard_from_normal(z) ** (1 / self.shape)

    def to_normal(self, x: Array) -> Array:
        return _hazard_to_normal(namespace(x).maximum(x / self.scale, TINY) ** self.shape)

    def _log_density(self, x: Array) -> Array:
        ratio = x / self.scale
        power = special(self, x).xlogy(self.shape - 1.0, ratio)
        return namespace(self).log(self.shape / self.scale) + power - ratio**self.shape


class HalfNormal(AbstractPositive):
    """The size of a normal value with mean 0 and this standard deviation."""

    sd: Array

    def __check_init__(self) -> None:
        self._require(positive=("sd",))

    def from_normal(self, z: Array) -> Array:
        xp, functions = namespace(z), special(z)
        small = math.sqrt(2) * functions.erfinv(functions.ndtr(xp.minimum(z, 0.5)))
        large = -normal_score(functions.log_ndtr(-z) - math.log(2))
        return self.sd * xp.where(z < 0, small, large)

    def to_normal(self, x: Array) -> Array:
        ratio, functions = x / (self.sd * math.sqrt(2)), special(self, x)
        return score_from_tails(functions.erf(ratio), functions.erfc(ratio))

    def _log_density(self, x: Array) -> Array:
        return -0.5 * (x / self.sd) ** 2 - namespace(self).log(self.sd / 2) - LOG_ROOT_TWO_PI


class HalfCauchy(AbstractPositive):
    """The size of a Cauchy value with median 0. Its own median is `scale`."""

    scale: Array

    def __check_init__(self) -> None:
        self._require(positive=("scale",))

    def from_normal(self, z: Array) -> Array:
        xp, ndtr = namespace(z), special(z).ndtr
        # The cosine is written as the sine of the other tail, which keeps its digits far out.
        return self.scale * xp.sin(math.pi / 2 * ndtr(z)) / xp.maximum(xp.sin(math.pi / 2 * ndtr(-z)), TINY)

    def to_normal(self, x: Array) -> Array:
        angle = namespace(self, x).arctan2
        return score_from_tails(2 / math.pi * angle(x, self.scale), 2 / math.pi * angle(self.scale, x))

    def _log_density(self, x: Array) -> Array:
        xp = namespace(self, x)
        return xp.log(2 / (math.pi * self.scale)) - xp.log1p((x / self.scale) ** 2)
