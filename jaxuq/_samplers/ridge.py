"""Walks out from a mode along each unknown's profile. Draws from a fitted proposal fall off a thin, curved ridge."""

import numpy as np

from .mixture import Mixture
from .modes import newton, stride
from .target import Evaluate

_MAX_STAGES = 40
_FIRST_MOVE = 0.7  # in sds of the bell at the mode
_PIN, _LENGTH = 0.15, 0.5  # in moves: the width that holds a walker at its station, and that of the bell left there
_DEEPEST = 7.0  # how far the log of the mass falls before a walker stops
_MAX_BELLS = 96


def along_ridges(evaluate: Evaluate, bells: Mixture) -> Mixture:
    """`bells`, and more of the local shape, strung along the ridges that leave the first of them."""
    heights, centres, shapes = _walk(evaluate, bells.centres[0], bells.scales[0])
    # Most profiles run straight, and need no more than the bell that they start from.
    surprise = heights - bells(centres) - (evaluate(bells.centres[:1]) - bells(bells.centres[:1]))
    masses = heights + np.linalg.slogdet(shapes)[1]
    needed = np.flatnonzero((surprise > 0) & (masses > masses.max() - 1.5 * _DEEPEST))
    if not len(needed := needed[np.argsort(-surprise[needed])[:_MAX_BELLS]]):
        return bells
    # The root gives the ends more than their share.
    weights = np.exp((masses[needed] - masses[needed].max()) / 2)
    return bells.joined(Mixture(weights, centres[needed], shapes[needed]), 0.7)


def _walk(evaluate: Evaluate, mode: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """The height, the place and the shape of the ridge at each station. Two walkers go along each axis."""
    axes, covariance = np.tile(np.arange(len(mode)), 2), scale @ scale.T
    # A walker moves along the straight ridge at first, and then on as its last move went.
    moves = _FIRST_MOVE * np.vstack([covariance, -covariance]) / np.sqrt(np.diag(covariance))[axes, None]
    centres, scales = np.tile(mode, (len(axes), 1)), np.tile(scale / 2, (len(axes), 1, 1))
    masses, top = np.full(len(axes), np.nan), -np.inf
    found: list[tuple[np.ndarray, ...]] = []
    while len(axes) and len(found) < _MAX_STAGES:
        before, centres, rows = centres, centres + moves, np.arange(len(axes))
        pinned = _pinned(evaluate, axes, centres[rows, axes], _PIN * np.abs(moves[rows, axes]))
        for _ in range(2):
            heights, scales, steps, _ = newton(pinned, centres, scales, None)
            stride(pinned, centres, heights, rows, steps)
        moves = centres - before
        turn, lengths, _ = np.linalg.svd(np.dstack([scales, _LENGTH * moves]), full_matrices=False)
        found.append((heights, centres, turn * lengths[:, None]))
        earlier, masses = masses, heights + np.log(lengths).sum(axis=1)
        moves *= np.where(earlier - masses < 0.5, 1.3, 1.0)[:, None]  # longer moves on a plateau
        going = (masses > (top := max(top, masses.max())) - _DEEPEST) & (moves[rows, axes] != 0)
        axes, centres, scales, moves, masses = (array[going] for array in (axes, centres, scales, moves, masses))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _pinned(evaluate: Evaluate, axes: np.ndarray, stations: np.ndarray, widths: np.ndarray) -> Evaluate:
    """The density with each walker held along its axis. It takes equally many rows for each walker in turn."""

    def pinned(points: np.ndarray) -> np.ndarray:
        places = points.reshape(len(axes), -1, points.shape[1])[np.arange(len(axes)), :, axes]
        return evaluate(points) - (((places - stations[:, None]) / widths[:, None]) ** 2).ravel() / 2

    return pinned
