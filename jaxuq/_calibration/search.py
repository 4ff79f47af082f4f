"""Finds the modes of a posterior."""

import numpy as np

from .._models.model import Model, describe_failures
from .._runtime.errors import InputError
from .._samplers.importance import Guess
from .._samplers.modes import MAX_DENSE, Modes, climb
from .fit_quality import judge_fit
from .likelihood.evaluation import Likelihood
from .survey import Survey

_MAX_ROUGH_MODES = 10
_OUT_OF_THE_RACE = 50.0
_FIRST_WIDTH = 0.03  # of the prior's; narrow, so that a climber does not step over the peak that it is on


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
    screened = int(np.clip(affordable / 4, 8 * starts, 2048)) if likelihood.problem.parameters.shared else 8 * starts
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
