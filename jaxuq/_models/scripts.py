"""Finds the other scripts that a script draws on, by reading it. They are part of the model."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

SCRIPT_SUFFIXES = (".py", ".sh", ".m", ".jl", ".R")
_NAME = re.compile(r"[\w./-]+")


def helpers_of(script: Path) -> list[Path]:
    """The scripts and packages that it imports or names, and theirs in turn."""
    script = script.resolve()
    found, waiting = {script}, [script] if script.suffix in SCRIPT_SUFFIXES else []
    while waiting:
        current = waiting.pop()
        named = {path.resolve() for path in _named(current, {script.parent, current.parent}) if os.path.isfile(path)}
        waiting += named - found
        found |= named
    return sorted(found - {script})


def _named(script: Path, folders: set[Path]) -> Iterator[Path]:
    """Paths that the script may mean. Most do not exist."""
    text = script.read_text(errors="replace")
    names = set(_NAME.findall(text))
    modules: set[str] = set()
    # In MATLAB any word may call a file. In Python only imports and strings can, and other words would mislead.
    bare = {word for name in names for word in re.findall(r"\w+", name)}
    if script.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):
            modules, strings = _imports_and_strings(ast.parse(text))
            bare = modules | {string for string in strings if string.isidentifier()}
    files = {part for name in names if name.endswith(SCRIPT_SUFFIXES) for part in (name, name.lstrip("/"))}
    for folder in folders:
        yield from (folder / name for name in files | {word + script.suffix for word in bare})
        for module in modules:
            yield from (folder / module).rglob("*.py")


def _imports_and_strings(tree: ast.AST) -> tuple[set[str], set[str]]:
    nodes = list(ast.walk(tree))
    dotted = [node.name for node in nodes if isinstance(node, ast.alias)]
    dotted += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return {part for name in dotted for part in name.split(".")} - {"*"}, strings
