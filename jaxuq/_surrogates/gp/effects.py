"""The ANOVA decomposition of a process's mean, under independent inputs.

The kernel is linear in each input's correlation, so an input is integrated out by putting the average of its
correlation in its place. Only effects are squared, never weights, which are huge and cancel.
"""

import itertools

import numpy as np

from .kernel import BLOCK_VALUES
from .process import Process


class Effects:
    """Centred effects. `nodes`, of shape (count, k), and `weights` are a rule for each input alone."""

    def __init__(self, process: Process, nodes: np.ndarray, weights: np.ndarray) -> None:
        self.process, self.kernel = process, process.kernel
        self.nodes, self.weights = nodes, weights
        own = self.kernel.by_input(nodes, process.runs)
        self.averages = np.tensordot(weights, own, axes=1)
        self.partners = self.kernel.partners(self.averages)
        self.mean = process.mean(self.kernel.combine(self.averages))

    def main(self, points: np.ndarray) -> np.ndarray:
        """Each input's main effect at its coordinate of each point. Shape (points, k, columns)."""
        return (self._deviations(points) * self.partners) @ self.process.weights

    def interaction(self, points: np.ndarray, first: int, second: int) -> np.ndarray:
        """The effect of a pair, less its main effects, on the grid of their coordinates in `points`."""
        rows, columns = self._deviations(points).swapaxes(0, 1)[[first, second]]
        return np.stack([rows * weights @ columns.T for weights in self._pair_weights(first, second).T], axis=-1)

    def pair_variances(self) -> np.ndarray:
        """The variance of each pair's interaction. Shape (k, k, columns)."""
        k, root = len(self.averages), np.sqrt(self.weights)
        # An input's deviations at the nodes span few directions, so the grid of a pair shrinks to those.
        bases = []
        for deviations in self._deviations(self.nodes).swapaxes(0, 1):
            _, sizes, directions = np.linalg.svd(root[:, None] * deviations, full_matrices=False)
            bases.append((sizes[:, None] * directions)[sizes >= 1e-12 * sizes[0]])
        variances = np.zeros((k, k, len(self.mean)))
        for i, j in itertools.combinations(range(k), 2):
            effects = (bases[i] * weights @ bases[j].T for weights in self._pair_weights(i, j).T)
            variances[i, j] = variances[j, i] = [(effect**2).sum() for effect in effects]
        return variances

    def analysis(self, sample: np.ndarray) -> np.ndarray:
        """Rows of: the mean, the variance, each input's first-order variance, and each one's total.

        Main effects are integrated by the rule, and only the interactions averaged over `sample`.
        """

        def squares(points: np.ndarray) -> np.ndarray:
            own = self.kernel.by_input(points, self.process.runs)
            deviations = own - self.averages
            additive = self.kernel.combine(self.averages) + (deviations * self.partners).sum(axis=1)
            beyond = (self.kernel.combine(own) - additive)[:, None]
            involving = deviations * (self.kernel.partners(own) - self.partners)
            effects = np.concatenate([beyond, involving], axis=1) @ self.process.weights
            return (effects**2).sum(axis=0)

        blocks = np.array_split(sample, min(len(sample), 1 + len(sample) * self.process.runs.size // BLOCK_VALUES))
        means = sum(map(squares, blocks), np.zeros(1)) / len(sample)
        first = np.tensordot(self.weights, self.main(self.nodes) ** 2, axes=1)
        return np.vstack([self.mean, first.sum(axis=0) + means[0], first, first + means[1:]])

    def _pair_weights(self, first: int, second: int) -> np.ndarray:
        factor = self.kernel.product * np.delete(self.averages, (first, second), axis=0).prod(axis=0)
        if self.kernel.pairs is not None:
            factor = factor + self.kernel.pairs[first, second]
        return factor[:, None] * self.process.weights

    def _deviations(self, points: np.ndarray) -> np.ndarray:
        return self.kernel.by_input(points, self.process.runs) - self.averages
