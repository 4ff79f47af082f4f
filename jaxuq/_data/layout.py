"""Finds the table in a text file or a workbook: its separator, its header row and where the data start."""

import array
import collections
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np

from .._runtime.errors import InputError
from .cells import TEXT, is_number, is_text

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ONE_COLUMN = "\x1f"  # a separator that no file holds
_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEAD_ROWS = 500  # the header is among these
_TITLE_ROWS = 40  # and at most this far under a row that could pass for it
_SAMPLE_ROWS = 9
_BLOCK_ROWS = 512
_UNIT = re.compile(
    r"[\[(].*[\])]|-+|\D*[%°]\D*|(1|\D+)/\D+\d?|rpm|RPM|p\.?u\.?|deg\s?[CF]?|min|sec|ticks|counts"
    r"|[pnuµμmcdhkMG]?([smghlLAVWJKNFHCTΩ]|Hz|Pa|N.?m|bar|rad|mol|[Oo]hm)[23²³]?"
)
_UNIT_AFTER_NAME = re.compile(r"([\[(][^\[\]]*[\])]|( /|,| in) \S+)\s*$")
_SUMMARY = re.compile(r"(totals?|sum|mean|average|avg|median|std|stdev|std\.? dev\.?):?", re.IGNORECASE)

Row = tuple[int, list[str]]  # the line's number, and its cells


@dataclass(frozen=True)
class Grid:
    """The cells of a file as text, without titles, units and blank rows."""

    headers: list[str]
    cells: np.ndarray  # (rows, columns), stripped
    lines: Sequence[int]  # where each row is in the file
    usual_mark: str  # the decimal mark to expect if no cell shows one


class _Fitness(NamedTuple):
    """How much a row looks like the header. The fields compare in order."""

    has_a_name: bool
    is_as_wide_as_data: bool
    names: int
    texts: int

    @property
    def is_convincing(self) -> bool:
        return self.has_a_name and self.is_as_wide_as_data


def fold(name: object) -> str:
    """A name without its letter case and padding."""
    return str(name).strip().casefold()


def without_unit(header: str) -> str:
    """A folded header less a unit, as in `Load [Nm]`, `Load (Nm)`, `Load / Nm` or `Load in Nm`."""
    return fold(_UNIT_AFTER_NAME.sub("", header))


def read_grid(path: Path, names: Collection[str]) -> Grid:
    """The table in the file whose header holds most of `names`."""
    try:
        raw = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"There is no file {str(path)!r}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    wanted = {fold(name) for name in names}
    return _read_workbook(raw, path, wanted) if raw.startswith(_WORKBOOK_STARTS) else _read_text(raw, path, wanted)


def _read_text(raw: bytes, path: Path, wanted: set[str]) -> Grid:
    # The first encoding that decodes wins: a table has too few words for the library's guesses to go by.
    matches = charset_normalizer.from_bytes(raw, 1, 1, threshold=np.inf, cp_isolation=_ENCODINGS)
    text = str(matches.best())
    if "\0" in text:
        raise InputError(f"{str(path)!r} is neither delimited text nor a workbook.")
    stream = io.StringIO(text, newline=None)
    # A header often hides in a comment, as numpy.savetxt writes it.
    head = [line.lstrip("#% ") for line in itertools.islice(stream, _HEAD_ROWS)]
    separator, start = _find_separator(head, wanted)
    if start is None:
        raise InputError(f"{str(path)!r} " + ("has no row of column names." if text.strip() else "is empty."))
    stream.seek(0)
    rows = _split(itertools.islice(stream, start + 1, None), separator, start + 1, path)
    return _collect(_LazyRows(head, separator)[start], rows, path, separator)


def _find_separator(head: list[str], wanted: set[str]) -> tuple[str, int | None]:
    """The separator under which some row looks most like the header, and the index of that row."""
    sample = [line.strip(" \n") for line in head if not line.isspace()][-_SAMPLE_ROWS:]
    found = {}
    for separator in _SEPARATORS:
        if any(separator in line for line in sample):
            found[separator] = _find_header(_LazyRows(head, separator), wanted)
            if found[separator][0].is_convincing:
                break
    if not found or any(map(is_number, sample)):  # 0,75 may be one cell or two
        fitness, start = found[_ONE_COLUMN] = _find_header(_LazyRows(head, _ONE_COLUMN), wanted)
        if fitness.is_convincing and all((row or 0) <= (start or 0) for _, row in found.values()):
            return _ONE_COLUMN, start
    separator = max(found, key=lambda separator: found[separator][0])
    return separator, found[separator][1]


class _LazyRows(Sequence):
    """Lines that are split only when looked at, since the search for the header ends early."""

    def __init__(self, lines: list[str], separator: str) -> None:
        self._lines, self._separator = lines, separator

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> list[str]:  # type: ignore[override]
        return next(_reader([self._lines[index][: csv.field_size_limit()].rstrip("\n")], self._separator), [])


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(lines: Iterable[str], separator: str, skipped: int, path: Path) -> Iterator[Row]:
    # Strict, because a quote that is never closed would swallow the rows after it.
    reader, line = _reader(lines, separator, strict=True), skipped + 1
    try:
        for cells in reader:
            if cells and not cells[0].startswith(("# ", "```")) and (separator, cells[0]) != (" ", "#"):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path.name}, line {line}: check the quotation marks ({error}).") from None


