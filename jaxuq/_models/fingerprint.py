"""Tells whether a function is still the same model: the same code, using the same values.

A pickle cannot tell: it names importable functions without their code, and holds line numbers and paths.
"""

import abc
import collections
import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import inspect
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .scripts import SCRIPT_SUFFIXES, helpers_of

_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
)
# The files that a function names are part of it. If it writes files, only those of code are sure to be.
_WRITERS = ("write", "save", "dump", "to_csv", "tofile")
_WRITE_MODES = {"w", "wb", "wt", "w+", "a", "ab", "at", "a+", "r+"}
_CODE_SUFFIXES = (*SCRIPT_SUFFIXES, ".exe", ".so", ".dll", ".dylib", ".fmu")
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"}
_BOOKKEEPING |= {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl"}
_LARGE_FILE_BYTES = 2**20
# Seeded anew in each process, and held by every SciPy distribution.
_GLOBAL_GENERATOR = np.random.random.__self__  # type: ignore[attr-defined]

# (variable, a state in which runs left it) -> the state in which they first found it
_origins: dict[tuple[str, str], str] = {}


class ExternalProgram(abc.ABC):
    """A callable whose model lies in files, and which is run in worker processes from the start."""

    __signature__: inspect.Signature

    @abc.abstractmethod
    def __call__(self, **inputs: Any) -> Any:
        """The outputs of one run."""

    @abc.abstractmethod
    def identity(self) -> Any:
        """Everything that the outputs depend on."""


class Snapshot:
    """The state of a function at one moment: a digest of its code, and one of each variable that it uses."""

    def __init__(self, function: Callable) -> None:
        self.variables: dict[str, str] = {}
        self.modules: set[str] = set()  # the user's own modules that it draws on
        self._files: set[str] = set()
        self._writes_files = False
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each object, so that its id is not used again
        self._uses: collections.Counter[str] = collections.Counter()
        digest = self._digest(function)
        self.variables[_hash("model", *sorted(self._uses))] = digest

    def fingerprint(self, files: Iterable[Path] = ()) -> str:
        """One digest of it all, and of the contents of `files`."""
        states = sorted((name, _origins.get((name, state), state)) for name, state in self.variables.items())
        named = [Path(f) for f in sorted(self._files) if f.endswith(_CODE_SUFFIXES) or not self._writes_files]
        helpers = [helper for path in named for helper in helpers_of(path)]
        return _hash(states, *map(file_digest, [*named, *files, *helpers]))[:16]

    def forgive(self, later: "Snapshot") -> None:
        """What its own runs changed, such as a call counter or a cache, does not make it another model."""
        for name, state in self.variables.items():
            if later.variables.get(name, state) != state:
                _origins[name, later.variables[name]] = _origins.get((name, state), state)

    def _digest(self, value: Any) -> str:
        if isinstance(value, str | Path) and os.path.isfile(value) and os.access(value, os.R_OK):
            self._files.add(str(value))
        if value is None or type(value) in (bool, int, float, complex, str, bytes, np.float64):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            self._seen[id(value)] = value, _hash(*self._parts(value))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        if type(value) in (list, tuple, set, frozenset):
            digests = map(self._digest, value)
            yield (type(value).__name__, sorted(digests) if isinstance(value, set | frozenset) else list(digests))
        elif type(value) in (dict, types.MappingProxyType):
            yield [(self._digest(key), self._digest(item)) for key, item in value.items()]
        elif type(value) is np.ndarray and value.dtype.kind not in "OT":
            yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        elif isinstance(value, types.CodeType):
            yield value.co_code, value.co_names, value.co_varnames, self._digest(value.co_consts)
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, types.ModuleType):
            yield self._module(value, frozenset())
        elif isinstance(value, type):
            yield value.__name__, _release(value.__module__)
            if self._is_own(value.__module__):
                members = {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}
                yield self._digest((members, value.__bases__))
        else:
            yield self._digest(type(value)), self._digest(self._contents(value))

    def _contents(self, value: Any) -> Any:
        if isinstance(value, ExternalProgram):
            return value.identity()
        if value is _GLOBAL_GENERATOR:
            return None
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget
        if isinstance(value, functools.cached_property):
            return value.func
        is_plain = isinstance(value, functools.partial) or self._is_own(type(value).__module__)
        if not is_plain and hasattr(value, "__wrapped__"):  # compiled or cached: its own state is noise
            return value.__wrapped__
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # a lock, an open file, a handle
            return getattr(value, "__dict__", None)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        code = self._digest(function.__code__)
        yield code, self._digest((function.__defaults__, function.__kwdefaults__))
        used = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not yet assigned
                used[name] = cell.cell_contents
        home = function.__globals__.get("__name__")
        if not self._is_own(home):
            yield _release(home), self._digest(used)
            return
        global_names, attributes, imports = _names(function.__code__)
        self._writes_files |= any(name.startswith(_WRITERS) for name in attributes)
        self._writes_files |= "open" in attributes and bool(_WRITE_MODES & attributes)
        used |= {name: function.__globals__[name] for name in global_names if name in function.__globals__}
        used |= {f"import {name}": _own_import(name, function.__globals__.get("__package__")) for name in imports}
        used["its attributes"] = {k: v for k, v in vars(function).items() if k != "__signature__"}
        self._uses[code] += 1
        yield (place := f"{code}.{self._uses[code]}")
        for name, value in used.items():
            is_module = isinstance(value, types.ModuleType)
            self.variables[f"{place}.{name}"] = self._module(value, attributes) if is_module else self._digest(value)

    def _module(self, module: types.ModuleType, attributes: frozenset[str]) -> str:
        """Of the user's module, the `attributes` that it has, or failing those its file."""
        if not self._is_own(module.__name__, module):
            return _hash(module.__name__, _release(module.__name__))
        members = {name: vars(module)[name] for name in sorted(attributes & vars(module).keys())}
        parts = [
            self._module(value, attributes - {name}) if isinstance(value, types.ModuleType) else self._digest(value)
            for name, value in members.items()
        ]
        file = getattr(module, "__file__", None)
        is_whole = file and not (members and file.endswith(".py"))
        return _hash(list(members), parts, is_whole and file_digest(Path(str(file))))

    def _is_own(self, name: str | None, module: types.ModuleType | None = None) -> bool:
        if _is_library(name, getattr(module or sys.modules.get(name or ""), "__file__", None)):
            return False
        self.modules.add(str(name))
        return True


