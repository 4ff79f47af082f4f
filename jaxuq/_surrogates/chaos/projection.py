"""Polynomial chaos of a stated order, by projection on a sparse grid."""

from collections.abc import Mapping

import equinox as eqx
import numpy as np

from ..._distributions.copula import Joint
from ..._models.model import Model
from ..._quadrature.grids import Grid
from ..._runtime.errors import whole_number
from ..base import AbstractMethod, Inputs
from ..record import Record
from .expansion import PolynomialChaos, as_columns, from_columns

_MOST_VALUES = 2**19


class Projection(AbstractMethod):
    """Every term up to a total degree, from runs at the nodes of the sparse grid of that level.

    It is exact for polynomials of that degree. `uq.sparse_grid_size(inputs, order, rule)` gives the number
    of nodes beforehand; `uq.fit` spends a few more runs to measure the error.

    Args:
        order: The total degree. A dict by name gives each input its own, on an anisotropic grid.
        rule: One of the rules of `uq.sparse_grid`, or a dict of them by name.
        tensor: Use the full tensor grid, and keep every term up to `order` in each input.
    """

    order: int | Mapping[str, int] = 3
    rule: str | Mapping[str, str] = "gauss"
    tensor: bool = eqx.field(default=False, kw_only=True)

    def __check_init__(self) -> None:
        for order in self.order.values() if isinstance(self.order, Mapping) else [self.order]:
            whole_number("order", order, 0)

    def fit(self, model: Model, inputs: Inputs, seed: int) -> PolynomialChaos:
        grid = Grid(Joint.of(inputs), self.order, self.rule, self.tensor, word="order")
        outputs = model.run(grid.nodes())
        values = as_columns(outputs)
        # A long series goes in slices, because the tensors hold each value several times.
        slices = np.array_split(values, min(values.shape[1], 1 + values.size // _MOST_VALUES), axis=1)
        results = [grid.project(part) for part in slices]
        codes, coefficients = results[0][0], np.hstack([part for _, part in results])
        families = [rule.polynomials for rule in grid.rules]
        return PolynomialChaos.of(
            inputs, families, codes, from_columns(coefficients, outputs), Record(runs=len(values))
        )
