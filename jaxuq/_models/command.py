"""`Command`: an external program that reads an input file and writes an output file."""

import csv
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, final

import numpy as np

from .._runtime.errors import InputError
from .fingerprint import ExternalProgram, file_digest
from .options import Paths, existing_paths, time_limit
from .outcome import RunError, with_error_output
from .scripts import helpers_of
from .workers import kill_descendants

_PLACEHOLDER = re.compile(rb"\{\{ *([A-Za-z_]\w*)(?::([^{}]+?))? *\}\}")
_ASSIGNMENT = re.compile(r"^[ \t]*([A-Za-z_]\w*)[ \t]*[=:](.*)$", re.MULTILINE)
_UNIT = re.compile(r"(?<=[\d.])\s+(?!nan|inf)[^\s\d.+-]\S*\s*$", re.IGNORECASE)  # one word after the numbers
_STDOUT, _STDERR = "stdout.txt", "stderr.txt"


@final
class Command(ExternalProgram):
    """An external program as a function, for `BlackBox`. Each run gets a folder of its own, and no shell.

    The model's arguments are the `{{name}}` placeholders in the templates and in the command.
    `{{name:10.4f}}` gives a format. An array is written as numbers with spaces between them.

    Args:
        command: The program and its arguments. Any that is the path of a file is part of the model.
        template: One input file or several. Each is filled in and written to the run's folder under its
            own name, less an ending `.template`.
        output: The file that the program writes there. Left out, it is what the program prints.
        read: Turns the path of that file into a dict of outputs. Left out, the file must be a JSON object,
            `name = value` lines, or a `.csv` file with a header.
        files: Files or folders to copy into the run's folder as they are.
        timeout: Seconds after which the program and its children are killed.
        folder: Where the runs' folders are made and kept. Left out, only those of failed runs are kept, in
            the temporary folder.
    """

    def __init__(
        self,
        command: str | Iterable[str | os.PathLike],
        *,
        template: Paths = (),
        output: str = _STDOUT,
        read: Callable[[Path], Any] | None = None,
        files: Paths = (),
        timeout: float | None = None,
        folder: str | os.PathLike | None = None,
    ) -> None:
        words = shlex.split(command, posix=os.name == "posix") if isinstance(command, str) else list(map(str, command))
        if not words or (program := shutil.which(words[0])) is None:
            raise InputError(f"There is no program {''.join(words[:1])!r}, or it is not executable.")
        if Path(output).is_absolute() or ".." in Path(output).parts:
            raise InputError(f"output must lie in the run's folder, or runs would share it: {str(output)!r}.")
        self._templates = {path.name.removesuffix(".template"): path for path in existing_paths(template)}
        self._files = existing_paths(files)
        self._output, self._read, self._timeout = str(output), read, time_limit(timeout)
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        local = {Path(name) for name in (*self._templates, self._output, *(path.name for path in self._files))}
        self._words: list[str | Path] = [Path(program).absolute()]
        self._words += [
            Path(word).absolute() if Path(word) not in local and os.path.isfile(word) else word for word in words[1:]
        ]
        self.__name__ = " ".join(word.name for word in self._words[:3] if isinstance(word, Path))
        texts = [path.read_bytes() for path in self._templates.values()] + list(map(os.fsencode, words))
        names = dict.fromkeys(match[1].decode() for text in texts for match in _PLACEHOLDER.finditer(text))
        if not names:
            raise InputError("The command has no arguments: write {{name}} in a template or in the command.")
        self.__signature__ = inspect.Signature([inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in names])

    def identity(self) -> Any:
        words = [file_digest(word) if isinstance(word, Path) else word for word in self._words]
        helpers = [helper for word in self._words if isinstance(word, Path) for helper in helpers_of(word)]
        files = [(path.name, file_digest(path)) for path in (*self._templates.values(), *self._files, *helpers)]
        return words, files, self._output, self._read

    def __call__(self, **inputs: Any) -> Any:
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="run-" if self._folder else "jaxuq-run-", dir=self._folder))
        for path in self._files:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
        (folder / self._output).unlink(missing_ok=True)  # a copied result must not pass for this run's
        for name, path in self._templates.items():
            (folder / name).write_bytes(_fill(path.read_bytes(), inputs))
        try:
            self._execute([os.fsdecode(_fill(os.fsencode(word), inputs)) for word in self._words], folder)
            outputs = self._outputs(folder / self._output)
        except RunError as error:
            printed = (folder / _STDERR).read_bytes() or (folder / _STDOUT).read_bytes()
            raise RunError(with_error_output(f"{self.__name__} {error}, in {folder}", printed)) from None
        if not self._folder:
            shutil.rmtree(folder, ignore_errors=True)
        return outputs

    def _execute(self, words: list[str], folder: Path) -> None:
        with (folder / _STDOUT).open("wb") as out, (folder / _STDERR).open("wb") as errors:
            process = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
        try:
            if code := process.wait(self._timeout):
                raise RunError(f"ended with exit code {code}")
        except subprocess.TimeoutExpired:
            raise RunError(f"was stopped at the time limit of {self._timeout:g} s") from None
        finally:
            if process.poll() is None:
                kill_descendants(process.pid)
                process.kill()
                process.wait()

    def _outputs(self, path: Path) -> Any:
        if not path.exists():
            raise RunError(f"wrote no {self._output}")
        try:
            return (self._read or _read_outputs)(path)
        except Exception as error:
            raise RunError(f"wrote a {self._output} that cannot be read ({error!r})") from None


def _fill(text: bytes, inputs: Mapping[str, Any]) -> bytes:
    def value(match: re.Match[bytes]) -> bytes:
        numbers = np.ravel(inputs[match[1].decode()]).tolist()
        return " ".join(format(number, (match[2] or b"").decode()) for number in numbers).encode()

    return _PLACEHOLDER.sub(value, text)


def _read_outputs(path: Path) -> dict[str, Any]:
    text = path.read_text("utf-8-sig", errors="replace")
    if text.lstrip().startswith("{"):
        values = {name: np.nan if value is None else value for name, value in json.loads(text).items()}
        return {name: np.array(value, float) for name, value in values.items() if not isinstance(value, str | dict)}
    if path.suffix.lower() == ".csv":
        header, *rows = filter(None, csv.reader(text.splitlines()))
        cells = dict(zip(map(str.strip, header), zip(*rows, strict=True), strict=True))
    else:
        cells = {name: tuple(_UNIT.sub("", line).split()) for name, line in _ASSIGNMENT.findall(text)}
    outputs = {}
    for name, words in cells.items():
        try:  # Fortran writes 1.0D+00
            outputs[name] = np.array([re.sub(r"(?<=[\d.])[dD]", "e", word) for word in words], float).squeeze()
        except ValueError:  # a line of the log, or a column of text
            continue
    if not (outputs := {name: value for name, value in outputs.items() if value.size}):
        raise ValueError("it holds no JSON object and no `name = number` line; pass read=")
    return outputs
