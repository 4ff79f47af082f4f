"""Predictions at new conditions, and checks of simulated data against the measured."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from ..._data.layout import fold
from ..._data.tables import read_table
from ..._models.model import Model
from ..._runtime.errors import InputError, suggest
from ..problem import noise as noise_models
from ..problem.parameters import Sensor
from .samples import QUANTILE_SCORES, Arrays, Samples

if TYPE_CHECKING:
    import pandas as pd

MAX_PREDICTED_VALUES = 10**8
_NOISE_KINDS: dict[str, Any] = {kind.__name__: kind for kind in noise_models.AbstractNoise.__subclasses__()}
_STATISTICS: dict[str, Any] = {"mean": np.nanmean, "sd": np.nanstd, "min": np.nanmin, "max": np.nanmax}


class Prediction(dict[str, np.ndarray]):
    """Draws of each output, along the first axis. A second axis runs over the rows of the conditions."""

    def summary(self) -> "pd.DataFrame":
        """A row for each output and condition, with its mean, sd and 90% interval."""
        import pandas as pd

        tables = {name: pd.DataFrame(describe(draws.reshape(len(draws), -1))) for name, draws in self.items()}
        return pd.concat(tables, names=["output", "row"])


def describe(draws: np.ndarray) -> Arrays:
    """Statistics along the first axis."""
    quantiles = dict(zip(("q05", "q50", "q95"), np.quantile(draws, [0.05, 0.5, 0.95], axis=0), strict=True))
    return {"mean": draws.mean(axis=0), "sd": draws.std(axis=0, ddof=1), **quantiles}


def read_conditions(conditions: Any, model: Model, unknown: list[str], columns: Mapping[str, str]) -> Arrays:
    """Conditions as arrays of no or one dimension. A table may hold other columns too; a dict may not."""
    if conditions is None or isinstance(conditions, Mapping):
        try:
            given = {_spelt(name, model): np.asarray(value, dtype=float) for name, value in (conditions or {}).items()}
            shape = np.broadcast_shapes(*(value.shape for value in given.values()))
        except (TypeError, ValueError):
            shape = (0,)
        if len(shape) > 1 or shape == (0,):
            raise InputError("Each condition must be a number or a list of numbers, and the lists of one length.")
    else:
        table, given = read_table(conditions, [*model.arguments, *filter(None, columns.values())]), {}
        for name in model.arguments:
            # The calibration's own header, or else the name, since this may be a table of another make.
            header = table.find(columns.get(name) or name) or table.find(name)
            if not header and name not in (*unknown, *columns):
                header = table.find_optional(name)
            if header:
                given[name] = table.numbers(header)
        if not given:
            raise InputError(
                f"No column of the conditions names an argument. {suggest(table.headers[0], model.arguments)}"
            )
    for name, values in given.items():
        if name in unknown:
            raise InputError(f"{name!r} was inferred, so it cannot also be a condition.")
        if not np.isfinite(values).all():
            raise InputError(f"The condition {name!r} has an empty or infinite value.")
    return given


def _spelt(name: str, model: Model) -> str:
    """The argument that a name stands for. As with headers, letter case counts only where it must."""
    alike = [argument for argument in model.arguments if fold(argument) == fold(name)]
    return alike[0] if len(alike) == 1 and not model.takes_any_name else name


def run_predictions(model: Model, arguments: Arrays, conditions: Arrays, over: str | None) -> Prediction:
    """The outputs for every draw of `arguments`, at every row of `conditions`."""
    model.check_names([*arguments, *conditions], "value among the conditions")
    draws = len(next(iter(arguments.values())))
    shape = np.broadcast_shapes(*(value.shape for value in conditions.values()))
    columns = {name: np.broadcast_to(value, shape).ravel() for name, value in conditions.items()}
    count = int(np.prod(shape))
    if draws * count > MAX_PREDICTED_VALUES:
        raise InputError(
            f"{draws:,} draws at {count:,} rows are past the limit of {MAX_PREDICTED_VALUES:,}. Lower draws=."
        )
    if over not in columns:
        points = {k: np.repeat(v, count) for k, v in arguments.items()} | {
            k: np.tile(v, draws) for k, v in columns.items()
        }
        return Prediction(
            {k: v.reshape(draws, *shape, *v.shape[1:]) for k, v in model.run(points, allow_failures=True).items()}
        )
    time = columns.pop(str(over))
    outputs: Arrays = {}
    series = np.unique(np.column_stack([0 * time, *columns.values()]), axis=0, return_inverse=True)[1].ravel()
    for index in range(series.max() + 1):
        rows = np.flatnonzero(series == index)
        rows = rows[np.argsort(time[rows], kind="stable")]
        fixed = {name: np.full(draws, values[rows[0]]) for name, values in columns.items()}
        for name, values in model.run(
            arguments | fixed | {str(over): np.tile(time[rows], (draws, 1))}, allow_failures=True
        ).items():
            outputs.setdefault(name, np.empty((draws, count)))[:, rows] = values.reshape(draws, -1)
    return Prediction({name: values.reshape(draws, *shape) for name, values in outputs.items()})


def add_noise(prediction: Prediction, sensors: list[list], values: Arrays, rng: np.random.Generator) -> None:
    """Turn the measured outputs into measurements. `sensors` is as stored: column, kind, column of sds."""
    for column, kind, sd_column in sensors:
        if sd_column or kind not in _NOISE_KINDS:
            raise InputError(f"The noise of {column!r} was given row by row, so a new measurement's is not known.")
        outputs = prediction[column]
        aligned = {name: value.reshape(-1, *[1] * (outputs.ndim - 1)) for name, value in values.items()}
        prediction[column] = Sensor(column, _NOISE_KINDS[kind], None).noise(aligned, {}).measure(outputs, rng)


def compare(observed: Arrays, rows: np.ndarray, replicates: Arrays) -> "pd.DataFrame":
    """Statistics of the measured columns beside those of simulated data sets."""
    import pandas as pd

    table = {}
    for column, simulated in replicates.items():
        simulated = simulated[np.isfinite(simulated).any(axis=1)]
        for name, statistic in _STATISTICS.items():
            measured, draws = statistic(observed[column][rows]), statistic(simulated, axis=1)
            low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
            table[column, name] = (measured, low, middle, high, np.mean(draws >= measured))
    index = pd.MultiIndex.from_tuples(table, names=["column", "statistic"])
    return pd.DataFrame(list(table.values()), index, ["observed", "q05", "q50", "q95", "share_above"])


def with_usual_conditions(given: Arrays, samples: Samples, unit: int | None, model: Model, over: str | None) -> Arrays:
    """`given`, and any other condition of the data that had one value throughout: for this unit, or for all.

    A condition that varied must be given. The model's default was not what the data were taken at.
    """
    rows = slice(None) if unit is None else samples.rows["unit"] == unit
    usual = {}
    for name in samples.observed_data.keys() & set(model.arguments) - given.keys() - samples.replicates.keys():
        if name == over or np.ptp(values := samples.observed_data[name][rows]):
            raise InputError(f"{name!r} varied in the data, so a prediction needs its value: {{{name!r}: ...}}.")
        usual[name] = np.asarray(values[0])
    return usual | given


def fleets(samples: Samples, shared: list[str], count: int, size: int) -> Arrays:
    """The arguments of `count` fleets of `size` units, end to end. Each fleet has one posterior draw."""
    dimension = len(samples.units)
    if not dimension:
        raise InputError("All units are alike, since no prior is a uq.Population. Use predict().")
    rng, arguments = np.random.default_rng(0), []
    for draw in np.arange(count) * len(samples.fleets["factor"]) // count:
        # One unit in each slice of each score, which counts a tail far better than plain draws do.
        levels = (rng.permuted(np.tile(np.arange(size), (dimension, 1)), axis=1) + rng.random((dimension, size))) / size
        scores = samples.fleets["factor"][draw] @ scipy.special.ndtri(levels)
        pairs = zip(samples.quantiles.items(), scores, strict=True)
        own = {name: np.interp(score, QUANTILE_SCORES, table[draw]) for (name, table), score in pairs}
        arguments.append(own | {name: np.full(size, samples.fleets[f"shared.{name}"][draw]) for name in shared})
    return {name: np.concatenate([fleet[name] for fleet in arguments]) for name in arguments[0]}


def most_telling(observed: Arrays, conditions: list[str], replicates: Arrays) -> str | None:
    """The condition along which the first measured column varies most smoothly, to plot it against."""
    measured = observed[next(iter(replicates))]
    roughness = {
        name: np.nanmean(np.abs(np.diff(measured[np.argsort(observed[name], kind="stable")])))
        for name in conditions
        if np.ptp(observed[name]) > 0
    }
    return min(roughness, key=lambda name: roughness[name], default=None)
