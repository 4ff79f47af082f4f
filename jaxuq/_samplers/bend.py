"""A bell bent to the shape of one peak: a proposal that follows curved ridges, funnels and skew.

Each coordinate is a skewed normal, whose centre is quadratic and whose log width is linear in the coordinates
before it. It is fitted to the density's values, which say far more than draws from it would.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from .mixture import Mixture, log_volume, patch_widths
from .weights import largest_power, normalised

MAX_BENT = 12  # the number of coefficients grows with the cube of the dimension
_REACH = 5.0  # in sds; further out, the bending levels off
_KNEE = 2.0  # in sds; how gradually one side's width gives way to the other's
# A draw from the tails is wide in all coordinates, and stretched further in one.
_WIDE, _STRETCHED = 1.25, 2.2
_GUARD_SHARE = 0.05
_FLATTENING = 0.3  # makes the tails count for more in the fit than their mass would
_PENALTY = 2.0  # on the squared coefficients
_MAX_STEPS = 15


@dataclass(frozen=True)
class Bend:
    """A standard normal with longer tails and `patches`, bent. `guard` is mixed in as it is."""

    centre: np.ndarray
    scale: np.ndarray
    coefficients: np.ndarray
    guard: Mixture
    tail_share: float = 0.15
    patches: Mixture | None = None
    patch_share: float = 0.0

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The normalised log density at each row."""
        size, straight = len(self.centre), self._straightened(points)
        squares = straight.normal**2 / (2 * _WIDE**2)
        tails = np.exp(squares * (1 - _STRETCHED**-2) - squares.sum(axis=0)).mean(axis=0) / (_STRETCHED * _WIDE**size)
        density = ((1 - self.tail_share) * np.exp(-straight.square / 2) + self.tail_share * tails) / math.tau ** (
            size / 2
        )
        if self.patches:
            density = (1 - self.patch_share) * density + self.patch_share * np.exp(self.patches(straight.normal.T))
        with np.errstate(divide="ignore"):
            bent = np.log((1 - _GUARD_SHARE) * density) + straight.log_stretch - log_volume(self.scale)
        return np.logaddexp(bent, math.log(_GUARD_SHARE) + self.guard(points))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, one in each row."""
        in_tails, patched, guarded = (
            np.flatnonzero(rng.random(count) < share) for share in (self.tail_share, self.patch_share, _GUARD_SHARE)
        )
        normal = rng.standard_normal((len(self.centre), count))
        normal[:, in_tails] *= _WIDE
        normal[rng.integers(len(normal), size=len(in_tails)), in_tails] *= _STRETCHED
        if self.patches:
            normal[:, patched] = self.patches.sample(len(patched), rng).T
        points = self._bent(normal)
        points[guarded] = self.guard.sample(len(guarded), rng)
        return points

    @property
    def thinness(self) -> float:
        """The least width across the bend, as a share of that of a straight bell around it."""
        return float(np.exp(_unpack(self.coefficients, len(self.centre))[1][0].min()))

    def scouting(self) -> "Bend":
        """One that spends most of its draws in the tails."""
        return dataclasses.replace(self, tail_share=0.6)

    def patched(self, points: np.ndarray, weights: np.ndarray, share: float) -> "Bend":
        """With bells of the local shape at these points, which take this share of the draws."""
        centres, size = self._straightened(points).normal.T, len(self.centre)
        patches = Mixture(weights, centres, patch_widths(len(points)) * np.eye(size))
        return dataclasses.replace(self, patches=patches, patch_share=share)

    def _straightened(self, points: np.ndarray) -> "_Straightened":
        return _Straightened(_Terms(np.linalg.inv(self.scale) @ (points - self.centre).T), self.coefficients)

    def _bent(self, normal: np.ndarray) -> np.ndarray:
        size, count = normal.shape
        shifts, log_widths, skews = _unpack(self.coefficients, size)
        whitened = _skewed(normal + _KNEE * np.sinh(skews), -skews)
        linear, products = np.ones((size + 1, count)), np.ones((len(shifts), count))
        for k in range(size):
            known = (k + 1) * (k + 2) // 2
            whitened[k] = shifts[:known, k] @ products[:known] + np.exp(log_widths[:, k] @ linear) * whitened[k]
            linear[k + 1] = _levelled(whitened[k])
            products[known : known + k + 2] = linear[: k + 2] * linear[k + 1]
        return self.centre + (self.scale @ whitened).T


def fit_bend(points: np.ndarray, log_values: np.ndarray, log_drawn: np.ndarray, broad: Mixture) -> Bend:
    """The bend closest to a density that has `log_values` at points drawn from the density `log_drawn`.

    It minimises the divergence of the density from an unnormalised bend. That covers the tails, and unlike
    maximum likelihood it has no sampling noise where the bend fits.
    """
    log_weights = log_values - log_drawn
    centre, scale = _axes(points, normalised(largest_power(log_weights, 0.15 * len(points)) * log_weights))
    terms = _Terms(np.linalg.solve(scale, (points - centre).T))
    lowest = log_values.max() - len(centre) / 2 - 8
    log_drawn = log_drawn + _FLATTENING * np.maximum(log_values, lowest)
    log_weights = log_values - log_drawn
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
        self.normal = _skewed(self._offset, self._skews) - _KNEE * np.sinh(self._skews)
        self._slope = np.cosh(self._skews) + np.sinh(self._skews) * self._offset / self._root
        self.square = (self.normal**2).sum(axis=0)
        self.log_stretch = (np.log(self._slope) - log_widths).sum(axis=0)

    def derivatives(self) -> np.ndarray:
        """Of the log density in each coefficient, shaped (coefficient, point)."""
        offset, root, cosh, sinh = self._offset, self._root, np.cosh(self._skews), np.sinh(self._skews)
        pull = self.normal * self._slope - sinh * _KNEE**2 / (root**3 * self._slope)
        by_shift, by_width = pull * self._narrowing, pull * offset - 1
        by_skew = (sinh + cosh * offset / root) / self._slope - self.normal * (sinh * offset + cosh * (root - _KNEE))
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
        return _PENALTY / 2 * coefficients @ coefficients - weights @ log_ratios, np.exp(log_ratios), straight

    (shifts, _), (log_widths, _) = _places(len(terms.whitened))
    coefficients = np.zeros(len(shifts) + len(log_widths) + len(terms.whitened))
    cost, ratios, straight = judged(coefficients)
    for _ in range(_MAX_STEPS):
        slopes = straight.derivatives()
        slopes -= (slopes @ ratios / len(ratios))[:, None]
        gradient = slopes @ weights - _PENALTY * coefficients
        slopes *= np.sqrt((ratios + weights) / 2)
        curvature = scipy.linalg.cho_factor(slopes @ slopes.T + _PENALTY * np.eye(len(slopes)), check_finite=False)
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
