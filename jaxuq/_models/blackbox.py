"""`BlackBox`: a simulator that JAX cannot trace, run in parallel and never twice at one point."""

import collections
import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, final

import numpy as np

from .._runtime.errors import InputError, ModelError, show_point, whole_number
from .._runtime.progress import Progress
from .dispatch import Dispatcher, Points
from .fingerprint import Snapshot
from .options import Paths, existing_paths, time_limit
from .outcome import Outcome
from .simulator import AbstractSimulator, FailedRun
from .store import RunStore, open_store

_KEPT_FAILURES = 1000


@final
class BlackBox(AbstractSimulator):
    """A model that JAX cannot trace: plain Python or NumPy, a `Command` or an `FMU`.

    Args:
        function: Takes the named arguments of one run, and returns a dict of numbers or arrays.
        executor: A `concurrent.futures` executor, a Dask client, or a number of local processes. Left out,
            runs start in this process and move to all local cores once they prove slow.
        store: A folder in which each run is kept as it finishes, so that it is paid for once.
        timeout: Seconds after which a run is killed and counts as failed.
        retries: How many more times a failed run is tried before it is reported.
        files: Further files or folders that the results depend on.
        fingerprint: The name under which runs are stored, in place of the one computed from the model.
            It declares that changes to the model do not matter.

    Attributes:
        failures: The inputs and the reason of each of the latest 1,000 failed runs.
    """

    def __init__(
        self,
        function: Callable,
        executor: Any = None,
        store: str | os.PathLike | None = None,
        *,
        timeout: float | None = None,
        retries: int = 0,
        files: Paths = (),
        fingerprint: str | None = None,
    ) -> None:
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise InputError(f"BlackBox needs a function of named arguments, not {function!r}.") from None
        if not isinstance(store, str | os.PathLike | None):
            raise InputError(f"store must be the path of a folder, not {store!r}.")
        self.function = function
        self.failures: collections.deque[FailedRun] = collections.deque(maxlen=_KEPT_FAILURES)
        self._dispatcher = Dispatcher(function, _as_executor(executor), time_limit(timeout))
        self._store = None if store is None else Path(store).expanduser().absolute()
        self._retries = whole_number("retries", retries, minimum=0)
        self._files = existing_paths(files)
        self._fingerprint = None if fingerprint is None else str(fingerprint)

    @property
    def signature(self) -> inspect.Signature:
        """The named arguments of one run."""
        return self._signature

    __signature__ = property(lambda self: self._signature)

    @property
    def fingerprint(self) -> str:
        """The name under which the model, as it is now, has its runs stored."""
        return self._fingerprint or Snapshot(self.function).fingerprint(self._files)

    def __call__(self, **inputs: Any) -> Any:
        """The outputs of one run, from the store if it is there."""
        try:
            self._signature.bind(**inputs)
        except TypeError as error:
            raise InputError(f"The model takes {self._signature}: {error}.") from None
        point = {name: np.asarray(value, dtype=float)[()] for name, value in inputs.items()}
        (result,), _ = self.run_all([point])
        if isinstance(result, FailedRun):
            raise ModelError(f"The run at {show_point(point)} failed: {result.reason}")
        return result

    def run_all(self, points: Sequence[Mapping[str, Any]]) -> tuple[list[Any], int]:
        """Each point's outputs or its `FailedRun`, in order, and how many runs were paid for now."""
        with self._open_store() as store:
            keys: Sequence = [store.key(point) for point in points] if store else range(len(points))
            distinct = dict(zip(keys, points, strict=True))
            outcomes = {key: found for key in distinct if (found := store.find(key))} if store else {}
            paid = self._complete(distinct, outcomes, store)
        failures = {key: FailedRun(distinct[key], run.error) for key, run in outcomes.items() if run.error}
        self.failures.extend(failures.values())
        return [failures[key] if outcomes[key].outputs is None else outcomes[key].outputs for key in keys], paid

    def _complete(self, points: Points, outcomes: dict[Any, Outcome], store: RunStore | None) -> int:
        """Run the points that lack an outcome, and return the number of runs made."""
        waiting = {key: point for key, point in points.items() if key not in outcomes}
        stored, paid = len(outcomes), 0

        def record(key: Any, outcome: Outcome) -> None:
            if store:
                store.keep(key, outcome)
            outcomes[key] = outcome
            progress.update(len(outcomes) - stored)

        with Progress("Running the model", len(waiting)) as progress:
            for _ in range(1 + self._retries):
                if waiting:
                    self._dispatcher.run(waiting, record)
                    paid += len(waiting)
                    waiting = {key: point for key, point in waiting.items() if outcomes[key].error}
        return paid

    @contextlib.contextmanager
    def _open_store(self) -> Iterator[RunStore | None]:
        if self._store is None:
            yield None
            return
        # Taken for every batch, because a global that the function reads can change at any time.
        before = None if self._fingerprint else Snapshot(self.function)
        fingerprint = before.fingerprint(self._files) if before else self.fingerprint
        name = getattr(self.function, "__name__", type(self.function).__name__)
        try:
            with open_store(self._store, fingerprint, name) as store:
                yield store
        finally:
            if before:
                before.forgive(Snapshot(self.function))


def _as_executor(executor: Any) -> Executor | int | None:
    if hasattr(executor, "get_executor"):  # a Dask client
        return executor.get_executor(pure=False)
    if executor is None or isinstance(executor, Executor):
        return executor
    if isinstance(executor, int | np.integer):
        return whole_number("executor", executor)
    raise InputError(f"executor must be a concurrent.futures executor, a Dask client or a number, not {executor!r}.")
