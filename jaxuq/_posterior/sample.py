"""`uq.sample`: any sampler on a bare log density."""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._models.model import Model
from .._runtime.arrays import Array
from .._runtime.errors import InputError
from .._runtime.modules import Module
from .._samplers.base import AbstractSampler
from .._samplers.driver import draw
from .._samplers.importance import Guess, fit_guess
from .._samplers.mixture import Mixture
from .._samplers.modes import MAX_DENSE, axis_widths, climb
from .._samplers.options import Options
from .._samplers.target import Target
from .posterior import Posterior, refusal


def sample(
    log_density: Callable[[dict[str, Array]], Array],
    start: Mapping[str, Any],
    sampler: AbstractSampler | None = None,
    *,
    ess: int | None = None,
    draws: int | None = None,
    chains: int | None = None,
    thin: int = 1,
    seed: int | None = 0,
    checkpoint: str | os.PathLike | None = None,
    check: bool = True,
) -> Posterior:
    """Draw from a log density, written in JAX, over a dict of arrays.

    Args:
        log_density: Takes a dict shaped like `start` and returns one number; minus infinity outside the support.
        start: One point where the density is finite.
        sampler: Left out, the library chooses. The other options are those of `calibrate`.
    """
    options = Options(sampler, ess, draws, chains, thin, seed, checkpoint, check)
    shapes, point = _flatten(start)

    def flat_density(position: Array) -> Array:
        value = log_density(_unflatten(position, shapes))
        if isinstance(value, Mapping) or jnp.size(value) != 1:
            raise InputError("log_density must return one number. Sum the terms of its parts.")
        return jnp.reshape(value, ())

    traced = Model(flat_density).trace({"position": point})
    target = Target(_Density(traced), lockstep=not traced.has_loops and len(point) <= 1000)
    if not np.isfinite(value := target(point[None])[0]):
        raise InputError(f"log_density is {value} at the start. Start where it is finite.")
    with np.errstate(all="ignore"):  # the search goes to extremes on purpose
        run = draw(target, _guess(target, point, options), options, lambda positions: positions)
    posterior = Posterior.of_run(
        run,
        _unflatten(run.values, shapes),
        checked=check,
        evaluations=target.compiled + target.batched,
        search_evaluations=target.searched,
    )
    if check and run.trouble:
        raise refusal(posterior, run)
    return posterior


class _Density(Module):
    traced: Any

    def __call__(self, position: Array) -> Array:
        [value] = self.traced({"position": position}).values()
        return value


def _flatten(start: Mapping[str, Any]) -> tuple[dict[str, tuple[int, ...]], np.ndarray]:
    try:
        arrays = {str(name): np.asarray(value, dtype=float) for name, value in start.items()}
        point = np.concatenate([array.ravel() for array in arrays.values()])
    except (AttributeError, TypeError, ValueError):
        raise InputError("start must be a dict of numbers or arrays, with at least one entry.") from None
    return {name: array.shape for name, array in arrays.items()}, point


def _unflatten(flat: Array, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    arrays, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape)
        arrays[name] = flat[..., start:end].reshape(flat.shape[:-1] + shape)
    return arrays


def _guess(target: Target, point: np.ndarray, options: Options) -> Guess:
    rng = np.random.default_rng(options.seed)
    widths = axis_widths(target, point)
    nearby = point + widths * rng.standard_normal((32, len(point))) * np.geomspace(1, 0.01, 32)[:, None] ** 0.5
    nearby = np.vstack([nearby[np.isfinite(target(nearby))], point])
    if len(point) > MAX_DENSE:
        return Guess(Mixture([1.0], [point], [widths]), nearby)
    # With no prior to say what is plausible, look around at several multiples of the width and of the start.
    reach = np.maximum(widths, np.abs(point)) * np.geomspace(0.5, 30, 32 if options.check else 0)[:, None]
    starts = np.vstack([point, point + reach * rng.standard_normal(reach.shape)])
    modes = climb(target, starts[np.isfinite(target(starts))], np.diag(widths), widest=None).important()
    guess = fit_guess(target, modes.mixture(), None, options.sampler, rng)
    # A peak that holds no mass, such as the neck of a funnel, is a worse start than the user's own.
    is_useful = guess.efficiency > 0.02 or np.median(target(guess.draws[:64])) < modes.heights[0]
    return guess if is_useful else Guess(Mixture([1.0], [point], [np.diag(widths)]), nearby)
