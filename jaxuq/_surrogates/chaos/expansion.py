"""The polynomial chaos surrogate: evaluation, exact statistics and storage."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..._distributions.closed_form import Normal
from ..._distributions.copula import Joint
from ..._quadrature.grids import Grid
from ..._quadrature.indices import BASE
from ..._quadrature.polynomials import Polynomials, hermite
from ..._runtime.arrays import Array
from ..base import AbstractSurrogate, Inputs
from ..record import Outputs, Record, read_description
from ..sampling import Sampler
from .terms import Terms

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

# Up to this many coefficients, the sum is written out as one expression. Compiling it costs time for each.
_MOST_NESTED = 1000
# From this many points, compiling that expression repays its time.
_MANY_POINTS = 100_000
_BLOCK_POINTS = 2**15
_BLOCK_VALUES = 2**17
_MOST_CUBATURE_NODES = 100_000


class PolynomialChaos(AbstractSurrogate):
    """A sum of products of orthonormal polynomials. `coefficients[output][k]` goes with `degrees[k]`."""

    families: tuple[Polynomials, ...]
    coefficients: dict[str, Array]
    terms: Terms = eqx.field(static=True)
    kind: ClassVar[str] = "chaos"

    @classmethod
    def of(
        cls, inputs: Inputs, families: Sequence[Polynomials], codes: np.ndarray, coefficients: Outputs, record: Record
    ) -> Self:
        """The expansion with these terms, the constant first."""
        terms = Terms(codes, len(inputs))
        trimmed = tuple(f.up_to(degree) for f, degree in zip(families, terms.highest, strict=True))
        return cls(Joint.of(inputs), trimmed, coefficients, terms, record=record)

    @property
    def degrees(self) -> np.ndarray:
        """The degree of each term (row) in each input (column)."""
        return self.terms.degrees

    def predict(self, point: dict[str, Array]) -> dict[str, Array]:
        values = [
            family.values(family.standardise(point[name]), degree)
            for name, family, degree in zip(self.inputs, self.families, self.terms.highest, strict=True)
        ]
        if self._is_small:
            return {name: self.terms.nested_sum(values, c) for name, c in self.coefficients.items()}
        table = jnp.stack([value for column in values for value in column])
        products = math.prod(table[column] for column in self.terms.places.T)
        return {name: jnp.tensordot(products, c, 1) for name, c in self.coefficients.items()}

    def predict_rows(self, points: dict[str, np.ndarray]) -> Outputs:
        count = len(next(iter(points.values())))
        if (
            count >= _MANY_POINTS
            and self._is_small
            and len(self.terms) > 20
            and all(f.scored is None for f in self.families)
        ):
            return self._compiled_rows(points, count)
        standardised = [f.standardise(points[name]) for name, f in zip(self.inputs, self.families, strict=True)]
        outputs = {name: np.empty((count, *c.shape[1:])) for name, c in self.coefficients.items()}
        step = max(256, _BLOCK_VALUES // len(self.terms))  # a block's terms stay in the cache
        for start in range(0, count, step):
            matrix = self.terms.matrix(self.families, [t[start : start + step] for t in standardised])
            for name, coefficients in self.coefficients.items():
                outputs[name][start : start + step] = np.tensordot(matrix, coefficients, (0, 0))
        return outputs

    def plot_convergence(self, output: str | None = None) -> "Figure":
        """The size of the terms of each degree, beside the estimated error. They should fall towards it."""
        from .. import plots

        name = self._output(output)
        squares = (self.coefficients[name].reshape(len(self.terms), -1) ** 2).sum(axis=1)
        by_degree = np.bincount(self.degrees.sum(axis=1), squares)[1:]
        return plots.convergence(by_degree / (by_degree.sum() or 1), self.record, name)

    def to_tree(self) -> "xr.DataTree":
        import xarray as xr

        tree = xr.DataTree(xr.Dataset({"codes": (("term", "factor"), self.terms.codes)}))
        # Groups go by number, because a user's names need not be valid in netCDF.
        for i, family in enumerate(self.families):
            recurrence = {name: ("degree", getattr(family, name)) for name in ("diagonal", "off_diagonal")}
            fields = recurrence | {"shift": family.shift, "scale": family.scale}
            tree[f"input_{i}"] = xr.Dataset(fields, attrs={"coordinate": family.coordinate})
        for i, (name, values) in enumerate(self.coefficients.items()):
            axes = ("term", *(f"axis_{k}" for k in range(1, values.ndim)))
            tree[f"output_{i}"] = xr.Dataset({"coefficients": (axes, values)}, attrs={"name": name})
        return tree

    @classmethod
    def from_tree(cls, tree: "xr.DataTree") -> Self:
        inputs, record = read_description(tree)
        families = []
        for i, distribution in enumerate(inputs.values()):
            group = tree[f"input_{i}"]
            shift, scale, diagonal, off = (group[k].values for k in ("shift", "scale", "diagonal", "off_diagonal"))
            scored = distribution if group.attrs["coordinate"] == "score" else None
            families.append(Polynomials(shift, scale, diagonal, off, group.attrs["coordinate"], scored))
        groups = [tree[f"output_{i}"] for i in range(sum(key.startswith("output_") for key in tree.children))]
        coefficients = {group.attrs["name"]: np.asarray(group["coefficients"]) for group in groups}
        return cls.of(inputs, families, np.asarray(tree["codes"]), coefficients, record)

    @property
    def _is_small(self) -> bool:
        sizes = [c.size for c in self.coefficients.values()]
        return len(self.terms) * len(sizes) <= _MOST_NESTED and sum(sizes) <= 4 * _MOST_NESTED

    def _compiled_rows(self, points: dict[str, np.ndarray], count: int) -> Outputs:
        """Blocks of one size share one program, which XLA spreads over the cores. The last block overlaps."""
        starts = [*range(0, count - _BLOCK_POINTS, _BLOCK_POINTS), count - _BLOCK_POINTS]
        blocks = [slice(start, start + _BLOCK_POINTS) for start in starts]
        on_device = jax.device_put(self)
        results = [_predict_block(on_device, {k: v[block] for k, v in points.items()}) for block in blocks]
        outputs = {name: np.empty((count, *c.shape[1:])) for name, c in self.coefficients.items()}
        for block, result in zip(blocks, results, strict=True):
            for name, values in result.items():
                outputs[name][block] = values
        return outputs

    def _deviations(self) -> tuple[Outputs, np.ndarray, Outputs]:
        means = {name: np.array(c[0]) for name, c in self.coefficients.items()}
        return (means, np.ones(len(self.terms) - 1), {name: np.asarray(c[1:]) for name, c in self.coefficients.items()})

    def _partial_variances(self, output: str) -> tuple[np.ndarray, np.ndarray]:
        squares, present = np.square(self.coefficients[output]), self.degrees > 0
        alone = present & (present.sum(axis=1, keepdims=True) == 1)
        return np.tensordot(alone, squares, (0, 0)), np.tensordot(present, squares, (0, 0))

    def _pair_variances(self, output: str) -> np.ndarray:
        squares, is_pair = (np.square(self.coefficients[output]), np.count_nonzero(self.terms.codes, axis=1) == 2)
        pairs = np.zeros((len(self.inputs), len(self.inputs), *squares.shape[1:]))
        if is_pair.any():
            np.add.at(pairs, tuple(self.terms.codes[is_pair, -2:].T // BASE), squares[is_pair])
        return pairs + pairs.swapaxes(0, 1)

    def _sampler(self) -> Sampler:
        """With correlation among normal inputs only, a Gauss grid makes the statistics exact."""
        sampler = super()._sampler()
        if self.inputs.correlation is None:
            return sampler
        linked = np.count_nonzero(self.inputs.correlation, axis=0) > 1
        marginals = [Normal(0, 1) if link else m for link, m in zip(linked, self.inputs.values(), strict=True)]
        level = int(self.degrees.sum(axis=1).max())

        def grid(copies: int) -> Grid:
            return Grid(Joint({str(i): m for i, m in enumerate(marginals * copies)}), level, "gauss")

        def cubature(copies: int) -> tuple[np.ndarray, np.ndarray]:
            made = grid(copies)
            pairs = zip(marginals * copies, made.nodes().values(), strict=True)
            return np.stack([m.to_normal(x) for m, x in pairs], axis=1), made.weights()

        linked_inputs = [m for m, link in zip(self.inputs.values(), linked, strict=True) if link]
        is_normal = all(Polynomials.of(m, 3).is_like(hermite(4)) for m in linked_inputs)
        is_exact = is_normal and grid(2).count() <= _MOST_CUBATURE_NODES
        return dataclasses.replace(sampler, cubature=cubature) if is_exact else sampler


@jax.jit
def _predict_block(expansion: PolynomialChaos, points: dict[str, Array]) -> dict[str, Array]:
    return jax.vmap(expansion.predict)(points)


def as_columns(outputs: Outputs) -> np.ndarray:
    """All elements of all outputs, side by side."""
    return np.hstack([values.reshape(len(values), -1) for values in outputs.values()])


def from_columns(columns: np.ndarray, like: Outputs) -> Outputs:
    """The inverse of `as_columns`, for any number of rows."""
    parts = np.split(columns, np.cumsum([values[0].size for values in like.values()])[:-1], axis=1)
    return {name: part.reshape(len(part), *like[name].shape[1:]).copy() for name, part in zip(like, parts, strict=True)}
