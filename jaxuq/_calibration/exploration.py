"""Learns enough about a posterior to sample it well: its modes, a rule for the units, and a proposal."""

import dataclasses
import math

import numpy as np

from .._models.model import Model, describe_failures
from .._runtime.errors import InputError
from .._samplers.batched import runs_in_batches
from .._samplers.bend import MAX_BENT
from .._samplers.driver import GOOD_GUESS
from .._samplers.importance import Guess, adapt, bend, refit
from .._samplers.kernels.metropolis import Independence
from .._samplers.modes import MAX_DENSE, Modes, climb
from .._samplers.options import Options
from .fit_quality import judge_fit
from .likelihood.accuracy import TooManyPeaks, anchor, choose_rule
from .likelihood.evaluation import Likelihood
from .likelihood.expansion import expand
from .sampling import sample
from .survey import Survey

_MAX_ANCHORED_MODES = 4
_MAX_ROUGH_MODES = 10
_OUT_OF_THE_RACE = 50.0
_FIRST_WIDTH = 0.03  # of the prior's; narrow, so that a climber does not step over the peak that it is on
# Below this cost of one exact value, an expansion or a bend saves less than it takes to make.
_WORTH_SHAPING = 1e-6
# Above this one, carrying the units along repays the joint density's longer compile.
_WORTH_CARRYING = 3e-3


def find_modes(likelihood: Likelihood, rng: np.random.Generator, known: Modes | None = None) -> Survey:
    """Search from dispersed starts, and harder wherever there is a sign of more to find.

    Given `known` modes, only those are climbed again.
    """
    small, size = likelihood.subset(), len(likelihood.problem.parameters.names)
    seconds = small.seconds_per_node * (1 + 4 * (small.size + 1) * bool(small.size))
    # A model with a solver takes seconds to compile, beside which a longer search is not noticed.
    affordable = (0.3 if small.has_loops else 0.01) / seconds
    starts = int(
        np.clip(affordable / (12 * (size + 3) * (size + 4) / 2), 2 if size > 24 else 4 if small.size else 8, 48)
    )
    # Screening is for narrow basins, which an argument of the model can have, but not a population's parameter.
    screened = int(np.clip(affordable / 4, 8 * starts, 2048 if likelihood.problem.parameters.shared else 8 * starts))
    modes = known
    for attempt in range(4 if size <= MAX_DENSE else 1):
        before = modes
        points = known.centres if known else _starts(small, starts << attempt, screened << attempt, rng)
        scales = known.scales if known else np.tile(_FIRST_WIDTH * np.eye(size), (len(points), 1, 1))
        if before and not known:
            points, scales = np.vstack([before.centres, points]), np.vstack([before.scales, scales])
        modes = climb(small, points, scales, widest=1.0)
        if not len(modes):
            raise no_start(likelihood.problem.model)
        best = modes
        if small is not likelihood:
            # What is negligible on a sample of the units may yet win on all of them, so a few extra go along.
            close = modes.log_masses >= modes.log_masses[0] - _OUT_OF_THE_RACE
            best = modes[
                : max(len(modes.important()), 3 if likelihood.problem.model.is_black_box else min(close.sum(), 3))
            ]
            best = climb(likelihood, best.centres, best.scales, widest=1.0)
            if not len(best):
                raise no_start(likelihood.problem.model)
        fit = judge_fit(likelihood, best.centres[0])
        nothing_new = before is not None and _log_mass(modes) < _log_mass(before) + 0.02
        is_clear = len(modes) == 1 or (len(modes.important()) == 1 and modes.agreeing >= max(3, len(points) / 4))
        # Where units are far from bells, Laplace's approximation is jagged, and more starts only find more teeth.
        is_jagged = likelihood.size and len(modes.important()) > _MAX_ROUGH_MODES
        if (
            known
            or nothing_new
            or is_jagged
            or (is_clear and not fit.is_poor)
            or (fit.is_gross and (attempt or affordable < 100))
        ):
            break
    count = min(len(best.important()), _MAX_ROUGH_MODES if is_jagged and not known else len(best))
    best, rivals = best[:count], best[len(best.important()) :][:4]
    mixture = best.mixture()
    return Survey(likelihood, best, fit, Guess(mixture, mixture.sample(512, rng), 0.0, len(best) > 1), rivals)


def _log_mass(modes: Modes) -> float:
    return float(np.logaddexp.reduce(modes.log_masses))


