"""A log density, with what the samplers need to know about evaluating it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.arrays import Array
from .._runtime.modules import Module
from .._runtime.parallel import map_rows, on_cpu
from .mixture import transform

LogDensity = Callable[[Array], Array]
Evaluate = Callable[[np.ndarray], np.ndarray]

_DIFFERENCE_STEP = 1e-3  # in whitened coordinates


@dataclass
class Target:
    """`log_density` is a pytree, so its arrays are arguments of compiled code. NaN marks a failed model."""

    log_density: LogDensity
    lockstep: bool  # whether chains run well side by side in vector registers; adaptive solves do not
    evaluate_rows: Evaluate | None = None  # a batched form that is already compiled
    screen: LogDensity | None = None  # a cheap approximation, for delayed acceptance
    signature: Evaluate | None = None  # what a checkpoint knows the problem by, if not the density itself
    # The evaluations made by compiled chains, by chains that run in batches, and by the search around them.
    compiled: int = 0
    batched: int = 0
    searched: int = 0
    failures: int = 0  # in compiled chains

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The log density at each row."""
        self.searched += len(points)
        return self._rows(points)

    def for_chains(self, points: np.ndarray) -> np.ndarray:
        """The same, counted as the chains' work."""
        self.batched += len(points)
        return self._rows(points)

    @property
    def evaluations(self) -> int:
        return self.compiled + self.batched + self.searched

    def _rows(self, points: np.ndarray) -> np.ndarray:
        if self.evaluate_rows:
            return self.evaluate_rows(points)
        width = (16 if self.lockstep else 1) if on_cpu() else 256
        return map_rows(_call, self.log_density, points, width=width)


def _call(function: LogDensity, point: Array) -> Array:
    return function(point)


class Whitened(Module):
    """A log density in coordinates where it is about a standard normal. This is what a sampler sees."""

    log_density: LogDensity
    cheap: LogDensity | None
    centre: Array
    scale: Array
    derivative: str = eqx.field(static=True, default="reverse")

    def __call__(self, position: Array) -> Array:
        if self.derivative == "reverse":
            return self._value(position)
        return _with_gradient(self, position)

    def screen(self, position: Array) -> Array:
        """The cheap approximation."""
        assert self.cheap is not None
        return self.cheap(self.centre + transform(self.scale, position))

    def _value(self, position: Array) -> Array:
        value = self.log_density(self.centre + transform(self.scale, position))
        return jnp.where(value == jnp.inf, jnp.nan, value)


@eqx.filter_custom_jvp
def _with_gradient(density: Whitened, position: Array) -> Array:
    return density._value(position)


@_with_gradient.def_jvp
def _gradient_rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    density, position = primals
    axes = jnp.eye(len(position))
    if density.derivative == "forward":
        along = functools.partial(jax.jvp, density._value, (position,))
        value, gradient = jax.vmap(lambda axis: along((axis,)), out_axes=(None, 0))(axes)
    else:  # The accept step uses the value alone, so an inexact gradient costs speed and not accuracy.
        values = jax.vmap(density._value)(position + _DIFFERENCE_STEP * jnp.vstack([0 * position, axes, -axes]))
        value, (ahead, behind) = values[0], values[1:].reshape(2, -1)
        gradient = (ahead - behind) / (2 * _DIFFERENCE_STEP)
    return value, (gradient * tangents[1]).sum()


def derivative_of(log_density: LogDensity, dimension: int) -> str:
    """The best way to differentiate this density. A Diffrax adjoint allows one mode; a simulator neither."""
    dynamic, static = eqx.partition(log_density, eqx.is_array)
    leaves, structure = jax.tree.flatten(static)
    shapes, layout = jax.tree.flatten(jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), dynamic))
    return _derivative_of(tuple(leaves), structure, tuple(shapes), layout, dimension)


@functools.lru_cache(maxsize=64)
def _derivative_of(leaves: tuple, structure: Any, shapes: tuple, layout: Any, dimension: int) -> str:
    def value(position: Array, dynamic: Any) -> Array:
        return eqx.combine(dynamic, structure.unflatten(leaves))(position)

    for name, differentiate in (("reverse", jax.grad), ("forward", jax.jacfwd)):
        try:
            jax.eval_shape(differentiate(value), jax.ShapeDtypeStruct((dimension,), float), layout.unflatten(shapes))
        except (TypeError, ValueError, NotImplementedError):
            continue
        return name
    return "differences"
