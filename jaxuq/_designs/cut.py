"""Cut-off designs: the points of a grid that leave an anchor in only one or two inputs."""

import itertools
import math

import numpy as np

from .._runtime.errors import InputError

_MOST_POINTS = 1_000_000


def cut_points(levels: np.ndarray, anchor: np.ndarray, order: int, corners: bool) -> np.ndarray:
    """Rows of points, on a grid of shape (inputs, levels) whose anchor has these level numbers."""
    k, m = levels.shape
    size = sum(math.comb(k, moved) * (m - 1) ** moved for moved in range(order + 1)) + corners * 2**k
    if size > _MOST_POINTS:
        raise InputError(f"This cut design would have {size:,} points; the limit is {_MOST_POINTS:,}.")
    rows = []
    for moved in range(order + 1):
        for axes in itertools.combinations(range(k), moved):
            block = np.tile(anchor, ((m - 1) ** moved, 1))
            block[:, axes] = list(itertools.product(*(np.delete(np.arange(m), anchor[i]) for i in axes)))
            rows.append(block)
    if corners:
        block = np.array(list(itertools.product((0, m - 1), repeat=k)))
        rows.append(block[(block != anchor).sum(axis=1) > order])
    return levels[np.arange(k), np.concatenate(rows)]
