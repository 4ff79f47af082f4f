"""One-dimensional rules. Each is a sequence of stages, with more nodes and a higher degree at each."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._distributions.base import AbstractDistribution
from .._runtime.errors import InputError, suggest
from .extensions import added_nodes
from .polynomials import Polynomials, hermite, jacobi, score_grid

_MOST_PATTERSON = 511  # the next rule takes minutes to compute


@dataclass(frozen=True)
class Stage:
    """Serves from `level` on. The nodes integrate degree `exactness`, and give terms up to `degree`."""

    level: int
    size: int
    exactness: int
    degree: int


@dataclass(frozen=True)
class Family:
    """`nodes` takes the distribution, its polynomials and a size. Nested nodes come in their order of use."""

    stages: tuple[Stage, ...]
    nodes: Callable[[AbstractDistribution, Polynomials, int], np.ndarray]
    last_level: int
    nested: bool = True


class Rule:
    """A family's stages up to `level`, for one input. Nodes are standardised, and found when first needed."""

    def __init__(self, name: str, distribution: AbstractDistribution, level: int, label: str) -> None:
        if not isinstance(name, str) or name not in FAMILIES:
            raise InputError(f"There is no rule {name!r}. {suggest(name, FAMILIES)}")
        self.name, self.family, self.distribution = name, FAMILIES[name], distribution
        if level > self.family.last_level:
            raise InputError(
                f"The {name} rule ends at level {self.family.last_level}, with {self.family.stages[-1].size} "
                f"nodes, and {label!r} asks for {level}. Lower the level, or use uq.AdaptiveProjection."
            )
        self.stages = [stage for stage in self.family.stages[: level + 1] if stage.level <= level]
        last = self.stages[-1]
        self.polynomials = Polynomials.of(distribution, max(last.exactness if self.family.nested else last.degree, 1))
        self.symmetric = bool(np.allclose(self.polynomials.diagonal, 0, atol=1e-11))
        if needed := self._unmet_need():
            raise InputError(
                f"The {name} rule needs {needed} input, and {label!r} is {distribution}. Use 'gauss' or 'leja' for it."
            )
        self.nodes, self.projector = functools.cache(self._nodes), functools.cache(self._projector)

    def _unmet_need(self) -> str | None:
        nodes, polynomials = self.family.nodes, self.polynomials
        if nodes is _clenshaw_curtis and not np.all(np.isfinite(self.distribution.support)):
            return "a bounded"
        if nodes is _patterson and not polynomials.is_like(jacobi(4)):
            return "a uniform"
        return "a normal or lognormal" if nodes is _genz_keister and not polynomials.is_like(hermite(4)) else None

    def _nodes(self, stage: int) -> np.ndarray:
        size, last = self.stages[stage].size, len(self.stages) - 1
        if self.family.nested and stage < last:
            return self.nodes(last)[:size]
        nodes = self.family.nodes(self.distribution, self.polynomials, size)
        # An exact centre is one node, however many Gauss rules hold it.
        return (nodes - nodes[::-1]) / 2 if self.symmetric and not self.family.nested else nodes

    def _projector(self, stage: int) -> np.ndarray:
        """The matrix from values at the nodes to coefficients. Its first row holds the weights."""
        nodes, wanted = self.nodes(stage), self.stages[stage]
        with np.errstate(all="ignore"):
            table = self.polynomials.table(nodes, wanted.degree)
        if not np.isfinite(table).all():
            raise InputError(
                f"Polynomials of degree {wanted.degree} overflow for {self.distribution}. Use fewer nodes."
            )
        # Dividing each node's column by its length tames the huge values of polynomials in the tails.
        lengths = np.hypot.reduce(table, axis=0)
        if not self.family.nested:
            return table / lengths / lengths
        if wanted.degree == wanted.size - 1:
            return np.linalg.inv(table / lengths).T / lengths
        # Interpolating on these nodes is ill-conditioned; meeting all their conditions of exactness is not.
        conditions = self.polynomials.table(nodes, wanted.exactness)
        lengths = np.hypot.reduce(conditions, axis=0)
        return table * np.linalg.lstsq((conditions / lengths), np.eye(len(conditions), 1)[:, 0])[0] / lengths


def leja(distribution: AbstractDistribution, polynomials: Polynomials, size: int, first: float = 0.0) -> np.ndarray:
    """Each node is as far from the earlier ones as the distribution's weight allows. None is on an edge."""
    values, masses = score_grid(distribution, max(4001, 80 * size + 1))
    candidates, merit, nodes = polynomials.standardise(values), np.log(masses) / 2, [first]
    with np.errstate(divide="ignore"):
        for _ in range(size - 1):
            merit += np.log(np.abs(candidates - nodes[-1]))
            nodes.append(candidates[np.argmax(merit)])
    return np.array(nodes)


