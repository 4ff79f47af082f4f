"""The runs for a fit, from a table of them."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.tables import Table, read_table
from .._distributions.base import AbstractDistribution
from .._distributions.copula import Joint, normal_scores
from .._runtime.errors import InputError
from .record import Outputs

# Runs may lie outside an input's support, but if fewer than this share are inside, the units differ.
_LEAST_INSIDE = 0.1
# Runs whose range holds less of an input's probability than this leave most of it to extrapolation.
_LEAST_COVERED = 0.5


def read_runs(
    data: Any, inputs: Joint, outputs: list[str] | None, columns: Mapping[str, str] | None
) -> tuple[Outputs, Outputs, bool]:
    """The points, the outputs (all other columns, without `outputs`), and whether the runs cover the inputs."""
    table = read_table(data, [*inputs, *(outputs or ())], columns)
    input_headers = {name: table.require(name) for name in inputs}
    if outputs is None:
        renamed = {table.require(name): name for name in columns or {}}
        others = [header for header in table.headers if header not in input_headers.values()]
        output_headers = {renamed.get(header, header): header for header in others}
    else:
        output_headers = {name: table.require(name) for name in outputs}
    if not output_headers:
        raise InputError(f"{table.source} has no column besides the inputs, so there is nothing to fit.")
    points = {name: _complete(table, header) for name, header in input_headers.items()}
    covered = [_covers(name, values, inputs[name]) for name, values in points.items()]
    try:
        values = {name: _complete(table, header, arrays=True) for name, header in output_headers.items()}
    except InputError as error:
        hint = " If that column is no output, name those that are with outputs=." if outputs is None else ""
        raise InputError(f"{error}{hint}") from None
    return points, values, all(covered)


def _covers(name: str, values: np.ndarray, distribution: AbstractDistribution) -> bool:
    (low, high), least, most = distribution.support, values.min(), values.max()
    span = f"The runs have {name!r} from {least:.6g} to {most:.6g}"
    if np.mean((values >= low) & (values <= high)) < _LEAST_INSIDE:
        raise InputError(f"{span}, mostly outside its distribution, {distribution}. Are the units the same?")
    quantiles = distribution.from_normal(normal_scores(np.linspace(0.005, 0.995, 100)))
    if (covered := np.mean((quantiles >= least) & (quantiles <= most))) < _LEAST_COVERED:
        warnings.warn(
            f"{span}, which covers {covered:.0%} of {distribution}. The rest is extrapolated, where no run can show "
            "the error, so `error` is given as at least 1.",
            stacklevel=4,
        )
    return bool(covered >= _LEAST_COVERED)


def _complete(table: Table, header: str, *, arrays: bool = False) -> np.ndarray:
    values = table.numbers(header, arrays=arrays)
    if (empty := np.isnan(values).reshape(len(values), -1).any(axis=1)).any():
        raise table.error(
            header, empty.argmax(), "is empty. Leaving out failed runs biases a fit: repeat them, or remove their rows."
        )
    return values
