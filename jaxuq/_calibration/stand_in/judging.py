"""What every way of making a surrogate shares: where it is checked, and when it is good enough."""

import dataclasses

import numpy as np

from ..._distributions.closed_form import Uniform
from ..._surrogates.base import Inputs
from ..survey import Survey
from .cloud import MAX_SHIFT, Cloud, Verdict, draw_cloud
from .view import View

# A surrogate this accurate over the priors, relative to the outputs' spread, is trusted to show every mode.
ROUGHLY_RIGHT = 0.03
# How far past its runs a surrogate is followed, as a share of their extent.
MARGIN = 0.25


def uniform_inputs(view: View, box: np.ndarray) -> Inputs:
    return {name: Uniform(np.asarray(low), np.asarray(high)) for name, (low, high) in view.named(box).items()}


def runs_per_check(view: View) -> int:
    return max(3, len(view.inputs) + 2, len(view.x) // 6)


def is_settled(survey: Survey, verdict: Verdict) -> bool:
    """Whether the surrogate is good enough for the answer, or for the finding that there is none."""
    if survey.fit.is_far_off:
        return verdict.is_covered and verdict.error < 0.1 * survey.fit.typical
    if len(survey.fit.wild):
        return verdict.is_covered
    return verdict.is_covered and shift_of(survey, verdict) <= MAX_SHIFT


def shift_of(survey: Survey, verdict: Verdict) -> float:
    return verdict.shift * max(survey.fit.excess, 1)


def described(survey: Survey, name: str, shift: float | None) -> Survey:
    return dataclasses.replace(survey, facts={"surrogate": name, "surrogate_shift": shift})


def cloud_of(view: View, survey: Survey, rng: np.random.Generator) -> Cloud:
    return draw_cloud(view, survey.likelihood, survey.guess.draws, rng)
