"""A table from a file, a DataFrame or a dict, with its columns found by name."""

import collections
import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime.errors import InputError, suggest
from .cells import TEXT, BadCell, as_label, decimal_marks, parse_numbers
from .layout import fold, read_grid, without_unit

_MARK_ROWS = 50  # the rows that show which decimal mark the table uses


class Table:
    """Named columns of one length. A column is checked only when it is asked for."""

    def __init__(
        self,
        headers: Sequence[str],
        values: Sequence[np.ndarray],
        *,
        source: str,
        where: Callable[[int], str],
        usual_mark: str,
        names: Iterable[str],
        columns: Mapping[str, str],
    ) -> None:
        stripped = collections.Counter(header.strip() for header in headers)
        headers = [header.strip() if stripped[header.strip()] == 1 else header for header in headers]
        self.headers = [header for header in headers if header.strip()]
        self.source = source
        self.where = where  # a row's place, in words that the user can look up
        self.rows = len(values[0])
        self.names = set(names)  # every name that is looked for: a header spelt as one is no other's
        self._values = dict(zip(headers, values, strict=True))
        self._usual_mark = usual_mark
        self._mapped = {
            name: None if header is None else self._mapped_header(name, str(header)) for name, header in columns.items()
        }

    def find(self, name: str) -> str | None:
        """The header of the column for `name`, if there is one."""
        return self._mapped[name] if name in self._mapped else self._match(name, self._free_headers(name))

    def find_optional(self, name: str) -> str | None:
        """As `find`, where going without the column would be silent. A header that adds a unit is then in doubt."""
        if (found := self.find(name)) is None and name not in self._mapped:
            for header in self._free_headers(name):
                if without_unit(header) == fold(name):
                    raise InputError(
                        f"{self.source} has no column {name!r}, but one called {header!r}. If that is it, in the "
                        f"model's units, rename it or give the calibration or fit columns={{{name!r}: {header!r}}}; "
                        f"if not, drop it or give columns={{{name!r}: None}}."
                    )
        return found

    def _free_headers(self, name: str) -> list[str]:
        taken = {*(self.names - {name} - self._mapped.keys()), *self._mapped.values()}
        return [header for header in self.headers if header not in taken]

    def require(self, name: str) -> str:
        """The header of the column for `name`."""
        if (header := self.find(name)) is None:
            if name in self._mapped:
                raise InputError(f"columns= maps {name!r} to None, but it needs a column.")
            raise InputError(
                f"{self.source} has no column {name!r}. {suggest(name, self.headers)} "
                f"To use another header, pass columns={{{name!r}: header}}."
            )
        return header

    def numbers(self, header: str, *, arrays: bool = False) -> np.ndarray:
        """The column as floats, with NaN for empty cells. Text and infinite values are refused.

        With `arrays`, a cell may be an array of numbers, if all the column's have one shape.
        """
        cells = self._column(header, arrays)
        try:
            values = parse_numbers(cells, self._marks) if cells.dtype == TEXT else cells.astype(float)
        except BadCell as error:
            raise self.error(header, error.row, f"holds {cells[error.row]!r}, {error}") from None
        if (infinite := np.isinf(values)).any():
            raise self.error(header, infinite.nonzero()[0][0], "is infinite. Correct it, or leave the cell empty.")
        return values

    def groups(self, header: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct labels in these rows of a column, in natural order, and the index of each row's."""
        cells = self._column(header)[rows]
        if (empty := cells == "" if cells.dtype == TEXT else np.isnan(cells)).any():
            raise self.error(
                header,
                rows[empty.argmax()],
                "is empty, so the row belongs to no unit. Fill it in, also if it is merged.",
            )
        if cells.dtype == TEXT:
            cells = _as_whole_numbers(cells)
        if cells.dtype != TEXT:
            labels, index = np.unique(cells, return_inverse=True)
            is_whole = labels.dtype.kind == "f" and np.all((labels % 1 == 0) & (abs(labels) < 2**53))
            return labels.astype(int) if is_whole else labels, index
        texts = cells.tolist()
        places = {label: i for i, label in enumerate(sorted(set(texts), key=_natural_key))}
        return np.array(list(places)), np.fromiter(map(places.__getitem__, texts), int, len(texts))

    def same_label(self, header: str, rows: np.ndarray) -> np.ndarray:
        """Which rows have, in this column, what one of `rows` has."""
        cells = self._column(header)
        wanted = set(cells[rows].tolist())
        return np.array([cell in wanted for cell in cells.tolist()])

    def error(self, header: str, row: Any, problem: str) -> InputError:
        """The error for one cell; `problem` says what the cell is or holds."""
        return InputError(f"{self.source}, {self.where(int(row))}: column {header!r} {problem}")

    def _column(self, header: str, arrays: bool = False) -> np.ndarray:
        if self.headers.count(header) > 1:
            raise InputError(f"{self.source} has two columns called {header!r}. Rename one.")
        cells = self._values[header]
        if arrays and cells.dtype == object and np.ndim(cells[0]):  # as a DataFrame holds arrays
            cells = _as_array(cells.tolist())
        if cells.ndim != 1 and not (arrays and cells.size and cells.dtype.kind in "biuf"):
            raise InputError(f"Column {header!r} must hold one value per row, but has shape {cells.shape}.")
        if cells.dtype.kind in "biuf" or cells.dtype == TEXT:
            return cells
        texts = [as_label(cell) for cell in cells]
        return np.array(["" if text in ("None", "nan", "<NA>", "NaT") else text for text in texts], TEXT)

    @functools.cached_property
    def _marks(self) -> str:
        texts = (cell for cells in self._values.values() if cells.dtype == TEXT for cell in cells[:_MARK_ROWS])
        return decimal_marks(texts) or self._usual_mark

    def _match(self, name: str, headers: list[str]) -> str | None:
        matches = [h for h in headers if h == name] or [h for h in headers if fold(h) == fold(name)]
        if len(matches) > 1:
            raise InputError(f"{self.source} has more than one column for {name!r}: {matches}. Rename one.")
        return matches[0] if matches else None

    def _mapped_header(self, name: str, header: str) -> str:
        if (found := self._match(header, self.headers)) is None:
            if name in self.headers and header in self.names:
                raise InputError(f"columns= is the wrong way round. Write columns={{{header!r}: {name!r}}}.")
            raise InputError(
                f"columns= maps {name!r} to {header!r}, but {self.source} has no such column. "
                f"{suggest(header, self.headers)}"
            )
        return found


def read_table(data: Any, names: Iterable[str], columns: Mapping[str, str] | None = None) -> Table:
    """`data` is a path, a DataFrame or a dict of columns. `names` help to find a file's header row."""
    if not isinstance(columns := columns or {}, Mapping):
        raise InputError(f"columns must be a dict from names to headers, not {columns!r}.")
    names = list(names)
    table = functools.partial(Table, names=names, columns=columns)
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        grid = read_grid(path, [*names, *filter(None, columns.values())])
        if not len(grid.cells):
            raise InputError(f"{path.name} is empty: it has a header but no rows of data.")
        return table(
            grid.headers,
            list(grid.cells.T),
            source=path.name,
            where=lambda row: f"line {grid.lines[row]}",
            usual_mark=grid.usual_mark,
        )
    headers, values = _columns_of(data)
    return table(headers, values, source="The table", where=lambda row: f"row {row} (from 0)", usual_mark=".")


def _columns_of(data: Any) -> tuple[list[str], list[np.ndarray]]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        items = [(name, data.index.get_level_values(name)) for name in levels] + list(data.items())
    elif isinstance(data, Mapping):
        items = list(data.items())
    else:
        raise InputError(f"The data must be a path, a DataFrame or a dict of columns, not {type(data).__name__}.")
    headers, values = [str(name) for name, _ in items], [_as_array(column) for _, column in items]
    lengths = {header: len(column) for header, column in zip(headers, values, strict=True) if column.ndim}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The table's columns differ in length: {lengths}.")
    rows = next(iter(lengths.values()), 1)
    if not values or not rows:
        raise InputError("The table is empty.")
    return headers, [column if column.ndim else np.broadcast_to(column, rows) for column in values]


def _as_array(column: Any) -> np.ndarray:
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()  # masked values become None
    try:
        return np.asarray(column)
    except ValueError:  # rows of unequal length
        return np.fromiter(column, object)


def _as_whole_numbers(cells: np.ndarray) -> np.ndarray:
    """Labels as integers if no two become one by it, as 07 and 7 would."""
    with contextlib.suppress(ValueError, OverflowError):
        numbers = cells.astype(np.int64)
        if (numbers.astype(TEXT) == cells).all():
            return numbers
    return cells


def _natural_key(label: str) -> tuple[list, str]:
    parts: list = re.split(r"(\d+)", label)
    parts[1::2] = map(int, parts[1::2])
    return parts, label
