"""The independence sampler without a program of its own.

Its proposals do not depend on the chain, so they can all be evaluated at once by the program that the search
has already compiled. On a CPU that saves seconds of compiling, which is most of a small problem's wait.
"""

import numpy as np

from .._runtime.parallel import across_hosts, on_cpu
from .base import AbstractSampler
from .bend import Bend
from .kernels.metropolis import Independence
from .mixture import Mixture
from .target import Target
from .weights import finite

_BATCH = 2**14  # stays in cache


def runs_in_batches(sampler: AbstractSampler) -> bool:
    return type(sampler) is Independence and on_cpu()


def advance_independently(
    target: Target, proposal: Mixture | Bend, positions: np.ndarray, draws: int, thin: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The chains' last positions, and their draws and acceptance rates shaped (chain, draw, ...)."""
    chains, kept, rates = len(positions), [], []
    per_batch = max(_BATCH // (chains * thin), 1)
    for done in range(0, draws, per_batch):
        steps = min(per_batch, draws - done) * thin
        points = np.vstack([positions, proposal.sample(chains * steps, rng)])
        log_weights = finite(across_hosts(target.for_chains, points) - proposal(points))
        current, weights = log_weights[:chains], log_weights[chains:].reshape(chains, steps)
        accepted = _accept(current, weights, weights + rng.standard_exponential(weights.shape))
        # Column 0 is where each chain starts, and column i its i-th proposal.
        held = np.maximum.accumulate(accepted * np.arange(1, steps + 1), axis=1)[:, thin - 1 :: thin]
        rows = np.where(held, chains + np.arange(chains)[:, None] * steps + held - 1, np.arange(chains)[:, None])
        kept.append(points.take(rows, axis=0))
        rates.append(accepted.reshape(chains, -1, thin).mean(axis=2))
        positions = kept[-1][:, -1]
    return {"positions": positions, "draws": np.hstack(kept), "acceptance_rate": np.hstack(rates)}


def _accept(current: np.ndarray, weights: np.ndarray, bids: np.ndarray) -> np.ndarray:
    """Metropolis-Hastings: a proposal wins if its log weight, less the log of a uniform, beats the one held."""
    accepted = []
    for held, own_weights, own_bids in zip(current.tolist(), weights.tolist(), bids.tolist(), strict=True):
        for weight, bid in zip(own_weights, own_bids, strict=True):
            if wins := bid > held:
                held = weight
            accepted.append(wins)
    return np.frombuffer(bytes(accepted), bool).reshape(weights.shape)
