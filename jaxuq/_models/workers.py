"""Sends a function to other processes, and runs it in one that can crash or be killed on its own."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import loky
import psutil

from .._runtime.errors import InputError
from .fingerprint import Snapshot, file_digest
from .outcome import Outcome, run_once, with_error_output

_IDLE_SECONDS = 60
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_pickling = threading.Lock()
_idle: list["_Worker"] = []


class CannotSend(InputError):
    """The function cannot be run in another process."""


class Parcel:
    """A function that any executor can carry: pickled by cloudpickle, and only if it leaves the process."""

    def __init__(self, function: Callable | None, packed: bytes | None = None) -> None:
        self._function, self._packed = function, packed

    def __reduce__(self) -> tuple:
        return Parcel, (None, self.pack())

    def pack(self) -> bytes:
        if self._packed is None:
            try:
                self._packed = pack_by_value(self.open())
            except CannotSend:  # a module may hold a handle, which a worker gets by importing it
                self._packed = _dumps(self.open())
        return self._packed

    def open(self) -> Callable:
        return _unpack(self._packed) if self._function is None else self._function


def pack_by_value(function: Callable) -> bytes:
    """With the user's modules as they are now. A worker that imported them would miss what was set since."""
    names = _own_files(function).keys() - cloudpickle.list_registry_pickle_by_value()
    with _pickling, contextlib.ExitStack() as stack:
        for module in (sys.modules[name] for name in names):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return _dumps(function)


def _own_files(function: Callable) -> dict[str, str]:
    names = Snapshot(function).modules - {"__main__"}
    files = {name: str(getattr(sys.modules.get(name), "__file__", "")) for name in names}
    return {name: file for name, file in files.items() if file.endswith(".py") and os.path.isfile(file)}


def _dumps(function: Callable) -> bytes:
    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        raise CannotSend(
            f"The model cannot be sent to another process ({error}). Make that object inside the function, "
            "or use a concurrent.futures.ThreadPoolExecutor and no timeout."
        ) from error


@functools.lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Callable:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise CannotSend(f"A worker could not load the model ({type(error).__name__}: {error}).") from error


def run_parcel(parcel: Parcel, point: Mapping[str, Any], timeout: float | None, ticket: str = "") -> Outcome:
    """An executor's task. `ticket` keeps Dask from answering a retry with the first attempt's result."""
    return run_once(parcel.open(), point) if timeout is None else Processes(parcel, timeout).run(point)


class Processes:
    """Gives each run a process to itself, so that a crash or a time limit costs that run and no other."""

    def __init__(self, parcel: Parcel, timeout: float | None) -> None:
        self._packed, self._timeout = parcel.pack(), timeout
        self._busy: set[_Worker] = set()
        self._stopped = False
        self._lock = threading.Lock()
        # What a process inherits or imports once. A worker that began with anything else is stale.
        sources = {name: file_digest(Path(file)) for name, file in _own_files(parcel.open()).items()}
        self._context = os.getpid(), os.getcwd(), dict(os.environ), list(sys.path), sources

    def run(self, point: Mapping[str, Any]) -> Outcome:
        with self._lock:
            if self._stopped:
                raise concurrent.futures.CancelledError
            self._busy.add(worker := self._take())
        try:
            return worker.run(self._packed, point, self._timeout)
        finally:
            with self._lock:
                self._busy.discard(worker)
            # An executor's own process could not exit while it had an idle child.
            if worker.is_alive and multiprocessing.parent_process() is None:
                _idle.append(worker)
            else:
                worker.kill()

    def stop(self) -> None:
        """End the runs in progress, with any programs that they started."""
        with self._lock:
            self._stopped = True
            for worker in self._busy:
                worker.kill()

    def _take(self) -> "_Worker":
        with contextlib.suppress(IndexError):
            while (worker := _idle.pop()).context != self._context:
                if worker.context[0] == os.getpid():
                    worker.kill()
            return worker
        return _Worker(self._context)


class _Worker:
    def __init__(self, context: tuple) -> None:
        self.context, self.is_alive = context, True
        self._errors = tempfile.NamedTemporaryFile(prefix="jaxuq-stderr-", buffering=0)  # noqa: SIM115
        if multiprocessing.current_process().daemon:  # as Dask's are; our children leave when it does
            multiprocessing.current_process().daemon = False
        self._pool = loky.ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_SECONDS,
            initializer=_start,
            initargs=(self._errors.name, os.getpid()),
            env={name: os.environ.get(name, "1") for name in _THREAD_LIMITS},
        )

    def run(self, packed: bytes, point: Mapping[str, Any], timeout: float | None) -> Outcome:
        try:
            if timeout is not None:  # starting and importing do not count against the limit
                self._pool.submit(_load, packed).result()
            outcome = self._pool.submit(_run, packed, point).result(timeout)
        except TimeoutError:
            self.kill()
            outcome = Outcome(None, f"it was stopped at the time limit of {timeout:g} s", timeout or 0.0)
        except concurrent.futures.BrokenExecutor as error:
            self.kill()
            codes = str(error).partition("exit codes of the workers are {")[2].partition("}")[0]
            outcome = Outcome(None, f"its process died {codes}".rstrip())
        printed = self._errors.read()
        if outcome.error:
            return outcome._replace(error=with_error_output(outcome.error, printed))
        if printed:
            sys.stderr.write(printed.decode(errors="replace"))
        return outcome

    def kill(self) -> None:
        self.is_alive = False
        self._pool.shutdown(kill_workers=True)


def kill_descendants(pid: int) -> None:
    """Kill every process under `pid`."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _start(error_file: str, parent: int) -> None:
    def leave_with_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        kill_descendants(os.getpid())
        os._exit(1)

    # O_TEMPORARY is what lets Windows open the file a second time.
    os.dup2(os.open(error_file, os.O_WRONLY | os.O_APPEND | getattr(os, "O_TEMPORARY", 0)), 2)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the parent to act on
    threading.Thread(target=leave_with_parent, daemon=True).start()


def _load(packed: bytes) -> None:
    _unpack(packed)


def _run(packed: bytes, point: Mapping[str, Any]) -> Outcome:
    return run_once(_unpack(packed), point)
