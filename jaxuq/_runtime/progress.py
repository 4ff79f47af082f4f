"""A progress bar that appears only when someone is watching and the wait is long enough to notice."""

import sys
import time
from typing import Any, Self

_QUIET_SECONDS = 1.0


class Progress:
    """Use as a context manager, and call `update` as work gets done."""

    def __init__(self, description: str, total: float) -> None:
        self._description, self._total = description, total
        self._started = time.monotonic()
        self._watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, completed: float) -> None:
        if self._bar is None:
            if not self._watched or time.monotonic() - self._started < _QUIET_SECONDS:
                return
            import rich.console
            import rich.progress

            self._bar = rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True)
            self._bar.add_task(self._description, total=self._total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=completed)
