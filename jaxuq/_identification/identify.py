"""`identify`: the parameter values that match a measurement best."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.matching import read_observations
from .._data.observations import Observations
from .._models.model import Model, describe_failures
from .._runtime.errors import InputError, ModelError, UnreliableResult, show_point, suggest, whole_number
from .estimate import Estimate
from .predictions import Predictions
from .problem import Problem
from .search import search


def identify(
    model: Any,
    data: Any,
    start: Mapping[str, Any],
    *,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    over: str | None = None,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    noise: Mapping[str, float | str] | None = None,
    optimizer: Any = None,
    starts: int | None = None,
    seed: int = 0,
) -> Estimate:
    """Fit the parameters named in `start` to the data, by weighted least squares.

    Args:
        model: a function of named arguments that returns a dict of outputs, or a `BlackBox`.
        data: a path, a DataFrame or a dict of columns. Every output with a column is fitted, and arguments
            with a column are known conditions.
        start: a first guess for each parameter, or a list of guesses to try in turn.
        bounds: `(low, high)` for any of the parameters; None leaves a side open.
        over: the column along which a series runs. The model gets it as an array.
        unit: the column that tells several series apart. They share the parameters.
        columns: the header for each name that the table spells otherwise.
        noise: the known sd of any output, as a number or the name of a column. Others are estimated.
        optimizer: an Optax optimiser to run from each start, before the Gauss-Newton steps that finish the
            fit. Left out, Adam and L-BFGS are run where those steps alone fail.
        starts: how many starts to try in all, the further ones scattered around `start`. Left out, it is 8
            for a formula; an ODE or a black box gets those only if its first fit looks wrong.
        seed: fixes the scattered starts.

    Raises:
        UnreliableResult: if the fit did not converge. Parameters that the data cannot determine are no error;
            see `Estimate.undetermined`.
    """
    wrapped, guesses = Model(model), _guesses(start)
    first = {name: values[0] for name, values in guesses.items()}
    low, high = _bounds(bounds or {}, guesses)
    starts = None if starts is None else whole_number("starts", starts)
    if optimizer is not None:
        from .first_order import check_optimizer

        check_optimizer(optimizer)
    noise = _mapping("noise", {} if noise is None else noise, "{'speed': 0.5}")

    def output_names(conditions: dict[str, Any]) -> list[str]:
        wrapped.check_names([*first, *conditions], "start and no column in the data")
        names = list(wrapped.trace(first | conditions).shapes)
        if wrapped.returns_bare_value:
            raise InputError("The model must return a dict of outputs, named like the measured columns.")
        return names

    wrapped.check_names([*first, *wrapped.required], "start")
    observations = read_observations(
        data,
        outputs=output_names,
        arguments=wrapped.arguments,
        unknown=first,
        extras=[value for value in noise.values() if isinstance(value, str)],
        columns=columns,
        unit=unit,
        over=over,
    )
    predictions = Predictions(wrapped, observations, first)
    given = np.column_stack(list(guesses.values()))
    problem = Problem(predictions, given[0], low, high, _known_sd(noise, observations, predictions))
    with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
        fit = search(problem, given, starts, optimizer, whole_number("seed", seed, 0))
        if fit is None:
            raise _no_start(predictions, first)
        estimate = Estimate(fit, observations)
    if not fit.converged:
        raise UnreliableResult(
            f"The fit did not converge; it stopped at {show_point(estimate.values)}. Try a nearer start, "
            "bounds or more starts=, and check that the model is smooth and can reach the data.",
            estimate,
        )
    return estimate


def _mapping(name: str, value: Any, example: str) -> Mapping:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict by name, such as {example}, not {value!r}.")
    return value


def _guesses(start: Mapping[str, Any]) -> dict[str, np.ndarray]:
    guesses = {}
    for name, value in _mapping("start", start, "{'R': 0.5}").items():
        values = np.atleast_1d(value)
        if values.dtype.kind not in "iuf" or values.ndim > 1 or not values.size or not np.isfinite(values).all():
            raise InputError(f"The start of {name!r} must be a finite number or a list of them, not {value!r}.")
        guesses[name] = values.astype(float)
    if not guesses:
        raise InputError("start is empty: name at least one parameter to identify.")
    if len({len(values) for values in guesses.values()} - {1}) > 1:
        raise InputError("The lists in start must be equally long: together, their nth entries make one start.")
    return dict(zip(guesses, np.broadcast_arrays(*guesses.values()), strict=True))


def _bounds(bounds: Mapping[str, Any], guesses: dict[str, np.ndarray]) -> np.ndarray:
    limits = dict.fromkeys(guesses, (-np.inf, np.inf))
    for name, pair in _mapping("bounds", bounds, "{'R': (0, 2)}").items():
        if name not in guesses:
            raise InputError(f"bounds names {name!r}, which has no start. {suggest(name, guesses)}")
        try:
            low, high = (
                float(default if end is None else end) for end, default in zip(pair, limits[name], strict=True)
            )
        except (TypeError, ValueError):
            raise InputError(f"The bounds of {name!r} must be a pair (low, high), not {pair!r}.") from None
        if not low < high:
            raise InputError(f"The lower bound of {name!r} must be below its upper bound, but they are {pair!r}.")
        if len(outside := guesses[name][(guesses[name] < low) | (guesses[name] > high)]):
            raise InputError(f"The start of {name!r}, {outside[0]:.10g}, is outside its bounds {pair!r}.")
        limits[name] = low, high
    return np.array(list(limits.values())).T


def _known_sd(noise: Mapping[str, Any], observations: Observations, predictions: Predictions) -> np.ndarray:
    known = np.full(len(predictions.measured), np.nan)
    for name, value in noise.items():
        if name not in predictions.outputs:
            raise InputError(f"noise names {name!r}, which is no measured output. {suggest(name, predictions.outputs)}")
        own = predictions.output == predictions.outputs.index(name)
        if isinstance(value, str):
            known[own] = observations.extras[value][predictions.row[own]]
        elif isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
            known[own] = value
        if not np.all((known[own] > 0) & (known[own] < np.inf)):
            raise InputError(f"The noise of {name!r} must be a positive sd or a column of them, not {value!r}.")
    return known


def _no_start(predictions: Predictions, start: dict[str, float]) -> Exception:
    where = f"at the start ({show_point(start)}) or at any other that was tried"
    if predictions.error:
        lines = str(predictions.error).splitlines()
        cause = [line for line in lines if "Error: " in line] or lines
        return ModelError(f"The model does not run {where}: {cause[-1]}")
    failures = describe_failures(predictions.model.failures)
    return InputError(f"The model's outputs or their slopes are not finite {where}.\n{failures}".strip())
