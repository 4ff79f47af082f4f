"""The two classes that a surrogate method subclasses."""

import abc
from collections.abc import Mapping

import equinox as eqx
import numpy as np

from .._distributions.base import AbstractDistribution
from .._models.model import Model
from .._runtime.arrays import Array

Inputs = Mapping[str, AbstractDistribution]


class AbstractSurrogate(eqx.Module):
    """A cheap stand-in for a model, and itself a model."""

    @abc.abstractmethod
    def predict(self, point: dict[str, Array]) -> dict[str, Array]:
        """The outputs at one point, whose values are scalars. Written in JAX; the library batches it."""


class AbstractMethod(eqx.Module):
    """How to choose runs of a model and make a surrogate from them."""

    @abc.abstractmethod
    def fit(self, model: Model, inputs: Inputs, seed: int) -> AbstractSurrogate:
        """Spend runs through `model.run(points)`, and return the surrogate."""


class AbstractScatteredMethod(AbstractMethod):
    """A method that can also learn from runs that it did not choose, and so can be refined."""

    @abc.abstractmethod
    def fit_runs(
        self, inputs: Inputs, points: dict[str, np.ndarray], outputs: dict[str, np.ndarray]
    ) -> AbstractSurrogate:
        """The surrogate of these runs. Every array has one row per run."""