def file_digest(path: Path) -> str:
    """A digest of a file's contents, or of those of all the files in a folder."""
    if path.is_dir():
        return _hash(*((item.name, file_digest(item)) for item in sorted(path.iterdir())))
    status = path.stat()
    read = _file_digest if status.st_size > _LARGE_FILE_BYTES else _file_digest.__wrapped__
    return read(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=256)
def _file_digest(path: Path, stamp: tuple) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _is_library(name: str | None, file: str | None) -> bool:
    if name == "__main__":
        return False
    package = str(name).partition(".")[0]
    if package == __name__.partition(".")[0]:
        return True
    if file is None:
        return package in sys.stdlib_module_names or (package != name and _is_library(package, _file(package)))
    return file.startswith(_LIBRARY_FOLDERS)


def _file(name: str) -> str | None:
    return getattr(sys.modules.get(name), "__file__", None)


def _release(name: str | None) -> str:
    """An installed package counts by its version, and the user's own modules by their contents."""
    package = str(name).partition(".")[0]
    if not _is_library(package, _file(package)):
        return ""
    return f"{package} {getattr(sys.modules.get(package), '__dict__', {}).get('__version__')}"


def _own_import(name: str, package: str | None) -> types.ModuleType | None:
    """The module of an `import` inside the function, if it is the user's own."""
    with contextlib.suppress(Exception):  # it may be installed only where the runs happen
        name = importlib.util.resolve_name(name, package)
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and not _is_library(name, spec.origin if spec.has_location else None):
            return importlib.import_module(name)
    return None


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[list[str], frozenset[str], list[str]]:
    """The globals that the code reads, the names that may be attributes, and the modules that it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    global_names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attributes = {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
    imports = set()
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            module = "." * steps[index - 2].argval + step.argval
            members = steps[index - 1].argval or ()
            imports |= {module, *(module + "." * bool(step.argval) + member for member in members)}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            for names, inner in zip((global_names, attributes, imports), _names(constant), strict=True):
                names.update(inner)
    return sorted(global_names), frozenset(attributes), sorted(imports)
