"""Looks for tails that a proposal leaves out, and patches it there.

The independence sampler's own diagnostics cannot do that: its chains look best when they have not yet been to
such a tail.
"""

from typing import TypeVar

import numpy as np
import scipy.special

from .bend import Bend
from .mixture import Mixture
from .target import Evaluate
from .weights import finite, normalised

Proposal = TypeVar("Proposal", Mixture, Bend)

# Weights: where a patch starts to help; and over the efficiency, where to start looking and what must not be found.
_WORTH_PATCHING, _SUSPECT, _HEAVY = 2.0, 2.5, 7.0
PATCHES, SCOUTING_SHARE = 24, 0.6
_MAX_ROUNDS, _CLEAN_ROUNDS = 10, 3
_HARMLESS_MASS, _SCATTERED_MASS = 0.003, 0.03
_MAX_PATCHED = 12  # dimensions; in more, a few patches cover nothing


class Pool:
    """Every round of evaluations so far, as one importance sample."""

    points: np.ndarray

    def __init__(self, evaluate: Evaluate, size: int, rng: np.random.Generator) -> None:
        self._evaluate, self.size, self._rng = evaluate, size, rng
        self._proposals: list[Mixture | Bend] = []
        self.log_values, self.log_drawn = np.zeros(0), np.zeros(0)

    def add(self, proposal: Mixture | Bend) -> None:
        fresh = proposal.sample(self.size, self._rng)
        self.points = np.vstack([self.points, fresh]) if self._proposals else fresh
        earlier = np.logaddexp.reduce([np.full(self.size, -np.inf), *(p(fresh) for p in self._proposals)])
        self.log_drawn = np.logaddexp(np.append(self.log_drawn, earlier), proposal(self.points))
        self.log_values = np.append(self.log_values, finite(self._evaluate(fresh)))
        self._proposals.append(proposal)

    @property
    def masses(self) -> np.ndarray:
        """The share of the density that each point stands for."""
        return normalised(self.log_values - self.log_drawn)

    def weights(self, proposal: Mixture | Bend) -> np.ndarray:
        """Each point's weight if it had been drawn from `proposal`. Over such draws, their mean is 1."""
        log_mass = scipy.special.logsumexp(self.log_values - self.log_drawn) - np.log(self.size)
        return np.exp(np.minimum(self.log_values - log_mass - proposal(self.points), 50))

    def efficiency(self, weights: np.ndarray) -> float:
        """The effective share of a proposal's draws, but for the few that a patch is there to mend."""
        return float(1 / (self.masses @ np.minimum(weights, 30)))


def cover_tails(pool: Pool, base: Proposal) -> tuple[Proposal, float, bool]:
    """`base`, patched until fresh draws find no heavy point; its efficiency; and whether that succeeded.

    The pool's last round must have come from `base.scouting()`.
    """
    weights = base_weights = pool.weights(base)
    efficiency = pool.efficiency(weights)
    if not (weights > _SUSPECT / efficiency).any():
        return base, efficiency, True
    if pool.points.shape[1] > _MAX_PATCHED:  # weights then scatter widely without any tail being left out
        return base, efficiency, bool(pool.masses @ (weights > _HEAVY / efficiency) < _SCATTERED_MASS)
    left_out: list[float] = []  # the mass that each fresh round found at heavy points
    while len(left_out) < _MAX_ROUNDS and (len(left_out) < _CLEAN_ROUNDS or any(left_out[-_CLEAN_ROUNDS:])):
        excess = pool.masses * np.maximum(1 - _WORTH_PATCHING / np.maximum(base_weights, 1e-300), 0)
        rows = np.argsort(-excess * np.sqrt(np.minimum(weights, 1e4)))[: min(PATCHES, np.count_nonzero(excess))]
        patches = pool.points[rows], np.sqrt(excess[rows])
        proposal = base.patched(*patches, np.clip(10 * excess.sum(), 0.1, 0.3))
        pool.add(base.scouting().patched(*patches, SCOUTING_SHARE))
        weights, base_weights = pool.weights(proposal), pool.weights(base)
        efficiency, fresh = pool.efficiency(weights), slice(-pool.size, None)
        # A point found by one round stands for more than its share of the pool, since the others missed it.
        left_out.append(_CLEAN_ROUNDS * pool.masses[fresh] @ (weights[fresh] > _HEAVY / efficiency))
    return proposal, efficiency, bool(np.mean(left_out[-_CLEAN_ROUNDS:]) < _HARMLESS_MASS)
