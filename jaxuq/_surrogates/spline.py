"""A polyharmonic spline through scattered runs: the surrogate that `calibrate` refines by itself.

It passes through every run that has been paid for, however the runs cluster. A high order suits a smooth
model and a low one a kink; leave-one-out error chooses, and there is nothing else to tune. A rough model of
one input is interpolated piece by piece instead.
"""

import functools
import itertools
import math
from typing import NamedTuple

import equinox as eqx
import numpy as np

from .._distributions.copula import Joint
from .._runtime.arrays import Array, namespace
from .base import AbstractSurrogate, Inputs

_MAX_DEGREE = 4
_MAX_TERMS = 130
_MOST_RUNS_ROUND_A_KINK = 16


class _Solution(NamedTuple):
    """The kernel is `r^(2 degree + 1)`, beside a polynomial of that degree, in coordinates `axes (x - origin)`."""

    origin: Array
    axes: Array
    centres: Array  # (input, run), padded
    degree: Array
    kernel_weights: Array  # (run, value)
    tail_weights: Array  # (term, value)

    def __call__(self, x: Array) -> Array:
        xp = namespace(self, x)
        local = (self.axes * (x - self.origin)[..., None, :]).sum(-1)
        squares = sum((local[..., i, None] - self.centres[i]) ** 2 for i in range(len(self.centres)))
        kernel = squares * xp.sqrt(squares + 1e-300)
        for degree in range(2, _MAX_DEGREE + 1):
            kernel = xp.where(self.degree >= degree, kernel * squares, kernel)
        return _weighted(kernel, self.kernel_weights) + _weighted(_monomials(local), self.tail_weights)


class _Pieces(NamedTuple):
    """A cubic between each two neighbouring runs of one input, which never overshoots them."""

    knots: Array  # padded with infinity
    coefficients: Array  # (power, piece, value), highest first

    def __call__(self, x: Array) -> Array:
        xp = namespace(self, x)
        search = {} if xp is np else {"method": "scan_unrolled"}
        piece = xp.maximum(xp.searchsorted(self.knots, x[..., 0], **search) - 1, 0)
        offset = x - self.knots[piece][..., None]
        return functools.reduce(lambda total, terms: total * offset + terms[piece], self.coefficients, 0.0)


