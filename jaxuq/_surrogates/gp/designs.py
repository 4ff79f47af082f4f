"""Designs in the units of the inputs, to run elsewhere or to hand to a Gaussian process."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._designs.cut import cut_points
from ..._designs.space_filling import latin_hypercube, sobol_points
from ..._distributions.copula import Joint, normal_scores
from ..._runtime.errors import InputError, suggest, whole_number

SPACE_FILLING = {"latin": latin_hypercube, "sobol": sobol_points}
_MOST_POINTS = 1_000_000
_TAIL = 0.01
_WIDENING = 1.25


def space_filling_design(
    inputs: Mapping[str, Any], runs: int, kind: str = "latin", *, seed: int = 0
) -> dict[str, np.ndarray]:
    """Points spread evenly over the inputs: an optimised "latin" hypercube, or "sobol" points."""
    joint = Joint.of(inputs)
    require_choice("kind", kind, *SPACE_FILLING)
    if (runs := whole_number("runs", runs)) > _MOST_POINTS:
        raise InputError(f"A design has at most {_MOST_POINTS:,} points, not {runs:,}.")
    return joint.from_unit(SPACE_FILLING[kind](runs, len(joint), whole_number("seed", seed, 0)))


def cut_design(
    inputs: Mapping[str, Any],
    levels: int = 3,
    order: int = 2,
    *,
    corners: bool = False,
    anchor: Mapping[str, float] | None = None,
) -> dict[str, np.ndarray]:
    """The points of a grid that differ from an anchor in at most `order` inputs.

    Args:
        inputs: A distribution for each name.
        levels: Values per input, at evenly spaced quantiles: from end to end if it is bounded, and otherwise
            from 1% to 99%. The designs with 3, 5, 9, 17 levels each hold the one before.
        order: 1 or 2.
        corners: Whether to add the corners of the box.
        anchor: Values that replace their nearest level. For other inputs, the anchor is the middle level.
    """
    joint, levels = Joint.of(inputs), whole_number("levels", levels, 2)
    require_choice("order", order, 1, 2)
    if levels > _MOST_POINTS:
        raise InputError(f"A design has at most {_MOST_POINTS:,} points, and this has {levels:,} levels.")
    grid, places = np.empty((len(joint), levels)), np.full(len(joint), levels // 2)
    for row, marginal in zip(grid, joint.values(), strict=True):
        is_bounded = np.isfinite(marginal.support).all()
        tail = 0 if is_bounded else _TAIL
        row[:] = marginal.from_normal(normal_scores(np.linspace(tail, 1 - tail, levels)))
        if is_bounded:
            row[[0, -1]] = marginal.support
    for name, value in (anchor or {}).items():
        if name not in joint:
            raise InputError(f"anchor names {name!r}, which is no input. {suggest(name, joint)}")
        if not (np.isfinite(value) and joint[name].support[0] <= value <= joint[name].support[1]):
            raise InputError(f"The anchor {name}={value} is outside {joint[name]!r}.")
        i = list(joint).index(name)
        places[i] = np.argmin(np.abs(grid[i] - value))
        grid[i, places[i]] = value
    return dict(zip(joint, cut_points(grid, places, int(order), bool(corners)).T, strict=True))


def spread_out(inputs: Joint, design: np.ndarray) -> dict[str, np.ndarray]:
    """The points of a unit design, leaning to the edges and tails, where an interpolant errs most."""
    return inputs.from_normal(_WIDENING * normal_scores(design))


def require_choice(name: str, value: Any, *choices: Any) -> None:
    if not isinstance(value, str | int | np.integer) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
