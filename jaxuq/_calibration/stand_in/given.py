"""A surrogate or a method that the user chose: given its region, and judged against the true model."""

import dataclasses
import math
from typing import Any

import numpy as np

from ..._data.batches import check_outputs
from ..._runtime.errors import InputError
from ..._samplers.options import Options
from ..._samplers.weights import effective_count, finite, normalised
from ..._surrogates.base import AbstractScatteredMethod, AbstractSurrogate
from ..exploration import propose, settle
from ..likelihood.evaluation import Likelihood
from ..search import find_modes
from ..survey import Survey
from .cloud import MAX_SHIFT, Cloud, check, doubt_of, furthest_rows, widened
from .judging import cloud_of, described, is_settled, runs_per_check, shift_of, uniform_inputs
from .view import View

_MAX_OUTSIDE = 0.1
_MAX_REFINEMENTS = 12


def on_fitted(view: View, surrogate: AbstractSurrogate, options: Options, rng: np.random.Generator) -> Survey | None:
    """The survey on the user's surrogate if a quick check settles the matter, for better or worse."""
    far = np.array([-8.0, 8.0])
    region = view.coordinates({name: surrogate.inputs[name].from_normal(far) for name in view.inputs})
    stand_in = view.stand_in(surrogate, widened(region, 0.5), physical=True)
    survey = settle(find_modes(view.likelihood(stand_in), rng), options, rng)
    if not options.check:
        return described(survey, "the given surrogate", None)
    cloud = cloud_of(view, survey, rng)
    if trouble := _outside_its_region(view, surrogate, cloud):
        return dataclasses.replace(described(survey, "the given surrogate", None), trouble=trouble)
    verdict = check(view, stand_in, cloud, runs_per_check(view) + 2)
    if is_settled(survey, verdict) and surrogate.error < 0.03:
        return described(survey, "the given surrogate", shift_of(survey, verdict))
    return None


def require_same_problem(view: View, surrogate: AbstractSurrogate) -> None:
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


def against_reference(view: View, given: Any, reference: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """The survey on the user's surrogate or method, judged by how far its posterior is from a checked one."""
    cloud, is_fitted = (cloud_of(view, reference, rng), isinstance(given, AbstractSurrogate))
    box, name = cloud.box(view, 0.08), "the given surrogate" if is_fitted else type(given).__name__
    inputs = uniform_inputs(view, box)
    surrogate = given if is_fitted else given.fit(view, inputs, options.seed)
    for _ in range(_MAX_REFINEMENTS):
        stand_in = view.stand_in(surrogate, widened(box, 0.5), strict=True, physical=is_fitted)
        likelihood = view.likelihood(stand_in).like(reference.likelihood)
        shift = _shift(reference, likelihood) if options.check else 0.0
        can_refine = isinstance(given, AbstractScatteredMethod) and hasattr(surrogate, "sd")
        if shift <= MAX_SHIFT or not can_refine or view.affordable < runs_per_check(view):
            break
        chosen = furthest_rows(cloud.x, view.tried, runs_per_check(view), doubt_of(surrogate, view, cloud.x))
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
    change = finite(likelihood(draws) - reference.likelihood(draws))
    if not effective_count(change) >= 0.3 * len(draws):
        return math.inf
    values = reference.likelihood.problem.parameters.reported(draws)
    standard, weights = (values - values.mean(axis=0)) / values.std(axis=0), normalised(change)
    return float(max(np.abs(weights @ standard).max(), np.abs(np.sqrt(weights @ standard**2) - 1).max()))
