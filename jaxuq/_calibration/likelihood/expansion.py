"""The log posterior itself as a polynomial around its mode, checked against exact values.

With many units it is smooth and nearly quadratic, and a step of a chain then costs the same for any number
of units. The compiled sampler is also the same for every model, so it comes from the compile cache.
"""

import math
from collections.abc import Iterator

import equinox as eqx
import numpy as np
import scipy.special

from ..._runtime.arrays import Array, namespace
from ..._samplers.importance import normalised
from ..._samplers.mixture import transform
from ..._samplers.target import Evaluate

_MAX_TERMS = 340
_MASS_LEFT_OUT = 1e-6
_CHECK_POINTS = 32


class Expansion(eqx.Module):
    """A standard normal in the mode's own axes, times a polynomial correction that is frozen past `radius`."""

    centre: Array
    inverse_scale: Array
    coefficients: Array
    radius: Array
    degree: int = eqx.field(static=True)

    def __call__(self, position: Array) -> Array:
        whitened = transform(self.inverse_scale, position - self.centre)
        xp, square = namespace(whitened), (whitened**2).sum(-1)
        shrink = 1 / xp.sqrt(xp.maximum(square, self.radius**2))
        variables = [whitened[..., i] * shrink for i in range(len(self.centre))]
        coefficients = (self.coefficients[i] for i in range(len(self.coefficients)))
        return _horner(variables, self.degree, coefficients) - square / 2


def _horner(variables: list[Array], degree: int, coefficients: Iterator[Array]) -> Array:
    """Takes coefficients in the order of `_exponents`."""
    if not variables:
        return next(coefficients)
    value = _horner(variables[1:], 0, coefficients)
    for left in range(1, degree + 1):
        value = value * variables[0] + _horner(variables[1:], left, coefficients)
    return value


def _exponents(size: int, degree: int) -> list[tuple[int, ...]]:
    if not size:
        return [()]
    return [(degree - left, *rest) for left in range(degree + 1) for rest in _exponents(size - 1, left)]


def expand(
    evaluate: Evaluate, centre: np.ndarray, scale: np.ndarray, tolerance: float, rng: np.random.Generator
) -> Expansion | None:
    """An expansion whose error has a posterior sd below `tolerance`, or None if no affordable degree gives one."""
    size = len(centre)
    radius = math.sqrt(scipy.special.chdtri(size, _MASS_LEFT_OUT))
    degrees = [
        d
        for d in ((6, 10) if size <= 2 else (4, 6) if size <= 5 else (3, 4))
        if math.comb(size + d, d) <= _MAX_TERMS
    ]

    def exact(radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        directions = rng.standard_normal((len(radii), size))
        points = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
        return points, evaluate(centre + transform(scale, points))

    points, values = np.zeros((0, size)), np.zeros(0)
    for degree in degrees:
        exponents = np.array(_exponents(size, degree))
        # Fit on radii spread evenly to the edge. Check on fresh points: from the bell itself, and on the edge.
        fresh = max(math.ceil(1.6 * len(exponents)) + 8 - len(points), 8)
        levels = (np.arange(_CHECK_POINTS) + 0.5) / _CHECK_POINTS
        bell = 1.2 * np.sqrt(scipy.special.chdtri(size, levels))
        new = exact(np.concatenate([radius * np.linspace(0.05, 1, fresh), bell, np.full(2 * size, radius)]))
        points, values = np.vstack([points, new[0]]), np.concatenate([values, new[1]])
        if not np.isfinite(values).all():
            return None
        squares, fitted = (points**2).sum(axis=1), len(points) - _CHECK_POINTS - 2 * size
        excess = values + squares / 2
        if (excess - np.median(excess[squares < size + 2])).max() > 6:  # a tail that holds mass past the edge
            return None
        powers = (points / radius)[:, :, None] ** np.arange(degree + 1)
        design = math.prod(powers[:, i, exponents[:, i]] for i in range(size))
        weights, level = np.exp(-squares[:fitted] / 8), excess.mean()
        weighted = design[:fitted] * weights[:, None]
        coefficients = np.linalg.solve(
            weighted.T @ weighted, weighted.T @ ((excess - level)[:fitted] * weights)
        )
        errors = (design @ coefficients + level - excess)[fitted:]
        inner, edge = errors[:_CHECK_POINTS], errors[_CHECK_POINTS:]
        shares = normalised((values + squares / (2 * 1.2**2))[fitted : fitted + _CHECK_POINTS])
        # Mass that the polynomial invents or loses at the edge, where the true density is about exp(-r^2/2).
        at_edge = np.exp(
            np.minimum((excess - excess[squares.argmin()])[-2 * size :] + np.maximum(edge, 0), 50)
        )
        if math.sqrt(shares @ inner**2) <= tolerance and (at_edge * np.minimum(abs(edge), 1)).max() < 10:
            coefficients[-1] += level
            return Expansion(centre, np.linalg.inv(scale), coefficients, np.asarray(radius), degree)
    return None
