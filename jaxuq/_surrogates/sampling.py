"""Statistics of any surrogate, from its values at quasi-random points. The inputs may be correlated."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._distributions.copula import Joint, normal_scores
from .record import Outputs

# Takes a number of copies of the inputs; gives rows of that many independent normal scores, and weights.
Cubature = Callable[[int], tuple[np.ndarray, np.ndarray]]

_MOST_VALUES = 2**25
_ENOUGH_HITS = 1000


@dataclass(frozen=True)
class Sampler:
    """`evaluate` maps arrays of points to arrays of outputs. `cubature` may replace the random points."""

    evaluate: Callable[[dict[str, np.ndarray]], Outputs]
    inputs: Joint
    cubature: Cubature | None = None

    def draws(self, count: int = 2**17) -> Outputs:
        """The outputs at equally likely points."""
        return self.evaluate(self.inputs.from_normal(self._scores(count, 1)))

    def exceedance(self, output: str, threshold: np.ndarray) -> np.ndarray:
        """The probability that an output is above each threshold, with the thresholds' axes first."""
        scores = self._scores(2**17, 1)
        # Points from a wider normal, weighted back, reach events too rare for the plain ones.
        wide_scores, weights = widen(scores, 1 + 2 / np.sqrt(len(self.inputs)))
        plain, wide = (self.evaluate(self.inputs.from_normal(z))[output] for z in (scores, wide_scores))

        def above(level: float) -> np.ndarray:
            hits = (plain > level).sum(axis=0)
            rare = np.tensordot(weights, wide > level, 1) / len(wide)
            return np.where(hits < min(_ENOUGH_HITS, len(plain) / 100), rare, hits / len(plain))

        return np.reshape([above(level) for level in threshold.ravel()], threshold.shape + plain.shape[1:])

    def deviations(self) -> tuple[Outputs, np.ndarray, Outputs]:
        """The means, and weights and deviations whose weighted products sum to the covariances."""
        scores, weights = self._rule(2**16, 1)
        values = self.evaluate(self.inputs.from_normal(scores))
        means = {name: v[0] + np.tensordot(weights, v - v[0], 1) for name, v in values.items()}
        return means, weights, {name: v - means[name] for name, v in values.items()}

    def partial_variances(self, output: str) -> tuple[np.ndarray, np.ndarray]:
        """For each input, the variance that it explains alone, and that which all the others leave."""
        weights, values, redrawn = self._pick_and_freeze(output)
        alone = np.eye(len(self.inputs), dtype=bool)
        total = [np.tensordot(weights, (values - redrawn(~kept)) ** 2, 1) / 2 for kept in alone]
        return _explained(weights, values, redrawn, alone), np.array(total)

    def pair_variances(self, output: str) -> np.ndarray:
        """For each pair of inputs, the variance that they explain together beyond what each does alone."""
        weights, values, redrawn = self._pick_and_freeze(output)
        alone = np.eye(len(self.inputs), dtype=bool)
        first = _explained(weights, values, redrawn, alone)
        pairs = np.zeros((len(alone), *first.shape))
        for i, j in itertools.combinations(range(len(alone)), 2):
            (both,) = _explained(weights, values, redrawn, [alone[i] | alone[j]])
            pairs[i, j] = pairs[j, i] = both - first[i] - first[j]
        return pairs

    def _pick_and_freeze(self, output: str) -> tuple[np.ndarray, np.ndarray, Callable]:
        """Weights, centred values, and a function for the values once all but some inputs are drawn anew."""
        normals, weights = self._rule(2**15, 2)
        identity = np.eye(len(self.inputs))
        correlation = identity if self.inputs.correlation is None else np.asarray(self.inputs.correlation)
        old, new = (half @ np.linalg.cholesky(correlation).T for half in np.split(normals, 2, axis=1))
        old_points, new_points = self.inputs.from_scores(old), self.inputs.from_scores(new)
        values = self.evaluate(old_points)[output]
        mean = np.tensordot(weights, values, 1)

        def redrawn(kept: np.ndarray) -> np.ndarray:
            if self.inputs.correlation is None:
                points = {k: (old_points if keep else new_points)[k] for k, keep in zip(self.inputs, kept, strict=True)}
            else:  # a joint draw, moved along its regression on the kept scores, is a conditional draw
                slopes = np.linalg.solve(correlation[np.ix_(kept, kept)], correlation[kept])
                points = self.inputs.from_scores(new + (old - new)[:, kept] @ slopes)
            return self.evaluate(points)[output] - mean

        return weights, values - mean, redrawn

    def _rule(self, count: int, copies: int) -> tuple[np.ndarray, np.ndarray]:
        if self.cubature is not None:
            return self.cubature(copies)
        scores = self._scores(count, copies)
        return scores, np.full(len(scores), 1 / len(scores))

    def _scores(self, count: int, copies: int) -> np.ndarray:
        from .._designs.space_filling import sobol_points

        one = self.evaluate(self.inputs.from_normal(np.zeros((1, len(self.inputs)))))
        width = sum(values.size for values in one.values()) + copies * len(self.inputs)
        affordable = 2 ** max(10, int(np.log2(_MOST_VALUES / width)))
        return normal_scores(sobol_points(min(count, affordable), copies * len(self.inputs), 0))


def widen(scores: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal rows stretched by `factor`, and the weights, of mean 1, that make up for it."""
    exponent = scores.shape[1] * np.log(factor) - (factor**2 - 1) / 2 * (scores**2).sum(axis=1)
    return factor * scores, np.exp(exponent)


def _explained(weights: np.ndarray, values: np.ndarray, redrawn: Callable, groups: list | np.ndarray) -> np.ndarray:
    # Taking off the wholly redrawn values changes no expectation, and cancels the noise for weak inputs.
    unrelated = redrawn(np.zeros_like(groups[0]))
    return np.array([np.tensordot(weights, values * (redrawn(kept) - unrelated), 1) for kept in groups])
