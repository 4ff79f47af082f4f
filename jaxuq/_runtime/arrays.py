"""Lets one formula serve both NumPy, which needs no compiling, and JAX, which traces."""

from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array, a JAX array or a Python number.
Array: TypeAlias = Any


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    """`jax.numpy` if any leaf is traced, and otherwise `numpy`."""
    return jnp if is_traced(*trees) else np


def special(*trees: Any) -> ModuleType:
    """`jax.scipy.special` if any leaf is traced, and otherwise `scipy.special`."""
    if is_traced(*trees):
        import jax.scipy.special as traced

        return traced
    import scipy.special as concrete

    return concrete
