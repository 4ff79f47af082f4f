"""`uq.check_priors`."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._runtime.errors import whole_number
from ..problem.statement import possible_positions, state_problem
from ..stand_in.choice import true_likelihood
from .predictive import compare
from .samples import replicate

if TYPE_CHECKING:
    import pandas as pd


def check_priors(
    model: Any,
    data: Any,
    priors: Mapping[str, Any],
    noise: Mapping[str, Any],
    *,
    unit: str | None = None,
    over: str | None = None,
    columns: Mapping[str, str] | None = None,
    correlated: Sequence[str] = (),
    draws: int = 200,
    seed: int = 0,
) -> "pd.DataFrame":
    """The measured columns' mean, sd and extremes, beside those of data sets simulated from the priors.

    It takes the arguments of `calibrate`, and runs the true model on the whole table `draws` times.
    """
    problem = state_problem(model, data, priors, noise, correlated, columns=columns, unit=unit, over=over)
    rng = np.random.default_rng(seed)
    positions = possible_positions(problem.parameters, whole_number("draws", draws), rng)
    return compare(problem.observations.measured, *replicate(true_likelihood(problem, math.inf), positions, rng))
