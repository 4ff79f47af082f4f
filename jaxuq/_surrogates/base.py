"""The two classes that a surrogate method subclasses, and all that a surrogate inherits."""

import abc
import copy
import dataclasses
import inspect
import keyword
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._distributions.base import AbstractDistribution
from .._distributions.copula import Joint
from .._models.model import Model
from .._runtime.arrays import Array, is_traced
from .._runtime.errors import InputError, suggest
from .._runtime.files import write_tree
from .._runtime.modules import Module
from .._runtime.parallel import map_rows
from . import tables
from .record import Outputs, Record, write_description
from .sampling import Sampler

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

Inputs = Mapping[str, AbstractDistribution]


class AbstractSurrogate(Module):
    """A cheap stand-in for a model, and itself a model.

    A subclass adds its own fields after `inputs`, and gives `predict`. Statistics then come from sampling it.
    One that knows them exactly for independent inputs overrides `_deviations`, `_partial_variances` or
    `_pair_variances`. One that can be saved sets `kind` and gives `to_tree`.
    """

    inputs: Joint = eqx.field(converter=Joint.of)
    record: Record = eqx.field(default=Record(), kw_only=True)
    kind: ClassVar[str] = ""

    @abc.abstractmethod
    def predict(self, point: dict[str, Array]) -> dict[str, Array]:
        """The outputs at one point, whose values are scalars. Written in JAX; the library batches it."""

    def __call__(self, /, *values: Array, **named: Array) -> Any:
        """The outputs, in the model's own structure. Arguments broadcast, and may be traced by JAX."""
        return self._broadcast(self.predict, self.predict_rows, values, named)

    def predict_rows(self, points: dict[str, np.ndarray]) -> Outputs:
        """`predict` at each row of NumPy arrays, on every device."""
        return map_rows(_predict, self, points, width=64, steps=16)

    @property
    def signature(self) -> inspect.Signature:
        """The inputs as arguments. A name that Python forbids, such as one with a space, goes by `**`."""
        names = [name for name in self.inputs if name.isidentifier() and not keyword.iskeyword(name)]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        if len(names) < len(self.inputs):
            parameters.append(inspect.Parameter("_others", inspect.Parameter.VAR_KEYWORD))
        return inspect.Signature(parameters)

    @property
    def model_runs(self) -> int:
        """The runs of the model that the fit spent, those for `error` included."""
        return int(self.record.runs)

    @property
    def errors(self) -> dict[str, float]:
        """For each output, the estimated root mean square error over its standard deviation."""
        return {name: float(error) for name, error in self.record.errors.items()}

    @property
    def error(self) -> float:
        """The largest of `errors`."""
        return float(np.max(list(self.errors.values()) or np.nan))

    @property
    def mean(self) -> Any:
        """The mean over the inputs' distributions, in the structure of the model's output."""
        return self._as_returned(self._moments()[0])

    @property
    def variance(self) -> Any:
        """The variance, likewise."""
        return self._as_returned(self._moments()[1])

    def covariance(self, output: str | None = None, other: str | None = None) -> Any:
        """The covariance of an output's elements with those of `other`, or else with its own.

        For several outputs and no name, it is a DataFrame over them all.
        """
        _, weights, deviations = self._spread()
        if output is None and other is None and len(deviations) > 1:
            return tables.covariance_table(weights, deviations)
        first = deviations[_choose(output, deviations)]
        second = first if other is None else deviations[_choose(other, deviations)]
        return np.tensordot((weights * first.T).T, second, (0, 0))[()]

    def quantile(self, probability: Array) -> Any:
        """The values below which these shares of each output lie, with the axes of `probability` first."""
        if not np.all((np.asarray(probability) >= 0) & (np.asarray(probability) <= 1)):
            raise InputError(f"A probability must be from 0 to 1, not {probability}.")
        draws = self._sampler().draws()
        return self._as_returned({name: np.quantile(v, probability, axis=0) for name, v in draws.items()})

    def exceedance(self, threshold: Array, output: str | None = None) -> Array:
        """The probability that an output is above `threshold`, with the axes of `threshold` first."""
        levels = np.asarray(threshold, dtype=float)
        if np.isnan(levels).any():
            raise InputError("The threshold must be a number, not NaN.")
        return self._sampler().exceedance(self._output(output), levels)[()]

    def sobol(self, output: str | None = None, *, each: bool = False) -> "pd.DataFrame":
        """Sobol indices: a row per input, with the columns "first" and "total". NaN if the output is flat.

        An array's elements are pooled by variance; `each=True` gives rows for every element instead. With
        correlated inputs, "first" counts what an input explains through the others, and "total" only what
        no other input explains.
        """
        name, independent = self._output(output), self.inputs.correlation is None
        parts = (self._partial_variances if independent else self._sampler().partial_variances)(name)
        return tables.sobol_table(list(self.inputs), *(self._shares(name, part, each) for part in parts))

    def sobol_pairs(self, output: str | None = None) -> "pd.DataFrame":
        """Second-order Sobol indices, as a symmetric table of input against input."""
        name, independent = self._output(output), self.inputs.correlation is None
        pairs = (self._pair_variances if independent else self._sampler().pair_variances)(name)
        shares = self._shares(name, pairs.reshape(-1, *pairs.shape[2:]), each=False)
        return tables.pair_table(list(self.inputs), shares.reshape(pairs.shape[:2]))

    def plot_sobol(self, output: str | None = None) -> "Figure":
        """Bars of the first-order and total indices."""
        from . import plots

        return plots.sobol(self.sobol(output), self._output(output))

    def plot_fit(self, output: str | None = None) -> "Figure":
        """The surrogate against the model, at runs that the prediction did not use."""
        from . import plots

        return plots.against_model(self.record, self._output(output))

    def save(self, path: str | os.PathLike) -> None:
        """Write a netCDF file, which `uq.load` reads. It holds no code."""
        tree = self.to_tree()
        write_description(tree, self.inputs, self.record)
        write_tree(path, self.kind, tree)

    def to_tree(self) -> "xr.DataTree":
        """The subclass's own fields. `save` adds the inputs and the record, for `read_description`."""
        raise NotImplementedError(f"{type(self).__name__} has no stored format.")

    def with_record(self, record: Record | None = None, inputs: Joint | None = None, **changes: Any) -> Self:
        """A copy with another record, or with these changes to its own."""
        changed = copy.copy(self)
        object.__setattr__(changed, "record", dataclasses.replace(record or self.record, **changes))
        object.__setattr__(changed, "inputs", inputs or self.inputs)
        return changed

    # By identity, as for any function: `jax.jit(surrogate)` needs a hash, and arrays have none.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        inputs = ", ".join(self.inputs) if len(self.inputs) <= 10 else f"{len(self.inputs)} inputs"
        return f"<{type(self).__name__} of ({inputs}): {self.model_runs} runs, error {self.error:.2g}>"

    def _deviations(self) -> tuple[Outputs, np.ndarray, Outputs]:
        return self._sampler().deviations()

    def _partial_variances(self, output: str) -> tuple[np.ndarray, np.ndarray]:
        """The first-order and the total variance of each input, shaped (input, *output's shape)."""
        return self._sampler().partial_variances(output)

    def _pair_variances(self, output: str) -> np.ndarray:
        """The variance of each interaction, shaped (input, input, *output's shape), with a zero diagonal."""
        return self._sampler().pair_variances(output)

    def _sampler(self) -> Sampler:
        return Sampler(self.predict_rows, self.inputs)

    def _spread(self) -> tuple[Outputs, np.ndarray, Outputs]:
        return self._deviations() if self.inputs.correlation is None else self._sampler().deviations()

    def _moments(self) -> tuple[Outputs, Outputs]:
        means, weights, deviations = self._spread()
        return means, {name: np.abs(np.tensordot(weights, d**2, 1)) for name, d in deviations.items()}

    def _shares(self, name: str, parts: np.ndarray, each: bool) -> np.ndarray:
        mean, variance = (moment[name] for moment in self._moments())
        return tables.shares(name, parts, mean, variance, self.record.errors.get(name, 0.0), each)

    def _output(self, name: str | None) -> str:
        median = np.zeros((1, len(self.inputs)))
        return _choose(name, self.record.errors or self.predict_rows(self.inputs.from_normal(median)))

    def _as_returned(self, outputs: dict[str, Array]) -> Any:
        outputs = {k: v[()] if isinstance(v, np.ndarray) else v for k, v in outputs.items()}
        return next(iter(outputs.values())) if self.record.bare else outputs

    def _broadcast(self, at_point: Callable, at_rows: Callable, values: tuple, named: dict) -> Any:
        """Call `at_point` under tracing, and `at_rows` on NumPy arrays, for arguments that broadcast."""
        point = _bind(list(self.inputs), values, named)
        xp = jnp if is_traced(self, point) else np
        try:
            arrays = xp.broadcast_arrays(*(xp.asarray(value, dtype=float) for value in point.values()))
        except (TypeError, ValueError) as error:
            raise InputError(f"The inputs must be numbers, in shapes that broadcast: {error}") from None
        shape, rows = arrays[0].shape, {k: v.reshape(-1) for k, v in zip(point, arrays, strict=True)}
        if xp is jnp and not shape:
            return self._as_returned(at_point(dict(zip(point, arrays, strict=True))))
        outputs = (at_rows if xp is np and arrays[0].size else jax.vmap(at_point))(rows)
        return self._as_returned({name: v.reshape(shape + v.shape[1:]) for name, v in outputs.items()})


