"""What a benchmark workload is. The runner times it in a process of its own."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PUBLIC_DATA = Path(os.environ.get("PUBLIC_DATA", "../shared/data"))


@dataclass(frozen=True)
class Job:
    """A workload is a function `name(size) -> Job` in `workloads/`; `size` is 1, or 10 for ten times it.

    The function imports what it needs and prepares the inputs. Only `call` counts as the call.
    """

    call: Callable[[], Any]
    # Takes the result of `call`, returns figures such as errors, and "ok": whether the answer is right.
    check: Callable[[Any], dict[str, Any]]
