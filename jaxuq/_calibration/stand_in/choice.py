"""Decides what the likelihood is computed on: the true model, the library's surrogate, or the user's."""

import dataclasses
import math
from typing import Any

import numpy as np

from ..._data.batches import check_outputs, make_batches, trace_for
from ..._runtime.errors import InputError
from ..._samplers.options import Options
from ..._surrogates.base import AbstractMethod, AbstractScatteredMethod, AbstractSurrogate
from ..exploration import complete, find_modes, propose, settle
from ..likelihood.evaluation import Likelihood
from ..problem.statement import Problem
from ..survey import Survey
from .cloud import MAX_SHIFT, Cloud, check, doubt_of, draw_cloud, shift_from_shared_grid, spread_out, widened
from .refinement import check_points, described, is_settled, polynomial_survey, shift_of, spline_survey, uniform_inputs
from .view import TIME_GRIDS, View

AUTOMATIC = "auto"
DEFAULT_MAX_RUNS = 2000
_RUNS_PER_CASE = 200
# With a smaller budget than this, sampling even a cheap model directly is likely to overrun it.
_AMPLE_RUNS = 1_000_000
_MAX_OUTSIDE = 0.1
_MAX_REFINEMENTS = 12


def true_likelihood(problem: Problem, max_runs: float) -> Likelihood:
    batches = make_batches(problem.observations, problem.model, problem.typical_arguments)
    functions = [trace_for(batch, problem.model, problem.typical_arguments) for batch in batches]
    return Likelihood(problem, batches, functions, max_runs)


def survey_problem(
    problem: Problem, surrogate: Any, max_runs: float, options: Options, *, only_screens: bool
) -> Survey:
    """The posterior, roughly, on whatever will stand for the model. `max_runs` is infinite if none was given."""
    if not (surrogate is None or surrogate is AUTOMATIC or isinstance(surrogate, AbstractMethod | AbstractSurrogate)):
        raise InputError(
            "surrogate must be a method such as uq.Projection(order=3), a fitted surrogate, or None for the true "
            f"model, not {surrogate!r}."
        )
    rng, is_black_box = np.random.default_rng([options.seed or 0, 0]), problem.model.is_black_box
    true = true_likelihood(problem, max_runs) if surrogate is None or not is_black_box else None
    affordable = true if not is_black_box and max_runs >= _AMPLE_RUNS else None
    if true and (surrogate is None or (surrogate is AUTOMATIC and affordable and not (true.has_loops and true.size))):
        return complete(find_modes(true, rng), options, rng)
    continuous = list(surrogate.inputs) if isinstance(surrogate, AbstractSurrogate) else None
    view = View(problem, rng, max_runs, continuous, TIME_GRIDS)
    while True:
        if surrogate is AUTOMATIC and affordable:
            survey = polynomial_survey(view, affordable, options, rng)
        else:
            survey = _in_few_runs(view, surrogate, affordable, options, rng, only_screens)
        is_on_grid = view.probes and survey.facts and not survey.trouble
        if (
            not is_on_grid
            or shift_from_shared_grid(view, draw_cloud(view, survey.likelihood, survey.guess.draws, rng)) <= MAX_SHIFT
        ):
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
        _require_same_problem(view, surrogate)
        if not only_screens and (survey := _on_fitted(view, surrogate, options, rng)):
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
    if surrogate is AUTOMATIC or (options.check and (reference.trouble or reference.fit.is_gross)):
        return reference
    return _against_reference(view, surrogate, reference, options, rng)


def _on_fitted(view: View, surrogate: AbstractSurrogate, options: Options, rng: np.random.Generator) -> Survey | None:
    """The survey on the user's surrogate if a quick check settles the matter, for better or worse."""
    far = np.array([-8.0, 8.0])
    region = view.coordinates({name: surrogate.inputs[name].from_normal(far) for name in view.inputs})
    stand_in = view.stand_in(surrogate, widened(region, 0.5), physical=True)
    survey = settle(find_modes(view.likelihood(stand_in), rng), options, rng)
    if not options.check:
        return described(survey, "the given surrogate", None)
    cloud = draw_cloud(view, survey.likelihood, survey.guess.draws, rng)
    if trouble := _outside_its_region(view, surrogate, cloud):
        return dataclasses.replace(described(survey, "the given surrogate", None), trouble=trouble)
    verdict = check(view, stand_in, cloud, check_points(view) + 2)
    if is_settled(survey, verdict) and surrogate.error < 0.03:
        return described(survey, "the given surrogate", shift_of(survey, verdict))
    return None


