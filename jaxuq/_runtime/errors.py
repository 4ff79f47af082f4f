"""The errors that jaxuq raises, and the argument checks that several layers share."""

import difflib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any


class InputError(ValueError):
    """A bad argument or bad data. The message names the cause."""


class ModelError(RuntimeError):
    """The user's model failed where its value was needed. The message shows the inputs."""


class UnreliableResult(RuntimeError):
    """A result failed its own checks. `result` holds the work done, for inspection only."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def suggest(name: object, known: Iterable[object]) -> str:
    """The sentence that follows "unknown name": the nearest known name, or else the list of them."""
    names = [str(candidate) for candidate in known]
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    if close := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    shown = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return f"There are: {shown}." if names else "There are none."


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as an int. Floats such as 1e5 pass, because that is how people write counts."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not float(value).is_integer() or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def show_point(point: Mapping[str, Any]) -> str:
    """A model's inputs on one line, for an error message."""
    return ", ".join(
        f"{name}=[{value.size} values]" if getattr(value, "ndim", 0) else f"{name}={float(value):.10g}"
        for name, value in point.items()
    )
