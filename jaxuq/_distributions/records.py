"""Distributions as plain JSON values, so that stored files hold no code."""

import dataclasses
from typing import Any

import numpy as np

from .._runtime.errors import InputError
from .base import AbstractDistribution
from .closed_form import Exponential, HalfCauchy, HalfNormal, LogNormal, Normal, Uniform, Weibull
from .derived import Empirical, SciPyDistribution, Truncated
from .special import Beta, Gamma, StudentT
from .tabulated import Tabulated

_FAMILIES = {
    family.__name__: family
    for family in (
        *(Normal, LogNormal, Uniform, Exponential, Weibull, HalfNormal, HalfCauchy),
        *(Gamma, Beta, StudentT, Truncated, Empirical, Tabulated),
    )
}


def to_record(distribution: AbstractDistribution) -> dict[str, Any]:
    """A JSON-ready description. A family that is neither ours nor SciPy's is stored as its quantiles."""
    if isinstance(distribution, SciPyDistribution):
        import scipy.stats

        frozen: Any = distribution.frozen
        name = str(frozen.dist.name)
        if type(frozen.dist) is type(vars(scipy.stats).get(name)):
            named = {key: float(value) for key, value in frozen.kwds.items()}
            return {"scipy": name, "args": [float(x) for x in frozen.args], "kwds": named}
    if type(distribution) not in _FAMILIES.values():
        distribution = Tabulated.of(distribution)
    record: dict[str, Any] = {"family": type(distribution).__name__}
    for field in dataclasses.fields(distribution):
        value = getattr(distribution, field.name)
        is_nested = isinstance(value, AbstractDistribution)
        record[field.name] = to_record(value) if is_nested else np.asarray(value).tolist()
    return record


def from_record(record: dict[str, Any]) -> AbstractDistribution:
    """The inverse of `to_record`."""
    if "scipy" in record:
        import scipy.stats

        family = getattr(scipy.stats, record["scipy"], None)
        if not isinstance(family, scipy.stats.rv_continuous):
            raise InputError(f"The file names {record['scipy']!r}, which is no SciPy distribution.")
        return SciPyDistribution(family(*record["args"], **record["kwds"]))
    if record["family"] not in _FAMILIES:
        raise InputError(f"The file names an unknown distribution, {record['family']!r}.")
    fields = {name: _restore(name, value) for name, value in record.items() if name != "family"}
    return _FAMILIES[record["family"]](**fields)


def _restore(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return from_record(value)
    if isinstance(value, list):
        return tuple(value) if name == "bounded" else np.array(value)
    return value
