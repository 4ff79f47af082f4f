"""`uq.load`: any stored result, by the kind that its file states."""

import importlib
import os
from typing import Any

from ._runtime.errors import InputError
from ._runtime.files import read_tree

# A file chooses among these classes and can name no other. Each is imported only when it is needed.
_KINDS = {
    "chaos": ("._surrogates.chaos.expansion", "PolynomialChaos"),
    "gp": ("._surrogates.gp.surrogate", "GaussianProcess"),
    "posterior": ("._posterior.posterior", "Posterior"),
    "calibration": ("._calibration.result.result", "CalibrationResult"),
}


def load(path: str | os.PathLike) -> Any:
    """The surrogate or posterior that `save` wrote to this file. Loading runs no code from it."""
    kind, tree = read_tree(path)
    if str(kind) not in _KINDS:
        raise InputError(f"{str(path)!r} holds a {kind!r}, which this version of jaxuq cannot load.")
    module, name = _KINDS[kind]
    stored_class = getattr(importlib.import_module(module, __package__), name)
    try:
        return stored_class.from_tree(tree)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{str(path)!r} is damaged or incomplete: {error!r}") from error
