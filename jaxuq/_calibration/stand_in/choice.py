"""Decides what the likelihood is computed on: the true model, the library's surrogate, or the user's."""

import dataclasses
import math
from typing import Any

import numpy as np

from ..._data.batches import make_batches, trace_for
from ..._runtime.errors import InputError
from ..._samplers.options import Options
from ..._surrogates.base import AbstractMethod, AbstractSurrogate
from ..exploration import complete
from ..likelihood.evaluation import Likelihood
from ..problem.statement import Problem
from ..search import find_modes
from ..survey import Survey
from .by_polynomial import polynomial_survey
from .by_spline import spline_survey
from .cloud import MAX_SHIFT, shift_from_shared_grid
from .given import against_reference, on_fitted, require_same_problem
from .judging import cloud_of
from .view import TIME_GRIDS, View

AUTOMATIC = "auto"
DEFAULT_MAX_RUNS = 2000
_RUNS_PER_CASE = 200
# With a smaller budget than this, sampling even a cheap model directly is likely to overrun it.
_AMPLE_RUNS = 1_000_000


def true_likelihood(problem: Problem, max_runs: float) -> Likelihood:
    plausible = problem.prior_arguments(64, np.random.default_rng(0)) if problem.observations.over else {}
    batches = make_batches(problem.observations, problem.model, plausible)
    functions = [trace_for(batch, problem.model, problem.typical_arguments) for batch in batches]
    return Likelihood(problem, batches, functions, max_runs)


def survey_problem(
    problem: Problem, surrogate: Any, max_runs: float, options: Options, *, only_screens: bool
) -> Survey:
    """The posterior, roughly, on whatever will stand for the model. `max_runs` is infinite if none was given."""
    is_automatic = isinstance(surrogate, str) and surrogate == AUTOMATIC
    if not (surrogate is None or is_automatic or isinstance(surrogate, AbstractMethod | AbstractSurrogate)):
        raise InputError(
            "surrogate must be a method such as uq.Projection(order=3), a fitted surrogate, or None for the true "
            f"model, not {surrogate!r}."
        )
    rng, is_black_box = np.random.default_rng([options.seed, 0]), problem.model.is_black_box
    if surrogate is None:
        return complete(find_modes(true_likelihood(problem, max_runs), rng), options, rng)
    affordable = true_likelihood(problem, max_runs) if not is_black_box and max_runs >= _AMPLE_RUNS else None
    if is_automatic and affordable and not (affordable.has_loops and affordable.size):
        return complete(find_modes(affordable, rng), options, rng)
    continuous = list(surrogate.inputs) if isinstance(surrogate, AbstractSurrogate) else None
    view = View(problem, rng, max_runs, continuous, TIME_GRIDS)
    while True:
        if is_automatic and affordable:
            survey = polynomial_survey(view, affordable, options, rng)
        else:
            survey = _in_few_runs(view, surrogate, affordable, options, rng, only_screens)
        if survey.trouble and view.continuous and continuous is None and view.can_list_conditions:
            continuous = []  # the model is too sharp along a condition, so run it at each of its values instead
            view = View(problem, rng, max_runs, continuous, TIME_GRIDS)
            continue
        is_on_grid = view.probes and survey.facts and not survey.trouble
        if not is_on_grid or shift_from_shared_grid(view, cloud_of(view, survey, rng)) <= MAX_SHIFT:
            return survey
        view = View(problem, rng, max_runs, continuous, view.finer_grids)


def _in_few_runs(
    view: View,
    surrogate: Any,
    affordable: Likelihood | None,
    options: Options,
    rng: np.random.Generator,
    only_screens: bool,
) -> Survey:
    """The survey on the library's spline, or on the user's surrogate. `affordable` is the true model, if it is."""
    max_runs = view.max_runs
    if isinstance(surrogate, AbstractSurrogate):
        require_same_problem(view, surrogate)
        if not only_screens and (survey := on_fitted(view, surrogate, options, rng)):
            return survey
    if only_screens:
        options = dataclasses.replace(options, ess=None, draws=500, check=False)
    if max_runs == math.inf:
        view.max_runs = view.runs + max(DEFAULT_MAX_RUNS, _RUNS_PER_CASE * len(view.cases))
    reference, view.max_runs = spline_survey(view, options, rng), max_runs
    if only_screens:
        reference = dataclasses.replace(reference, trouble="")
    if reference.trouble and affordable:
        reference = complete(find_modes(affordable, rng), options, rng)
    if isinstance(surrogate, str) or (options.check and (reference.trouble or reference.fit.is_gross)):
        return reference
    return against_reference(view, surrogate, reference, options, rng)
