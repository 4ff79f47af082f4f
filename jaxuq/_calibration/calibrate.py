"""`uq.calibrate`."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._models.model import stopped_compiled_code
from .._posterior.posterior import refusal
from .._runtime.errors import ModelError, UnreliableResult, whole_number
from .._runtime.parallel import one_blas_thread
from .._samplers.base import AbstractSampler
from .._samplers.kernels.delayed import DelayedAcceptance
from .._samplers.loop import Run
from .._samplers.options import Options
from . import findings
from .exploration import propose
from .likelihood.evaluation import OutOfRuns
from .problem.statement import Problem, state_problem
from .result.result import CalibrationResult
from .sampling import sample
from .stand_in.choice import AUTOMATIC, survey_problem, true_likelihood
from .survey import Survey


def calibrate(
    model: Any,
    data: Any,
    priors: Mapping[str, Any],
    noise: Mapping[str, Any],
    *,
    unit: str | None = None,
    over: str | None = None,
    columns: Mapping[str, str] | None = None,
    correlated: Sequence[str] = (),
    surrogate: Any = AUTOMATIC,
    max_runs: int | None = None,
    sampler: AbstractSampler | None = None,
    ess: int | None = None,
    draws: int | None = None,
    chains: int | None = None,
    thin: int = 1,
    seed: int | None = 0,
    checkpoint: str | os.PathLike | None = None,
    check: bool = True,
) -> CalibrationResult:
    """What the measurements say about a model's parameters, or about their spread across units.

    Args:
        model: A function of named arguments that returns a dict of outputs, or a `BlackBox`.
        data: A path, a DataFrame or a dict of columns. A column named like an argument is a known condition.
        priors: For each unknown argument, a distribution (one value for all units) or a `Population`.
        noise: For each measured column: a known sd, a column of sds, the prior of an unknown sd, or a noise model.
        unit: The column that says which unit a row belongs to. Without it and `over`, each row is a unit.
        over: The argument along which a series runs. The model gets it as an array, once for each unit.
        columns: The header for each name, where they differ.
        correlated: Populations whose correlations are inferred too.
        surrogate: A method as for `fit`, a fitted surrogate, or None for the true model. Left out, the library
            chooses, checks and refines.
        max_runs: The most runs of the true model to spend. Left out, a surrogate of a `BlackBox` gets 2,000.
        sampler: Left out, the library chooses.
        ess: The effective sample size to reach for every parameter; 2,000 when left out.
        draws: A fixed number of draws for each chain, in place of `ess`.
        chains: Left out, a number that suits the sampler and the devices.
        thin: Steps for each draw that is kept.
        seed: Fixes the result. None takes a fresh one.
        checkpoint: A file that keeps finished draws, and from which the same call resumes.
        check: False never refuses a result, and marks it as unchecked.

    Raises:
        InputError: For a bad argument or bad data, before sampling starts.
        UnreliableResult: If the result fails a check. Its `result` holds the work done.
        ModelError: If the model raises an error.
    """
    options = Options(sampler, ess, draws, chains, thin, seed, checkpoint, check)
    budget = math.inf if max_runs is None else whole_number("max_runs", max_runs)
    problem = state_problem(model, data, priors, noise, correlated, columns=columns, unit=unit, over=over)
    try:
        # The search goes to extremes on purpose. A simulator that runs in this process keeps its threads.
        with np.errstate(all="ignore"), contextlib.nullcontext() if problem.model.is_black_box else one_blas_thread():
            return _solve(problem, surrogate, budget, options)
    except OutOfRuns:
        raise UnreliableResult(
            f"max_runs={max_runs} is too few: it ended after {problem.model.runs:,} runs, before there was a "
            "checked posterior. Raise it."
        ) from None
    except Exception as error:
        if not stopped_compiled_code(error):
            raise
        raise _model_error(problem, error) from None


def _solve(problem: Problem, surrogate: Any, budget: float, options: Options) -> CalibrationResult:
    is_delayed = isinstance(options.sampler, DelayedAcceptance)
    # Under delayed acceptance a poor surrogate costs speed and not accuracy, so it is no reason to refuse.
    survey = survey_problem(problem, surrogate, budget, options, only_screens=is_delayed)
    if options.check and (trouble := survey.trouble or (survey.fit.is_gross and findings.gross_misfit(survey))):
        rough = CalibrationResult.of_survey(survey, _without_chains(survey, trouble), options, [])
        raise UnreliableResult(f"The posterior cannot be trusted: {trouble}.", rough)
    run = sample(survey, options, true_likelihood(problem, budget).like(survey.likelihood) if is_delayed else None)
    draws = run.positions.reshape(-1, run.positions.shape[-1])
    if survey.expansion and not is_delayed and not survey.expansion.holds_at(draws, survey.likelihood):
        # The checkpoint holds the draws that are being thrown away.
        survey = propose(survey, options, np.random.default_rng([options.seed, 3]), may_expand=False)
        run = sample(survey, dataclasses.replace(options, checkpoint=None))
    found = findings.of_posterior(survey, run.positions, options.seed) if options.check and not run.trouble else []
    result = CalibrationResult.of_survey(survey, run, options, found)
    if options.check and run.trouble:
        raise refusal(result, run)
    return result


def _without_chains(survey: Survey, trouble: str) -> Run:
    """The survey's rough draws, which show where the search ended."""
    positions, unknown = survey.guess.draws[None], np.full(survey.guess.draws.shape[1], np.nan)
    values = survey.likelihood.problem.parameters.reported(positions)
    return Run(positions, values, {}, "a rough approximation", unknown, unknown, trouble)


def _model_error(problem: Problem, error: Exception) -> BaseException:
    """Compiled code does not say at which inputs it stopped, so look for some at which the model raises."""
    if problem.model.interrupted:
        return problem.model.interrupted
    observations, rng = problem.observations, np.random.default_rng(0)
    for reach in (1.0, 2.0, 4.0):
        rows = rng.integers(len(observations.unit), size=512)
        points = problem.points_at(problem.prior_arguments(len(rows), rng, reach), rows)
        try:
            problem.model.run(points, allow_failures=True)
        except ModelError as explained:
            return explained
    return error
