"""Points for measuring a surrogate's error at runs that its fit did not use."""

import numpy as np

from .._distributions.copula import Joint, normal_scores
from .sampling import widen

MOST_CHECKS = 200


def check_count(dimension: int, runs: int) -> int:
    """How many runs put the measured error within a small factor of the true one."""
    return max(min(6 * dimension, 30), min(runs // 10, MOST_CHECKS))


def check_points(inputs: Joint, count: int, random: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A Latin hypercube and its weights. It leans to the edges and the tails, where the error gathers."""
    strata = random.permuted(np.tile(np.arange(count), (len(inputs), 1)), axis=1).T
    design = (strata + random.uniform(0.2, 0.8, strata.shape)) / count
    scores, weights = widen(normal_scores(design), 1 + 0.5 / np.sqrt(len(inputs)))
    return inputs.from_normal(scores), weights
