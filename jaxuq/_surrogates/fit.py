"""`uq.fit`: from a model, or a table of its runs, to a surrogate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._distributions.copula import Joint
from .._models.model import Model
from .._models.simulator import AbstractSimulator
from .._runtime.errors import InputError, whole_number
from .base import AbstractMethod, AbstractScatteredMethod, AbstractSurrogate
from .checks import MOST_CHECKS, check_count, check_points
from .record import Record, is_flat


def fit(
    model: Any,
    inputs: Mapping[str, Any],
    method: AbstractMethod | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    correlation: Any = None,
    check_runs: int | None = None,
    seed: int = 0,
) -> AbstractSurrogate:
    """Fit a cheap stand-in for a model over uncertain inputs.

    Args:
        model: A function of named arguments, a `BlackBox`, or a table of runs that already exist.
        inputs: A distribution for each uncertain argument. Other arguments keep their defaults.
        method: `Projection`, `AdaptiveProjection`, `Regression`, `GP`, `AdditiveGP` or your own. Left out,
            the library picks one.
        outputs: The outputs to fit. Left out: all of a model's, or all of a table's other columns.
        columns: For a table, the header of each name that differs from it.
        correlation: A Gaussian copula: `{("a", "b"): 0.5}`, a DataFrame, or a matrix ordered as `inputs`.
        check_runs: Further runs at which to measure `error`. Left out, they are spent only if the method has
            no estimate of its own; `Projection` has none.
        seed: Fixes the design and the checks.
    """
    joint, seed = Joint.of(inputs, correlation), whole_number("seed", seed, 0)
    if check_runs is not None and whole_number("check_runs", check_runs, 0) == 1:
        raise InputError("check_runs must be 0, or at least 2: one run has no spread to compare with.")
    if method is None:
        from .automatic import Automatic

        method = Automatic()
    if not isinstance(method, AbstractMethod):
        raise InputError(f"method must be one such as uq.Projection(order=3), not {method!r}.")
    wanted = None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
    if wanted == []:
        raise InputError("outputs must name at least one output.")

    if callable(model) or isinstance(model, AbstractSimulator):
        if columns is not None:
            raise InputError("columns= names the headers of a table, and the model is a function.")
        return _fit_model(Model(model, wanted or ()), joint, method, check_runs, seed)
    if not isinstance(method, AbstractScatteredMethod):
        raise InputError(
            f"{type(method).__name__} chooses its own runs, so it needs a function. For a table of runs, use "
            "uq.Regression(), uq.GP() or uq.AdditiveGP()."
        )
    if check_runs:
        raise InputError("check_runs needs a model to run, and this is a table.")
    from .runs import read_runs

    points, values, is_covered = read_runs(model, joint, wanted, columns)
    surrogate = method.fit_runs(joint, points, values)
    errors = surrogate.errors if is_covered else {name: max(surrogate.errors.get(name, 1), 1) for name in values}
    return surrogate.with_record(inputs=joint, runs=len(next(iter(points.values()))), errors=errors)


def _fit_model(
    model: Model, inputs: Joint, method: AbstractMethod, check_runs: int | None, seed: int
) -> AbstractSurrogate:
    model.check_names(inputs, "distribution in inputs, and no default. To fix its value, use functools.partial")
    surrogate = method.fit(model, inputs, seed)
    if not isinstance(surrogate, AbstractSurrogate):
        raise InputError(f"{type(method).__name__}.fit must return a uq.AbstractSurrogate.")
    record = surrogate.record
    may_choose = check_runs is None
    if may_choose:
        # Not from model.runs, which a simulator's store of earlier runs lowers: a repeat must match it.
        check_runs = 0 if record.errors else check_count(len(inputs), surrogate.model_runs)
    if check_runs:
        points, weights = check_points(inputs, int(check_runs), np.random.default_rng(seed))
        actual = model.run(points)
        # A model that has not yet moved at all more likely acts past a threshold than not at all.
        if may_choose and all(is_flat(v.mean(axis=0), v.var(axis=0)).all() for v in actual.values()):
            points, weights = check_points(inputs, MOST_CHECKS, np.random.default_rng(seed))
            actual = model.run(points)
        record = Record.of(actual, surrogate.predict_rows(points), weights)
    history = surrogate.record.history
    return surrogate.with_record(record, inputs, bare=model.returns_bare_value, runs=model.runs, history=history)
