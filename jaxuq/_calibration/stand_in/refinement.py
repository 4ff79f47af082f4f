"""Surrogates that the library builds for itself, refined until the true model agrees where it matters."""

import dataclasses
import math
import types
from typing import Any

import numpy as np

from ..._distributions.closed_form import Uniform
from ..._runtime.errors import ModelError
from ..._runtime.parallel import meanwhile
from ..._samplers.options import Options
from ..._surrogates.base import AbstractSurrogate, Inputs
from ..._surrogates.chaos.projection import Projection
from ..._surrogates.spline import Spline, fit_spline
from ..exploration import complete, find_modes, no_start, settle
from ..likelihood.evaluation import Likelihood, OutOfRuns
from ..survey import Survey
from .cloud import MAX_SHIFT, Cloud, Verdict, check, draw_cloud, spread_out, widened
from .view import StandIn, View

MAX_SPLINE_RUNS = 700
_POLYNOMIAL_ORDERS = {1: 8, 2: 6, 3: 5, 4: 4, 5: 4}  # by the number of inputs
_MAX_POLYNOMIAL_CASES = 200
_CHEAP_CHECK_POINTS = 24
_LARGE_FLEET = 5000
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


def polynomial_survey(view: View, true: Likelihood, options: Options, rng: np.random.Generator) -> Survey:
    """The survey on polynomial chaos if that is accurate, and otherwise on the true model.

    This suits a model whose runs are cheap, though not cheap enough for every step of a chain.
    """
    order = _POLYNOMIAL_ORDERS.get(len(view.inputs)) if len(view.cases) <= _MAX_POLYNOMIAL_CASES else None
    rough = None
    if order is None:
        return settle(find_modes(true, rng), options, rng)
    with meanwhile(lambda: _compile_on_blank(view, order)):
        chaos = _project(view, order, view.prior_box)
    if chaos and _is_roughly_right(view, chaos, rng):
        stand_in = view.stand_in(chaos, widened(view.prior_box, _MARGIN))
        if not (rough := find_modes(view.likelihood(stand_in), rng)).fit.is_gross:
            rough, verdict = _completed_and_checked(view, stand_in, rough, options, rng)
            if is_settled(rough, verdict) and not rough.trouble:
                return described(rough, f"polynomial chaos of order {order}", shift_of(rough, verdict))
            rough = rough if verdict.is_covered and not rough.trouble else None
        else:  # The fit may lie beyond the polynomial's region. A spline follows it there in a few runs.
            rough = spline_survey(view, options, rng)
            if not rough.trouble:
                return rough
            rough = None
    # A local polynomial cannot show what lies outside its region, so something global must look first.
    on_true_model = None
    if rough is None:
        rough = on_true_model = find_modes(true, rng)
    if not rough.fit.is_gross:
        box = draw_cloud(view, rough.likelihood, rough.guess.draws, rng).box(view, 0.1)
        for raised in (order, order + 3):
            if not (chaos := _project(view, raised, box)):
                break
            stand_in = view.stand_in(chaos, widened(box, 2 * _MARGIN), strict=True)
            local = find_modes(view.likelihood(stand_in).like(rough.likelihood), rng, rough.modes)
            local, verdict = _completed_and_checked(view, stand_in, local, options, rng)
            if is_settled(local, verdict) and not local.trouble:
                return described(local, f"polynomial chaos of order {raised}", shift_of(local, verdict))
    return settle(on_true_model or find_modes(true, rng), options, rng)


def _project(view: Any, order: int, box: np.ndarray) -> AbstractSurrogate | None:
    try:
        return Projection(order).fit(view, uniform_inputs(view, box), 0)
    except ModelError:
        return None


