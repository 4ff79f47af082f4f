"""What is known of a posterior before its chains run."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._samplers.importance import Guess
from .._samplers.mixture import Mixture
from .._samplers.modes import Modes
from .fit_quality import Fit
from .likelihood.evaluation import Likelihood
from .likelihood.expansion import Expansion


@dataclass
class Survey:
    """A posterior, roughly. `trouble` says why sampling it would give a wrong answer."""

    likelihood: Likelihood
    modes: Modes
    fit: Fit
    guess: Guess
    rivals: Modes  # peaks with too little mass to matter
    expansion: Expansion | None = None
    is_joint: bool = False
    trouble: str = ""
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)

    def broad(self) -> Mixture:
        size = self.modes.centres.shape[1]
        return Mixture([1.0], [np.zeros(size)], [np.eye(size)])
