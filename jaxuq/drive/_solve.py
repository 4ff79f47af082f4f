"""One run of a drive: the Diffrax solve, and its derivatives in both directions."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from .._rodas import Rodas
from .._runtime.arrays import Array

_FEW_TIMES = 32
_FIRST_STEP = 2e-5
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
    order, rank = _order_and_rank(time)
    structure: Any
    leaves, structure = jax.tree.flatten((field, time[order], inputs, start, tolerance))
    integrate = jax.jit(lambda *leaves: _integrate(*structure.unflatten(leaves)))  # derivatives reuse its trace
    states = _in_both_modes(integrate)(*leaves)
    return jnp.where(valid[:, None], states[rank], jnp.nan)


def _order_and_rank(time: Array) -> tuple[Array, Array]:
    index = np.arange(len(time))
    if len(time) > _FEW_TIMES:
        order = jnp.argsort(time)
        return order, jnp.zeros_like(order).at[order].set(index)
    # Comparing all pairs, unlike a sort, lets XLA fuse a whole batch of runs into one kernel.
    rank = jnp.where(index[:, None] > index, time[:, None] >= time, time[:, None] > time).sum(axis=1)
    return jnp.where(rank == index[:, None], index, 0).sum(axis=1), rank


def _integrate(field: Callable, time: Array, inputs: tuple[Any, Any], start: Array, tolerance: Array) -> Array:
    varying = any(map(callable, inputs))
    last, tolerance = jax.lax.stop_gradient((time[-1], tolerance))
    # Time is in units of the run, so that Diffrax sees fixed ends and can check them while tracing.
    span = jnp.where(last > 0, last, 1) * (1 + 1e-15)  # no time may round to past the end
    longest = 1 / max(_MIN_STEPS_IF_VARYING, len(time)) if varying else None
    saveat = diffrax.SaveAt(ts=time / span)
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda share, state, inputs: span * field(span * share, state, inputs)),
        Rodas(),
        0.0,
        1.0,
        _FIRST_STEP,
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
