"""The least-squares problem, and what is known about it at one point."""

import dataclasses
import functools

import numpy as np

from .predictions import Evaluation, Predictions

# An output that is fitted exactly would otherwise get an infinite weight.
_LEAST_NOISE = 1e-15
# On more numbers than this, BLAS starts threads, which then fight XLA's for the cores.
_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Problem:
    """Maximum likelihood under normal noise, whose sd is known for each measurement or unknown per output."""

    predictions: Predictions
    start: np.ndarray
    low: np.ndarray
    high: np.ndarray
    known_sd: np.ndarray  # NaN where it is to be estimated

    def mean_by_output(self, values: np.ndarray) -> np.ndarray:
        """For each measurement, the mean of `values` over its output."""
        output = self.predictions.output
        return (np.bincount(output, values) / self._counts)[output]

    @functools.cached_property
    def magnitude(self) -> np.ndarray:
        """For each measurement, the root mean square of its output."""
        rms = np.sqrt(self.mean_by_output(self.predictions.measured**2))
        return np.where(rms > 0, rms, 1.0)

    @functools.cached_property
    def estimated(self) -> np.ndarray:
        return np.isnan(self.known_sd)

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.predictions.output)


class Point:
    """The fit at one set of parameter values. `cost` is -2 log likelihood, or inf if the model failed."""

    def __init__(self, problem: Problem, x: np.ndarray, evaluation: Evaluation | None = None) -> None:
        self.problem, self.x = problem, x
        self.evaluation = evaluation or problem.predictions.at(x, problem.low, problem.high)
        self.fitted = self.evaluation.values
        error = problem.predictions.measured - self.fitted
        spread = np.sqrt(problem.mean_by_output(error**2) + (_LEAST_NOISE * problem.magnitude) ** 2)
        self.sd = np.where(problem.estimated, spread, problem.known_sd)
        self.residual = error / self.sd
        self.squares = self.residual @ self.residual
        cost = self.squares + 2 * np.log(self.sd / problem.magnitude)[problem.estimated].sum()
        self.cost = cost if np.isfinite(cost) else np.inf

    def with_noise(self, sd: np.ndarray) -> "Point":
        """The same point, were this the known noise."""
        return Point(dataclasses.replace(self.problem, known_sd=sd), self.x, self.evaluation)

    @property
    def jacobian(self) -> np.ndarray:
        """Of the fitted values, in units of the noise."""
        return self.evaluation.jacobian() / self.sd[:, None]

    @functools.cached_property
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """R and z such that a step d adds to the squared residual |z - R d|^2 - |z|^2."""
        triangle = _triangle(np.column_stack([self.jacobian, self.residual]))
        return triangle[:-1, :-1], triangle[:-1, -1]

    @functools.cached_property
    def influence(self) -> np.ndarray:
        """How far a unit change of each parameter moves the fit, in units of the noise."""
        return np.linalg.norm(self.linear[0], axis=0)

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self.cost) and np.isfinite(self.influence).all())

    @functools.cached_property
    def free(self) -> np.ndarray:
        """Which parameters are not pressed against a bound."""
        pull = self.linear[1] @ self.linear[0]
        return ~((self.x <= self.problem.low) & (pull <= 0) | (self.x >= self.problem.high) & (pull >= 0))

    @functools.cached_property
    def signal(self) -> float:
        """The length of the data, in units of the noise."""
        return float(np.linalg.norm(self.problem.magnitude / self.sd))

    @functools.cached_property
    def size(self) -> np.ndarray:
        """How large each parameter is: its value, or its start if that is larger.

        A start says nothing if it is 0, or more than it takes to change the outputs entirely.
        """
        start = np.abs(self.problem.start)
        limit = np.where(self.influence > 0, self.signal / self.influence, np.where(start > 0, start, 1.0))
        return np.maximum(np.abs(self.x), np.where(start > 0, np.minimum(start, limit), limit))


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """The square factor R of a QR decomposition, found block by block."""
    columns = matrix.shape[1]
    rows = max(min(_BLOCK // columns, len(matrix)), 2 * columns)
    while True:
        padded = np.vstack([matrix, np.zeros((-len(matrix) % rows, columns))])
        matrix = np.reshape(np.linalg.qr(padded.reshape(-1, rows, columns), mode="r"), (-1, columns))
        if len(matrix) == columns:
            return matrix
