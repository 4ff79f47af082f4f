"""The marginal likelihood of a kernel and the priors on its ranges, for NumPy and JAX alike."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg

from ..._runtime.arrays import Array, is_traced, namespace
from .kernel import Kernel, by_rows


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a flat vector of unbounded parameters describes a kernel and a nugget.

    In order: log rates, warps and logit roughnesses of the `k` inputs; the log nugget; and the log weights of
    the product, of the inputs (from `order` 1) and of the pairs (from `order` 2).
    """

    k: int
    order: int

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return np.triu_indices(self.k if self.order == 2 else 0, 1)

    @property
    def terms(self) -> int:
        return 1 + self.k * (self.order > 0) + len(self.pairs[0])

    def pack(self, rate: Array, warp: Array, roughness: Array, nugget: Array, weights: Array) -> np.ndarray:
        """A vector with these values, each spread over its part."""
        parts = zip((rate, warp, roughness, nugget, weights), (*[self.k] * 3, 1, self.terms), strict=True)
        return np.concatenate([np.broadcast_to(value, size) for value, size in parts])

    def weights(self, theta: Array) -> Array:
        weights = namespace(theta).exp(theta[-self.terms :])
        return weights / weights.sum()

    def unpack(self, theta: Array) -> tuple[Kernel, Array]:
        xp, k = namespace(theta), self.k
        weights = self.weights(theta)
        main = weights[1 : k + 1] if self.order else None
        pairs = None
        if self.order == 2:
            place = np.zeros((k, k), dtype=int)
            place[self.pairs] = np.arange(k + 1, self.terms)
            pairs = weights[place + place.T] * (1 - np.eye(k))
        roughness = 1 / (1 + xp.exp(-theta[2 * k : 3 * k]))
        kernel = Kernel(xp.exp(theta[:k]), theta[k : 2 * k], roughness, main, pairs, weights[0])
        return kernel, xp.exp(theta[3 * k])


class Solved(NamedTuple):
    """A correlation matrix R = L L', factorised, with the constant trend integrated out."""

    whitener: Array  # the inverse of L; NaN where R is not positive definite
    ones: Array  # a column of ones, whitened
    log_determinant: Array  # of R and of 1' R^-1 1

    def whiten(self, values: Array) -> tuple[Array, Array]:
        """The trend of each column of `values`, and the whitened residuals about it."""
        white = self.whitener @ values
        trend = self.ones @ white / (self.ones @ self.ones)
        return trend, white - self.ones[:, None] * trend

    def precision(self) -> Array:
        """Q: the inverse of R, less the part that the trend takes."""
        towards_ones = self.ones @ self.whitener
        return self.whitener.T @ self.whitener - towards_ones[:, None] * towards_ones / (self.ones @ self.ones)


def solve(kernel: Kernel, nugget: Array, points: Array) -> Solved:
    """Factorise the correlation matrix of the runs at `points`, of shape (n, k)."""
    xp = namespace(kernel, points)
    identity = xp.eye(len(points))
    matrix = kernel.matrix(points, points.T) + nugget * identity
    if is_traced(matrix):
        factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        whitener = jax.lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    else:
        factor, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True)
        factor = factor * np.nan if failed else factor
        whitener = scipy.linalg.lapack.dtrtri(factor, lower=True)[0]
    ones = whitener.sum(axis=1)
    return Solved(whitener, ones, 2 * xp.log(xp.diagonal(factor)).sum() + xp.log(ones @ ones))


