"""Families whose quantiles need special functions: exact through SciPy, and tabulated under tracing."""

import abc
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.arrays import Array, is_traced, namespace, special
from .base import AbstractDistribution, score_from_tails
from .tabulated import Tabulated


class AbstractSpecial(AbstractDistribution):
    """A family that gives its tails and their inverses on NumPy arrays."""

    @abc.abstractmethod
    def _tails(self, x: Array) -> tuple[Array, Array]:
        """The probabilities below and above `x`."""

    @abc.abstractmethod
    def _tail_quantiles(self, probability: Array) -> tuple[Array, Array]:
        """The values with this probability below, and with it above."""

    @abc.abstractmethod
    def _integrated(self) -> Tabulated:
        """The table for traced parameters, differentiable in them."""

    def for_tracing(self) -> Tabulated:
        return self._integrated() if is_traced(self) else Tabulated.of(self)

    def from_normal(self, z: Array) -> Array:
        if is_traced(self, z):
            return self.for_tracing().from_normal(z)
        lower, upper = self._tail_quantiles(special().ndtr(-np.abs(z)))
        return namespace().where(np.less(z, 0), lower, upper)[()]

    def to_normal(self, x: Array) -> Array:
        if is_traced(self, x):
            return self.for_tracing().to_normal(x)
        return score_from_tails(*self._tails(np.clip(x, *self.support)))[()]


def _integrate(log_density: Callable[[Array], Array], peak: Array, width: Array) -> tuple[Array, Array]:
    """The normal scores of a grid around a density's peak, and that grid. The density need not sum to 1."""
    grid = jnp.clip(peak + width * np.sinh(np.linspace(-5, 5, 641)), -700, 700)
    steps = jnp.diff(grid)
    nodes, weights = np.polynomial.legendre.leggauss(3)
    inner = grid[:-1] + steps * (nodes[:, None] + 1) / 2
    mass = steps * (weights @ jnp.exp(log_density(inner) - log_density(peak)))
    mass = mass / mass.sum()
    below, above = jnp.cumsum(mass)[:-1], jnp.cumsum(mass[::-1])[::-1][1:]
    # The floor keeps the slope of the normal quantile finite where the tails underflow.
    return score_from_tails(jnp.maximum(below, 1e-100), jnp.maximum(above, 1e-100)), grid[1:-1]


class Gamma(AbstractSpecial):
    """The gamma distribution with mean `shape * scale`."""

    shape: Array
    scale: Array

    def __check_init__(self) -> None:
        self._require(positive=("shape", "scale"))

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, math.inf

    def _log_density(self, x: Array) -> Array:
        functions, ratio = special(self, x), x / self.scale
        constant = functions.gammaln(1.0 * self.shape) + namespace(self).log(self.scale)
        return functions.xlogy(self.shape - 1.0, ratio) - ratio - constant

    def _tails(self, x: Array) -> tuple[Array, Array]:
        return special().gammainc(self.shape, x / self.scale), special().gammaincc(self.shape, x / self.scale)

    def _tail_quantiles(self, probability: Array) -> tuple[Array, Array]:
        lower, upper = special().gammaincinv, special().gammainccinv
        return self.scale * lower(self.shape, probability), self.scale * upper(self.shape, probability)

    def _integrated(self) -> Tabulated:
        table = _integrate(lambda u: self.shape * u - jnp.exp(u), jnp.log(self.shape), self.shape**-0.5)
        return Tabulated(*table, 0.0, self.scale, (True, False))


class Beta(AbstractSpecial):
    """The beta distribution, stretched to run from `low` to `high`."""

    alpha: Array
    beta: Array
    low: Array = 0.0
    high: Array = 1.0

    def __check_init__(self) -> None:
        self._require(finite=("low", "high"), positive=("alpha", "beta"))
        self._require_ordered(self.low, self.high)

    @property
    def support(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _log_density(self, x: Array) -> Array:
        functions, width = special(self, x), self.high - self.low
        share = (x - self.low) / width
        constant = functions.betaln(1.0 * self.alpha, 1.0 * self.beta) + namespace(self).log(width)
        return functions.xlogy(self.alpha - 1.0, share) + functions.xlog1py(self.beta - 1.0, -share) - constant

    def _tails(self, x: Array) -> tuple[Array, Array]:
        share, width = special().betainc, self.high - self.low
        below = share(self.alpha, self.beta, (x - self.low) / width)
        return below, share(self.beta, self.alpha, (self.high - x) / width)

    def _tail_quantiles(self, probability: Array) -> tuple[Array, Array]:
        inverse, width = special().betaincinv, self.high - self.low
        lower = self.low + width * inverse(self.alpha, self.beta, probability)
        return lower, self.high - width * inverse(self.beta, self.alpha, probability)

    def _integrated(self) -> Tabulated:
        table = _integrate(
            lambda u: self.alpha * jax.nn.log_sigmoid(u) + self.beta * jax.nn.log_sigmoid(-u),
            jnp.log(self.alpha / self.beta),
            jnp.sqrt(1 / self.alpha + 1 / self.beta),
        )
        return Tabulated(*table, self.low, self.high - self.low, (True, True))


class StudentT(AbstractSpecial):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    df: Array
    loc: Array = 0.0
    scale: Array = 1.0

    def __check_init__(self) -> None:
        self._require(finite=("loc",), positive=("df", "scale"))

    @property
    def support(self) -> tuple[Array, Array]:
        return -math.inf, math.inf

    def _log_density(self, x: Array) -> Array:
        xp = namespace(self, x)
        constant = special(self).betaln(0.5, self.df / 2) + xp.log(xp.sqrt(self.df) * self.scale)
        return -(self.df + 1) / 2 * xp.log1p(((x - self.loc) / self.scale) ** 2 / self.df) - constant

    def _tails(self, x: Array) -> tuple[Array, Array]:
        ratio = (x - self.loc) / self.scale
        return special().stdtr(self.df, ratio), special().stdtr(self.df, -ratio)

    def _tail_quantiles(self, probability: Array) -> tuple[Array, Array]:
        distance = self.scale * np.abs(special().stdtrit(self.df, probability))
        return self.loc - distance, self.loc + distance

    def _integrated(self) -> Tabulated:
        def log_density(u: Array) -> Array:
            return jnp.log(jnp.cosh(u)) - (self.df + 1) / 2 * jnp.log1p(jnp.sinh(u) ** 2 / self.df)

        return Tabulated(*_integrate(log_density, 0.0, 1.0), self.loc, self.scale, (False, False))
