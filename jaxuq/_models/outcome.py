"""One run of a simulator, wherever it happens. Workers import this module, so it must not import JAX."""

import math
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import InputError

_SHOWN_FRAMES = 3
_SHOWN_CHARACTERS = 2000


class Outcome(NamedTuple):
    outputs: Any  # None if the run returned nothing
    error: str | None = None  # a run that returned NaN has both
    seconds: float = 0.0


class RunError(RuntimeError):
    """A simulator's own account of a failed run, to which a traceback would add nothing."""


def run_once(function: Callable, point: Mapping[str, Any]) -> Outcome:
    """Call `function`, and turn whatever goes wrong in it into an outcome."""
    # Copies, because simulators write into their arguments and reuse their output buffers.
    inputs = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in point.items()}
    started = time.perf_counter()
    try:
        result = function(**inputs)
    except RunError as error:
        return Outcome(None, str(error), time.perf_counter() - started)
    except (Exception, SystemExit) as error:
        frames = traceback.format_tb(error.__traceback__)[1:][-_SHOWN_FRAMES:]
        reason = f"{type(error).__name__}: {error}\n{''.join(frames)}".rstrip()
        return Outcome(None, reason, time.perf_counter() - started)
    seconds = time.perf_counter() - started
    outputs = map_outputs(_real, result)
    for name, value in outputs.items() if isinstance(outputs, dict) else [("", outputs)]:
        if not (math.isfinite(value) if isinstance(value, float) else np.isfinite(value).all()):
            return Outcome(outputs, f"the output {name}".rstrip() + " is NaN or infinite", seconds)
    return Outcome(outputs, None, seconds)


def map_outputs(function: Callable[[Any], Any], outputs: Any) -> Any:
    """Apply `function` to each named output, or to the one bare value."""
    if isinstance(outputs, dict | Mapping):
        return {name: function(value) for name, value in outputs.items()}
    return function(outputs)


def with_error_output(reason: str, output: bytes) -> str:
    """`reason`, followed by the end of what the run printed."""
    text = output[-_SHOWN_CHARACTERS:].decode(errors="replace").strip()
    return f"{reason}. It said:\n{text}" if text else reason


def _real(value: Any) -> Any:
    if isinstance(value, float):
        return value
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError
        return np.array(value, dtype=float)[()]
    except (TypeError, ValueError):
        raise InputError(f"The model must return a dict of real numbers or arrays, but gave {value!r}.") from None
