"""One Gaussian process, conditioned on its runs: predictions, their spread, and the best runs to add."""

from typing import NamedTuple

import numpy as np

from ..._runtime.arrays import Array, namespace
from .estimation import Form, estimate
from .kernel import Kernel
from .likelihood import solve

_MOST_ESTIMATING_COLUMNS = 32
# A fitted kernel suits its own runs better than it does new points. Counting its parameters repays most of
# that; this factor on the sd, chosen on the test functions, repays the rest.
_MARGIN = 1.35


class Process(NamedTuple):
    """Columns of output that share a kernel. Runs of zero weight pad it, so that refits keep shapes."""

    kernel: Kernel
    nugget: Array
    runs: Array  # (inputs, runs), in the unit cube
    weights: Array  # (runs, columns)
    trend: Array  # (columns,)
    scale: Array  # (columns,): the sd of the process
    whitener: Array
    ones: Array
    inflation: Array  # of the sd, for having estimated the kernel
    freedom: Array  # of the Student-t predictions
    left_out: Array  # (runs, columns): each value less its prediction from the other runs
    spreads: Array  # (columns,): the sd of the runs' values

    def mean(self, correlations: Array) -> Array:
        """The prediction at points that have these correlations with the runs."""
        return self.trend + correlations @ self.weights

    def t_scale(self, correlations: Array) -> Array:
        """The scale of the Student-t distribution of a new run there."""
        xp = namespace(self, correlations)
        white, unexplained_trend = self._whiten(correlations)
        share = xp.maximum(1 - (white**2).sum(axis=-1) + unexplained_trend**2, 0)
        return xp.sqrt(self.inflation**2 * share + self.nugget)[..., None] * self.scale

    def sd(self, correlations: Array) -> Array:
        """The sd of that distribution. With under four runs it has none, and that of four is used."""
        freedom = namespace(self, correlations).maximum(self.freedom, 3)
        return self.t_scale(correlations) * (freedom / (freedom - 2)) ** 0.5

    def squared_error(self, sample: np.ndarray) -> float:
        """The mean squared error, summed over columns: by leave-one-out, or as predicted if that is more.

        Leaving one out says nothing of the part of `sample` that lies far from every run.
        """
        crossed = self.inflation**2 * (self.left_out**2).sum() / (self.freedom + 1)
        predicted = (self.t_scale(self.kernel.matrix(sample, self.runs)) ** 2).mean(axis=0).sum()
        return float(max(crossed, predicted))

    def relative_left_out(self) -> float:
        """The size of the leave-one-out residuals, each column's over its own sd."""
        return float(np.mean((self.left_out / np.where(self.spreads > 0, self.spreads, 1)) ** 2))

    def rough_covariance(self, points: np.ndarray) -> np.ndarray:
        """What the runs would leave of the correlation between these points, if the kernel were all Matern.

        A smoother kernel believes that two close runs tell it about the whole range, and so clusters them.
        """
        kernel, runs = (
            self.kernel._replace(roughness=np.ones(len(self.runs))),
            self.runs[:, : int(self.freedom) + 1].T,
        )
        rough = condition(kernel, self.nugget, runs, runs[:, :1])
        white, unexplained_trend = rough._whiten(kernel.matrix(points, rough.runs))
        prior = kernel.matrix(points, points.T)
        return prior - white @ white.T + np.outer(unexplained_trend, unexplained_trend)

    def _whiten(self, correlations: Array) -> tuple[Array, Array]:
        white = correlations @ self.whitener.T
        return white, (1 - white @ self.ones) / (self.ones @ self.ones) ** 0.5


def fit_process(form: Form, points: np.ndarray, values: np.ndarray) -> Process:
    """Estimate a kernel from runs in the unit cube, of shape (n, k), and values of shape (n, columns)."""
    centred, _, spreads = _centre(values)
    varying = np.flatnonzero(spreads)
    chosen = varying[:: max(1, -(-len(varying) // _MOST_ESTIMATING_COLUMNS))]
    mode = estimate(form, points, centred[:, chosen])
    return condition(*mode.layout.unpack(mode.theta), points, values, mode.spent)


def condition(kernel: Kernel, nugget: float, points: np.ndarray, values: np.ndarray, spent: float = 0.0) -> Process:
    """The process with this kernel through these runs. `spent` counts the parameters fitted to them."""
    n = len(points)
    centred, centres, spreads = _centre(values)
    while not np.isfinite((solved := solve(kernel, nugget, points)).log_determinant) and nugget < 1:
        nugget = max(4 * nugget, 1e-15)  # at the edge of what can be factorised, rounding decides
    trend, residuals = solved.whiten(centred)
    weights = solved.whitener.T @ residuals
    left_out = weights / np.diagonal(solved.precision())[:, None]
    optimism = n / (n - min(spent, 0.7 * n))  # as in generalised cross-validation
    padding = (0, _bucket(n) - n)
    return Process(
        kernel=Kernel(*(None if part is None else np.asarray(part) for part in kernel)),
        nugget=np.asarray(nugget),
        runs=np.pad(np.ascontiguousarray(points.T), ((0, 0), padding), mode="edge"),
        weights=np.pad(np.ascontiguousarray(weights) * spreads, (padding, (0, 0))),
        trend=centres + trend * spreads,
        scale=spreads * np.sqrt((residuals**2).sum(axis=0) / (n - 1)),
        whitener=np.pad(np.ascontiguousarray(solved.whitener), padding),
        ones=np.pad(solved.ones, padding),
        inflation=np.asarray(_MARGIN * optimism if spent else 1.0),
        freedom=np.asarray(n - 1.0),
        left_out=np.pad(left_out * spreads, (padding, (0, 0))),
        spreads=spreads,
    )


def most_informative(processes: list[Process], candidates: np.ndarray, count: int) -> list[int]:
    """The candidates whose runs, one after another, most lower the relative variance at all candidates."""
    covariances = [process.rough_covariance(candidates) for process in processes]
    importances = [np.mean((p.scale / np.where(p.spreads > 0, p.spreads, 1)) ** 2) + 1e-300 for p in processes]
    chosen: list[int] = []
    for _ in range(count):
        variances = [np.abs(np.diagonal(c)) + p.nugget for c, p in zip(covariances, processes, strict=True)]
        gains = np.array([np.einsum("ij,ij->i", c, c) for c in covariances]) / variances
        gain = importances @ gains
        gain[chosen] = -1
        chosen.append(best := int(np.argmax(gain)))
        for covariance, variance in zip(covariances, variances, strict=True):
            # Rounding can leave a covariance larger than its variances allow, and the update would grow it.
            limit = np.sqrt(variance)
            column = np.clip(covariance[best] / limit[best], -limit, limit)
            covariance -= np.outer(column, column)
    return chosen


def _centre(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardised columns, their means and their sds. A column that varies only by rounding has sd 0."""
    size = np.abs(values).max(axis=0) + 1e-300
    centres = values[0] + (values - values[0]).mean(axis=0)
    spreads = ((values - centres) / size).std(axis=0)
    spreads = np.where(spreads > 1e-15, spreads * size, 0)
    return (values - centres) / np.where(spreads > 0, spreads, np.inf), centres, spreads


def _bucket(n: int) -> int:
    return max(16, 1 << (n - 1).bit_length()) if n <= 128 else -(-n // 64) * 64
