"""The orthonormal polynomials of one input, as a three-term recurrence in a standardised variable."""

from typing import Any

import equinox as eqx
import numpy as np

from .._distributions.base import TINY, AbstractDistribution
from .._distributions.closed_form import Exponential, LogNormal, Normal, Uniform
from .._distributions.derived import Empirical, SciPyDistribution, Truncated
from .._distributions.special import Beta, Gamma
from .._runtime.arrays import Array, namespace
from .._runtime.modules import Module

# The largest share of a polynomial's norm that may lie at the ends of the grid that stands for an input.
_TAIL_SHARE = 1e-9


class Polynomials(Module):
    """Orthonormal in t = (u - shift) / scale, of mean 0 and variance 1, where u is the input's `coordinate`.

    t p[k] = off_diagonal[k] p[k + 1] + diagonal[k] p[k] + off_diagonal[k - 1] p[k - 1].
    """

    shift: Array
    scale: Array
    diagonal: Array
    off_diagonal: Array
    coordinate: str = eqx.field(static=True)  # "value", "log", or "score" for the normal score
    scored: AbstractDistribution | None = None

    @classmethod
    def of(cls, distribution: AbstractDistribution, degree: int) -> "Polynomials":
        """The family up to `degree`: a classical one if there is one, and otherwise found numerically."""
        coordinate = "log" if _is_logarithmic(distribution) else "value"
        found = _classical(distribution, degree + 1) or _numerical(distribution, coordinate, degree + 1)
        if found is None:  # the tails are too heavy for the moments that this degree needs
            return cls(np.array(0.0), np.array(1.0), *hermite(degree + 1), "score", distribution)
        shift, scale, diagonal, off = found
        centre, spread = diagonal[0], off[0]
        shift, scale = np.array(shift + scale * centre), np.array(scale * spread)
        return cls(shift, scale, (diagonal - centre) / spread, off / spread, coordinate)

    def up_to(self, degree: int) -> "Polynomials":
        """The same family, holding no more than this degree needs."""
        recurrence = self.diagonal[: degree + 1], self.off_diagonal[: degree + 1]
        return Polynomials(self.shift, self.scale, *recurrence, self.coordinate, self.scored)

    def standardise(self, x: Array) -> Array:
        if self.scored is not None:
            return self.scored.to_normal(x)
        xp = namespace(self, x)
        # The reciprocal is taken once for all points, and a division is slow.
        return ((xp.log(xp.maximum(x, TINY)) if self.coordinate == "log" else x) - self.shift) * (1 / self.scale)

    def physical(self, t: np.ndarray) -> np.ndarray:
        """The inverse of `standardise`."""
        if self.scored is not None:
            return self.scored.from_normal(t)
        return np.exp(self.shift + self.scale * t) if self.coordinate == "log" else self.shift + self.scale * t

    def values(self, t: Array, degree: int) -> list[Array]:
        """The polynomials of degree 0 to `degree`. The first is the number 1."""
        values, inverse = [1.0, t], 1 / self.off_diagonal
        for k in range(1, degree):
            values.append(((t - self.diagonal[k]) * values[k] - self.off_diagonal[k - 1] * values[k - 1]) * inverse[k])
        return values[: degree + 1]

    def table(self, t: np.ndarray, degree: int) -> np.ndarray:
        """`values` as one array, with a row per degree."""
        return np.array([np.ones_like(t), *self.values(t, degree)[1:]])

    def is_like(self, recurrence: tuple[np.ndarray, np.ndarray]) -> bool:
        """Whether this is the family with that recurrence, as far as both are held."""
        count, (diagonal, off) = min(len(self.diagonal), len(recurrence[0])), recurrence
        same_diagonal = np.allclose(self.diagonal[:count], diagonal[:count], rtol=0, atol=1e-8)
        return same_diagonal and np.allclose(self.off_diagonal[:count], off[:count] / off[0], rtol=1e-8)


def hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The recurrence for the standard normal."""
    return np.zeros(count), np.sqrt(np.arange(1.0, count + 1))


def laguerre(count: int, shape: float) -> tuple[np.ndarray, np.ndarray]:
    """The recurrence for the gamma distribution of scale 1."""
    k = np.arange(float(count))
    return 2 * k + shape, np.sqrt((k + 1) * (k + shape))


def jacobi(count: int, alpha: float = 1, beta: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The recurrence for the beta distribution on [-1, 1]. The defaults give Legendre's."""
    k, both = np.arange(1.0, count), alpha + beta
    s = 2 * k + both
    diagonal = np.append((alpha - beta) / both, (alpha - beta) * (both - 2) / ((s - 2) * s))
    squares = 4 * (k + 1) * (k + alpha) * (k + beta) * (k + both - 1) / (s**2 * (s**2 - 1))
    return diagonal, np.sqrt(np.append(4 * alpha * beta / (both**2 * (both + 1)), squares))


def score_grid(distribution: AbstractDistribution, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Values at evenly spaced normal scores, and their masses. Sums over them converge very quickly."""
    reach = 10 if np.all(np.isfinite(distribution.support)) else 36
    scores = np.linspace(-reach, reach, count)
    with np.errstate(all="ignore"):
        values = np.asarray(distribution.from_normal(scores))
    usable = np.isfinite(values)
    return values[usable], np.exp(-(scores[usable] ** 2) / 2)


def _is_logarithmic(distribution: AbstractDistribution) -> bool:
    if isinstance(distribution, Truncated):
        return _is_logarithmic(distribution.base)
    if isinstance(distribution, SciPyDistribution):
        name, low = distribution.frozen.dist.name, distribution.support[0]
        return (name == "lognorm" and low == 0) or (name in ("loguniform", "reciprocal") and low > 0)
    return isinstance(distribution, LogNormal)


def _classical(distribution: Any, count: int) -> tuple | None:
    """A shift, a scale, and the recurrence in the variable that they standardise."""
    if isinstance(distribution, Normal):
        return distribution.mean, distribution.sd, *hermite(count)
    if isinstance(distribution, LogNormal):
        return distribution.log_mean, distribution.log_sd, *hermite(count)
    if isinstance(distribution, Gamma):
        return 0, distribution.scale, *laguerre(count, distribution.shape)
    if isinstance(distribution, Exponential):
        return 0, 1 / distribution.rate, *laguerre(count, 1)
    if isinstance(distribution, Uniform | Beta):
        shapes = (distribution.alpha, distribution.beta) if isinstance(distribution, Beta) else ()
        half = (distribution.high - distribution.low) / 2
        return distribution.low + half, half, *jacobi(count, *shapes)
    return None


def _numerical(distribution: AbstractDistribution, coordinate: str, count: int) -> tuple | None:
    """The Stieltjes procedure on a fine discrete measure. It never forms a moment, so it stays stable."""
    if isinstance(distribution, Empirical):
        values, masses = _empirical_measure(distribution.samples, count)
    else:
        values, masses = score_grid(distribution, max(8001, 80 * count + 1))
    quartiles = np.asarray(distribution.from_normal(np.array([-1.0, 0.0, 1.0])))
    if coordinate == "log":
        values, quartiles = np.log(np.maximum(values, TINY)), np.log(quartiles)
    shift, scale = quartiles[1], np.ptp(quartiles) or np.ptp(values)
    t, open_ends = (values - shift) / scale, np.array([0, -1])[np.isinf(distribution.support)]
    previous, current = np.zeros_like(t), np.sqrt(masses / masses.sum())
    diagonal, off = np.zeros(count), np.zeros(count)
    with np.errstate(all="ignore"):
        for k in range(count):
            following = t * current - off[k - 1] * previous
            diagonal[k] = following @ current
            following -= diagonal[k] * current
            off[k] = np.linalg.norm(following)
            previous, current = current, following / off[k]
            if not np.isfinite(off[k]) or np.any(current[open_ends] ** 2 > _TAIL_SHARE):
                return None
    return shift, scale, diagonal, off


def _empirical_measure(samples: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss points in each gap between samples, and half a sample's mass at each end."""
    nodes, weights = np.polynomial.legendre.leggauss(min(count + 1, max(2, 200_000 // len(samples))))
    inner = samples[:-1, None] + np.diff(samples)[:, None] * (nodes + 1) / 2
    masses = np.tile(weights / 2, len(inner))
    return np.concatenate([samples[[0, -1]], inner.ravel()]), np.concatenate([[0.5, 0.5], masses])
