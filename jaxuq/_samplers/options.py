"""The options that `sample` and `calibrate` share, checked before any work is done."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.errors import InputError, whole_number
from .base import AbstractSampler
from .diagnostics import MIN_DRAWS

DEFAULT_ESS = 2000
MAX_CHAINS = 2**20
MAX_KEPT_VALUES = 2**28  # 2 GB of draws


@dataclass
class Options:
    """Exactly one of `ess` and `draws` is set once this is built."""

    sampler: AbstractSampler | None = None
    ess: int | None = None
    draws: int | None = None
    chains: int | None = None
    thin: int = 1
    seed: Any = 0  # None takes a fresh one, so an int once this is built
    checkpoint: str | os.PathLike | None = None
    check: bool = True

    def __post_init__(self) -> None:
        if self.sampler is not None and not isinstance(self.sampler, AbstractSampler):
            raise InputError(f"sampler must be a sampler object, such as uq.NUTS(), not {self.sampler!r}.")
        if self.ess is not None and self.draws is not None:
            raise InputError("Give ess= to run until that effective sample size, or draws=, but not both.")
        if self.draws is None:
            self.ess = DEFAULT_ESS if self.ess is None else whole_number("ess", self.ess)
        else:
            self.draws = whole_number("draws", self.draws, MIN_DRAWS if self.check else 1)
        if self.chains is not None:
            self.chains = whole_number("chains", self.chains)
            if self.chains > MAX_CHAINS:
                raise InputError(f"chains={self.chains:,} is past the limit of {MAX_CHAINS:,}.")
        self.thin = whole_number("thin", self.thin)
        self.seed = (
            int(np.random.default_rng().integers(2**62)) if self.seed is None else whole_number("seed", self.seed, 0)
        )
        if self.checkpoint is not None and not isinstance(self.checkpoint, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a file, not {self.checkpoint!r}.")
        self.require_room(self.chains or 1, 1)

    def require_room(self, chains: int, values: int) -> None:
        """Refuse a request whose draws, of this many values each, would not fit in memory."""
        if (kept := values * (self.ess or chains * (self.draws or 0))) > MAX_KEPT_VALUES:
            raise InputError(
                f"That would keep {kept:,} numbers, past the limit of {MAX_KEPT_VALUES:,}. Ask for fewer draws; "
                "thin=n takes n steps for each draw that is kept."
            )
