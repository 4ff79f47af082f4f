"""Tunes a sampler, and the coordinates that it works in, from what all chains see together."""

import math

import numpy as np

from .ensemble import Ensemble
from .mixture import invert, transform

_ROUNDS = 32
_WINDOW_ENDS = (6, 12, 22)


def warm_up(ensemble: Ensemble, steps: int, *, reshape: bool, max_evaluations: float) -> None:
    """Run and discard about `steps` steps. With `reshape`, learn the density's covariance on the way."""
    per_round = math.ceil(steps / _ROUNDS)
    thin = math.ceil(per_round / min(ensemble.capacity, 16))
    window, age = [], 0
    for done in range(1, _ROUNDS + 1):
        if ensemble.affordable(max_evaluations - ensemble.target.evaluations, per_round) < 2:
            return
        chunk = ensemble.advance(math.ceil(per_round / thin), thin, is_warmup=True)
        age += 1
        ensemble.tuning = ensemble.sampler.tune(ensemble.tuning, chunk.info, age**-0.6)
        window.append(chunk.draws[:256])
        if reshape and done in _WINDOW_ENDS:
            learn_shape(ensemble, np.concatenate(window[len(window) // 3 :], axis=1))
            window, age = [], 0


def learn_shape(ensemble: Ensemble, draws: np.ndarray) -> None:
    """Move the ensemble's coordinates towards the mean and covariance of draws shaped (chain, draw, value)."""
    kept, is_diagonal = ensemble.kept, ensemble.scale.ndim == 1
    centre, scale = ensemble.centre.copy(), ensemble.scale.copy()
    seen = transform(invert(scale[:kept]), draws - centre[:kept]).reshape(-1, kept)
    centre[:kept] = draws.mean(axis=(0, 1))
    spreads = np.clip(seen.std(axis=0), 0.03, None)
    if is_diagonal:
        scale[:kept] *= spreads
    else:
        standard = (seen - seen.mean(axis=0)) / spreads
        trust = len(seen) / (len(seen) + 5 * kept)
        correlation = trust * standard.T @ standard / len(seen) + (1 - trust) * np.eye(kept)
        scale = scale @ (spreads[:, None] * np.linalg.cholesky(correlation))
    ensemble.centre, ensemble.scale = centre, scale
