"""The base of the package's own pytrees."""

import equinox as eqx


class Module(eqx.Module):
    """An Equinox module whose methods are plain ones.

    Equinox wraps each method in a pytree every time it is looked up. That takes longer than most of ours
    take to run on NumPy arrays.
    """

    __getattribute__ = object.__getattribute__
