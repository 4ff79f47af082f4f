"""Checks what the user stated, and turns it into a `Problem`."""

import functools
import hashlib
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data.matching import read_observations
from ..._data.observations import Observations
from ..._distributions.base import AbstractDistribution, require_number
from ..._distributions.closed_form import Uniform
from ..._distributions.derived import Truncated, as_distribution, is_distribution
from ..._distributions.special import Beta
from ..._models.model import Model
from ..._runtime.errors import InputError, suggest
from .noise import AbstractNoise, LogNoise, NormalNoise
from .parameters import Family, Parameters, Sensor, Values, correlation_name
from .population import Population

MAX_POPULATIONS = 40
MAX_UNKNOWNS = 500
# A prior with no more than this share below zero, for a value that must be positive, is cut there.
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Problem:
    model: Model
    observations: Observations
    parameters: Parameters
    traceable: Parameters  # the same, for compiled code
    columns: dict[str, str]

    @functools.cached_property
    def structure(self) -> Parameters:
        return self.traceable.without_numbers()

    @functools.cached_property
    def typical_arguments(self) -> Values:
        """The unknown arguments near the middle of the priors; not at it, where a zero could hide an effect."""
        return {k: v[0] for k, v in self.prior_arguments(1, np.random.default_rng(3), reach=0.2).items()}

    def points_at(self, arguments: Values, rows: np.ndarray) -> Values:
        """`arguments` joined with the conditions of these rows. A series is that of the first of them."""
        observations = self.observations
        points = arguments | {name: values[rows] for name, values in observations.conditions.items()}
        if observations.over:
            series = observations.conditions[observations.over][observations.unit == observations.unit[rows[0]]]
            points[observations.over] = np.tile(series, (len(rows), 1))
        return points

    def signature(self, positions: np.ndarray) -> np.ndarray:
        """Numbers that change with the data, the priors or the model, but not with how the problem is solved."""
        observations, parameters = self.observations, self.parameters
        scores = np.linspace(-1, 1, len(positions)) * np.ones((len(parameters.families), 1))
        arguments = parameters.unit_map(parameters.values(positions))(scores)
        stated = [*parameters.names, *(f"{s.column} {s.kind.__name__} {s.sd_column}" for s in parameters.sensors)]
        # A simulator has a fingerprint of its own, and its runs are too dear to spend on one.
        digest = hashlib.sha256(repr([*stated, getattr(self.model.function, "fingerprint", None)]).encode())
        for group in (observations.measured, observations.conditions, observations.extras, {"": observations.unit}):
            for name in sorted(group):
                digest.update(group[name].astype(float).tobytes())
        rows = np.linspace(0, len(observations.unit) - 1, len(positions)).astype(int)
        outputs = (
            {} if self.model.is_black_box else self.model.run(self.points_at(arguments, rows), allow_failures=True)
        )
        parts = (
            np.frombuffer(digest.digest(), np.uint8),
            parameters.table(positions),
            *arguments.values(),
            *outputs.values(),
        )
        return np.concatenate([np.ravel(part) for part in parts])

    def prior_arguments(self, count: int, rng: np.random.Generator, reach: float = 1.0) -> Values:
        """The model's unknown arguments for `count` units, each from its own draw of priors `reach` times as wide."""
        parameters = self.parameters
        positions = possible_positions(parameters, count, rng, reach)
        scores = reach * rng.standard_normal((len(parameters.families), count))
        return parameters.unit_map(parameters.values(positions))(scores)


def possible_positions(parameters: Parameters, count: int, rng: np.random.Generator, reach: float = 1.0) -> np.ndarray:
    """Draws from the priors, less those that give no population, as when `low` falls above `high`."""

    def possible(positions: np.ndarray) -> np.ndarray:
        try:
            for family in parameters.families:
                family.at(parameters.values(positions))
        except InputError:
            return (
                np.vstack([possible(half) for half in np.array_split(positions, 2)])
                if len(positions) > 1
                else positions[:0]
            )
        return positions

    positions = possible(reach * rng.standard_normal((count, len(parameters.names))))
    return np.resize(np.vstack([positions, np.zeros(len(parameters.names))]), (count, len(parameters.names)))


def state_problem(
    function: Any,
    data: Any,
    priors: Mapping[str, Any],
    noise: Mapping[str, Any],
    correlated: Sequence[str],
    **layout: Any,
) -> Problem:
    """`layout` is the `columns`, `unit` and `over` of `calibrate`."""
    for name, value, example in (("priors", priors, "uq.Uniform(0, 1)"), ("noise", noise, "0.01")):
        if not isinstance(value, Mapping) or not value:
            raise InputError(f"{name} must be a dict with at least one entry, such as {{'name': {example}}}.")
    model = Model(function, list(noise))
    model.check_names([*priors, *model.required], "")
    parameters = _parameters(priors, noise, [correlated] if isinstance(correlated, str) else list(correlated or ()))
    taken = {*model.arguments, *priors, *noise, layout["unit"], *(sensor.sd_column for sensor in parameters.sensors)}
    further = [name for name in layout["columns"] or () if name not in taken and model.takes_any_name]
    observations = read_observations(
        data,
        outputs=list(noise),
        arguments=[*model.arguments, *further],
        unknown=list(priors),
        extras=[sensor.sd_column for sensor in parameters.sensors if sensor.sd_column],
        **layout,
    )
    model.check_names([*priors, *observations.conditions], "prior, column or default")
    _check_measurements(observations, parameters)
    return Problem(model, observations, parameters, parameters.for_tracing(), dict(layout["columns"] or {}))


