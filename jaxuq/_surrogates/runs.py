"""Where the runs for a fit come from: a table of them, or some of a model's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.tables import Table, read_table
from .._distributions.copula import Joint
from .._models.model import Model
from .._runtime.errors import InputError, suggest
from .record import Outputs

# Runs may lie outside an input's support, but if fewer than this share are inside, the units differ.
_LEAST_INSIDE = 0.1


@dataclass(frozen=True)
class Selected:
    """A model of which only some outputs are wanted."""

    model: Model
    names: list[str]

    @property
    def runs(self) -> int:
        return self.model.runs

    def run(self, points: Mapping[str, np.ndarray]) -> Outputs:
        outputs = self.model.run(points)
        for name in self.names:
            if name not in outputs:
                raise InputError(f"The model has no output {name!r}. {suggest(name, outputs)}")
        return {name: outputs[name] for name in self.names}


def read_runs(
    data: Any, inputs: Joint, outputs: list[str] | None, columns: Mapping[str, str] | None
) -> tuple[Outputs, Outputs]:
    """The points and the outputs in a table. Without `outputs`, every other column is one."""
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
    for name, values in points.items():
        low, high = inputs[name].support
        if np.mean((values >= low) & (values <= high)) < _LEAST_INSIDE:
            raise InputError(
                f"The runs have {name!r} from {values.min():.6g} to {values.max():.6g}, mostly outside its "
                f"distribution, {inputs[name]}. Are the units the same?"
            )
    try:
        return points, {name: _complete(table, header) for name, header in output_headers.items()}
    except InputError as error:
        hint = " If that column is no output, name those that are with outputs=." if outputs is None else ""
        raise InputError(f"{error}{hint}") from None


def _complete(table: Table, header: str) -> np.ndarray:
    values = table.numbers(header)
    if (empty := np.isnan(values)).any():
        raise table.error(
            header, empty.argmax(), "is empty. Leaving out failed runs biases a fit: repeat them, or remove their rows."
        )
    return values
