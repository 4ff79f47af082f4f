"""The correlation between runs and its derivatives, in formulas that serve both NumPy and JAX.

Each input has a correlation of its own, and the kernel is a weighted sum of their products: single inputs,
pairs, and all inputs together. A point has shape (..., k) and the runs (k, n); results are (..., k, n) by
input and (..., n) in all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._runtime.arrays import Array, is_traced, namespace

BLOCK_VALUES = 2**15  # a block of rows that stays in a core's cache
_BLOCK_VALUES_ON_ACCELERATOR = 2**24
# A warp is exponential, so it is continued as a straight line this far from the middle of the runs.
_WARP_REACH = 0.75
_FAR = 60.0  # correlations stop falling here, at 1e-23, so that they can be divided by


class Kernel(NamedTuple):
    """A correlation function on the unit cube. Its weights sum to one."""

    rate: Array  # one over each input's range
    warp: Array  # how fast that rate grows along the input
    roughness: Array  # each input's share of Matern 5/2; the rest is Gaussian
    main: Array | None  # the weight of each input alone; None in a plain product
    pairs: Array | None  # the weight of each pair: symmetric, with a zero diagonal
    product: Array  # the weight of all inputs together

    def __call__(self, point: Array, runs: Array) -> Array:
        return self.combine(self.by_input(point, runs))

    def matrix(self, points: Array, runs: Array) -> Array:
        """The correlation of each of many points with each run."""
        return by_rows(lambda point: self(point, runs), runs.size, points, traced=is_traced(self, points))

    def by_input(self, point: Array, runs: Array) -> Array:
        """Each input's own correlation."""
        return self._profile(self._stretch(point)[0][..., None] - self._stretch(runs.T)[0].T)[0]

    def combine(self, own: Array) -> Array:
        """The kernel from each input's correlation. It is linear in each, so averages pass through it."""
        total = self.product * own.prod(axis=-2)
        if self.main is not None:
            total = total + self.main @ own
        if self.pairs is not None:
            total = total + (own * (self.pairs @ own)).sum(axis=-2) / 2
        return total

    def partners(self, own: Array) -> Array:
        """What multiplies each input's correlation in the kernel."""
        others = (self.product * own.prod(axis=-2))[..., None, :] / own
        if self.main is not None:
            others = others + self.main[:, None]
        if self.pairs is not None:
            others = others + self.pairs @ own
        return others

    def derivatives(self, point: Array, runs: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        """Each input's correlation; and the kernel's derivatives by log rate, warp and logit roughness."""
        (here, here_by_warp), (there, there_by_warp) = self._stretch(point), self._stretch(runs.T)
        distance = here[..., None] - there.T
        own, slope, excess = self._profile(distance)
        others = self.partners(own)
        slope = others * slope
        by_warp = slope * (here_by_warp[..., None] - there_by_warp.T)
        return own, (slope * distance, by_warp, others * excess * (1 - self.roughness[:, None]))

    def _stretch(self, point: Array) -> tuple[Array, Array]:
        """Coordinates in which the correlation is stationary, and their derivatives by the warp."""
        xp = namespace(self, point)
        near = xp.clip(point - 0.5, -_WARP_REACH, _WARP_REACH)
        beyond = point - 0.5 - near
        warp = xp.where(xp.abs(self.warp) < 1e-8, 1e-8, self.warp)
        growth = xp.expm1(warp * near)
        value = growth / warp + (growth + 1) * beyond
        by_warp = ((growth + 1) * near - growth / warp) / warp + (growth + 1) * near * beyond
        scale = np.sqrt(5) * self.rate
        return scale * xp.where(self.warp == 0, point - 0.5, value), scale * by_warp

    def _profile(self, distance: Array) -> tuple[Array, Array, Array]:
        """The correlation, its derivative by the signed distance, and its excess over the Gaussian."""
        xp = namespace(distance)
        share = self.roughness[:, None]
        s = xp.minimum(xp.abs(distance), _FAR)
        square = s * s
        decay = share * xp.exp(-s)
        gaussian = xp.exp(square * (-1 / 6))  # as curved at zero as the Matern is
        linear = (1 + s) * decay
        excess = linear + square * decay * (1 / 3) - share * gaussian
        return gaussian + excess, (linear + (1 - share) * gaussian) * distance * (-1 / 3), excess


def by_rows(function: Callable, row_values: int, *arrays: Array, traced: bool) -> Any:
    """Apply a function that broadcasts to blocks of rows, so that no array holds k n^2 values."""
    on_cpu = not traced or jax.default_backend() == "cpu"
    size = max(1, (BLOCK_VALUES if on_cpu else _BLOCK_VALUES_ON_ACCELERATOR) // row_values)
    count = len(arrays[0])
    if not traced:
        blocks = [function(*(array[i : i + size] for array in arrays)) for i in range(0, count, size)]
        return np.concatenate(blocks)
    turns = -(-count // size)
    rows = np.minimum(np.arange(turns * -(-count // turns)), count - 1).reshape(turns, -1)
    result = jax.lax.map(lambda block: function(*(array[block] for array in arrays)), rows)
    return result.reshape(-1, *result.shape[2:])[:count]