def _require_same_problem(view: View, surrogate: AbstractSurrogate) -> None:
    observations = view.problem.observations
    if odd := set(view.inputs) ^ set(surrogate.inputs):
        name = min(odd)
        lack = (
            "is an input of the surrogate, but has no prior or column"
            if name in surrogate.inputs
            else "has a prior, but is no input of the surrogate"
        )
        raise InputError(f"{name!r} {lack}.")
    if len(view.cases) > 1 or view.times is not None:
        raise InputError(
            "The data have conditions or times that differ from row to row and are no inputs of the surrogate. "
            "Give a method as surrogate=, or leave it out."
        )
    shapes = {k: v.shape[1:] for k, v in surrogate.predict_rows(view.arguments(view.prior_box)).items()}
    length = len(view.cases[0][observations.over]) if observations.over else 1
    try:
        check_outputs(shapes, observations.measured, observations.over, length, surrogate.record.bare)
    except InputError as error:
        raise InputError(f"The surrogate does not fit the data. {error}") from None


def _outside_its_region(view: View, surrogate: AbstractSurrogate, cloud: Cloud) -> str:
    for name, values in view.arguments(cloud.x).items():
        low, high = surrogate.inputs[name].from_normal(np.array([-5.0, 5.0]))
        if (share := np.mean((values < low) | (values > high))) > _MAX_OUTSIDE:
            return (
                f"{share:.0%} of the posterior of {name!r} lies outside {low:.6g} to {high:.6g}, where the surrogate "
                "was fitted. Fit it over a wider region, or leave surrogate= out"
            )
    return ""


def _against_reference(view: View, given: Any, reference: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """The survey on the user's surrogate or method, judged by how far its posterior is from a checked one."""
    cloud, is_fitted = (
        draw_cloud(view, reference.likelihood, reference.guess.draws, rng),
        isinstance(given, AbstractSurrogate),
    )
    box, name = cloud.box(view, 0.08), "the given surrogate" if is_fitted else type(given).__name__
    inputs = uniform_inputs(view, box)
    surrogate = given if is_fitted else given.fit(view, inputs, options.seed or 0)
    for _ in range(_MAX_REFINEMENTS):
        stand_in = view.stand_in(surrogate, widened(box, 0.5), strict=True, physical=is_fitted)
        likelihood = view.likelihood(stand_in).like(reference.likelihood)
        shift = _shift(reference, likelihood) if options.check else 0.0
        can_refine = isinstance(given, AbstractScatteredMethod) and hasattr(surrogate, "sd")
        if shift <= MAX_SHIFT or not can_refine or view.affordable < check_points(view):
            break
        chosen = spread_out(cloud.x, view.tried, check_points(view), doubt_of(surrogate, view, cloud.x))
        view.run(view.named(cloud.x[chosen]), allow_failures=True)
        near = np.all((view.x >= stand_in.low) & (view.x <= stand_in.high), axis=1)
        surrogate = given.fit_runs(inputs, view.named(view.x[near]), {k: v[near] for k, v in view.outputs.items()})
    survey = described(
        dataclasses.replace(reference, likelihood=likelihood, trouble=""), name, shift if options.check else None
    )
    trouble = _outside_its_region(view, given, cloud) if is_fitted else ""
    if shift > MAX_SHIFT:
        trouble = trouble or (
            f"the error of {name} moves the posterior by {'more than 1' if shift > 1 else f'{shift:.2g}'} sd "
            f"(limit {MAX_SHIFT}). Give it a higher order or more runs, or leave surrogate= out"
        )
    if trouble or survey.is_joint:
        return dataclasses.replace(survey, trouble=trouble)
    if not options.check:  # it may be far from the reference
        survey = dataclasses.replace(find_modes(likelihood, rng, survey.modes), facts=survey.facts)
    return propose(survey, options, rng) if reference.expansion or not options.check else survey


def _shift(reference: Survey, likelihood: Likelihood) -> float:
    """How far, in sds, the reference's means and sds move when its draws are reweighted to `likelihood`."""
    draws = reference.guess.draws[: int(np.clip(0.2 / (likelihood.seconds_per_node * likelihood.rule.runs), 48, 512))]
    change = likelihood(draws) - reference.likelihood(draws)
    weights = np.nan_to_num(np.exp(change - np.nanmax(change, initial=-np.inf)))
    if weights.sum() ** 2 < 0.3 * len(draws) * (weights @ weights) or not weights.any():
        return math.inf
    values = reference.likelihood.problem.parameters.reported(draws)
    standard, weights = (values - values.mean(axis=0)) / values.std(axis=0), weights / weights.sum()
    return float(max(np.abs(weights @ standard).max(), np.abs(np.sqrt(weights @ standard**2) - 1).max()))
