"""Surrogates that the library builds for itself, refined until the true model agrees where it matters."""

import dataclasses
import math

import numpy as np

from ..._distributions.closed_form import Uniform
from ..._runtime.errors import ModelError
from ..._samplers.options import Options
from ..._surrogates.base import Inputs
from ..._surrogates.chaos.projection import Projection
from ..._surrogates.spline import Spline, fit_spline
from ..exploration import Survey, complete, find_modes, no_start, pilot
from ..likelihood.evaluation import OutOfRuns
from .cloud import MAX_SHIFT, Cloud, Verdict, check, draw_cloud, spread_out, widened
from .view import StandIn, View

MAX_SPLINE_RUNS = 700
_POLYNOMIAL_ORDERS = {1: 8, 2: 6, 3: 5, 4: 4, 5: 4}  # by the number of inputs
_CHEAP_CHECK_POINTS = 24
# A surrogate this accurate over the priors, relative to the outputs' spread, is trusted to show every mode.
_ROUGHLY_RIGHT = 0.03
_MARGIN = 0.25


def uniform_inputs(view: View, box: np.ndarray) -> Inputs:
    return {name: Uniform(np.asarray(low), np.asarray(high)) for name, (low, high) in view.named(box).items()}


def check_points(view: View) -> int:
    return max(3, len(view.inputs) + 2, len(view.x) // 6)


def is_settled(survey: Survey, verdict: Verdict) -> bool:
    """Whether the surrogate is good enough for the answer, or for the finding that there is none."""
    if survey.fit.is_far_off:
        return verdict.is_covered and verdict.error < 0.1 * survey.fit.typical
    return verdict.is_covered and shift_of(survey, verdict) <= MAX_SHIFT


def shift_of(survey: Survey, verdict: Verdict) -> float:
    return verdict.shift * max(survey.fit.excess, 1)


def described(survey: Survey, name: str, shift: float | None) -> Survey:
    return dataclasses.replace(survey, facts={"surrogate": name, "surrogate_shift": shift})


def polynomial_survey(
    view: View, options: Options, rng: np.random.Generator, around: Survey | None
) -> Survey | None:
    """The survey on polynomial chaos, over the priors or `around` an earlier survey. None if that is too coarse.

    This suits a model whose runs are cheap, though not cheap enough for every step of a chain.
    """
    if (order := _POLYNOMIAL_ORDERS.get(len(view.inputs))) is None or len(view.cases) > 200:
        return None
    box = (
        draw_cloud(view, around.likelihood, around.guess.draws, rng).box(view, 0.1)
        if around
        else view.prior_box
    )
    for raised in (0, 3) if around else (0,):
        try:
            chaos = Projection(order + raised).fit(view, uniform_inputs(view, box), 0)  # type: ignore[arg-type]
        except ModelError:
            return None
        if not around and not _is_roughly_right(view, chaos, rng):
            return None
        stand_in = view.stand_in(chaos, widened(box, _MARGIN), strict=bool(around))
        likelihood = view.likelihood(stand_in)
        survey = (
            find_modes(likelihood.like(around.likelihood), rng, around.modes)
            if around
            else find_modes(likelihood, rng)
        )
        if survey.fit.is_gross:
            return None
        survey = pilot(complete(survey, options, rng), options, rng)
        verdict = check(
            view, stand_in, draw_cloud(view, survey.likelihood, survey.guess.draws, rng), _CHEAP_CHECK_POINTS
        )
        if is_settled(survey, verdict) and not verdict.failed_share and not survey.trouble:
            return described(survey, f"polynomial chaos of order {order + raised}", shift_of(survey, verdict))
    return None


def _is_roughly_right(view: View, chaos: object, rng: np.random.Generator) -> bool:
    points = view.named(rng.uniform(*view.prior_box, (8 * len(view.inputs), len(view.inputs))))
    true, cheap = view.run(points, allow_failures=True), chaos.predict_rows(points)  # type: ignore[attr-defined]
    return all(np.abs(cheap[k] - v).max() <= _ROUGHLY_RIGHT * v.std(axis=0).max() for k, v in true.items())


def spline_survey(view: View, options: Options, rng: np.random.Generator) -> Survey:
    """The survey on a spline through as few runs as will do. Each check's runs refine the next spline."""
    _cover_priors(view, rng)
    cloud: Cloud | None = None
    is_thorough, failed_rounds, verdict = False, 0, None
    while True:
        stand_in = view.stand_in(
            _spline(view, cloud), widened(np.stack([view.x.min(0), view.x.max(0)]), _MARGIN)
        )
        survey = find_modes(view.likelihood(stand_in), rng)
        survey = pilot(complete(survey, options, rng), options, rng) if is_thorough else survey
        cloud = draw_cloud(view, survey.likelihood, survey.guess.draws, rng)
        try:
            if len(view.x) > MAX_SPLINE_RUNS or failed_rounds > 3:
                raise OutOfRuns
            verdict = check(view, stand_in, cloud, int(max(min(check_points(view), view.affordable), 2)))
            failed_rounds += verdict.failed_share >= 0.02 and verdict.shift < 1
            if not is_settled(survey, verdict) or not _rivals_stay_beaten(view, stand_in, survey, rng):
                continue
        except OutOfRuns:
            survey = survey if is_thorough or options.check else complete(survey, options, rng)
            return dataclasses.replace(
                described(survey, "spline", None), trouble=_gave_up(view, survey, verdict)
            )
        if not is_thorough:  # the dear part of a survey waits until the spline has nearly settled
            is_thorough, survey = True, pilot(complete(survey, options, rng), options, rng)
            if not cloud.covers(wider := draw_cloud(view, survey.likelihood, survey.guess.draws, rng)):
                cloud = wider
                continue
        return described(survey, "spline", shift_of(survey, verdict))


def _spline(view: View, focus: Cloud | None) -> Spline:
    return fit_spline(uniform_inputs(view, view.prior_box), view.x, view.outputs, focus and focus.x)


def _cover_priors(view: View, rng: np.random.Generator) -> None:
    """Spread runs over the priors until a spline has the model's overall shape, and so shows its modes."""
    size = len(view.inputs)
    most = max(min(16 * size + 16, view.affordable // 3), size + 2)
    count = int(min(max(2 * size + 3, math.comb(size + 2, 2) + 2 if size <= 6 else 0), most))
    while True:
        # Few candidates in many dimensions, or every run would end up in a corner.
        candidates = rng.uniform(*view.prior_box, (max(3 * count, 400 if size <= 2 else 0), size))
        candidates[0] = view.prior_box.mean(axis=0)
        try:
            view.run(view.named(candidates[spread_out(candidates, view.tried, count)]), allow_failures=True)
        except ModelError:  # not one run has worked yet
            if len(view.tried) + view.problem.model.failed_runs > 8 * most or view.affordable < count:
                raise
            continue
        if len(view.x) < size + 2:
            if len(view.tried) > 300 + 8 * most:
                raise no_start(view.problem.model)
        elif len(view.x) >= most or _spline(view, None).relative_error < _ROUGHLY_RIGHT:
            return
        count = int(max(min(len(view.tried) // 2, most - len(view.x)), 2))


def _rivals_stay_beaten(view: View, stand_in: StandIn, survey: Survey, rng: np.random.Generator) -> bool:
    """Whether each peak that lost on the surrogate lost by far more than the surrogate's error there."""
    beaten = True
    for index in range(len(survey.rivals)):
        rival = survey.rivals[[index]]
        cloud = draw_cloud(view, survey.likelihood, rival.mixture().widened(0.3).sample(64, rng), rng)
        error = check(view, stand_in, cloud, 1 + bool(survey.likelihood.size)).shift
        beaten &= error < max(
            0.3, (math.sqrt(2 * max(survey.modes.heights[0] - rival.heights[0], 0)) - 4) / 3
        )
    return beaten


def _gave_up(view: View, survey: Survey, verdict: Verdict | None) -> str:
    if verdict is None:
        return f"the budget of {view.max_runs:,.0f} runs left none to check the surrogate. Raise max_runs="
    if verdict.failed_share >= 0.02:
        return (
            f"the model fails in about {verdict.failed_share:.0%} of the region where the posterior lies, and a "
            "surrogate cannot tell where. Narrow the priors to where it works, or pass surrogate=None"
        )
    remedy = (
        "The model may have a jump or numerical noise there: tighten its tolerances, or pass surrogate=None"
    )
    return (
        f"after {view.runs:,} model runs, the surrogate's error could still move a posterior mean by "
        f"{shift_of(survey, verdict):.2g} sd (limit {MAX_SHIFT}). "
        f"{remedy if len(view.x) > MAX_SPLINE_RUNS else 'Raise max_runs='}"
    )
