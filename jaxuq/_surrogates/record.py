"""What a fit cost, how accurate it is, and how that and the inputs are stored."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from .._distributions.copula import Joint
from .._distributions.records import from_record, to_record
from .._runtime.arrays import Array

if TYPE_CHECKING:
    import xarray as xr

Outputs = dict[str, np.ndarray]

# A spread below this share of the mean is rounding.
_FLAT = 1e-13
_KEPT_VALUES = 2000


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Record:
    """The account of a fit.

    To JAX its runs and errors are leaves, so that refits share compiled code and each keeps its own. The data of
    the plots, whose shapes differ from fit to fit, do not pass through JAX.
    """

    bare: bool = False
    runs: int = 0
    errors: dict[str, float] = field(default_factory=dict)
    # For each output, rows of (the model's value, the value predicted without that run).
    held_out: Outputs = field(default_factory=dict)
    # Rows of (runs spent, error), from a method that refines.
    history: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        # Python's own numbers would be taken for constants of the compiled code.
        errors = {name: np.float64(error) for name, error in self.errors.items()}
        vars(self).update(runs=np.float64(self.runs), errors=errors)

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return (self.runs, *self.errors.values()), (self.bare, *self.errors)

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: Any) -> "Record":
        (bare, *names), (runs, *errors) = static, leaves
        record = cls(bare)
        vars(record).update(runs=runs, errors=dict(zip(names, errors, strict=True)))  # leaves need not be numbers
        return record

    @classmethod
    def of(cls, actual: Outputs, predicted: Outputs, weights: np.ndarray | None = None) -> "Record":
        """The errors of predictions, each made without the run that it predicts. Each row is a run."""
        errors, held_out = {}, {}
        for name, values in actual.items():
            errors[name] = relative_error(values, predicted[name], weights)
            kept = np.random.default_rng(0).choice(values.size, min(values.size, _KEPT_VALUES), replace=False)
            held_out[name] = np.stack([np.ravel(values)[kept], np.ravel(predicted[name])[kept]], axis=1)
        return cls(runs=len(values), errors=errors, held_out=held_out)


def is_flat(mean: Array, variance: Array) -> np.ndarray:
    """Whether a value varies by no more than rounding."""
    return np.sqrt(np.abs(variance)) <= _FLAT * np.abs(mean)


def relative_error(actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The root mean square error over the standard deviation, each pooled over an array's elements."""
    mean = np.average(actual, axis=0, weights=weights)
    variance = np.average((actual - mean) ** 2, axis=0, weights=weights).sum()
    squared_error = np.average((actual - predicted) ** 2, axis=0, weights=weights).sum()
    if is_flat(np.linalg.norm(mean), variance):
        return 0.0 if is_flat(np.linalg.norm(mean), squared_error) else 1.0
    return float(np.sqrt(squared_error / variance))


def write_description(tree: "xr.DataTree", inputs: Joint, record: Record) -> None:
    """Add to a surrogate's tree what every kind of surrogate stores."""
    import xarray as xr

    description = {
        "inputs": {name: to_record(distribution) for name, distribution in inputs.items()},
        "correlation": None if inputs.correlation is None else np.asarray(inputs.correlation).tolist(),
        "bare": record.bare,
        "runs": int(record.runs),
        "errors": {name: float(error) for name, error in record.errors.items()},
        "held_out": {name: pairs.tolist() for name, pairs in record.held_out.items()},
        "history": record.history,
    }
    tree["description"] = xr.DataTree(xr.Dataset(attrs={"json": json.dumps(description)}))


def read_description(tree: "xr.DataTree") -> tuple[Joint, Record]:
    """The inputs and the record that `write_description` stored."""
    stored = json.loads(tree["description"].attrs["json"])
    inputs = {name: from_record(record) for name, record in stored["inputs"].items()}
    held_out = {name: np.array(pairs) for name, pairs in stored["held_out"].items()}
    history = tuple(map(tuple, stored["history"]))
    record = Record(stored["bare"], stored["runs"], stored["errors"], held_out, history)
    return Joint.of(inputs, stored["correlation"]), record
