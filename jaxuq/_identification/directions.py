"""Splits parameter space into the directions that the data determine and those that they do not."""

import numpy as np

from .problem import Point

# A direction is undetermined when its standard error is this many times the size of its parameters,
_WEAK = 3.0
# or this many times, while their effects on the fit cancel to within this share.
_WEAK_IF_CANCELLING, _CANCELLING = 0.5, 3e-3
# Effects that cancel to within this share cannot be told from rounding, or from the error of differences.
_ROUNDING, _ROUNDING_OF_DIFFERENCES = 1e-12, 1e-7
# Nor can they from a solver's error, however clean the data.
_SOLVER_ERROR = 1e-5


class Directions:
    """The singular vectors of the Jacobian in the `chosen` parameters, each measured by its own size."""

    def __init__(self, point: Point, chosen: np.ndarray) -> None:
        predictions, (matrix, residual) = point.problem.predictions, point.linear
        matrix, influence, self.size = matrix[:, chosen], point.influence[chosen], point.size[chosen]
        left, self.values, self.vectors = np.linalg.svd(matrix * self.size, full_matrices=False)
        self.gains = (residual @ left) ** 2  # the fall in the squared residual that each promises
        # What a direction would do to the fit if its parameters' effects did not cancel.
        apart = np.linalg.norm(self.vectors * influence * self.size, axis=1)
        rounding = _ROUNDING_OF_DIFFERENCES if point.evaluation.by_differences else _ROUNDING
        self.null = self.values <= np.maximum(rounding * apart, 1e-15 * self.values.max(initial=0))
        noise = max(1.0, _SOLVER_ERROR * point.signal) if predictions.is_solved else 1.0
        cancelling = self.values < _CANCELLING * apart
        self.weak = self.null | (noise > self.values * np.where(cancelling, _WEAK_IF_CANCELLING, _WEAK))
        # One with next to no effect drifts far on noise, and so looks large. It is judged by its start.
        start = np.abs(point.problem.start)
        self._adrift = np.where(start > 0, np.maximum(10 * start, np.abs(point.x) / 3), np.inf)[chosen]
        self.sd = np.where(self.null, np.inf, noise / self.values)

    def spreads(self) -> np.ndarray:
        """A row for each direction that has an effect: the change that moves the fit by one noise sd."""
        return self.vectors[~self.null] * self.size / self.values[~self.null, None]

    def covariance(self) -> np.ndarray:
        """Of the parameters. One that takes part in a direction with no effect has infinite variance."""
        covariance = self.spreads().T @ self.spreads()
        lost = np.flatnonzero((np.abs(self.vectors[self.null]) > 1e-6).any(axis=0))
        covariance[lost], covariance[:, lost] = np.nan, np.nan
        covariance[lost, lost] = np.inf
        return covariance

    def undetermined(self) -> np.ndarray:
        """Which parameters the weak directions move by over 10% of their size, and more than the rest."""
        shares = np.where(np.abs(self.vectors) > 1e-6, np.abs(self.vectors) * self.sd[:, None], 0)
        weak, strong = (np.linalg.norm(shares[rows], axis=0) for rows in (self.weak, ~self.weak))
        return (weak > np.maximum(0.1, strong)) | (np.hypot(weak, strong) * self.size > self._adrift)

    def combinations(self) -> np.ndarray:
        """Changes that leave the fit as it is: a row for each weak direction, with few parameters in it."""
        rows = self.vectors[self.weak] * self.undetermined()
        for i in range(len(rows)):
            pivot = np.abs(rows[i]).argmax()
            row = rows[i] / (rows[i, pivot] or 1.0)
            rows -= rows[:, pivot, None] * row
            rows[i] = row
        return np.where(np.abs(rows) > 1e-4, rows, 0) * self.size
