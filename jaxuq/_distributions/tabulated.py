"""A distribution held as a table of quantiles, for families whose quantile function JAX lacks."""

import math

import equinox as eqx
import numpy as np

from .._runtime.arrays import Array, namespace, special
from .base import LOG_ROOT_TWO_PI, TINY, AbstractDistribution

# Dense in the bulk, and out to where a tail probability underflows.
_SCORES = 2 * np.sinh(np.linspace(-1, 1, 2049) * np.arcsinh(37 / 2))


class Tabulated(AbstractDistribution):
    """Monotone cubic interpolation between quantiles, in a coordinate that stretches the support to a line."""

    scores: Array
    stretched: Array
    origin: Array
    scale: Array
    bounded: tuple[bool, bool] = eqx.field(static=True)

    @classmethod
    def of(cls, distribution: AbstractDistribution) -> "Tabulated":
        """Tabulate a distribution with concrete parameters."""
        low, high = distribution.support
        bounded = (math.isfinite(low), math.isfinite(high))
        with np.errstate(all="ignore"):
            values = distribution.from_normal(_SCORES)
            spread = np.ptp(distribution.from_normal(np.array([-1.0, 1.0])))
            origin = low if bounded[0] else high if bounded[1] else distribution.from_normal(0.0)
            scale = high - low if all(bounded) else spread
            stretched = _stretch((values - origin) / scale, bounded)
        usable = np.isfinite(stretched)
        stretched = np.maximum.accumulate(np.interp(_SCORES, _SCORES[usable], stretched[usable]))
        return cls(_SCORES, stretched, np.asarray(origin, float), np.asarray(scale, float), bounded)

    @property
    def support(self) -> tuple[Array, Array]:
        has_low, has_high = self.bounded
        high = (self.origin + self.scale * has_low) if has_high else math.inf
        return self.origin if has_low else -math.inf, high

    def from_normal(self, z: Array) -> Array:
        stretched, _ = _interpolate(z, self.scores, self.stretched)
        return self.origin + self.scale * _unstretch(stretched, self.bounded)[0]

    def to_normal(self, x: Array) -> Array:
        stretched = _stretch((x - self.origin) / self.scale, self.bounded)
        return _interpolate(stretched, self.stretched, self.scores)[0]

    def _log_density(self, x: Array) -> Array:
        stretched = _stretch((x - self.origin) / self.scale, self.bounded)
        score, slope = _interpolate(stretched, self.stretched, self.scores)
        _, rate = _unstretch(stretched, self.bounded)
        return -0.5 * score**2 - LOG_ROOT_TWO_PI + namespace(score).log(slope / (rate * self.scale) + TINY)


def _stretch(x: Array, bounded: tuple[bool, bool]) -> Array:
    xp = namespace(x)
    if not any(bounded):
        return xp.arcsinh(x)
    above_low = xp.log(xp.maximum(x, TINY)) if bounded[0] else 0.0
    below_high = xp.log(xp.maximum(bounded[0] - x, TINY)) if bounded[1] else 0.0
    return above_low - below_high


def _unstretch(u: Array, bounded: tuple[bool, bool]) -> tuple[Array, Array]:
    """The inverse of `_stretch`, and its slope."""
    xp = namespace(u)
    if all(bounded):
        expit = special(u).expit
        return expit(u), expit(u) * expit(-u)
    if any(bounded):
        sign = 1 if bounded[0] else -1
        return sign * xp.exp(sign * u), xp.exp(sign * u)
    return xp.sinh(u), xp.cosh(u)


def _interpolate(x: Array, knots: Array, values: Array) -> tuple[Array, Array]:
    """A monotone cubic through the points, flat beyond them, and its slope."""
    xp = namespace(x, knots, values)
    knots, values = xp.asarray(knots), xp.asarray(values)
    widths = xp.maximum(xp.diff(knots), 1e-12)
    secants = xp.diff(values) / widths
    parabolic = (secants[:-1] * widths[1:] + secants[1:] * widths[:-1]) / (widths[:-1] + widths[1:])
    limited = xp.minimum(parabolic, 3 * xp.minimum(secants[:-1], secants[1:]))
    slopes = xp.concatenate([secants[:1], limited, secants[-1:]])
    left = xp.clip(xp.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    t = xp.clip((x - knots[left]) / widths[left], 0, 1)
    first, secant, last = slopes[left], secants[left], slopes[left + 1]
    quadratic, cubic = 3 * secant - 2 * first - last, first + last - 2 * secant
    value = values[left] + widths[left] * t * (first + t * (quadratic + t * cubic))
    return value, first + t * (2 * quadratic + 3 * t * cubic)
