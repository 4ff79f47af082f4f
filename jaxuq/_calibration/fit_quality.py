"""How well the best fit explains the data."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.special

from .likelihood.evaluation import SEARCH_ITERATIONS, Likelihood
from .likelihood.frames import MAX_SCORE
from .likelihood.rules import gauss_hermite

# Gross misfit: the median unit is this many sds off, and the squared misfits add up to more than chance could
# give; or the data pull an unknown this many sds into the tail of its prior.
GROSS_SDS = 5.0
_GROSS_TOTAL = 400.0
GROSS_PRIOR_SDS = 15.0
WILD_SDS = 1000.0
_MILD_SDS = 1.2


@dataclass
class Fit:
    """Misfits are in sds of what the noise and the population's spread together allow."""

    position: np.ndarray
    squares: np.ndarray  # each unit's sum of squared misfits: about chi-square, with `counts` degrees
    counts: np.ndarray
    lost_share: np.ndarray
    scores: np.ndarray  # each unit's furthest, in sds of its population
    exact_columns: list[str]  # fitted to rounding, with an unknown noise

    @functools.cached_property
    def typical(self) -> float:
        """The median unit's misfit, scaled to be about 1 for a right model."""
        medians = self.counts * (1 - 2 / (9 * self.counts)) ** 3  # of the chi-square, by Wilson and Hilferty
        return float(np.sqrt(np.median(self.squares / medians)))

    @functools.cached_property
    def outliers(self) -> np.ndarray:
        """Units that even the misfit of the rest cannot account for, worst first."""
        chance = scipy.special.chdtrc(self.counts, self.squares / max(self.typical, 1) ** 2)
        found = np.flatnonzero(chance < 0.005 / len(chance)) if len(chance) > 2 else np.zeros(0, int)
        return found[np.argsort(-self.squares[found] / self.counts[found])]

    @functools.cached_property
    def excess(self) -> float:
        """The root-mean-square misfit without the outliers, if it is surely too large; otherwise 0."""
        squares, count = (np.delete(array, self.outliers).sum() for array in (self.squares, self.counts))
        is_sure = scipy.special.chdtrc(count, squares) < 1e-3 and squares > _MILD_SDS**2 * count
        return float(np.sqrt(squares / count)) if is_sure else 0.0

    @property
    def wild(self) -> np.ndarray:
        """Units too far out to be measurements of this population, such as a logger's -9999."""
        return np.flatnonzero((self.squares > WILD_SDS**2 * self.counts) | (self.scores > 0.99 * MAX_SCORE))

    @property
    def is_far_off(self) -> bool:
        return bool(self.squares.sum() > _GROSS_TOTAL and self.typical > GROSS_SDS)

    @property
    def is_gross(self) -> bool:
        return (
            self.is_far_off
            or bool(len(self.wild) or self.exact_columns)
            or bool(np.abs(self.position).max() > GROSS_PRIOR_SDS)
        )

    @property
    def is_poor(self) -> bool:
        return bool(self.squares.sum() > 2 * self.counts.sum() + 10 or np.abs(self.position).max() > 4)


def judge_fit(likelihood: Likelihood, position: np.ndarray) -> Fit:
    observations, details = likelihood.problem.observations, likelihood.details(position[None])
    misfit = details.misfit[0]
    if likelihood.size and likelihood.rule.iterations < SEARCH_ITERATIONS:  # it is known only after a climb
        misfit = (
            likelihood.replace(rule=gauss_hermite(likelihood.size, 1, SEARCH_ITERATIONS))
            .details(position[None])
            .misfit[0]
        )
    counts = np.bincount(observations.unit, sum(~np.isnan(v) * 1.0 for v in observations.measured.values()))
    parameters = likelihood.problem.parameters
    values, exact = parameters.values(position), []
    for sensor in parameters.sensors:
        if sensor.names()["sd"] in parameters.names:
            measured = observations.measured[sensor.column]
            residuals = sensor.noise(values, {}).residual(measured, np.outer([1, 1 + 1e-12], measured))
            if np.nanmax(np.ptp(residuals, axis=0)) > 1:  # the twelfth digit would show
                exact.append(sensor.column)
    return Fit(
        position, misfit, counts, details.lost_share[0], np.abs(details.centres[0]).max(axis=1, initial=0), exact
    )
