"""A mixture of Student-t bells: the picture of a posterior from which chains start and proposals come."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.arrays import Array, namespace
from .._runtime.modules import Module

# Heavy enough to cover exponential tails. Even, so that a chi-square draw is a product of uniforms.
DEGREES = 8


def transform(scale: Array, vectors: Array) -> Array:
    """`scale` applied to vectors along the last axis. A scale is a matrix, or a vector for a diagonal one."""
    if scale.ndim == 1:
        return vectors * scale
    if namespace(scale, vectors) is np:
        # Transposed, the result has each coordinate in one run of memory, which NumPy works on far faster.
        return (scale @ vectors.T).T if vectors.ndim == 2 else vectors @ scale.T
    # Written out, the product fuses with its neighbours; as `@` it would be a library call in every step.
    return (scale * vectors[..., None, :]).sum(-1)


def invert(scale: np.ndarray) -> np.ndarray:
    """The scale that undoes this one."""
    return 1 / scale if scale.ndim == 1 else np.linalg.inv(scale)


def log_volume(scale: np.ndarray) -> float:
    """The log of the factor by which this scale stretches volumes."""
    return float(np.log(scale).sum() if scale.ndim == 1 else np.linalg.slogdet(scale)[1])


def patch_widths(count: int) -> np.ndarray:
    """Wide patches find more of a tail, and narrow ones fit a thin ridge. Shaped to multiply scales."""
    return np.resize([1.2, 0.5], count)[:, None, None]


class Mixture(Module):
    """The first component is the main one. Its scale gives the coordinates in which samplers work."""

    weights: Array
    centres: Array
    scales: Array
    inverses: Array
    log_heights: Array

    def __init__(self, weights: Sequence | Array, centres: Sequence | Array, scales: Sequence | Array) -> None:
        self.weights = np.asarray(weights) / np.sum(weights)
        self.centres, self.scales = np.asarray(centres, float), np.asarray(scales, float)
        self.inverses = np.stack([invert(scale) for scale in self.scales])
        size = self.centres.shape[1]
        constant = math.lgamma((DEGREES + size) / 2) - math.lgamma(DEGREES / 2)
        constant -= size / 2 * math.log(DEGREES * math.pi)
        self.log_heights = np.log(self.weights) + constant - [log_volume(scale) for scale in self.scales]

    @property
    def dimension(self) -> int:
        return self.centres.shape[1]

    def __call__(self, points: Array) -> Array:
        """The normalised log density."""
        xp, parts = namespace(self, points), self.log_parts(points)
        top = parts.max(axis=0)
        return top + xp.log(xp.exp(parts - top).sum(axis=0))

    def log_parts(self, points: Array) -> Array:
        """Each component's weighted log density, along a new first axis."""
        xp = namespace(self, points)

        def part(centre: Array, inverse: Array, log_height: Array) -> Array:
            distance = (transform(inverse, points - centre) ** 2).sum(-1)
            return log_height - (DEGREES + self.dimension) / 2 * xp.log(1 + distance / DEGREES)

        components = (self.centres, self.inverses, self.log_heights)
        return np.stack(list(map(part, *components))) if xp is np else jax.vmap(part)(*components)

    def draw(self, key: Array) -> Array:
        """One draw, inside JAX."""
        uniform = jax.random.uniform(key, (self.dimension + DEGREES // 2 + 1,), minval=1e-16)
        normal = math.sqrt(2) * jax.scipy.special.erfinv(2 * uniform[: self.dimension] - 1)
        chi_square = -2 * jnp.log(uniform[self.dimension : -1].prod())
        which = (jnp.cumsum(self.weights)[:-1] < uniform[-1]).sum()
        offset = transform(jnp.asarray(self.scales)[which], normal * jnp.sqrt(DEGREES / chi_square))
        return jnp.asarray(self.centres)[which] + offset

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, in NumPy."""
        standard = rng.standard_normal((self.dimension, count)) * np.sqrt(DEGREES / rng.chisquare(DEGREES, count))
        which = np.searchsorted(np.cumsum(self.weights)[:-1], rng.random(count))
        points = self.centres[0] + transform(self.scales[0], standard.T)
        for index in range(1, len(self.weights)):
            rows = np.flatnonzero(which == index)
            points[rows] = self.centres[index] + transform(self.scales[index], standard.T[rows])
        return points

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """This mixture with `other` added, at this share of the weight."""
        return Mixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.scales, other.scales]),
        )

    def widened(self, factor: float) -> "Mixture":
        return Mixture(self.weights, self.centres, factor * self.scales)

    def scouting(self) -> "Mixture":
        """One that spends more of its draws in the tails."""
        return self.widened(1.25)

    def patched(self, points: np.ndarray, weights: np.ndarray, share: float) -> "Mixture":
        """With bells at these points, which take this share of the draws. Each is shaped like the nearest one."""
        distances = [
            (transform(inverse, points - centre) ** 2).sum(axis=1)
            for centre, inverse in zip(self.centres, self.inverses, strict=True)
        ]
        widths = np.exp([log_volume(scale) / self.dimension for scale in self.scales])
        nearest = np.argmin(np.sqrt(distances) * widths[:, None], axis=0)  # or the widest would always be nearest
        return self.joined(Mixture(weights, points, patch_widths(len(points)) * self.scales[nearest]), share)

    def seen_from(self, centre: np.ndarray, scale: np.ndarray) -> "Mixture":
        """This mixture in the coordinates `w` of `centre + scale w`, padded to one of a few sizes.

        The padding, by copies of no weight, lets different problems share compiled programs.
        """
        count, inverse = len(self.weights), invert(scale)
        rows = np.minimum(np.arange(count if count <= 2 else 6 * math.ceil(count / 6)), count - 1)
        weights = np.where(np.arange(len(rows)) < count, self.weights[rows], 1e-300)
        scales = inverse * self.scales[rows] if scale.ndim == 1 else inverse @ self.scales[rows]
        return Mixture(weights, transform(inverse, self.centres[rows] - centre), scales)
