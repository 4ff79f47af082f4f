"""Polynomial chaos in the place of a JAX model that is quick, but too slow for every step of a chain."""

import types
from typing import Any

import numpy as np

from ..._runtime.errors import ModelError
from ..._runtime.parallel import meanwhile
from ..._samplers.options import Options
from ..._surrogates.base import AbstractSurrogate
from ..._surrogates.chaos.projection import Projection
from ..exploration import settle
from ..likelihood.evaluation import Likelihood
from ..search import find_modes
from ..survey import Survey
from .by_spline import spline_survey
from .cloud import Verdict, check, widened
from .judging import MARGIN, ROUGHLY_RIGHT, cloud_of, described, is_settled, shift_of, uniform_inputs
from .view import StandIn, View

_POLYNOMIAL_ORDERS = {1: 8, 2: 6, 3: 5, 4: 4, 5: 4}  # by the number of inputs
_MAX_POLYNOMIAL_CASES = 200
_CHEAP_CHECK_POINTS = 24
_LARGE_FLEET = 5000


def polynomial_survey(view: View, true: Likelihood, options: Options, rng: np.random.Generator) -> Survey:
    """The survey on polynomial chaos if that is accurate, and otherwise on the true model."""
    order = _POLYNOMIAL_ORDERS.get(len(view.inputs)) if len(view.cases) <= _MAX_POLYNOMIAL_CASES else None
    rough = None
    if order is None:
        return settle(find_modes(true, rng), options, rng)
    with meanwhile(lambda: _compile_on_blank(view, order)):
        chaos = _project(view, order, view.prior_box)
    if chaos and _is_roughly_right(view, chaos, rng):
        stand_in = view.stand_in(chaos, widened(view.prior_box, MARGIN))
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
        box = cloud_of(view, rough, rng).box(view, 0.1)
        for raised in (order, order + 3):
            if not (chaos := _project(view, raised, box)):
                break
            stand_in = view.stand_in(chaos, widened(box, 2 * MARGIN), strict=True)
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
        verdict = check(view, stand_in, cloud_of(view, rough, rng), _CHEAP_CHECK_POINTS)
        if not is_settled(rough, verdict):
            return rough, verdict
    survey = settle(rough, options, rng)
    return survey, check(view, stand_in, cloud_of(view, survey, rng), _CHEAP_CHECK_POINTS)


def _is_roughly_right(view: View, chaos: AbstractSurrogate, rng: np.random.Generator) -> bool:
    points = view.named(view.within_priors(8 * len(view.inputs), rng))
    true, cheap = view.run(points, allow_failures=True), chaos.predict_rows(points)
    return all(np.abs(cheap[k] - v).max() <= ROUGHLY_RIGHT * v.std(axis=0).max() for k, v in true.items())