class Spline(AbstractSurrogate):
    best: _Solution | _Pieces
    rival: _Solution | _Pieces  # of another order, to show where the runs leave the model open
    relative_error: Array
    widths: tuple[tuple[str, int], ...] = eqx.field(static=True)

    @property
    def dearness(self) -> float:
        """About how many times dearer than a short formula it is."""
        return 2.0 if isinstance(self.best, _Pieces) else max(1.0, self.best.centres.shape[1] / 16)

    def predict(self, point: dict[str, Array]) -> dict[str, Array]:
        return self._named(self.best(self._stacked(point)))

    def predict_rows(self, points: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self.predict(points)

    def sd(self, /, **points: np.ndarray) -> dict[str, np.ndarray]:
        x = self._stacked(points)
        return self._named(abs(self.best(x) - self.rival(x)))

    def _stacked(self, point: dict[str, Array]) -> Array:
        return namespace(point).stack([point[name] for name in self.inputs], axis=-1)

    def _named(self, values: Array) -> dict[str, Array]:
        ends = itertools.accumulate(width for _, width in self.widths)
        return {name: values[..., end - width : end] for (name, width), end in zip(self.widths, ends, strict=True)}


def fit_spline(inputs: Inputs, x: np.ndarray, outputs: dict[str, np.ndarray], focus: np.ndarray | None) -> Spline:
    """The spline through (run, input) and (run, value) arrays that predicts best around the points `focus`.

    It needs two more runs than inputs.
    """
    values, size = np.hstack(list(outputs.values())), x.shape[1]
    origin, shares = (x if focus is None else focus).mean(axis=0), np.full(len(x), 1 / len(x))
    metrics = [np.diag(1 / np.maximum(np.ptp(x, axis=0), 1e-300))]
    if focus is not None:
        whitening = whitening_of(focus)
        shares = nearest_shares(focus @ whitening.T, x @ whitening.T)
        metrics += [whitening] * (size > 1)
    level = shares @ values
    # Each output counts by its own spread around the focus, and the elements of a series share one.
    spreads = [np.full(v.shape[1], np.sqrt(np.mean((shares + 1e-6) @ (v - shares @ v) ** 2))) for v in outputs.values()]
    spread = np.maximum(np.concatenate(spreads), 1e-12 * np.abs(level) + 1e-150)
    trials = []
    for axes, degree in itertools.product(metrics, range(1, _top_degree(size) + 1)):
        if len(x) > math.comb(size + degree, degree):
            solution, errors = _solve(x, values, origin, level, axes, degree)
            trials.append((np.nan_to_num(np.sqrt(np.mean(shares @ (errors / spread) ** 2)), nan=np.inf), solution))
    (error, best), *others = sorted(trials, key=lambda trial: trial[0])
    rival = next((solution for _, solution in others if solution.degree != best.degree), best)
    # Runs that have crowded around a kink or a jump make a spline ring, and dear to evaluate.
    is_rough = size == 1 and len(x) > _MOST_RUNS_ROUND_A_KINK and best.degree == 1
    chosen, other = _in_pieces(x[:, 0], values) if is_rough else (best, rival)
    return Spline(
        Joint.of(inputs), chosen, other, np.asarray(error), tuple((k, v.shape[1]) for k, v in outputs.items())
    )


def whitening_of(points: np.ndarray) -> np.ndarray:
    """The matrix that gives these rows unit covariance."""
    spread = np.maximum(points.std(axis=0), 1e-12 * np.abs(points).max(axis=0) + 1e-150)
    standard = (points - points.mean(axis=0)) / spread
    return np.linalg.inv(np.linalg.cholesky(standard.T @ standard / len(points) + 1e-10 * np.eye(len(spread)))) / spread


def nearest_shares(points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """For each site, the share of `points` to which it is the nearest."""
    return np.bincount(squared_distances(points, sites).argmin(axis=1), minlength=len(sites)) / len(points)


def squared_distances(rows: np.ndarray, columns: np.ndarray) -> Array:
    return sum((a[:, None] - b) ** 2 for a, b in zip(rows.T, columns.T.copy(), strict=True))


def _solve(
    x: np.ndarray, values: np.ndarray, origin: np.ndarray, level: np.ndarray, axes: np.ndarray, degree: int
) -> tuple[_Solution, np.ndarray]:
    """The spline, and the size of its error at each run if that run is left out."""
    count, size = x.shape
    axes = axes / np.median(np.linalg.norm((x - origin) @ axes.T, axis=1))
    local = (x - origin) @ axes.T
    monomials, terms = _monomials(local), math.comb(size + degree, degree)
    tail = monomials[:, :terms]
    system = np.block([[squared_distances(local, local) ** (degree + 0.5), tail], [tail.T, np.zeros((terms, terms))]])
    right = np.vstack([values - level, np.zeros((terms, values.shape[1]))])
    with np.errstate(all="ignore"):
        try:
            inverse, weights = np.split(
                np.linalg.solve(system, np.hstack([np.eye(len(system)), right])), [len(system)], 1
            )
        except np.linalg.LinAlgError:
            inverse, weights = np.zeros_like(system), np.zeros_like(right)
        # Rounding is an error too, and at high orders on clustered runs it is the larger one.
        rounding = 1e-15 * np.abs(system[:count]) @ np.abs(weights) + np.abs(system @ weights - right)[:count]
        errors = np.abs(weights[:count] / np.diag(inverse)[:count, None]) + 10 * rounding
    weights[count] += level
    padding = next(room for room in (16, 48, 128, 320, max(count, 768)) if room >= count) - count
    kernel_weights = np.pad(weights[:count], ((0, padding), (0, 0)))
    tail_weights = np.pad(weights[count:], ((0, monomials.shape[1] - terms), (0, 0)))
    centres = np.pad(local.T, ((0, 0), (0, padding)))
    return _Solution(origin, axes, centres, np.asarray(degree), kernel_weights, tail_weights), errors


def _in_pieces(x: np.ndarray, values: np.ndarray) -> tuple[_Pieces, _Pieces]:
    """The piecewise cubic, and the straight lines that show where it is in doubt. Both go on straight at the ends."""
    from scipy.interpolate import PchipInterpolator

    x, rows = np.unique(x, return_index=True)
    values, reach = values[rows], np.ptp(x)
    slopes = np.diff(values, axis=0) / np.diff(x)[:, None]
    lines = np.stack([0 * slopes, 0 * slopes, slopes, values[:-1]])
    before, after = lines[:, :1].copy(), lines[:, -1:].copy()
    before[3], after[3] = values[0] - reach * slopes[0], values[-1]
    padding = -(len(x) + 1) % 1024
    knots = np.pad(np.append(x[0] - reach, x), (0, padding), constant_values=np.inf)

    def pieces(inner: np.ndarray) -> _Pieces:
        return _Pieces(knots, np.pad(np.hstack([before, inner, after]), ((0, 0), (0, padding), (0, 0))))

    return pieces(PchipInterpolator(x, values).c), pieces(lines)


def _weighted(terms: Array, weights: Array) -> Array:
    # For a few values, sums fuse with the kernel; a matrix product would first write all of it to memory.
    if weights.shape[1] > 3 or namespace(terms) is np:
        return terms @ weights
    return namespace(terms).stack([(terms * column).sum(-1) for column in weights.T], axis=-1)


def _top_degree(size: int) -> int:
    return max(d for d in range(1, _MAX_DEGREE + 1) if d == 1 or math.comb(size + d, d) <= _MAX_TERMS)


def _monomials(x: Array) -> Array:
    """Every product of the entries along the last axis up to the top degree, lowest degrees first."""
    xp = namespace(x)
    with_one = xp.concatenate([xp.ones_like(x[..., :1]), x], axis=-1)
    return math.prod(with_one[..., column] for column in _factors(x.shape[-1]))


@functools.cache
def _factors(size: int) -> np.ndarray:
    combinations = itertools.combinations_with_replacement(range(size + 1), _top_degree(size))
    return np.array(sorted(combinations, key=np.count_nonzero)).T
