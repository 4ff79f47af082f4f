"""Hands a surveyed posterior to the samplers, and counts the model runs that they spend."""

import dataclasses
import math

import numpy as np

from .._samplers.driver import draw
from .._samplers.importance import Guess
from .._samplers.loop import Run
from .._samplers.mixture import Mixture, log_volume
from .._samplers.options import Options
from .._samplers.target import Target
from .likelihood.densities import Joint
from .likelihood.evaluation import Likelihood
from .survey import Survey

# Chains gain from running side by side only where one alone is too small to fill the vector registers.
_LOCKSTEP_SECONDS = 3e-7


def joint_density(survey: Survey) -> Joint:
    likelihood, centre, scale = survey.likelihood, survey.modes.centres[0], survey.modes.scales[0]
    return Joint(likelihood.problem.traceable, likelihood.groups, centre, scale, np.asarray(log_volume(scale)))


def sample(survey: Survey, options: Options, exact: Likelihood | None = None) -> Run:
    """Run the chains. With `exact`, the surveyed density only screens proposals for that one."""
    if survey.is_joint:
        return _sample_jointly(dataclasses.replace(survey, likelihood=exact or survey.likelihood), options)
    likelihood = exact or survey.likelihood
    problem = likelihood.problem
    if survey.expansion and not exact:
        target, runs_each = Target(survey.expansion, True, survey.expansion), 0
    else:
        lockstep = likelihood.is_simulator or likelihood.seconds_per_node < _LOCKSTEP_SECONDS
        screen = (survey.expansion or survey.likelihood.density()) if exact else None
        target = Target(likelihood.density(), lockstep, likelihood, screen)
        runs_each = likelihood.runs_per_prediction * likelihood.rule.runs * likelihood.peaks
    target.signature, limit = problem.signature, _affordable(likelihood, runs_each)
    run = draw(target, survey.guess, options, problem.parameters.reported, broad=survey.broad(), max_evaluations=limit)
    likelihood.count_runs(target.compiled * runs_each, target.failures)
    return run


def _sample_jointly(survey: Survey, options: Options) -> Run:
    likelihood, joint = survey.likelihood, joint_density(survey)
    problem, size, runs_each = likelihood.problem, joint.dimension, likelihood.runs_per_prediction
    target = Target(joint, lockstep=False, signature=lambda probes: problem.signature(joint.shared(probes)))
    starts = 0.5 * np.random.default_rng(options.seed).standard_normal((16, size))
    starts = np.where(np.isfinite(target(starts))[:, None], starts, 0.0)
    run = draw(
        target,
        Guess(Mixture([1.0], [np.zeros(size)], [np.ones(size)]), starts),
        options,
        lambda coordinates: problem.parameters.reported(joint.shared(coordinates)),
        kept=len(joint.centre),
        max_evaluations=_affordable(likelihood, runs_each),
    )
    likelihood.count_runs(target.evaluations * runs_each, target.failures)
    return dataclasses.replace(run, positions=joint.shared(run.positions))


def _affordable(likelihood: Likelihood, runs_each: int) -> float:
    """How many evaluations of the density the run budget has room for."""
    if likelihood.max_runs is None or not runs_each:
        return math.inf
    return (likelihood.max_runs - likelihood.problem.model.runs) / runs_each
