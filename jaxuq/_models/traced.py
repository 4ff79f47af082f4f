"""A user's function captured as a JAX program, so that compiled code is reused exactly when it is the same.

`jax.jit` recognises a function by identity: it misses a lambda made anew, and serves stale code after a
global that the function reads has changed. Tracing on every call and comparing the programs does neither.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from .._runtime.modules import Module
from .._runtime.settings import without_collection

_LOOPS = {"while", "scan"}
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_keys: "weakref.WeakKeyDictionary[core.Jaxpr, _Program]" = weakref.WeakKeyDictionary()


class _Program:
    """What a jaxpr computes, in a form that compares and hashes quickly."""

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        numbers: dict[Any, int] = {}

        def name(variable: Any) -> Hashable:
            if isinstance(variable, core.Literal):
                return _key(np.asarray(variable.val))
            return numbers.setdefault(variable, len(numbers))

        inputs = tuple((name(v), v.aval) for v in (*jaxpr.constvars, *jaxpr.invars))
        steps = tuple(
            (
                step.primitive,
                tuple(map(name, (*step.invars, *step.outvars))),
                tuple((k, _parameter_key(k, v)) for k, v in step.params.items()),
            )
            for step in jaxpr.eqns
        )
        self.key = (inputs, steps, tuple(map(name, jaxpr.outvars)))
        self._hash = hash(self.key)
        inner = [_program(child) for step in jaxpr.eqns for child in _children(tuple(step.params.values()))]
        self.primitives: frozenset[str] = frozenset(step.primitive.name for step in jaxpr.eqns).union(
            *(child.primitives for child in inner)
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Program) and self.key == other.key)


def _program(jaxpr: core.Jaxpr) -> _Program:
    if jaxpr not in _keys:
        _keys[jaxpr] = _Program(jaxpr)
    return _keys[jaxpr]


def _opened(value: Any) -> core.Jaxpr:
    return value.jaxpr if isinstance(value, core.ClosedJaxpr) else value


def _children(value: Any) -> Iterator[core.Jaxpr]:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        yield _opened(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _children(item)


def _parameter_key(name: str, value: Any) -> Hashable:
    # A custom derivative is wrapped anew on each trace; the place of its definition identifies it.
    return (
        getattr(getattr(value, "debug_info", None), "func_src_info", None) if name in _DERIVATIVE_RULES else _key(value)
    )


def _key(value: Any) -> Hashable:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        constants = tuple(
            _key(np.asarray(c)) for c in getattr(value, "consts", ()) if eqx.is_array_like(c) or hasattr(c, "__array__")
        )
        return _program(_opened(value)), constants
    if isinstance(value, tuple | list):
        return tuple(map(_key, value))
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    try:
        hash(value)
    except TypeError:
        return object()  # equal to nothing else, so the program is compiled afresh
    return value


class _Code:
    """A jaxpr that compares by what it computes, for use as a static field."""

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self.jaxpr, self.program = jaxpr, _program(jaxpr)

    def __hash__(self) -> int:
        return hash(self.program)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self.program == other.program


class Traced(Module):
    """A function of one pytree, as a pytree: the arrays that it closed over are its leaves."""

    constants: list
    code: _Code = eqx.field(static=True)
    output_structure: Any = eqx.field(static=True)

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        # The fresh lambda gets past JAX's own cache of traces.
        with without_collection():
            closed, shapes = jax.make_jaxpr(lambda argument: function(argument), return_shape=True)(example)
        self.constants = [c if isinstance(c, jax.Array) else np.asarray(c) for c in closed.consts]
        # JAX does not prune the body of a loop, and a check whose result is unused would stay there as a
        # host callback, which keeps a program out of the compile cache.
        self.code = _Code(partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)[0])
        self.output_structure = jax.tree.structure(shapes)

    def __call__(self, argument: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.code.jaxpr, self.constants, *jax.tree.leaves(argument))
        return self.output_structure.unflatten(outputs)

    @property
    def shapes(self) -> Any:
        """The shape of each output, in the structure of the outputs."""
        outputs: list[Any] = self.code.jaxpr.outvars
        return self.output_structure.unflatten([v.aval.shape for v in outputs])

    @property
    def has_loops(self) -> bool:
        """Whether it iterates, as an ODE solve does, and so costs far more than a formula."""
        return bool(self.code.program.primitives & _LOOPS)