def _read_workbook(raw: bytes, path: Path, wanted: set[str]) -> Grid:
    import python_calamine

    def text(cell: object) -> str:
        return str(cell).removesuffix(".0") if isinstance(cell, float) else str(getattr(cell, "value", cell))

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
            for name in book.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise InputError(f"{str(path)!r} is not a workbook, or is damaged: {error}") from None
    heads = {name: [list(map(text, row)) for row in rows[:_HEAD_ROWS]] for name, rows in sheets.items()}
    found = {name: _find_header(head, wanted) for name, head in heads.items()}
    best = max(found, key=lambda name: found[name][0])
    fitness, start = found[best]
    if start is None:
        raise InputError(f"{str(path)!r} has no row of column names.")
    if len(rivals := [name for name in found if fitness.names and found[name][0] == fitness]) > 1:
        raise InputError(
            f"The sheets {rivals} of {path.name} all hold such a table. "
            f"Pass the one that you mean: pandas.read_excel(path, sheet_name={best!r}, engine='calamine')."
        )
    rows = enumerate((list(map(text, row)) for row in sheets[best][start + 1 :]), start + 2)
    return _collect(heads[best][start], rows, path, separator=None)


def _width(cells: list[str]) -> int:
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def _find_header(rows: Sequence[list[str]], wanted: set[str]) -> tuple[_Fitness, int | None]:
    last_widths = itertools.islice(filter(None, map(_width, reversed(rows))), _SAMPLE_ROWS)
    widths = collections.Counter(last_widths)
    data_width = max(widths, key=widths.__getitem__, default=0)
    best, start, header = _Fitness(False, False, 0, 0), None, None
    for index, cells in enumerate(rows):
        if best.is_convincing and index > (start or 0) + _TITLE_ROWS:
            break
        names = len(wanted.intersection([*map(fold, cells), *map(without_unit, cells)]))
        if best.texts and not names and any(cell[:1].isdigit() for cell in cells):
            continue  # data
        if texts := sum(map(is_text, cells)) or names:
            fitness = _Fitness(names > 0, _width(cells) == data_width, names, texts)
            # Of two rows that hold the names, the upper is a title, unless they are one header twice.
            if fitness > best or (fitness == best and names and set(map(fold, cells)) != header):
                best, start, header = fitness, index, set(map(fold, cells))
    return best, start


def _collect(headers: list[str], rows: Iterator[Row], path: Path, separator: str | None) -> Grid:
    width, lines = len(headers), array.array("q")

    def filled_rows() -> Iterator[list[str]]:
        for line, cells in rows:
            if not "".join(cells).strip():
                continue
            if len(cells) != width:
                # Between spaces there is no telling which cell of a short row is the empty one.
                if _width(cells) > width or (separator == " " and any(map(is_number, cells))):
                    raise InputError(
                        f"{path.name}, line {line} has {_width(cells)} cells, but the header has {width}. "
                        "Name every column, and quote any cell that holds the separator."
                    )
                cells = (cells + [""] * width)[:width]
            lines.append(line)
            yield cells

    filled, blocks = filled_rows(), [np.empty((0, width), TEXT)]
    while block := list(itertools.islice(filled, _BLOCK_ROWS)):
        blocks.append(np.strings.strip(np.array(block, TEXT)))
    cells = np.concatenate(blocks)
    start = _count_unit_rows(cells[:_SAMPLE_ROWS].tolist())
    _refuse_summary_rows(cells, lines, path)
    uses_commas = separator == ";" and (np.strings.count(cells[start:_HEAD_ROWS], ",") > 0).any()
    return Grid(headers, cells[start:], lines[start:], "," if uses_commas else ".")


def _count_unit_rows(rows: list[list[str]]) -> int:
    """The rows of units or second names under the header. A lone bad value must not pass for one."""
    first = next((i for i, row in enumerate(rows) if any(map(is_number, row))), 0)
    for index, row in enumerate(rows[:first]):
        texts = [cell for cell, below in zip(row, rows[first], strict=True) if is_text(cell) and is_number(below)]
        words = {cell for cell in texts if not cell[0].isdigit()}
        if not texts or (len(words) < 2 and not all(map(_UNIT.fullmatch, texts))):
            return index
    return first


def _refuse_summary_rows(cells: np.ndarray, lines: Sequence[int], path: Path) -> None:
    """A mean under the data would pass for one more measurement, since its label is in an ignored column."""
    for row in range(max(1, len(cells) - _SAMPLE_ROWS), len(cells)):
        label = next(cell for cell in cells[row] if cell)
        if _SUMMARY.fullmatch(label) and not any(map(_SUMMARY.fullmatch, cells[0])):
            raise InputError(f"{path.name}, line {lines[row]} ({label!r}) is a summary, not data. Delete it.")
