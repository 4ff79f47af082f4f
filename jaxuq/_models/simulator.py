"""What the library needs from a model that JAX cannot trace."""

import abc
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FailedRun:
    """A run that raised, hung, died or returned NaN."""

    inputs: Mapping[str, Any]
    reason: str


class AbstractSimulator(abc.ABC):
    """Runs outside JAX, on NumPy values."""

    @property
    @abc.abstractmethod
    def signature(self) -> inspect.Signature:
        """The named arguments of one run."""

    @abc.abstractmethod
    def run_all(self, points: Sequence[Mapping[str, Any]]) -> tuple[list[Any], int]:
        """Each point's outputs or its `FailedRun`, in order, and how many runs were paid for now."""
