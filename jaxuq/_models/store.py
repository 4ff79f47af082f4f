"""The run store: an SQLite file that gets each run as it finishes."""

import contextlib
import hashlib
import json
import logging
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from .._runtime.errors import InputError
from .outcome import Outcome, map_outputs

_FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"jxuq")
_LOCK_SECONDS = 60
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE models (fingerprint TEXT PRIMARY KEY, name TEXT, created TEXT DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE runs (
    fingerprint TEXT, point BLOB, inputs TEXT, outputs TEXT, error TEXT, seconds REAL,
    UNIQUE (fingerprint, point)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""
_FIND = "SELECT outputs FROM runs WHERE fingerprint = ? AND point = ? AND error IS NULL"
# A retry replaces a failure. Nothing replaces a result, which another process may be using.
_KEEP = """
INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (fingerprint, point) DO UPDATE
SET outputs = excluded.outputs, error = excluded.error, seconds = excluded.seconds WHERE error IS NOT NULL
"""


class RunStore:
    """One model's runs in an open store."""

    def __init__(self, connection: sqlite3.Connection, fingerprint: str) -> None:
        self._connection, self._fingerprint = connection, fingerprint

    @staticmethod
    def key(point: Mapping[str, Any]) -> str:
        """The point as JSON. Floats are written in full, so only the very same point has this key."""
        return json.dumps({name: _plain(point[name] + 0.0) for name in sorted(point)})  # -0.0 is 0.0

    def find(self, key: str) -> Outcome | None:
        """The run at this point, if one has succeeded."""
        row = self._connection.execute(_FIND, (self._fingerprint, _short(key))).fetchone()
        return row and Outcome(map_outputs(lambda value: np.array(value)[()], json.loads(row[0])))

    def keep(self, key: str, outcome: Outcome) -> None:
        """Commit one run."""
        outputs = None if outcome.error else json.dumps(map_outputs(_plain, outcome.outputs))
        row = self._fingerprint, _short(key), key, outputs, outcome.error, outcome.seconds
        self._connection.execute(_KEEP, row)


@contextlib.contextmanager
def open_store(location: Path, fingerprint: str, name: str) -> Iterator[RunStore]:
    """`location` is a folder, or a file whose name ends as a database's does."""
    is_file = location.is_file() or (location.suffix in (".sqlite", ".sqlite3", ".db") and not location.is_dir())
    path = location if is_file else location / "runs.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the run store {str(location)!r}: {error.strerror}.") from None
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)) as connection:
            # SQLite does not wait for its own lock when it changes the journal mode of a new file.
            with filelock.FileLock(f"{path}.lock"):
                _prepare(connection, path)
            _register(connection, fingerprint, name)
            yield RunStore(connection, fingerprint)
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot write to the run store {str(path)!r}: {error}. Its earlier runs are safe.") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{str(path)!r} is not a run store, or is damaged: {error}.") from None


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    # With a write-ahead log, this survives a killed process at the cost of no disk flush per run.
    connection.execute("PRAGMA synchronous = NORMAL")
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        connection.executescript(_SCHEMA)
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{str(path)!r} is a database, but not a run store.")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > _FORMAT_VERSION:
        raise InputError(f"{str(path)!r} has format {version}, from a later jaxuq. Upgrade to open it.")


def _register(connection: sqlite3.Connection, fingerprint: str, name: str) -> None:
    if connection.execute("SELECT 1 FROM models WHERE fingerprint = ?", (fingerprint,)).fetchone():
        return
    latest = "SELECT fingerprint FROM models WHERE name = ? AND fingerprint != ? ORDER BY rowid DESC"
    if earlier := connection.execute(latest, (name, fingerprint)).fetchone():
        logging.getLogger("jaxuq").warning(
            "The store has runs of a different or earlier %s, which are not used. If this one has changed in a way "
            "that does not affect its results, pass fingerprint=%r to BlackBox.",
            *(name, earlier[0]),
        )
    connection.execute("INSERT OR IGNORE INTO models (fingerprint, name) VALUES (?, ?)", (fingerprint, name))


def _plain(value: Any) -> Any:
    return value if isinstance(value, float) else np.asarray(value).tolist()


def _short(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()[:16]
