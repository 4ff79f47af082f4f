"""Designs that spread their points evenly over the unit cube."""

import numpy as np

_SWAPS_AT_ONCE = 16
_ROUNDS = 200
# Past this size a random hypercube is nearly as even, and the table of pairs would be large.
_MOST_OPTIMISED = 3000


def latin_hypercube(n: int, d: int, seed: int = 0) -> np.ndarray:
    """`n` points, one in each of `n` slices of every axis, with close pairs swapped apart. Shape (n, d)."""
    rng = np.random.default_rng(seed)
    points = (rng.permuted(np.tile(np.arange(n), (d, 1)), axis=1).T + 0.5) / n
    if d > 1 and 2 < n <= _MOST_OPTIMISED:
        _spread(points, rng)
    return points


def sobol_points(n: int, d: int, seed: int = 0) -> np.ndarray:
    """The first `n` points of a scrambled Sobol sequence, none on the boundary. Shape (n, d)."""
    from scipy.stats import qmc

    points = qmc.Sobol(d, rng=seed).random_base2(max(n - 1, 0).bit_length())[:n]
    return points + 2.0**-31  # the middle of the sequence's finest cell


def _spread(points: np.ndarray, rng: np.random.Generator) -> None:
    """Swap coordinates in place to lower a sum over pairs that is large where any projection is crowded."""
    n, d = points.shape
    floor = n ** (-2 / d) / 16

    def closeness(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return floor**0.5 / (np.subtract.outer(a, b) ** 2 + floor)

    crowding = 1 - np.eye(n)
    for column in points.T:
        crowding *= closeness(column, column)
    load = crowding.sum(axis=1)
    count = min(_SWAPS_AT_ONCE, n // 2)
    for round_ in range(_ROUNDS):
        column = points[:, round_ % d]
        # Crowded points are the likeliest to be picked, and each is tried with a random partner.
        order = np.argsort(-np.abs(load) * rng.random(n))
        rows = np.concatenate([order[:count], rng.permutation(order[count:])[:count]])
        partners = np.roll(rows, count)
        factors = closeness(column[rows], column)
        ratio = np.roll(factors, count, axis=0) / factors
        ratio[np.arange(2 * count), partners] = 1
        change = (crowding[rows] * (ratio - 1)).sum(axis=1)
        moved = np.tile(change[:count] + change[count:] < 0, 2)
        rows, partners = rows[moved], partners[moved]
        column[rows] = column[partners]
        ratio = closeness(column[rows], column) / factors[moved]
        renewed = crowding[rows] * ratio
        load += (renewed - crowding[rows]).sum(axis=0)
        crowding[rows], crowding[:, rows], load[rows] = renewed, renewed.T, renewed.sum(axis=1)
