"""A value that differs from unit to unit."""

import inspect
from collections.abc import Callable
from typing import Any

from ..._distributions.base import AbstractDistribution
from ..._runtime.errors import InputError, suggest


class Population:
    """Each unit has its own value, drawn from `family(**parameters)`.

    Args:
        family: A distribution class such as `uq.Normal`, or any function that returns a distribution.
        parameters: Each is a number (known), or a distribution: the prior of an unknown that the result
            names `argument.parameter`.
    """

    def __init__(self, family: Callable[..., AbstractDistribution], /, **parameters: Any) -> None:
        if not callable(family) or hasattr(family, "rvs"):
            raise InputError(
                "A Population starts with a family, such as uq.Normal without brackets, and then gives its "
                "parameters: uq.Population(uq.Normal, mean=..., sd=...)."
            )
        signature = inspect.signature(family)
        try:
            signature.bind_partial(**parameters)
        except TypeError:
            name = next(name for name in parameters if name not in signature.parameters)
            raise InputError(f"Population: no parameter {name!r}. {suggest(name, signature.parameters)}") from None
        try:
            signature.bind(**parameters)
        except TypeError as error:
            raise InputError(f"Population: {error}.") from None
        self.family, self.parameters = family, parameters

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r}" for name, value in self.parameters.items())
        return f"Population({getattr(self.family, '__qualname__', self.family)}{given})"
