"""Decides where a batch of runs happens, and hands back each outcome as soon as it is known."""

import concurrent.futures
import itertools
import logging
import queue
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from .._runtime.errors import InputError, ModelError, show_point
from .._runtime.settings import usable_cores
from .fingerprint import ExternalProgram, Snapshot
from .outcome import Outcome, run_once

Points = dict[Any, Mapping[str, Any]]
Record = Callable[[Any, Outcome], None]

_IN_FLIGHT = 4096  # more than a cluster has workers, and few enough to cancel at once
_SLOW_RUN_SECONDS = 0.005  # several times the cost of sending a run to a worker
_SEND_BYTES_PER_SECOND = 1e8
_PATIENCE_SECONDS = 0.5  # a few slow runs prove nothing: they may hold an import or a compilation
_START_SECONDS = 2.0  # the work that is worth starting processes for


class Dispatcher:
    """Runs one function through the user's executor, on local processes, or in this process."""

    def __init__(self, function: Callable, executor: Executor | int | None, timeout: float | None) -> None:
        self._function, self._executor, self._timeout = function, executor, timeout
        self._spent = 0.0  # seconds of runs so far
        self._seconds = 0.0  # the mean run of the latest batch
        self._can_move: bool | None = None  # whether workers would do just what this process does

    def run(self, points: Points, record: Record) -> None:
        """Call `record` once with each key of `points`, on this thread."""
        waiting, spent_before = dict(points), self._spent

        def finish(key: Any, outcome: Outcome) -> None:
            record(key, outcome)
            del waiting[key]
            self._spent += outcome.seconds
            self._seconds = (self._spent - spent_before) / (len(points) - len(waiting))

        if isinstance(self._executor, Executor):
            self._on_executor(self._executor, waiting, finish)
        elif self._executor or self._timeout or isinstance(self._function, ExternalProgram):
            self._on_processes(waiting, finish)
        else:
            for key, point in points.items():
                if self._can_move and self._is_slow(len(waiting)):
                    self._try_processes(waiting, finish)
                if key in waiting:
                    finish(key, self._run_here(point, len(waiting)))

    def _is_slow(self, left: int) -> bool:
        if self._seconds < _SLOW_RUN_SECONDS or self._spent < _PATIENCE_SECONDS or left < 2:
            return False
        return self._spent + left * self._seconds > _START_SECONDS and usable_cores() > 1

    def _run_here(self, point: Mapping[str, Any], left: int) -> Outcome:
        """Run in this process, and see whether the function keeps state that workers would not share."""
        is_first = self._spent == 0
        if self._can_move is not None or not (is_first or self._is_slow(left)):
            return run_once(self._function, point)
        before = Snapshot(self._function)
        outcome = run_once(self._function, point)
        if Snapshot(self._function).variables == before.variables:
            self._can_move = True
        elif not is_first:  # a first run may only have filled a cache
            self._stay("It changes its own variables; pass executor=<number of processes> if that is harmless.")
        return outcome

    def _stay(self, reason: str) -> None:
        self._can_move = False
        logging.getLogger("jaxuq").warning("The model is run one point at a time. %s", reason)

    def _try_processes(self, waiting: Points, finish: Record) -> None:
        from .workers import CannotSend, pack_by_value

        try:
            if len(packed := pack_by_value(self._function)) > _SEND_BYTES_PER_SECOND * self._seconds:
                raise CannotSend("Sending its data to a worker would take longer than a run.")
            self._on_processes(waiting, finish, packed)
        except CannotSend as error:
            self._stay(str(error))

    def _on_processes(self, waiting: Points, finish: Record, packed: bytes | None = None) -> None:
        from .workers import Parcel, Processes

        processes = Processes(Parcel(self._function, packed), self._timeout)
        count = self._executor if isinstance(self._executor, int) else usable_cores()
        with ThreadPoolExecutor(count) as threads:  # each only waits for its process
            try:
                _gather(lambda point: threads.submit(processes.run, point), waiting, finish)
            finally:
                processes.stop()

    def _on_executor(self, executor: Executor, waiting: Points, finish: Record) -> None:
        from .workers import Parcel, run_parcel

        parcel = Parcel(self._function)
        if self._timeout or not isinstance(executor, ThreadPoolExecutor):
            parcel.pack()  # here, since executors report a pickling error each in their own way

        def submit(point: Mapping[str, Any]) -> Future:
            return executor.submit(run_parcel, parcel, point, self._timeout, uuid.uuid4().hex)

        try:
            _gather(submit, waiting, finish)
        except (concurrent.futures.BrokenExecutor, concurrent.futures.CancelledError) as error:
            shown = "; ".join(map(show_point, itertools.islice(waiting.values(), 3)))
            raise ModelError(
                f"The executor stopped ({error!r}) with {len(waiting)} runs left, first those at {shown}. "
                "If a run can crash, pass executor=<number of processes>, which contains crashes."
            ) from error


def _gather(submit: Callable[[Mapping[str, Any]], Future], points: Points, finish: Record) -> None:
    unsent = iter(list(points.items()))
    sent: dict[Future, Any] = {}
    done: queue.SimpleQueue[Future] = queue.SimpleQueue()
    try:
        while True:
            # One at a time, so that a finished run never waits behind the sending of thousands.
            if done.empty() and len(sent) < _IN_FLIGHT and (item := next(unsent, None)):
                sent[future := submit(item[1])] = item[0]
                future.add_done_callback(done.put)
            elif sent:
                future = done.get()
                finish(sent[future], _outcome(future))
                del sent[future]
            elif not points:
                return
    finally:  # after Ctrl-C or an error, start nothing more and keep what has finished
        for future in reversed(sent):
            future.cancel()
        for future, key in sent.items():
            if key in points and future.done() and not future.cancelled() and future.exception() is None:
                finish(key, future.result())


def _outcome(future: Future) -> Outcome:
    try:
        return future.result()
    except (InputError, concurrent.futures.BrokenExecutor, concurrent.futures.CancelledError):
        raise
    except Exception as error:  # the executor gave this run up, as Dask does one that kills its workers
        return Outcome(None, f"{type(error).__name__}: {error}")
