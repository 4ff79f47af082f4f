"""Sobol indices and covariances as labelled tables, for every kind of surrogate."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from .record import Outputs, is_flat

if TYPE_CHECKING:
    import pandas as pd

_DOUBTFUL_ERROR = 0.5


def shares(
    name: str, parts: np.ndarray, mean: np.ndarray, variance: np.ndarray, error: float, each: bool
) -> np.ndarray:
    """Partial variances over the whole, shaped (part, element) if `each` and otherwise pooled to (part,)."""
    varies = ~is_flat(mean, variance).ravel()
    if error > _DOUBTFUL_ERROR:
        warnings.warn(
            f"The surrogate's error for {name!r} is {error:.2g} of its spread, so these Sobol indices say "
            "little about the model. Fit it with more runs.",
            stacklevel=2,
        )
    elif not varies.any():
        warnings.warn(f"{name!r} does not vary, so its Sobol indices are undefined (NaN).", stacklevel=2)
    parts, variance = parts.reshape(len(parts), -1) * varies, np.ravel(variance) * varies
    with np.errstate(invalid="ignore"):
        return parts / variance if each else parts.sum(axis=1) / variance.sum()


def sobol_table(names: list[str], first: np.ndarray, total: np.ndarray) -> "pd.DataFrame":
    """A row per input, or per element and input where the shares have an axis of elements."""
    import pandas as pd

    index = pd.Index(names, name="input")
    if first.ndim > 1:
        index = pd.MultiIndex.from_product([range(first.shape[1]), names], names=["element", "input"])
    return pd.DataFrame({"first": first.T.ravel(), "total": total.T.ravel()}, index=index)


def pair_table(names: list[str], pairs: np.ndarray) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(pairs, index=names, columns=names)


def covariance_table(weights: np.ndarray, deviations: Outputs) -> "pd.DataFrame":
    """The covariances of all elements of all outputs."""
    labels = [
        f"{name}{list(index) if index else ''}"
        for name, values in deviations.items()
        for index in np.ndindex(values.shape[1:])
    ]
    columns = np.hstack([values.reshape(len(values), -1) for values in deviations.values()])
    return pair_table(labels, (weights * columns.T) @ columns)
