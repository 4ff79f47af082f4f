"""The unknowns that are sampled, and what follows from a value of them.

Samplers work on normal scores: a position `z` has the prior N(0, I), whatever the priors are. A unit's own
values are likewise scores under its population. The same code runs on NumPy arrays and inside JAX.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..._distributions.base import LOG_ROOT_TWO_PI, AbstractDistribution
from ..._models.traced import Traced
from ..._runtime.arrays import Array, namespace
from ..._runtime.modules import Module
from .noise import AbstractNoise

Values = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Sensor:
    """A measured column and its kind of noise. `sd_column` names the column of sds, if there is one."""

    column: str
    kind: type[AbstractNoise]
    sd_column: str | None

    def names(self) -> dict[str, str]:
        """For each field of the noise, the name of its value."""
        fields = (field.name for field in dataclasses.fields(self.kind))
        return {field: f"{self.column}.{'noise' if field == 'sd' else field}" for field in fields}

    def noise(self, values: Values, extras: Mapping[str, Array]) -> AbstractNoise:
        fields = {field: values.get(name) for field, name in self.names().items()}
        return self.kind(**fields | ({"sd": extras[self.sd_column]} if self.sd_column else {}))


class Family(Module):
    """The population of one argument. `link` gives a coordinate in which it is about normal."""

    build: Callable[[Values], AbstractDistribution]
    argument: str = eqx.field(static=True)
    fields: tuple[str, ...] = eqx.field(static=True)
    is_positive: bool = eqx.field(static=True)

    def own(self, values: Values) -> Values:
        return {field: values[f"{self.argument}.{field}"] for field in self.fields}

    def at(self, values: Values) -> AbstractDistribution:
        return self.build(self.own(values))

    def link(self, x: Array) -> Array:
        return namespace(x).log(x) if self.is_positive else x


class _Alike(Module):
    """Priors of one kind, stacked. Compiled code then holds one copy of their quantile function."""

    stacked: AbstractDistribution
    places: tuple[int, ...] = eqx.field(static=True)

    def values(self, position: Array) -> dict[int, Array]:
        values = jax.vmap(type(self.stacked).from_normal)(self.stacked, position[np.array(self.places)])
        return {place: values[i] for i, place in enumerate(self.places)}


class Parameters(Module):
    """`names` and `priors` run along a position. `known` holds the fixed numbers, under the same kind of name."""

    priors: tuple[AbstractDistribution, ...]  # empty in the form for tracing, which has `alike` instead
    known: Values
    families: tuple[Family, ...]
    names: tuple[str, ...] = eqx.field(static=True)
    shared: tuple[str, ...] = eqx.field(static=True)
    sensors: tuple[Sensor, ...] = eqx.field(static=True)
    correlated: tuple[str, ...] = eqx.field(static=True)  # the first of `families`
    alike: tuple[_Alike, ...] = ()

    @property
    def varying(self) -> tuple[str, ...]:
        """The arguments that have a population."""
        return tuple(family.argument for family in self.families)

    def log_prior(self, position: Array) -> Array:
        return -0.5 * (position**2).sum(-1) - len(self.names) * LOG_ROOT_TWO_PI

    def values(self, position: Array) -> Values:
        """Every value by name. Correlations are partial ones here."""
        found = {i: prior.from_normal(position[..., i]) for i, prior in enumerate(self.priors)}
        for group in self.alike:
            found |= group.values(position)
        return {**self.known, **{name: found[i] for i, name in enumerate(self.names)}}

    def table(self, positions: np.ndarray) -> np.ndarray:
        """`values` as one row for each position, which compiled code reads back with `from_row`.

        Such code then holds no prior, which makes it smaller and lets it serve any.
        """
        values = self.values(positions)
        return np.stack(np.broadcast_arrays(*(values[name] for name in (*self.names, *sorted(self.known)))), axis=1)

    def from_row(self, row: Array) -> Values:
        return {name: row[i] for i, name in enumerate((*self.names, *sorted(self.known)))}

    def without_numbers(self) -> "Parameters":
        """What code that is given a row needs."""
        return dataclasses.replace(self, alike=(), known=dict.fromkeys(self.known))

    def reported(self, positions: np.ndarray) -> np.ndarray:
        """The unknowns as the user sees them, along the last axis."""
        values = self.values(positions)
        factor = self.factor(values)
        for (i, first), (j, second) in itertools.combinations(enumerate(self.correlated), 2):
            values[correlation_name(first, second)] = sum(a * b for a, b in zip(factor[i], factor[j], strict=True))
        return np.stack([values[name] for name in self.names], axis=-1)

    def factor(self, values: Values) -> list[list[Array]]:
        """The rows of the Cholesky factor of the correlation between the populations' scores."""
        size = len(self.families)
        rows: list[list[Array]] = [[float(i == j) for j in range(size)] for i in range(size)]
        for i, second in enumerate(self.correlated):
            for j, first in enumerate(self.correlated[:i]):
                partial = values[correlation_name(first, second)]
                rows[i][j], rows[i][i] = partial * rows[i][i], rows[i][i] * (1 - partial**2) ** 0.5
        return rows

    def unit_map(self, values: Values) -> Callable[[Array], Values]:
        """A function from independent scores, one for each population along axis 0, to the model's arguments."""
        populations, factor = [family.at(values) for family in self.families], self.factor(values)

        def arguments(scores: Array) -> Values:
            result = {name: values[name] for name in self.shared}
            for i, (name, population) in enumerate(zip(self.varying, populations, strict=True)):
                mixed = sum(factor[i][j] * scores[j] for j in range(i + 1)) if name in self.correlated else scores[i]
                result[name] = population.from_normal(mixed)
            return result

        return arguments

    def linearised(self, values: Values) -> tuple[Array, Array]:
        """`a` and `B` for which a unit's linked values are about `a + B scores`, at one position."""
        xp = namespace(values, self)
        ends = xp.stack([f.link(f.at(values).from_normal(np.array([-1.0, 1.0]))) for f in self.families])
        return ends.mean(axis=1), (ends[:, 1:] - ends[:, :1]) / 2 * xp.array(self.factor(values))

    def for_tracing(self) -> "Parameters":
        """These parameters with every number as an array, so that compiled code serves other priors too."""
        example = {name: np.asarray(value, float) for name, value in self.values(np.zeros(len(self.names))).items()}

        def traced(family: Family) -> Family:
            build = Traced(lambda own: family.build(own).for_tracing(), family.own(example))
            return dataclasses.replace(family, build=build)

        kinds: dict[Any, dict[int, AbstractDistribution]] = {}
        for place, prior in enumerate(prior.for_tracing() for prior in self.priors):
            leaves, structure = jax.tree.flatten(prior)
            kinds.setdefault((structure, *map(np.shape, leaves)), {})[place] = prior
        alike = tuple(
            _Alike(jax.tree.map(lambda *leaves: np.array(leaves, float), *kind.values()), tuple(kind))
            for kind in kinds.values()
        )
        known = {name: example[name] for name in self.known}
        return dataclasses.replace(
            self, priors=(), alike=alike, known=known, families=tuple(map(traced, self.families))
        )


def correlation_name(first: str, second: str) -> str:
    return f"{first}.{second}.correlation"
