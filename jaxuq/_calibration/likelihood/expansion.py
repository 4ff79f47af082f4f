"""The log posterior itself as a polynomial around its mode, checked against exact values.

With many units it is smooth and nearly quadratic, and a step of a chain then costs the same for any number
of units. A compiled sampler on it is also the same for every model, so it comes from the compile cache.
"""

import functools
import math
from collections.abc import Iterator

import equinox as eqx
import numpy as np
import scipy.special

from ..._runtime.arrays import Array, namespace
from ..._runtime.modules import Module
from ..._samplers.mixture import transform
from ..._samplers.target import Evaluate
from ..._samplers.weights import normalised

_MAX_TERMS = 340
_MASS_LEFT_OUT = 1e-6
_CHECK_POINTS = 32
_CHECK_WIDTH = 1.2
_BULK_ERROR, _END_ERROR = 0.1, 1.0  # at any one draw


class Expansion(Module):
    """A polynomial on an ellipsoid that holds all but a millionth of the mass, and a normal tail outside it."""

    centre: Array
    inverse_scale: Array
    coefficients: Array
    degree: int = eqx.field(static=True)

    def __call__(self, position: Array) -> Array:
        local = transform(self.inverse_scale, position - self.centre)
        xp, variables = namespace(local), [local[..., i] for i in range(len(self.centre))]
        square = xp.maximum(sum(v * v for v in variables), 1.0)
        shrink, coefficients = (1 / xp.sqrt(square), (self.coefficients[i] for i in range(len(self.coefficients))))
        inside = _horner([v * shrink for v in variables], self.degree, coefficients)
        return inside - _depth(len(variables)) * (square - 1)

    def holds_at(self, draws: np.ndarray, exact: Evaluate) -> bool:
        """Whether draws from it lie where it is right. Between its few fitted points in a tail, it can swing high."""
        bulk, ends = draws[:: -(-len(draws) // 6)], draws[np.append(draws.argmin(axis=0), draws.argmax(axis=0))]
        errors = np.abs(exact(points := np.vstack([bulk, ends])) - self(points))
        return bool(errors[: len(bulk)].max() < _BULK_ERROR and errors.max() < _END_ERROR)


def _horner(variables: list[Array], degree: int, coefficients: Iterator[Array]) -> Array:
    """Takes coefficients in the order of `_exponents`."""
    if not variables:
        return next(coefficients)
    value = _horner(variables[1:], 0, coefficients)
    for left in range(1, degree + 1):
        value = value * variables[0] + _horner(variables[1:], left, coefficients)
    return value


@functools.cache
def _exponents(size: int, degree: int) -> list[tuple[int, ...]]:
    if not size:
        return [()]
    return [(degree - left, *rest) for left in range(degree + 1) for rest in _exponents(size - 1, left)]


def _depth(size: int) -> float:
    """How far a normal log density has fallen at the edge of the ellipsoid."""
    return float(scipy.special.chdtri(size, _MASS_LEFT_OUT) / 2)


def expand(
    evaluate: Evaluate, mode: np.ndarray, scale: np.ndarray, tolerance: float, rng: np.random.Generator
) -> Expansion | None:
    """An expansion whose error has a posterior sd below `tolerance`, if an affordable degree gives one."""
    size = len(mode)
    tried = (8, 12) if size <= 2 else (4, 6, 8) if size <= 4 else (3, 4, 5)
    degrees = tuple(degree for degree in tried if math.comb(size + degree, size) <= _MAX_TERMS)
    if not degrees or (region := _region(evaluate, mode, scale, rng)) is None:
        return None
    centre, axes, top = region
    inverse = np.linalg.inv(axes)
    points, values = np.zeros((0, size)), np.zeros(0)
    for degree in degrees:
        # Fit on radii spread out to the edge. Check on fresh points: from a bell at the mode, and on the edge.
        fitted = max(math.ceil(1.6 * math.comb(size + degree, size)) + 8, len(points) + 8)
        spread = _at_radii(np.linspace(0.01, 1, fitted - len(points)) ** 0.8, size, rng)
        radii = np.sqrt(scipy.special.chdtri(size, (np.arange(_CHECK_POINTS) + 0.5) / _CHECK_POINTS))
        bell = mode + transform(scale, _at_radii(_CHECK_WIDTH * radii, size, rng))
        fresh = np.vstack([spread, transform(inverse, bell - centre), _at_radii(np.ones(4 * size), size, rng)])
        points = np.vstack([points, fresh])
        values = np.concatenate([values, evaluate(centre + transform(axes, fresh)) - top])
        if not np.isfinite(values).all() or values[-4 * size :].max() > 5 - _depth(size):
            return None
        powers, exponents = points[:, :, None] ** np.arange(degree + 1), np.array(_exponents(size, degree))
        design = np.prod([powers[:, i, exponents[:, i]] for i in range(size)], axis=0)
        weights = np.exp(np.maximum(values[:fitted], -30) / 4)
        weighted = design[:fitted] * weights[:, None]
        coefficients = np.linalg.solve(weighted.T @ weighted, weighted.T @ (values[:fitted] * weights))
        inner, edge = np.split((design @ coefficients - values)[fitted:], [_CHECK_POINTS])
        shares = normalised(values[fitted : fitted + _CHECK_POINTS] + radii**2 / 2)
        misplaced = values[-4 * size :] + np.maximum(edge, 0) + np.log(np.minimum(np.abs(edge), 1))
        if math.sqrt(shares @ inner**2) <= tolerance and misplaced.max() < 4 - _depth(size):
            coefficients[-1] += top
            return Expansion(centre, inverse, coefficients, degree)
        if math.sqrt(shares @ inner**2) > 50 * tolerance:
            break
    return None


def _region(evaluate: Evaluate, mode: np.ndarray, scale: np.ndarray, rng: np.random.Generator) -> tuple | None:
    """The centre and axes of an ellipsoid around the level where the density is negligible, and the top."""
    size, depth = len(mode), _depth(len(mode))
    # Rays along the unknowns themselves as well as the bell's axes, since it is single unknowns that are skewed.
    along = np.linalg.inv(scale).T
    rays = np.vstack([along / np.linalg.norm(along, axis=1)[:, None], _at_radii(np.ones(size + 1), size, rng)])
    rays = np.vstack([rays, -rays]) * math.sqrt(2 * depth)
    for _ in range(4):
        top, *ends = evaluate(np.vstack([mode, mode + transform(scale, rays)]))
        falls = (top - np.array(ends)) / depth
        if not np.all(falls > 0.1):
            return None
        rays /= falls[:, None] ** np.where(falls < 1, 0.65, 0.4)[:, None]
        if falls.min() > 0.7:
            break
    # The sphere through the ends of the rays, by least squares, and then wide enough for all of them.
    middle = np.linalg.lstsq(np.column_stack([2 * rays, np.ones(len(rays))]), (rays**2).sum(axis=1))[0][:-1]
    radius = np.linalg.norm(rays - middle, axis=1).max()
    return mode + transform(scale, middle), radius * scale, top


def _at_radii(radii: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    directions = rng.standard_normal((len(radii), size))
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
