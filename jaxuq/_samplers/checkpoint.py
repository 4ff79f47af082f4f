"""Keeps each finished chunk of steps in an SQLite file.

A run is a deterministic function of its chunks, so resuming is replaying: the loop runs from its start, and
takes each chunk from the file for as long as the file has it.
"""

import contextlib
import io
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from .._runtime.errors import InputError

_APPLICATION_ID = int.from_bytes(b"juqc")
_FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]
# Numbers that identify a problem, given a few positions where its posterior lies.
Signature = Callable[[np.ndarray], np.ndarray]


class Checkpoint:
    """`settings` must match the file's exactly, and `signature` at the file's own probes up to rounding."""

    def __init__(self, path: str | os.PathLike, settings: str, probes: np.ndarray, signature: Signature) -> None:
        self._path, self._next = Path(path), 0
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            stored_settings, stored = self._open(settings, probes, signature)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{str(path)!r} cannot be used as a checkpoint: {error}.") from None
        if stored_settings != settings:
            changed = f"it was written with {stored_settings}, and this call has {settings}"
        elif stored["probes"].shape[1:] != probes.shape[1:] or not _same(stored["values"], signature(stored["probes"])):
            changed = "the model, the data or the priors have changed"
        else:
            return
        raise InputError(f"The checkpoint {str(path)!r} is for another problem: {changed}. Name a new file.")

    def recall(self, label: str) -> Arrays | None:
        """The next chunk, if the file has it and it was made for the same purpose."""
        with self._transaction() as database:
            query = "SELECT arrays FROM chunks WHERE position = ? AND label = ?"
            row = database.execute(query, (self._next, label)).fetchone()
        self._next += row is not None
        return row and _unpack(row[0])

    def keep(self, label: str, arrays: Arrays) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM chunks WHERE position >= ?", (self._next,))
            database.execute("INSERT INTO chunks VALUES (?, ?, ?)", (self._next, label, _pack(arrays)))
        self._next += 1

    def _open(self, settings: str, probes: np.ndarray, signature: Signature) -> tuple[str, Arrays]:
        with self._transaction() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
                database.execute("CREATE TABLE problem (settings TEXT, signature BLOB)")
                database.execute("CREATE TABLE chunks (position INTEGER PRIMARY KEY, label TEXT, arrays BLOB)")
                arrays = {"probes": probes, "values": signature(probes)}
                database.execute("INSERT INTO problem VALUES (?, ?)", (settings, _pack(arrays)))
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is some other database")
            if database.execute("PRAGMA user_version").fetchone()[0] > _FORMAT_VERSION:
                raise sqlite3.DatabaseError("it is from a later jaxuq")
            stored_settings, stored = database.execute("SELECT * FROM problem").fetchone()
        return stored_settings, _unpack(stored)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database


def _same(stored: np.ndarray, found: np.ndarray) -> bool:
    return stored.shape == found.shape and np.allclose(stored, found, rtol=1e-9, atol=0, equal_nan=True)


def _pack(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _unpack(blob: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(blob), allow_pickle=False))