def _compile_on_blank(view: View, order: int) -> None:
    """Compile the likelihood on an expansion of zeros, which has the shape of the one that is being fitted."""

    def zeros(points: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        shape = (len(points[view.inputs[0]]), view.slot_count)
        return {name: np.zeros(shape) for name in view.problem.observations.measured}

    model: Any = types.SimpleNamespace(run=zeros, runs=0)
    blank = Projection(order).fit(model, uniform_inputs(view, view.prior_box), 0)
    view.likelihood(view.stand_in(blank, view.prior_box)).subset()(np.zeros((1, len(view.problem.parameters.names))))


def _completed_and_checked(
    view: View, stand_in: StandIn, rough: Survey, options: Options, rng: np.random.Generator
) -> tuple[Survey, Verdict]:
    if rough.likelihood.unit_count > _LARGE_FLEET:  # completing is then too dear to spend on a surrogate that will fail
        verdict = check(view, stand_in, _cloud_of(view, rough, rng), _CHEAP_CHECK_POINTS)
        if not is_settled(rough, verdict):
            return rough, verdict
    survey = settle(rough, options, rng)
    return survey, check(view, stand_in, _cloud_of(view, survey, rng), _CHEAP_CHECK_POINTS)


def _cloud_of(view: View, survey: Survey, rng: np.random.Generator) -> Cloud:
    return draw_cloud(view, survey.likelihood, survey.guess.draws, rng)


def _is_roughly_right(view: View, chaos: AbstractSurrogate, rng: np.random.Generator) -> bool:
    points = view.named(view.within_priors(8 * len(view.inputs), rng))
    true, cheap = view.run(points, allow_failures=True), chaos.predict_rows(points)
    return all(np.abs(cheap[k] - v).max() <= _ROUGHLY_RIGHT * v.std(axis=0).max() for k, v in true.items())


def spline_survey(view: View, options: Options, rng: np.random.Generator) -> Survey:
    """The survey on a spline through as few runs as will do. Each check's runs refine the next spline."""
    _cover_priors(view, rng)
    cloud: Cloud | None = None
    verdict, failed_rounds, is_thorough, far_off = None, 0, False, None

    def passes(stand_in: StandIn, survey: Survey, cloud: Cloud) -> bool:
        nonlocal verdict, failed_rounds
        if len(view.x) > MAX_SPLINE_RUNS or failed_rounds > 3:
            raise OutOfRuns
        verdict = check(view, stand_in, cloud, int(max(min(check_points(view), view.affordable), 2)))
        failed_rounds += verdict.failed_share >= 0.02 and verdict.shift < 1
        return is_settled(survey, verdict)

    while True:
        stand_in = _spline_stand_in(view, cloud)
        survey = find_modes(view.likelihood(stand_in), rng, far_off)
        # While the data lie out of reach, the runs only follow the best fit outwards.
        cloud = _cloud_of(view, survey, rng)
        is_outside = np.mean((cloud.x < stand_in.low) | (cloud.x > stand_in.high)) > 0.1
        far_off = survey.modes[:1] if survey.fit.is_far_off and is_outside else None
        try:
            # The dear part of a survey waits until the spline has settled on the rough picture.
            if not is_thorough and not passes(stand_in, survey, cloud):
                continue
            if not _rivals_stay_beaten(view, stand_in, survey, rng):
                continue
            survey = settle(survey, options, rng)
            rough_cloud, cloud = cloud, _cloud_of(view, survey, rng)
            if (not is_thorough and rough_cloud.covers(cloud)) or passes(stand_in, survey, cloud):
                return described(survey, "spline", shift_of(survey, verdict) if verdict else None)
            is_thorough = True
            while not passes(_spline_stand_in(view, cloud), survey, cloud):
                pass
        except OutOfRuns:
            survey = survey if options.check else complete(survey, options, rng)
            return dataclasses.replace(described(survey, "spline", None), trouble=_gave_up(view, survey, verdict))


def _spline_stand_in(view: View, focus: Cloud | None) -> StandIn:
    return view.stand_in(_spline(view, focus), widened(np.stack([view.x.min(axis=0), view.x.max(axis=0)]), _MARGIN))


def _spline(view: View, focus: Cloud | None) -> Spline:
    return fit_spline(uniform_inputs(view, view.prior_box), view.x, view.outputs, focus.x if focus else None)


def _cover_priors(view: View, rng: np.random.Generator) -> None:
    """Spread runs over the priors until a spline has the model's overall shape, and so shows its modes."""
    size = len(view.inputs)
    most = max(min(16 * size + 16, view.affordable // 3), size + 2)
    count = int(min(max(2 * size + 3, math.comb(size + 2, 2) + 2 if size <= 6 else 0), most))
    while True:
        # Few candidates in many dimensions, or every run would end up in a corner.
        candidates = view.within_priors(max(3 * count, 400 if size <= 2 else 0), rng)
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
        beaten &= error < max(0.3, (math.sqrt(2 * max(survey.modes.heights[0] - rival.heights[0], 0)) - 4) / 3)
    return beaten


def _gave_up(view: View, survey: Survey, verdict: Verdict | None) -> str:
    if verdict is None:
        return f"the budget of {view.max_runs:,.0f} runs left none to check the surrogate. Raise max_runs="
    if verdict.failed_share >= 0.02:
        return (
            f"the model fails in about {verdict.failed_share:.0%} of the region where the posterior lies, and a "
            "surrogate cannot tell where. Narrow the priors to where it works, or pass surrogate=None"
        )
    remedy = "The model may have a jump or numerical noise there: tighten its tolerances, or pass surrogate=None"
    return (
        f"after {view.runs:,} model runs, the surrogate's error could still move a posterior mean by "
        f"{shift_of(survey, verdict):.2g} sd (limit {MAX_SHIFT}). "
        f"{remedy if len(view.x) > MAX_SPLINE_RUNS else 'Raise max_runs='}"
    )
