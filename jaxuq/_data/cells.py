"""Numbers as people and spreadsheets spell them."""

import contextlib
import datetime
import math
import re
from collections.abc import Iterable

import numpy as np

TEXT = np.dtypes.StringDType()

_MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"}
_PLAIN = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")  # typeset minus signs, spaces and quotes
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_SHOWS_MARK = {
    mark: re.compile(
        rf"^(?!{_AMBIGUOUS.pattern}$)[+-]?(\d*|\d{{1,3}}([^\d\n{mark}]\d{{3}})+)[{mark}]\d+([eE][+-]?\d+)?$",
        re.MULTILINE,
    )
    for mark in ".,"
}


class BadCell(ValueError):
    """The cell in `row` is not a number. The message ends a sentence that begins with the cell."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def is_number(cell: str) -> bool:
    """Whether the cell spells a number, with either decimal mark."""
    try:
        return not math.isnan(_number(cell.strip()))
    except ValueError:
        return False


def is_text(cell: str) -> bool:
    """Whether the cell is neither a number nor missing."""
    return cell.strip().casefold() not in _MISSING and not is_number(cell)


def decimal_marks(cells: Iterable[str]) -> str:
    """The marks that some cell uses for decimals beyond doubt: 0,5 and 1.234,5 do, and 1,234 does not."""
    text = "\n".join(cells)
    return "".join(mark for mark, pattern in _SHOWS_MARK.items() if mark in text and pattern.search(text))


def parse_numbers(cells: np.ndarray, table_marks: str) -> np.ndarray:
    """A column of stripped text as floats, with NaN for what is missing.

    1.234 and 1,234 are decimals if theirs is the only decimal mark of the column or, where the column shows
    none, of the table. Otherwise they are refused.
    """
    if table_marks == ".":
        with contextlib.suppress(ValueError):
            return cells.astype(float)
    texts = cells.tolist()
    marks = decimal_marks(texts) or table_marks
    values = np.empty(len(texts))
    for row, cell in enumerate(texts):
        try:
            values[row] = _number(cell)
        except ValueError:
            raise BadCell(row, "which is not a number. Correct it, or leave the cell empty.") from None
        if cell[-4:-3] != marks and _AMBIGUOUS.fullmatch(cell.translate(_PLAIN)):
            whole, decimal = cell[:-4] + cell[-3:], f"{cell}0"
            raise BadCell(
                row,
                f"which is ambiguous here. Write {whole} if it is a whole number, or {decimal} if it has "
                "decimals, and use one decimal mark throughout.",
            )
    return values


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        if cell.casefold() in _MISSING:
            return math.nan
    cell = cell.translate(_PLAIN)
    if grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    return float(cell.replace(",", "."))


def as_label(cell: object) -> str:
    """A cell as text. A date reads the same whether NumPy, pandas or Python holds it."""
    if isinstance(cell, datetime.date) and not getattr(cell, "tzinfo", None):
        cell = np.datetime64(cell.isoformat())
    return str(np.datetime_as_string(cell, "auto") if isinstance(cell, np.datetime64) else cell).strip()
