"""Checks of the options that simulators share."""

import math
import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._runtime.errors import InputError

Paths = str | os.PathLike | Iterable[str | os.PathLike]


def existing_paths(paths: Paths) -> list[Path]:
    """One path or several, made absolute so that they hold in any working folder."""
    found = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    for path in found:
        if not path.exists():
            raise InputError(f"There is no file {str(path)!r}.")
    return [path.absolute() for path in found]


def time_limit(timeout: Any) -> float | None:
    """`timeout` in seconds, or None for no limit."""
    if timeout is None or timeout == math.inf:
        return None
    if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    return float(timeout)
