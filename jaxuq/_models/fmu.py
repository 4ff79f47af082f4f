"""`FMU`: a Functional Mock-up Unit, simulated by FMPy."""

import collections
import inspect
import keyword
import os
import re
from collections.abc import Iterable
from typing import Any, final

import numpy as np

from .._runtime.errors import InputError, suggest
from .fingerprint import ExternalProgram, file_digest
from .options import existing_paths
from .outcome import RunError, with_error_output

_REAL_TYPES = ("Real", "Float32", "Float64")


@final
class FMU(ExternalProgram):
    """An FMU as a function, for `BlackBox`. It needs the `fmu` extra.

    Its real parameters and inputs are the arguments, with their start values as defaults. In names, what
    Python does not allow becomes `_`: `motor.R` is `motor_R`. Given `time`, it returns the outputs at those
    times, and otherwise those at the end of the simulation.

    Args:
        path: The `.fmu` file.
        outputs: The variables to return. Left out, those that the FMU declares as outputs.
        options: Passed to `fmpy.simulate_fmu`: `stop_time`, `output_interval`, `start_values` and so on.
    """

    def __init__(self, path: str | os.PathLike, outputs: Iterable[str] | None = None, **options: Any) -> None:
        try:
            import fmpy
        except ImportError:
            raise ImportError('FMUs need FMPy: pip install "jaxuq[fmu]"') from None
        (self._path,) = existing_paths(path)
        try:
            variables = fmpy.read_model_description(self._path, validate=options.get("validate", True)).modelVariables
        except Exception as error:
            raise InputError(f"{str(path)!r} is not a valid FMU: {error}") from None
        for option in options.keys() - (known := inspect.signature(fmpy.simulate_fmu).parameters):
            raise InputError(f"FMPy has no option {option!r}. {suggest(option, known)}")
        self.__name__, self._options = self._path.name, options
        by_name = {_identifier(v.name): v.name for v in variables} | {v.name: v.name for v in variables}
        declared = [v.name for v in variables if v.causality == "output" and v.type != "String"]
        names = [outputs] if isinstance(outputs, str) else list(outputs or declared)
        for name in names:
            if name not in by_name:
                raise InputError(f"The FMU has no variable {name!r}. {suggest(name, by_name)}")
        if not names:
            raise InputError("The FMU declares no outputs. Name the variables that you want with outputs=.")
        self._outputs = _by_identifier(by_name[name] for name in names)
        starts = {v.name: v.start for v in variables if v.causality in ("parameter", "input") and v.type in _REAL_TYPES}
        self._arguments = _by_identifier(starts)
        starts |= options.get("start_values", {})
        defaults = {name: _default(starts[variable]) for name, variable in self._arguments.items()} | {"time": None}
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=d) for name, d in defaults.items()]
        )

    def identity(self) -> Any:
        return file_digest(self._path), self._outputs, sorted(self._options.items())

    def __call__(self, time: Any = None, **inputs: Any) -> dict[str, Any]:
        import fmpy

        log: collections.deque[bytes] = collections.deque(maxlen=10)
        # Many FMUs say why they failed only if logging is on.
        options = {"debug_logging": True, "logger": lambda *message: log.append(message[-1] or b"")}
        options |= self._options
        given = {self._arguments[name]: float(value) for name, value in inputs.items()}
        options["start_values"] = self._options.get("start_values", {}) | given
        if time is not None and np.max(time) > options.get("start_time", 0):
            options["stop_time"] = np.max(time)
            # FMPy stops exactly at each time that occurs twice in its input table.
            options.setdefault("input", np.repeat(np.unique(time), 2).astype([("time", float)]))
        try:
            result = fmpy.simulate_fmu(self._path, output=list(self._outputs.values()), **options)
        except Exception as error:
            raise RunError(with_error_output(f"the FMU failed ({error})", b"\n".join(log))) from None
        times = result["time"]
        if time is None:
            return {name: result[variable][-1] for name, variable in self._outputs.items()}
        margin = 1e-9 * (times[-1] - times[0])
        if np.min(time) < times[0] - margin or np.max(time) > times[-1] + margin:
            reason = f"the FMU ran from {times[0]:g} to {times[-1]:g}, which leaves out some of the times"
            raise RunError(with_error_output(reason, b"\n".join(log)))
        return {name: np.interp(time, times, result[variable]) for name, variable in self._outputs.items()}


def _identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"


def _by_identifier(variables: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for variable in variables:
        name = _identifier(variable)
        while found.setdefault(name, variable) != variable:  # a.b beside a_b
            name += "_"
    return found


def _default(start: Any) -> Any:
    try:
        return float(start)
    except (TypeError, ValueError):  # none, or an array's
        return start