class AbstractMethod(Module):
    """How to choose runs of a model and make a surrogate from them."""

    @abc.abstractmethod
    def fit(self, model: Model, inputs: Inputs, seed: int) -> AbstractSurrogate:
        """Spend runs through `model.run(points)`, and return the surrogate.

        If its record holds no errors, `uq.fit` measures them at further runs.
        """


class AbstractScatteredMethod(AbstractMethod):
    """A method that can also learn from runs that it did not choose, and so can be refined."""

    @abc.abstractmethod
    def fit_runs(
        self, inputs: Inputs, points: dict[str, np.ndarray], outputs: dict[str, np.ndarray]
    ) -> AbstractSurrogate:
        """The surrogate of these runs. Every array has one row per run."""


def _predict(surrogate: AbstractSurrogate, point: dict[str, Array]) -> dict[str, Array]:
    return surrogate.predict(point)


def _bind(names: list[str], values: tuple, named: dict[str, Array]) -> dict[str, Array]:
    if len(values) > len(names) or any(name in named for name in names[: len(values)]):
        raise InputError(f"The surrogate takes one value for each of {', '.join(names)}.")
    point = dict(zip(names, values, strict=False)) | named
    for name in point.keys() - names:
        raise InputError(f"The surrogate has no input {name!r}. {suggest(name, names)}")
    if missing := [name for name in names if name not in point]:
        raise InputError(f"The surrogate needs a value for {', '.join(map(repr, missing))}.")
    return point


def _choose(name: str | None, outputs: Mapping[str, Any]) -> str:
    if name is None and len(outputs) > 1:
        raise InputError(f"Name one of the outputs: {', '.join(map(repr, outputs))}.")
    if name is not None and name not in outputs:
        raise InputError(f"There is no output {name!r}. {suggest(name, outputs)}")
    return next(iter(outputs)) if name is None else name
