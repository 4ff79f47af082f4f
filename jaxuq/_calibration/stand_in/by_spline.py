"""A spline in the place of a slow model, refined until the true model agrees where it matters."""

import dataclasses
import itertools
import math

import numpy as np

from ..._runtime.errors import ModelError
from ..._samplers.options import Options
from ..._surrogates.spline import Spline, fit_spline
from ..exploration import complete, settle
from ..likelihood.evaluation import OutOfRuns
from ..search import find_modes, no_start
from ..survey import Survey
from .cloud import MAX_SHIFT, Cloud, Verdict, check, draw_cloud, furthest_rows, widened
from .judging import MARGIN, ROUGHLY_RIGHT, cloud_of, described, is_settled, runs_per_check, shift_of, uniform_inputs
from .view import StandIn, View

MAX_SPLINE_RUNS = 700
_FOLLOWED_MODES = 8


def spline_survey(view: View, options: Options, rng: np.random.Generator) -> Survey:
    """The survey on a spline through as few runs as will do. Each check's runs refine the next spline."""
    _cover_priors(view, rng)
    checks, cloud, known, is_thorough = _Checks(view), None, None, False
    for done in itertools.count(1):
        stand_in = _spline_stand_in(view, cloud)
        survey = find_modes(view.likelihood(stand_in), rng, known)
        cloud, searched_widely = cloud_of(view, survey, rng), known is None
        # Later rounds mostly follow the modes that they have, and so do those whose data lie out of reach.
        is_outside = np.mean((cloud.x < stand_in.low) | (cloud.x > stand_in.high)) > 0
        follows = (survey.fit.is_gross and is_outside) or (done > 2 and done.bit_count() > 1)
        known = survey.modes[:_FOLLOWED_MODES] if follows else None
        try:
            # The dear part of a survey waits until the spline has settled on the rough picture.
            if not is_thorough and not checks.passes(stand_in, survey, cloud):
                continue
            known = None
            if not (searched_widely or survey.fit.is_gross) or not _rivals_stay_beaten(view, stand_in, survey, rng):
                continue
            survey = settle(survey, options, rng)
            rough_cloud, cloud = cloud, cloud_of(view, survey, rng)
            if (not is_thorough and rough_cloud.covers(cloud)) or checks.passes(stand_in, survey, cloud):
                break
            is_thorough = True
            while not checks.passes(_spline_stand_in(view, cloud), survey, cloud):
                pass
        except OutOfRuns:
            survey = survey if options.check else complete(survey, options, rng)
            return dataclasses.replace(described(survey, "spline", None), trouble=_gave_up(view, survey, checks.last))
    return described(survey, "spline", checks.shift)


class _Checks:
    """Checks one spline after another, and raises `OutOfRuns` once more would be in vain."""

    def __init__(self, view: View) -> None:
        self._view, self._failed_rounds = view, 0
        self.last: Verdict | None = None
        self.shift = math.inf

    def passes(self, stand_in: StandIn, survey: Survey, cloud: Cloud) -> bool:
        view = self._view
        if len(view.x) > MAX_SPLINE_RUNS or self._failed_rounds > 3:
            raise OutOfRuns
        self.last = check(view, stand_in, cloud, int(max(min(runs_per_check(view), view.affordable), 2)))
        self._failed_rounds += self.last.failed_share >= 0.02 and self.last.shift < 1
        self.shift = shift_of(survey, self.last)
        return is_settled(survey, self.last)


def _spline_stand_in(view: View, focus: Cloud | None) -> StandIn:
    return view.stand_in(_spline(view, focus), widened(np.stack([view.x.min(axis=0), view.x.max(axis=0)]), MARGIN))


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
            view.run(view.named(candidates[furthest_rows(candidates, view.tried, count)]), allow_failures=True)
        except ModelError:  # not one run has worked yet
            if len(view.tried) + view.problem.model.failed_runs > 8 * most or view.affordable < count:
                raise
            continue
        if len(view.x) < size + 2:
            if len(view.tried) > 300 + 8 * most:
                raise no_start(view.problem.model)
        elif len(view.x) >= most or _spline(view, None).relative_error < ROUGHLY_RIGHT:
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