def _starts(likelihood: Likelihood, count: int, screened: int, rng: np.random.Generator) -> np.ndarray:
    """The best of many draws from a widened prior, and as many again taken blindly from those that work."""
    size = len(likelihood.problem.parameters.names)
    for batch in (screened, 2048, 30_000):
        points = rng.standard_normal((batch, size)) * np.linspace(0, 1.6 if size < 4 else 1.1, batch)[:, None] ** 0.3
        values = likelihood(points)
        if len(usable := np.flatnonzero(np.isfinite(values))):
            best = usable[np.argsort(-values[usable])[: count // 2]]
            return points[np.union1d(best, rng.permutation(usable)[: count - len(best)])]
        if likelihood.seconds_per_node * batch > 3 or likelihood.problem.model.is_black_box:
            break
    raise no_start(likelihood.problem.model)


def no_start(model: Model) -> InputError:
    return InputError(
        "No feasible start was found: everywhere that was tried within the priors, the model fails, or gives NaN "
        "or an output that the noise cannot have (LogNoise needs a positive one, RelativeNoise one other than 0). "
        "Run the model at a typical point, and narrow the priors to where it works.\n"
        f"{describe_failures(model.failures)}".rstrip()
    )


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
        if survey.likelihood.peaks == 1 and survey.likelihood.rule.count <= 5**likelihood.size:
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
    likelihood, draws = survey.likelihood, survey.guess.draws
    count = int(np.clip(2e-5 / likelihood.seconds_per_node, draws.shape[1] + 2, 48))
    probes = draws[rng.permutation(len(draws))[: max(count, 4 * min(len(survey.modes), 8))]]
    for candidate in (likelihood, likelihood.without_anchors()) if likelihood.is_anchored else (likelihood,):
        if rule := choose_rule(candidate, probes):
            return dataclasses.replace(survey, likelihood=candidate.replace(rule=rule))
    weights = np.exp(survey.modes.log_masses - survey.modes.log_masses[0])
    if not likelihood.is_anchored or likelihood.peaks > len(weights[:_MAX_ANCHORED_MODES]) or weights[1:].sum() > 0.01:
        trouble = "the units' own values have several peaks, and no integral over them settles"
        return dataclasses.replace(survey, trouble=trouble)
    return dataclasses.replace(survey, is_joint=True)


def propose(survey: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """Expand the log posterior if that is accurate and pays, and fit a mixture to it."""
    likelihood, modes, size = survey.likelihood, survey.modes, survey.modes.centres.shape[1]
    expansion = None
    is_worth_shaping = len(modes) == 1 and likelihood.seconds_per_node * likelihood.rule.runs > _WORTH_SHAPING
    if is_worth_shaping:
        expansion = expand(likelihood, modes.centres[0], modes.scales[0], _tolerance_for(options), rng)
    is_plain = likelihood.size > 1 and likelihood.is_anchored and likelihood.peaks == len(modes) == 1
    is_dear = likelihood.rule.runs > 100 and likelihood.seconds_per_node * likelihood.rule.runs > _WORTH_CARRYING
    if is_plain and is_dear and not expansion and options.sampler is None:
        return dataclasses.replace(survey, is_joint=True)
    guess = survey.guess
    if expansion:
        guess = adapt(expansion, modes.mixture(), None, 256, rng)
    elif size <= MAX_DENSE:
        # Only the independence sampler on a CPU draws from a bend.
        may_bend = is_worth_shaping and size <= MAX_BENT and runs_in_batches(options.sampler or Independence())
        bent = bend(likelihood, modes.mixture(), survey.broad(), rng) if may_bend else None
        guess = bent or adapt(likelihood, modes.mixture(), survey.broad(), 600 + 150 * size + 30 * len(modes), rng)
    return dataclasses.replace(survey, guess=guess, expansion=expansion)


def settle(survey: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """The complete survey, with draws good enough to check a surrogate on."""
    return _with_pilot(complete(survey, options, rng), options, rng)


def _with_pilot(survey: Survey, options: Options, rng: np.random.Generator) -> Survey:
    """The survey with draws from short chains, where importance sampling could not be relied on for them."""
    if survey.guess.efficiency >= GOOD_GUESS or survey.is_joint or survey.trouble or survey.fit.is_gross:
        return survey
    run = sample(survey, Options(ess=300, seed=options.seed, check=False))
    draws = rng.permutation(run.positions.reshape(-1, run.positions.shape[-1]))[:2048]
    mixture = refit(survey.guess.mixture, draws, np.full(len(draws), 1 / len(draws)), rng)
    return dataclasses.replace(survey, guess=dataclasses.replace(survey.guess, mixture=mixture, draws=draws))
