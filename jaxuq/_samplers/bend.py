"""A bell bent to the shape of one peak: a proposal that follows curved ridges, funnels and skew.

Each coordinate is a skewed normal, whose centre is quadratic and whose log width is linear in the coordinates
before it. It is fitted to the density's values, which say far more than draws from it would.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from .mixture import Mixture, log_volume
from .weights import largest_power, normalised

MAX_BENT = 12  # the number of coefficients grows with the cube of the dimension
_REACH = 5.0  # in sds; further out, the bending levels off
_KNEE = 2.0  # in sds; how gradually one side's width gives way to the other's
_WIDTHS, _SHARES = np.array([1.0, 1.5, 3.0]), np.array([0.9, 0.08, 0.02])
_RIDGE = 2.0
_MAX_STEPS = 15


@dataclass(frozen=True)
class Bend:
    """Wider copies of the bell and `guard` are mixed in, for tails that the fit has not seen."""

    centre: np.ndarray
    scale: np.ndarray
    coefficients: np.ndarray
    guard: Mixture
    guard_share: float = 0.05

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The normalised log density at each row."""
        size = len(self.centre)
        straight = _Straightened(_Terms(np.linalg.inv(self.scale) @ (points - self.centre).T), self.coefficients)
        bells = (_SHARES / _WIDTHS**size) @ np.exp(-straight.square / (2 * _WIDTHS[:, None] ** 2))
        constant = math.log(1 - self.guard_share) - log_volume(self.scale) - size / 2 * math.log(2 * math.pi)
        with np.errstate(divide="ignore"):
            bent = np.log(bells) + straight.log_stretch + constant
        return np.logaddexp(bent, math.log(self.guard_share) + self.guard(points))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, one in each row."""
        size = len(self.centre)
        shifts, log_widths, skews = _unpack(self.coefficients, size)
        normal = rng.standard_normal((size, count)) * rng.choice(_WIDTHS, count, p=_SHARES)
        whitened = _skewed(normal + _KNEE * np.sinh(skews), -skews)
        linear, products = np.ones((size + 1, count)), np.ones((len(shifts), count))
        for k in range(size):
            known = (k + 1) * (k + 2) // 2
            whitened[k] = shifts[:known, k] @ products[:known] + np.exp(log_widths[:, k] @ linear) * whitened[k]
            linear[k + 1] = _levelled(whitened[k])
            products[known : known + k + 2] = linear[: k + 2] * linear[k + 1]
        points = self.centre + (self.scale @ whitened).T
        guarded = np.flatnonzero(rng.random(count) < self.guard_share)
        points[guarded] = self.guard.sample(len(guarded), rng)
        return points


def fit_bend(points: np.ndarray, log_values: np.ndarray, log_drawn: np.ndarray, broad: Mixture) -> Bend:
    """The bend closest to a density that has `log_values` at points drawn from the density `log_drawn`.

    It minimises the divergence of the density from an unnormalised bend. That covers the tails, and unlike
    maximum likelihood it has no sampling noise where the bend fits.
    """
    log_weights = log_values - log_drawn
    centre, scale = _axes(points, normalised(largest_power(log_weights, 0.15 * len(points)) * log_weights))
    terms = _Terms(np.linalg.solve(scale, (points - centre).T))
    # The heaviest points are counted as if they had been likelier, so that none of them decides the fit alone.
    capped = np.minimum(log_weights, np.quantile(log_weights[np.isfinite(log_weights)], 0.97))
    log_drawn = log_drawn + np.where(log_weights > capped, log_weights - capped, 0.0)
    coefficients = _descend(terms, len(points) * normalised(capped), log_drawn)
    bell = Mixture([1.0], [centre], [1.5 * scale])
    return Bend(centre, scale, coefficients, bell.joined(broad, 0.2))


def _axes(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and a root of the covariance. Coordinates that set the widths of others come first in it."""
    centre = weights @ points
    spread = np.sqrt(weights @ (points - centre) ** 2)
    standard = (points - centre) / spread
    correlation = (standard.T * weights) @ standard + 1e-12 * np.eye(len(centre))
    precision = np.linalg.inv(correlation)
    surprises = (standard @ precision) ** 2 / np.diag(precision) - 1
    order = np.argsort(-(((standard.T * weights) @ surprises) ** 2).sum(axis=1))
    return centre, spread[:, None] * np.linalg.cholesky(correlation[np.ix_(order, order)])[np.argsort(order)]


