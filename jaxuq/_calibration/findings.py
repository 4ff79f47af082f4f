"""Plain sentences about a posterior that is correct, and about why one is not."""

import numpy as np

from .fit_quality import GROSS_PRIOR_SDS, GROSS_SDS, WILD_SDS
from .likelihood.frames import MAX_SCORE
from .survey import Survey

_SHOWN_UNITS = 8
_CUT_SHARE = 0.01


def gross_misfit(survey: Survey) -> str:
    fit, problem = survey.fit, survey.likelihood.problem
    if fit.exact_columns:
        return f"the model fits {fit.exact_columns[0]!r} exactly, so its noise cannot be inferred. State an sd for it"
    if fit.is_far_off:
        cause = f"the best fit misses the typical measurement by {fit.typical:.3g} sds (limit {GROSS_SDS:g})"
    elif len(fit.wild):
        return (
            f"gross misfit: units {_listed(problem.observations.labels[fit.wild])} lie over {MAX_SCORE:g} sds out in "
            f"their population, or {WILD_SDS:g} in their noise. Correct or empty those cells, or use uq.StudentNoise"
        )
    else:
        name, score = problem.parameters.names[np.abs(fit.position).argmax()], np.abs(fit.position).max()
        cause = f"the data pull {name!r} {score:.3g} sds into the tail of its prior (limit {GROSS_PRIOR_SDS:g})"
    return f"gross misfit: {cause}. Check that the data are in the model's units, and then the noise and the priors"


def _listed(labels: np.ndarray) -> str:
    return ", ".join(map(str, labels[:_SHOWN_UNITS])) + (", ..." if len(labels) > _SHOWN_UNITS else "")


def of_posterior(survey: Survey, positions: np.ndarray, seed: int | None) -> list[str]:
    """`positions` are the chains' draws."""
    positions = positions.reshape(-1, positions.shape[-1])
    positions = positions[:: -(-len(positions) // 4000)]
    return (
        _about_unknowns(survey, positions)
        + _about_fit(survey)
        + _about_failures(survey, positions, np.random.default_rng(seed))
    )


def _about_unknowns(survey: Survey, positions: np.ndarray) -> list[str]:
    """`positions` are posterior draws of the normal scores, whose prior is N(0, 1)."""
    parameters, found = survey.likelihood.problem.parameters, []
    for name, prior, scores in zip(parameters.names, parameters.priors, positions.T, strict=True):
        low, middle, high = np.quantile(scores, [0.05, 0.5, 0.95])
        if high - low > 0.88 * 3.29 and abs(middle) < 0.25:
            found.append(f"The data did not inform {name}: its posterior is its prior.")
        elif abs(middle) > 0.67:
            edge = prior.support[int(middle > 0)]
            nearest, median = np.abs(prior.from_normal(np.array([high if middle > 0 else low, middle])) - edge)
            if np.isfinite(edge) and nearest <= 0.15 * median:  # the density does not fall towards the edge
                found.append(f"{name} is pressed against the edge of its prior at {edge:g}.")
            elif abs(middle) > 3.5:
                found.append(f"{name} lies {abs(middle):.1f} sds into the tail of its prior. Check that prior.")
    return found


def _about_fit(survey: Survey) -> list[str]:
    fit, labels, found = survey.fit, survey.likelihood.problem.observations.labels, []
    if fit.excess:
        found.append(
            f"Mild misfit: the data scatter {fit.excess:.2g} times as much as the noise and the model allow, so the "
            "intervals may be too narrow. Consider inferring the noise."
        )
    if count := len(fit.outliers):
        found.append(f"Outlying units ({count} of {len(labels)}): {_listed(labels[fit.outliers])}.")
    if labels.dtype.kind == "U":
        _, kinds, counts = np.unique(np.char.lower(labels), return_inverse=True, return_counts=True)
        if len(twins := labels[counts[kinds] > 1]):
            found.append(
                f"These labels differ only in letter case, and were taken as different units: {_listed(twins)}."
            )
    if len(survey.modes) > 1:
        found.append("The posterior has separate modes or a curved ridge: means and sds do not describe it well.")
    return found


def _about_failures(survey: Survey, positions: np.ndarray, rng: np.random.Generator) -> list[str]:
    """Whether the model failed, and whether that cut off part of the posterior."""
    likelihood = survey.likelihood
    if not (failures := likelihood.problem.model.failed_runs):
        return []
    cut = 0.0
    if likelihood.max_runs is not None and not likelihood.problem.model.is_black_box:
        # A step of about half an sd from a posterior draw lands in a failure only if failures border on it.
        starts, others = (positions[rng.integers(len(positions), size=256)] for _ in range(2))
        probes = starts + 0.3 * rng.standard_normal((256, 1)) * (others - starts)
        cut = max(np.isnan(likelihood.replace(max_runs=np.inf)(probes)).mean(), np.mean(survey.fit.lost_share))
    counted = f"{failures:,} model runs failed and were counted as rejections"
    if cut > _CUT_SHARE:
        return [f"{counted}. Failures cut off part of the posterior: it is the posterior given that the model runs."]
    return [f"{counted}. They lie away from the posterior."]
