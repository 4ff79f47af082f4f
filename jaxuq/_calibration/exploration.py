"""From a posterior's modes to all that its chains need: a rule for the units, and a proposal."""

import dataclasses
import math

import numpy as np

from .._samplers.importance import GOOD_GUESS, NEARLY_NORMAL, adapt, fit_guess
from .._samplers.modes import MAX_DENSE
from .._samplers.options import Options
from .._samplers.refit import refit
from .likelihood.accuracy import Probes, choose_rule
from .likelihood.expansion import expand
from .likelihood.peaks import TooManyPeaks, anchor
from .sampling import sample
from .search import find_modes
from .survey import Survey

_MAX_ANCHORED_MODES = 4
# Below this cost of one exact value, an expansion saves less than it takes to make.
_WORTH_EXPANDING = 1e-6
# Above this one, carrying the units along repays the joint density's longer compile.
_WORTH_CARRYING = 3e-3


def _tolerance_for(options: Options) -> float:
    """How far, in posterior sds, an expansion may move a mean: less than the Monte Carlo error."""
    size = options.ess or (options.draws or 0) * (options.chains or 16)
    return float(np.clip(0.7 / math.sqrt(size), 0.002, 0.02))


def complete(survey: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """Make the units' integrals accurate where the posterior lies, and fit a proposal to it."""
    if survey.fit.is_gross and options.check:
        return survey
    if not survey.likelihood.size:
        return propose(survey, options, rng)
    rough = survey.likelihood
    for _ in range(3):
        try:
            likelihood = anchor(rough, survey.modes.centres[:_MAX_ANCHORED_MODES], rng)
        except TooManyPeaks:
            likelihood = rough.without_anchors()
        survey = _with_rule(dataclasses.replace(survey, likelihood=likelihood), rng)
        if survey.is_joint or survey.trouble:
            return survey
        if survey.likelihood.units_are_bells:
            break
        # Laplace's approximation, on which the modes were found, is poor here. They may lie elsewhere.
        before = survey.modes
        survey = find_modes(survey.likelihood, rng, before)
        shift = np.linalg.solve(survey.modes.scales[0], survey.modes.centres[0] - before.centres[0])
        if shift @ shift < 1:
            break
    survey = propose(survey, options, rng)
    if survey.expansion or survey.is_joint:
        return survey
    # The posterior is not the bell on which the rule was checked, so check it again where the draws are.
    checked, rule = _with_rule(survey, rng), survey.likelihood.rule
    is_confirmed = (
        rule.trend is None and checked.likelihood.rule.runs <= rule.runs and checked.likelihood.rule.trend is None
    )
    return survey if is_confirmed and not (checked.is_joint or checked.trouble) else checked


def _with_rule(survey: Survey, rng: np.random.Generator) -> Survey:
    likelihood = survey.likelihood
    count = max(min(int(2e-5 / likelihood.seconds_per_node), 48), 4 * min(len(survey.modes), 8))
    probes = Probes.of(survey.guess.draws, count, rng)
    for candidate in (likelihood, likelihood.without_anchors()) if likelihood.is_anchored else (likelihood,):
        if rule := choose_rule(candidate, probes):
            return dataclasses.replace(survey, likelihood=candidate.replace(rule=rule))
    weights = np.exp(survey.modes.log_masses - survey.modes.log_masses[0])
    if not likelihood.is_anchored or likelihood.peaks > len(weights[:_MAX_ANCHORED_MODES]) or weights[1:].sum() > 0.01:
        trouble = "the units' own values have several peaks, and no integral over them settles"
        return dataclasses.replace(survey, trouble=trouble)
    return dataclasses.replace(survey, is_joint=True)


def propose(survey: Survey, options: Options, rng: np.random.Generator, *, may_expand: bool = True) -> Survey:
    """Expand the log posterior if that is accurate and pays, and fit a proposal to it."""
    likelihood, modes, size = survey.likelihood, survey.modes, survey.modes.centres.shape[1]
    seconds = likelihood.seconds_per_node * likelihood.rule.runs
    if may_expand and len(modes) == 1 and seconds > _WORTH_EXPANDING:
        expansion = expand(likelihood, modes.centres[0], modes.scales[0], _tolerance_for(options), rng)
        if expansion:
            guess = adapt(expansion, modes.mixture(), None, 256, rng, rounds=1)
            if guess.efficiency < NEARLY_NORMAL:
                guess = fit_guess(expansion, modes.mixture(), None, options.sampler, rng)
            if expansion.holds_at(guess.draws, likelihood):
                return dataclasses.replace(survey, guess=guess, expansion=expansion)
    survey = dataclasses.replace(survey, expansion=None)
    is_plain = likelihood.size > 1 and likelihood.is_anchored and likelihood.peaks == len(modes) == 1
    if is_plain and likelihood.rule.runs > 100 and seconds > _WORTH_CARRYING and options.sampler is None:
        return dataclasses.replace(survey, is_joint=True)
    if size > MAX_DENSE:
        return survey
    return dataclasses.replace(
        survey, guess=fit_guess(likelihood, modes.mixture(), survey.broad(), options.sampler, rng)
    )


def settle(survey: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """The complete survey, with draws good enough to check a surrogate on."""
    return _with_pilot(complete(survey, options, rng), options, rng)


def _with_pilot(survey: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """The survey with draws from short chains, where importance sampling could not be relied on for them."""
    if survey.guess.efficiency >= GOOD_GUESS or survey.is_joint or survey.trouble or survey.fit.is_gross:
        return survey
    run = sample(survey, Options(ess=300, seed=options.seed, check=False))
    draws = rng.permutation(run.positions.reshape(-1, run.positions.shape[-1]))[:2048]
    mixture = refit(survey.guess.mixture, draws, rng)
    return dataclasses.replace(survey, guess=dataclasses.replace(survey.guess, mixture=mixture, draws=draws))