class _Terms:
    """Whitened points, shaped (coordinate, point), and the terms that their centres and widths are made of."""

    def __init__(self, whitened: np.ndarray) -> None:
        self.whitened, self.linear = whitened, np.vstack([np.ones(whitened.shape[1]), _levelled(whitened)])
        self.products = np.vstack([self.linear[: k + 1] * term for k, term in enumerate(self.linear)])


class _Straightened:
    """Points mapped to where the bend is a standard normal."""

    def __init__(self, terms: _Terms, coefficients: np.ndarray) -> None:
        shifts, log_widths, self._skews = _unpack(coefficients, len(terms.whitened))
        self._terms, self._narrowing = terms, np.exp(-(log_widths := log_widths.T @ terms.linear))
        self._offset = (terms.whitened - shifts.T @ terms.products) * self._narrowing
        self._root = np.sqrt(_KNEE**2 + self._offset**2)
        self._normal = _skewed(self._offset, self._skews) - _KNEE * np.sinh(self._skews)
        self._slope = np.cosh(self._skews) + np.sinh(self._skews) * self._offset / self._root
        self.square = (self._normal**2).sum(axis=0)
        self.log_stretch = (np.log(self._slope) - log_widths).sum(axis=0)

    def derivatives(self) -> np.ndarray:
        """Of the log density in each coefficient, shaped (coefficient, point)."""
        offset, root, cosh, sinh = self._offset, self._root, np.cosh(self._skews), np.sinh(self._skews)
        pull = self._normal * self._slope - sinh * _KNEE**2 / (root**3 * self._slope)
        by_shift, by_width = pull * self._narrowing, pull * offset - 1
        by_skew = (sinh + cosh * offset / root) / self._slope - self._normal * (sinh * offset + cosh * (root - _KNEE))
        (product, shifted), (term, widened) = _places(len(offset))
        products, linear = self._terms.products, self._terms.linear
        return np.vstack([products[product] * by_shift[shifted], linear[term] * by_width[widened], by_skew])


def _descend(terms: _Terms, weights: np.ndarray, log_drawn: np.ndarray) -> np.ndarray:
    """Gauss-Newton steps, as in Poisson regression. The bend's total mass is matched to the weights' throughout."""

    def judged(coefficients: np.ndarray) -> tuple[float, np.ndarray, _Straightened]:
        straight = _Straightened(terms, coefficients)
        log_ratios = straight.log_stretch - straight.square / 2 - log_drawn
        log_ratios -= log_ratios.max()
        log_ratios -= np.log(np.exp(log_ratios).mean())
        return _RIDGE / 2 * coefficients @ coefficients - weights @ log_ratios, np.exp(log_ratios), straight

    (shifts, _), (log_widths, _) = _places(len(terms.whitened))
    coefficients = np.zeros(len(shifts) + len(log_widths) + len(terms.whitened))
    cost, ratios, straight = judged(coefficients)
    for _ in range(_MAX_STEPS):
        slopes = straight.derivatives()
        slopes -= (slopes @ ratios / len(ratios))[:, None]
        gradient = slopes @ weights - _RIDGE * coefficients
        slopes *= np.sqrt((ratios + weights) / 2)
        curvature = scipy.linalg.cho_factor(slopes @ slopes.T + _RIDGE * np.eye(len(slopes)), check_finite=False)
        step, before = scipy.linalg.cho_solve(curvature, gradient, check_finite=False), cost
        for length in (1.0, 0.5, 0.2, 0.05):
            if (trial := judged(coefficients + length * step))[0] < cost:
                coefficients, (cost, ratios, straight) = coefficients + length * step, trial
                break
        if before - cost < 0.005 * len(weights):
            break
    return coefficients


@functools.cache
def _places(size: int) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Which term and which coordinate each coefficient of a centre, and of a width, belongs to."""
    may_use = np.arange(size + 1)[:, None] <= np.arange(size)
    return np.nonzero(np.repeat(may_use, np.arange(1, size + 2), axis=0)), np.nonzero(may_use)


def _unpack(coefficients: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    of_shifts, of_widths = _places(size)
    shifts, log_widths = np.zeros(((size + 1) * (size + 2) // 2, size)), np.zeros((size + 1, size))
    shifts[of_shifts], log_widths[of_widths] = np.split(coefficients[:-size], [len(of_shifts[0])])
    return shifts, log_widths, coefficients[-size:, None]


def _levelled(whitened: np.ndarray) -> np.ndarray:
    return whitened / np.sqrt(1 + (whitened / _REACH) ** 2)


def _skewed(values: np.ndarray, skews: np.ndarray) -> np.ndarray:
    """Stretched on one side and squeezed on the other. The opposite skew undoes it."""
    return values * np.cosh(skews) + np.sinh(skews) * np.sqrt(_KNEE**2 + values**2)