def _parameters(priors: Mapping[str, Any], noise: Mapping[str, Any], correlated: list[str]) -> Parameters:
    stated: dict[str, Any] = {}  # every value by name: a number, or a prior
    populations = {name: prior for name, prior in priors.items() if isinstance(prior, Population)}
    families = {}
    for name, prior in priors.items():
        if name in populations:
            families[name], own = _family(name, prior)
            stated |= {f"{name}.{field}": value for field, value in own.items()}
        elif isinstance(prior, numbers.Real):
            raise InputError(
                f"The prior of {name!r} must be a continuous distribution. To fix it at {prior}, give it a default or "
                f"a column, or use functools.partial(model, {name}={prior})."
            )
        else:
            stated[name] = _scalar(as_distribution(prior, f"The prior of {name!r}"), name)
    for name in correlated:
        if name not in populations:
            raise InputError(f"correlated names {name!r}, which is no Population. {suggest(name, populations)}")
    if correlated and len(set(correlated)) < max(len(correlated), 2):
        raise InputError("correlated must list two or more different populations.")
    for (i, first), (_, second) in itertools.combinations(enumerate(correlated), 2):
        # These priors on the partial correlations make all correlation matrices equally likely.
        shape = (len(correlated) - i) / 2
        stated[correlation_name(first, second)] = Uniform(-1, 1) if shape == 1 else Beta(shape, shape, -1, 1)
    sensors = tuple(_sensor(column, given, stated) for column, given in noise.items())
    unknown = {name: value for name, value in stated.items() if isinstance(value, AbstractDistribution)}
    if not unknown:
        raise InputError("Nothing is unknown: give a prior for at least one parameter of a population.")
    if len(unknown) > MAX_UNKNOWNS or len(families) > MAX_POPULATIONS:
        raise InputError(
            f"{len(unknown)} unknowns and {len(families)} populations are past the limits of {MAX_UNKNOWNS} "
            f"and {MAX_POPULATIONS}."
        )
    return Parameters(
        priors=tuple(unknown.values()),
        known={name: value for name, value in stated.items() if name not in unknown},
        families=tuple(families[name] for name in dict.fromkeys([*correlated, *families])),
        names=tuple(unknown),
        shared=tuple(name for name in priors if name not in populations),
        sensors=sensors,
        correlated=tuple(correlated),
    )


def _family(argument: str, population: Population) -> tuple[Family, dict[str, Any]]:
    own = {field: _number_or_prior(v, f"{argument}.{field}") for field, v in population.parameters.items()}
    middle = {k: float(v.from_normal(0.0)) if is_distribution(v) else v for k, v in own.items()}

    def build(fields: Values) -> AbstractDistribution:
        if not isinstance(distribution := population.family(**fields), AbstractDistribution):
            raise InputError(f"Its family must return a jaxuq distribution, which JAX can trace, not {distribution!r}.")
        return distribution

    try:
        low, high = build(middle).support
    except InputError as error:
        raise InputError(
            f"The population of {argument!r} cannot be built at the middle of its priors. {error}"
        ) from None
    for field, prior in own.items():
        if is_distribution(prior) and _must_be_positive(lambda value, f=field: build({**middle, f: value})):  # type: ignore[misc]
            own[field] = _positive(prior, f"{argument}.{field}")
    return Family(build, argument, tuple(own), bool(low >= 0 and high == math.inf)), own


def _must_be_positive(build: Callable[[float], Any]) -> bool:
    try:
        build(0.0)
    except InputError as error:
        return "must be positive" in str(error)
    except ArithmeticError:
        return True
    return False


def _sensor(column: str, given: Any, stated: dict[str, Any]) -> Sensor:
    noise = given if isinstance(given, AbstractNoise) else NormalNoise(given)
    sensor = Sensor(column, type(noise), noise.sd if isinstance(noise.sd, str) else None)
    for field, name in sensor.names().items():
        if not (field == "sd" and sensor.sd_column):
            value = _number_or_prior(getattr(noise, field), name)
            stated[name] = value if field == "bias" else _positive(value, name)
    return sensor


def _number_or_prior(value: Any, name: str) -> Any:
    if is_distribution(value):
        return _scalar(as_distribution(value, name), name)
    if not (isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()) or not np.isfinite(value):
        raise InputError(f"{name} must be a finite number or a distribution, not {value!r}.")
    return float(value)


def _scalar(prior: AbstractDistribution, name: str) -> AbstractDistribution:
    if np.ndim(prior.from_normal(0.0)):
        raise InputError(f"The prior of {name!r} has arrays as parameters. Give each unknown an argument of its own.")
    return prior


def _positive(value: Any, name: str) -> Any:
    if not is_distribution(value):
        require_number("noise", name, value, positive=True)
    elif (low := value.support[0]) < 0:
        if math.isfinite(low) or value.cdf(0.0) > _STRAY_SHARE:
            raise InputError(
                f"{name} must be positive, but its prior {value!r} allows negative values. Use one that starts "
                "at 0, such as uq.HalfNormal or uq.Truncated(..., low=0)."
            )
        return Truncated(value, low=0.0)
    return value


def _check_measurements(observations: Observations, parameters: Parameters) -> None:
    for sensor in parameters.sensors:
        measured = observations.measured[sensor.column]
        columns = (
            {sensor.sd_column: ("it holds sds", observations.extras[sensor.sd_column])} if sensor.sd_column else {}
        )
        if sensor.kind is LogNoise:
            columns[sensor.column] = ("it has LogNoise", measured)
        for name, (reason, values) in columns.items():
            if len(bad := np.flatnonzero(~np.isnan(measured) & ~(values > 0))):
                raise InputError(
                    f"Column {name!r} must be positive, since {reason}, but it has {values[bad[0]]} for unit "
                    f"{observations.labels[observations.unit[bad[0]]]}."
                )
