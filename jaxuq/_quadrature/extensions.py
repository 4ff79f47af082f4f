"""Nested extensions of Gauss rules: Patterson's for the uniform, and Genz and Keister's for the normal.

Each adds the nodes that raise the rule's exactness most. The equations lose about a digit for each node,
so they are solved in decimal arithmetic of that many digits, and only the roots are rounded.
"""

import decimal
import functools
import math
from decimal import Decimal

import numpy as np


@functools.cache
def added_nodes(sizes: tuple[int, ...], normal: bool) -> tuple[np.ndarray, ...]:
    """The positive nodes that each rule after the first adds, on [-1, 1] or for the standard normal."""
    with decimal.localcontext(prec=40 + sizes[-1]):
        moments = [
            Decimal(math.prod(range(1, 2 * k, 2))) if normal else Decimal(1) / (2 * k + 1) for k in range(sizes[-1])
        ]
        # The nodes of a rule are the roots of x q(x^2). Coefficients run from the constant upwards.
        q, found = np.array([Decimal(1)]), []
        for added in np.diff(sizes) // 2:
            factor = _orthogonal_factor(q, int(added), moments)
            found.append(_positive_roots(factor, reach=10.0 if normal else 1.0))
            q = np.convolve(q, factor)
    return tuple(found)


def _orthogonal_factor(q: np.ndarray, degree: int, moments: list[Decimal]) -> np.ndarray:
    """The monic e for which x q(x^2) e(x^2) is orthogonal to every power of x below 2 * degree."""
    weighted = [q @ moments[k + 1 : k + 1 + len(q)] for k in range(2 * degree)]
    system = np.array([weighted[k : k + degree + 1] for k in range(degree)])
    for k in range(degree):
        pivot = k + int(np.argmax(np.abs(system[k:, k])))
        system[[k, pivot]] = system[[pivot, k]]
        system[k, k:] /= system[k, k]
        system[k + 1 :, k:] -= np.outer(system[k + 1 :, k], system[k, k:])
    solution = np.full(degree + 1, Decimal(1))
    for k in reversed(range(degree)):
        solution[k] = -system[k, k + 1 :] @ solution[k + 1 :]
    return solution


def _positive_roots(coefficients: np.ndarray, reach: float) -> np.ndarray:
    from scipy.optimize import brentq

    def value(x: float) -> float:
        return float(np.polynomial.polynomial.polyval(Decimal(x) ** 2, coefficients))

    grid = reach * np.sin(np.linspace(0, np.pi / 2, 16 * len(coefficients)))
    crossings = np.flatnonzero(np.diff(np.sign([value(x) for x in grid])))
    return np.array([brentq(value, grid[i], grid[i + 1], xtol=1e-17, rtol=1e-15) for i in crossings])
