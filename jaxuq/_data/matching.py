"""Matches a table's columns to a model's outputs and arguments, and groups its rows into units."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .._runtime.errors import InputError, suggest
from .observations import Observations
from .tables import Table, read_table

OutputNames = Callable[[dict[str, Any]], Iterable[str]]


def read_observations(
    data: Any,
    *,
    outputs: Iterable[str] | OutputNames,
    arguments: Iterable[str],
    unknown: Iterable[str],
    extras: Iterable[str] = (),
    columns: Mapping[str, str] | None = None,
    unit: str | None = None,
    over: str | None = None,
) -> Observations:
    """The rows of `data` that hold a measurement or belong to a measured series, sorted by unit and along `over`.

    `outputs` are the measured names. It may instead be a function from one example of the conditions to the
    model's output names, of which those with a column are measured. `arguments` with a column are conditions;
    the `unknown` ones may have none. `extras` are further numeric columns.
    """
    for option, name in (("unit", unit), ("over", over)):
        if not isinstance(name, str | None):
            raise InputError(f"{option} must be the name of a column, not {name!r}.")
    arguments, unknown, extras = list(arguments), list(unknown), list(extras)
    measured_names = [] if callable(outputs) else list(outputs)
    if over is not None and over not in arguments:  # it may be spelt as the header is
        spelt = [a for a in arguments if over.casefold() == str((columns or {}).get(a, a)).casefold()]
        over = spelt[0] if len(spelt) == 1 else over
    layout = [name for name in (unit, over) if name is not None]
    table = read_table(data, [*measured_names, *arguments, *unknown, *extras, *layout], columns)

    for name in unknown:
        if (header := table.find(name)) is not None:
            raise InputError(
                f"{name!r} is to be inferred, but {table.source} also has a column {header!r} that gives it. "
                "Drop or rename the column, or take the name out of the unknowns."
            )
    wanted = [name for name in arguments if name not in (*measured_names, *unknown)]
    known = {name: header for name in wanted if (header := table.find_optional(name))}
    if over is not None:
        known[over] = table.require(over)
    conditions = {name: table.numbers(header) for name, header in known.items()}
    if callable(outputs):
        offered = [name for name in outputs(_example(table, conditions, unit, over)) if name not in conditions]
        table.names.update(offered)
        measured_names = [name for name in offered if table.find_optional(name)] or offered[:1]
    for name in columns or {}:
        if name not in table.names:
            raise InputError(f"columns= maps {name!r}, which the model lacks. {suggest(name, sorted(table.names))}")

    measured = {name: table.numbers(table.require(name)) for name in measured_names}
    rows = _measured_rows(table, measured)
    extra_values = {name: table.numbers(table.require(name)) for name in extras}
    for name, values in conditions.items():
        _refuse_empty(table, name, rows[np.isnan(values[rows])])
    # Which output an extra column serves is not known here, so a gap is an error where all are measured.
    complete = ~np.any([np.isnan(values) for values in measured.values()], axis=0)
    for name, values in extra_values.items():
        _refuse_empty(table, name, np.flatnonzero(complete & np.isnan(values)))
    if over is not None:
        rows = _with_unmeasured_times(table, rows, unit, conditions)
    rows, index, labels = _sort(table, rows, unit, None if over is None else conditions[over])
    if over is not None:
        _refuse_changes(table, {k: v for k, v in conditions.items() if k != over}, rows, index)
    measured, conditions, extra_values = (
        {name: values[rows] for name, values in group.items()} for group in (measured, conditions, extra_values)
    )
    return Observations(measured, conditions, extra_values, index, labels, over)


def _measured_rows(table: Table, measured: dict[str, np.ndarray]) -> np.ndarray:
    if not measured:
        raise InputError("No output is measured: name at least one of the model's outputs.")
    present = {name: ~np.isnan(values) for name, values in measured.items()}
    for name, mask in present.items():
        if not mask.any():
            raise InputError(f"{table.source}: column {table.require(name)!r} is empty.")
    return np.flatnonzero(np.any(list(present.values()), axis=0))


def _with_unmeasured_times(
    table: Table, rows: np.ndarray, unit: str | None, conditions: dict[str, np.ndarray]
) -> np.ndarray:
    """`rows` and the gaps in their series. A model may start from the first time, so it must see them all."""
    gaps = ~np.isnan(list(conditions.values())).any(axis=0)
    if unit is not None and gaps.sum() > len(rows):
        gaps &= table.same_label(table.require(unit), rows)
    return np.union1d(rows, np.flatnonzero(gaps))


def _sort(
    table: Table, rows: np.ndarray, unit: str | None, times: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`rows` in order, the index of each one's unit, and the units' labels."""
    if unit is not None:
        labels, index = table.groups(table.require(unit), rows)
    elif times is not None:
        labels, index = np.zeros(1, int), np.zeros(len(rows), int)
    else:
        return rows, np.arange(len(rows)), rows
    order = np.lexsort([index] if times is None else [times[rows], index])
    return rows[order], index[order], labels


def _example(table: Table, conditions: dict[str, np.ndarray], unit: str | None, over: str | None) -> dict:
    """The conditions of the first complete row, with the whole of its series."""
    usable = np.ones(table.rows, bool)
    for name, values in conditions.items():
        usable &= ~np.isnan(values)
        if not usable.any():
            _refuse_empty(table, name, np.flatnonzero(np.isnan(values)))
    rows = np.flatnonzero(usable)
    if over is None:
        return {name: values[rows[0]] for name, values in conditions.items()}
    rows, index, _ = _sort(table, rows, unit, conditions[over])
    return {name: values[rows[index == 0] if name == over else rows[0]] for name, values in conditions.items()}


def _refuse_empty(table: Table, name: str, rows: np.ndarray) -> None:
    if len(rows):
        raise table.error(table.require(name), rows[0], "is empty. Only a measurement may be missing.")


def _refuse_changes(table: Table, conditions: dict[str, np.ndarray], rows: np.ndarray, index: np.ndarray) -> None:
    for name, values in conditions.items():
        if len(changes := np.flatnonzero((np.diff(values[rows]) != 0) & (np.diff(index) == 0))):
            before, after = rows[changes[0]], rows[changes[0] + 1]
            raise table.error(
                table.require(name),
                after,
                f"changes within a series, from {values[before]:.10g} to {values[after]:.10g}. The condition "
                f"{name!r} must be constant along a series; use unit= to tell several series apart.",
            )