def log_likelihood(layout: Layout, theta: Array, points: Array, values: Array) -> tuple[Array, Array, Array]:
    """The log marginal likelihood, its gradient, and the average information, which is near its curvature.

    Each column of `values` has a trend and a variance of its own. Columns of a series repeat one another, so
    their log likelihoods are averaged and not summed.
    """
    xp = namespace(theta, points)
    n, columns = values.shape
    kernel, nugget = layout.unpack(theta)
    solved = solve(kernel, nugget, points)
    residuals = solved.whiten(values)[1]
    squares = (residuals**2).sum(axis=0)
    value = -(solved.log_determinant + (n - 1) * xp.log(squares).mean()) / 2

    residuals = residuals / xp.sqrt(squares)
    pulls = solved.whitener.T @ residuals
    sensitivity = ((n - 1) / columns * pulls @ pulls.T - solved.precision()) / 2
    # The curvature only shapes the steps, so one mixture of the columns stands in for them all.
    probe = residuals @ np.cos(np.arange(columns) ** 2)
    probe = probe / xp.sqrt(probe @ probe)
    sums = _against_derivatives(layout, theta, points, sensitivity, probe @ solved.whitener)
    moves = solved.whiten(sums[..., 1])[1]
    moves = moves - probe[:, None] * (probe @ moves)
    return value, sums[..., 0].sum(axis=0), (n - 1) / 2 * moves.T @ moves


def _against_derivatives(layout: Layout, theta: Array, points: Array, matrix: Array, vector: Array) -> Array:
    """Row sums of each derivative of R, weighted by `matrix` and by `vector`. Shape (n, parameters, 2)."""
    xp = namespace(theta, points)
    kernel, nugget = layout.unpack(theta)

    def of_rows(point: Array, row: Array) -> Array:
        own, derivatives = kernel.derivatives(point, points.T)
        both = xp.stack([row, xp.broadcast_to(vector, row.shape)], axis=-1)
        sums = [derivative @ both for derivative in derivatives]
        if layout.order:
            sums += [own.prod(axis=-2, keepdims=True) @ both, own @ both]
        if layout.order == 2:
            grams = [(own * weight[..., None, :]) @ own.swapaxes(-1, -2) for weight in (row, vector)]
            sums.append(xp.stack(grams, axis=-1)[:, *layout.pairs])
        return xp.concatenate(sums, axis=-2)

    sums = by_rows(of_rows, points.size, points, matrix, traced=is_traced(theta, points))
    by_nugget = nugget * xp.stack([xp.diagonal(matrix), vector], axis=-1)[:, None]
    weights = layout.weights(theta)[:, None]
    terms = weights * sums[:, 3 * layout.k :] if layout.order else xp.zeros_like(by_nugget)
    by_weights = terms - weights * terms.sum(axis=1, keepdims=True)
    return xp.concatenate([sums[:, : 3 * layout.k], by_nugget, by_weights], axis=1)


def log_reference_prior(layout: Layout, joint: bool, theta: Array, points: Array) -> Array:
    """The reference prior of the log rates: the joint one, or the product of one for each input."""
    xp = namespace(theta, points)
    n = len(points)
    kernel, nugget = layout.unpack(theta)
    solved = solve(kernel, nugget, points)
    # Whitened, each W = (dR/dxi) Q is symmetric and has the same traces, so G is a Gram matrix.
    basis = solved.whiten(xp.eye(n))[1]
    w = basis @ kernel.derivatives(points, points.T)[1][0].swapaxes(0, 1) @ basis.T
    traces, flat = xp.trace(w, axis1=1, axis2=2), w.reshape(layout.k, -1)
    information = flat @ flat.T - xp.outer(traces, traces) / (n - 1)
    information = information + 1e-13 * xp.eye(layout.k)  # it is singular with fewer runs than inputs
    if joint:
        return (np.log(n - 1) + xp.linalg.slogdet(information)[1]) / 2
    return xp.log(xp.diagonal(information)).sum() / 2


def log_robust_prior(log_rates: np.ndarray, points: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The jointly robust prior of Gu, Palomo and Berger, its gradient, and a diagonal near its curvature."""
    n, k = points.shape
    spacing = n ** (-1 / k)
    a, b = 0.2, (0.2 + k) * spacing
    parts = np.ptp(points, axis=0) * spacing * np.exp(log_rates)
    total = parts.sum() + 1e-300
    return a * np.log(total) - b * total, (a / total - b) * parts, b * parts
