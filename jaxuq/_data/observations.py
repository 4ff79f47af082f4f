"""A table matched to a model: which columns are measured, which are conditions, and whose rows they are."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Observations:
    """One entry per kept row, sorted by unit and then along the series. Every unit has a measurement."""

    measured: dict[str, np.ndarray]  # by output name; NaN where the cell was empty
    conditions: dict[str, np.ndarray]  # by argument name, `over` included; never NaN
    extras: dict[str, np.ndarray]  # further columns that the caller asked for, such as an sd per row
    unit: np.ndarray  # the index of each row's unit, from 0 and without gaps
    labels: np.ndarray  # each unit's name in the table, or its row number
    over: str | None
