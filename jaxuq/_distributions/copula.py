"""Named inputs in the user's order, independent or joined by a Gaussian copula."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from .._runtime.arrays import special
from .._runtime.errors import InputError, suggest
from .base import AbstractDistribution
from .derived import as_distribution


@jax.tree_util.register_pytree_node_class
class Joint(Mapping[str, AbstractDistribution]):
    """Reads as a dict of distributions, but keeps its order through JAX, which sorts a dict's keys.

    `correlation` is the correlation matrix of the inputs' normal scores, or None if they are independent.
    """

    def __init__(self, marginals: dict[str, AbstractDistribution], correlation: Any = None) -> None:
        self._marginals, self.correlation = marginals, correlation

    @classmethod
    def of(cls, inputs: Any, correlation: Any = None) -> "Joint":
        """Check what a user gave. `correlation` is a matrix, a DataFrame, or a dict keyed by two names."""
        if isinstance(inputs, Joint) and correlation is None:
            return inputs
        if not isinstance(inputs, Mapping) or not inputs or not all(isinstance(k, str) for k in inputs):
            raise InputError("inputs must be a dict of names and distributions, as in {'a': uq.Uniform(0, 1)}.")
        marginals = {name: as_distribution(value, f"Input {name!r}") for name, value in inputs.items()}
        for name, marginal in marginals.items():
            if np.ndim(marginal.from_normal(0.0)):
                raise InputError(f"Input {name!r} must be one value, but its parameters are arrays.")
        # As NumPy scalars the parameters are data to compiled code, which new bounds do not recompile.
        marginals = {name: jax.tree.map(_as_numpy, marginal) for name, marginal in marginals.items()}
        return cls(marginals, None if correlation is None else _matrix(correlation, list(marginals)))

    def from_normal(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """The points for rows of independent standard normal values."""
        if self.correlation is not None:
            scores = scores @ np.linalg.cholesky(self.correlation).T
        return self.from_scores(scores)

    def from_unit(self, design: np.ndarray) -> dict[str, np.ndarray]:
        """The points for a design in the unit cube, with a column per input."""
        return self.from_normal(normal_scores(design))

    def from_scores(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """The points whose normal scores, already correlated, are these rows."""
        return {name: np.asarray(self[name].from_normal(z)) for name, z in zip(self, scores.T, strict=True)}

    def __getitem__(self, name: str) -> AbstractDistribution:
        return jax.tree.map(lambda x: x.item() if isinstance(x, np.generic) else x, self._marginals[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._marginals)

    def __len__(self) -> int:
        return len(self._marginals)

    def __repr__(self) -> str:
        return repr(dict(self))

    def tree_flatten(self) -> tuple[tuple, tuple[str, ...]]:
        return (tuple(self._marginals.values()), self.correlation), tuple(self._marginals)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], children: tuple) -> "Joint":
        return cls(dict(zip(names, children[0], strict=True)), children[1])


def normal_scores(design: np.ndarray) -> np.ndarray:
    """Standard normal values for a design in the unit cube. They are finite on its faces too."""
    return special().ndtri(np.clip(design, 1e-12, 1 - 1e-12))


def _as_numpy(leaf: Any) -> Any:
    return np.float64(leaf) if isinstance(leaf, int | float) else leaf


def _matrix(correlation: Any, names: list[str]) -> np.ndarray | None:
    if hasattr(correlation, "columns"):
        correlation = {(a, b): correlation.loc[a, b] for a in correlation.index for b in correlation.columns}
    try:
        matrix = _from_pairs(correlation, names) if isinstance(correlation, Mapping) else correlation
        matrix = np.array(matrix, dtype=float)
    except InputError:
        raise
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (len(names), len(names)):
        raise InputError(
            f"correlation must be a {len(names)} by {len(names)} matrix, or pairs as in {{('a', 'b'): 0.5}}."
        )
    if not (np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)):
        raise InputError("correlation must be finite and symmetric, with ones on its diagonal.")
    if np.linalg.eigvalsh(matrix)[0] < 1e-10:
        raise InputError("No inputs can have these correlations: their matrix is not positive definite.")
    return None if np.array_equal(matrix, np.eye(len(names))) else matrix


def _from_pairs(pairs: Mapping, names: list[str]) -> np.ndarray:
    matrix = np.eye(len(names))
    for (first, second), value in pairs.items():
        for name in (first, second):
            if name not in names:
                raise InputError(f"correlation names {name!r}, which is no input. {suggest(name, names)}")
        i, j = names.index(first), names.index(second)
        matrix[i, j], matrix[j, i] = value, pairs.get((second, first), value)
    return matrix
