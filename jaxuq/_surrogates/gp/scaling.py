"""The map from inputs in their own units to the unit cube of the kernel."""

from typing import Self

import equinox as eqx
import numpy as np

from ..._distributions.closed_form import LogNormal
from ..._distributions.copula import Joint
from ..._runtime.arrays import Array, namespace
from ..._runtime.modules import Module

# A tail is heavy if the four-sigma quantile is this many times as far out as the one-sigma quantile.
_HEAVY_TAIL = 15


class Scaling(Module):
    """Takes the box around the runs to the unit cube, after drawing in any long tail.

    `shapes` says for each input whether it is taken as it is ("linear"), by its "log", or by the "asinh" of
    its distance from `centre` in units of `width`.
    """

    shapes: tuple[str, ...] = eqx.field(static=True)
    centre: Array
    width: Array
    low: Array
    span: Array

    @classmethod
    def around(cls, inputs: Joint, runs: list[np.ndarray]) -> Self:
        quantiles = np.array([inputs[name].from_normal(np.array([-4.0, -1, 0, 1, 4])) for name in inputs]).T
        centre, width = quantiles[2], (quantiles[3] - quantiles[1]) / 2
        is_heavy = np.abs(quantiles[[0, 4]] - centre).max(axis=0) > _HEAVY_TAIL * width
        shapes = tuple(
            "log" if isinstance(inputs[name], LogNormal) and values.min() > 0 else "asinh" if heavy else "linear"
            for name, values, heavy in zip(inputs, runs, is_heavy & (width > 0), strict=True)
        )
        drawn_in = cls(shapes, centre, width, 0.0, 1.0)
        points, usual = drawn_in(runs), np.ptp(drawn_in(list(quantiles[[1, 3]].T)), axis=0)
        span = np.ptp(points, axis=0)
        return cls(shapes, centre, width, points.min(axis=0), np.where(span > 0, span, usual + 1e-300))

    def __call__(self, values: list[Array]) -> Array:
        """Points with a last axis of inputs, from one array for each input."""
        xp = namespace(self, values)

        def drawn_in(i: int, x: Array) -> Array:
            if self.shapes[i] == "asinh":
                return xp.arcsinh((x - self.centre[i]) / self.width[i])
            return xp.log(xp.maximum(x, 1e-300)) if self.shapes[i] == "log" else x

        return (xp.stack([drawn_in(i, x) for i, x in enumerate(values)], axis=-1) - self.low) / self.span