def _gauss(_: AbstractDistribution, polynomials: Polynomials, size: int) -> np.ndarray:
    return np.linalg.eigvalsh(np.diag(polynomials.diagonal[:size]) + np.diag(polynomials.off_diagonal[: size - 1], -1))


def _clenshaw_curtis(distribution: AbstractDistribution, polynomials: Polynomials, size: int) -> np.ndarray:
    halvings = [np.arange(1, 2**k, 2) / 2**k for k in range(2, (size - 1).bit_length())]
    angles = np.concatenate([[0.5, 0, 1], *halvings])[:size]
    low, high = polynomials.standardise(np.array(distribution.support, dtype=float))
    return (low + high) / 2 + (high - low) / 2 * np.sin(np.pi * (angles - 0.5))


def _patterson(_: AbstractDistribution, __: Polynomials, size: int) -> np.ndarray:
    if size > _MOST_PATTERSON:
        raise InputError(
            f"Gauss-Patterson nodes are available up to {_MOST_PATTERSON} (level 8), and this needs {size}. "
            "Lower the level, or use 'clenshaw-curtis'."
        )
    added = added_nodes(tuple(n for n in _PATTERSON if n <= size), normal=False)
    return np.sqrt(3) * _mirrored(np.concatenate([[], *added]))


def _genz_keister(_: AbstractDistribution, polynomials: Polynomials, size: int) -> np.ndarray:
    # Sizes between the full extensions leave out some new nodes: those that keep the weights smallest.
    def weight_sum(positive: list[float]) -> float:
        nodes = _mirrored(np.array(positive))
        table = np.polynomial.hermite_e.hermevander(nodes, len(nodes) - 1)
        table /= np.cumprod(np.sqrt(np.maximum(np.arange(len(nodes)), 1)))
        return np.abs(np.linalg.solve(table.T, np.eye(len(nodes))[0])).sum()

    order: list[float] = []
    for added in added_nodes((1, 3, 9, 19, 35), normal=True):
        kept = list(added)
        left_out: list[float] = []
        while len(kept) > 1 and 2 * (len(order) + len(kept)) - 1 in _GENZ_KEISTER:
            drop = min(kept, key=lambda node: weight_sum(order + [x for x in kept if x != node]))
            kept.remove(drop)
            left_out.insert(0, drop)
        order += kept + left_out
    return _mirrored(np.array(order))[:size]


def _mirrored(positive: np.ndarray) -> np.ndarray:
    return np.append(0.0, np.stack([-positive, positive], axis=1))


def _family(nodes: Callable, exactness: dict[int, int], *, interpolate: bool, slow: bool = False) -> Family:
    """`exactness` is by size. A slow family waits to grow until level l needs it for degree 2 l + 1."""
    levels = [0, *((e + 1) // 2 for e in exactness.values())] if slow else range(len(exactness) + 1)
    stages = tuple(
        Stage(level, size, exact, size - 1 if interpolate else exact // 2)
        for level, (size, exact) in zip(levels, exactness.items(), strict=False)
    )
    return Family(stages, nodes, levels[-1] - 1, nested=nodes is not _gauss)


_GAUSS = {size: 2 * size - 1 for size in range(1, 502)}
_CLENSHAW_CURTIS = {size: size for size in [1, *(2**k + 1 for k in range(1, 12))]}
_PATTERSON = {1: 1} | {2**k - 1: 3 * 2 ** (k - 1) - 1 for k in range(2, 12)}
_GENZ_KEISTER = {1: 1, 3: 5, 7: 7, 9: 15, 17: 17, 19: 29, 31: 31, 33: 33, 35: 51}
_LEJA = {2**k - 1: 2**k - 2 for k in range(1, 9)}

FAMILIES = {
    "gauss": _family(_gauss, _GAUSS, interpolate=True),
    "clenshaw-curtis": _family(_clenshaw_curtis, _CLENSHAW_CURTIS, interpolate=True),
    "clenshaw-curtis-slow": _family(_clenshaw_curtis, _CLENSHAW_CURTIS, interpolate=True, slow=True),
    "gauss-patterson": _family(_patterson, _PATTERSON, interpolate=False),
    "gauss-patterson-slow": _family(_patterson, _PATTERSON, interpolate=False, slow=True),
    "genz-keister": _family(_genz_keister, _GENZ_KEISTER, interpolate=False, slow=True),
    "leja": _family(leja, _LEJA, interpolate=True),
}
