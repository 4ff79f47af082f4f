"""One run of a drive: the Diffrax solve, and its derivatives in both directions."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from .._rodas import Rodas
from .._runtime.arrays import Array

_MAX_STEPS = 4096
# An adaptive solver can step over a pulse unseen, so inputs that vary get at least this many steps.
_MIN_STEPS_IF_VARYING = 1000
_MAX_STEPS_IF_VARYING = 2**20


class _Unchecked(diffrax.ForwardMode):
    """Hands Diffrax's loop the times as they were sorted here.

    Diffrax's own check of their order is a host callback, which would keep every program that holds the
    drive out of the compile cache. With its result unused, JAX drops it.
    """

    saveat: diffrax.SaveAt

    def loop(self, *, saveat: diffrax.SaveAt, **options: Any) -> Any:  # type: ignore[override]
        return super().loop(saveat=self.saveat, **options)


def solve(field: Callable, time: Array, inputs: tuple[Any, Any], start: Array, tolerance: Array) -> Array:
    """The state at each of `time`, in any order. It is `start` until time 0, and inf past a failure."""
    # Times that are not finite are solved as 0, so that they spoil no others.
    valid = jnp.isfinite(time)
    time = jnp.where(valid & (time >= 0), time, 0)
    order = jnp.argsort(time) if len(time) > 1 else jnp.zeros(1, int)
    leaves, structure = jax.tree.flatten((field, time[order], inputs, start, tolerance))
    states = _in_both_modes(lambda *leaves: _integrate(*structure.unflatten(leaves)))(*leaves)
    states = jnp.zeros_like(states).at[order].set(states, unique_indices=True)
    return jnp.where(valid[:, None], states, jnp.nan)


def _integrate(
    field: Callable, time: Array, inputs: tuple[Any, Any], start: Array, tolerance: Array
) -> Array:
    varying = any(map(callable, inputs))
    fixed, tolerance = jax.lax.stop_gradient((time, tolerance))
    end = jnp.maximum(fixed[-1], 1e-9)
    longest = end / max(_MIN_STEPS_IF_VARYING, len(time)) if varying else None
    saveat = diffrax.SaveAt(ts=time)
    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        Rodas(),
        0.0,
        end,
        None,
        start,
        inputs,
        saveat=saveat,
        stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance / 10, dtmax=longest),
        adjoint=_Unchecked(saveat),
        max_steps=_MAX_STEPS_IF_VARYING if varying else _MAX_STEPS,
        throw=False,
    ).ys


def _in_both_modes(function: Callable[..., Array]) -> Callable[..., Array]:
    """Makes a function of arrays that JAX can only differentiate forward work in reverse too.

    The derivative is its Jacobian in the arguments that vary, times their tangents: a product that JAX can
    transpose. For a few parameters that is also quicker than running a solve backwards.
    """
    wrapped = jax.custom_jvp(function)

    def derivative(arguments: tuple, tangents: tuple) -> tuple[Array, Array]:
        varied = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        value, jacobians = _in_both_modes(_with_jacobians(function, varied))(*arguments)
        return value, jax.tree.map(
            lambda _, parts: sum(
                (part * tangents[i]).sum(range(part.ndim - tangents[i].ndim, part.ndim))
                for i, part in zip(varied, parts, strict=True)
            ),
            value,
            jacobians,
        )

    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def _with_jacobians(function: Callable, varied: list[int]) -> Callable:
    twice = jax.jacfwd(lambda *arguments: (function(*arguments),) * 2, tuple(varied), has_aux=True)
    return lambda *arguments: twice(*arguments)[::-1]
