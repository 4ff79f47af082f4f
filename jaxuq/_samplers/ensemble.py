"""Many chains and the one compiled program that advances them, on every device of every host."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.arrays import Array
from .._runtime.modules import Module
from .._runtime.parallel import across_hosts, map_rows, on_cpu
from .base import AbstractSampler
from .batched import advance_independently, runs_in_batches
from .checkpoint import Checkpoint
from .importance import Guess
from .kernels.gradient import NUTS
from .kernels.metropolis import jump
from .mixture import Mixture, invert, transform
from .target import Target, Whitened, derivative_of

_VALUES_PER_CHUNK = 2**22


@dataclasses.dataclass
class Chunk:
    """Arrays shaped (chain, draw, ...). Each of `info` is a mean over the steps of a draw."""

    draws: np.ndarray
    info: dict[str, np.ndarray]


class _Plan(Module):
    sampler: AbstractSampler
    density: Whitened
    tuning: Any
    jumps: Mixture | None
    counts: Array  # the seed, the number of this chunk, draws to make, and steps to a draw
    capacity: int = eqx.field(static=True)
    kept: int = eqx.field(static=True)


class Ensemble:
    """Of each position, only the first `kept` coordinates are recorded."""

    def __init__(
        self,
        target: Target,
        sampler: AbstractSampler,
        guess: Guess,
        positions: np.ndarray,
        *,
        seed: int,
        jumps: bool,
        kept: int,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.target, self.sampler, self.guess, self.positions = target, sampler, guess, positions
        mixture = guess.mixture
        self.centre, self.scale = mixture.centres[0], mixture.scales[0]
        self.tuning = sampler.first_tuning(mixture.seen_from(self.centre, self.scale))
        self.kept, self._per_step = kept, 1.0
        chains, size = positions.shape
        # Where coordinates go unrecorded, short chunks let the caller see them in `positions` often enough.
        self.capacity = int(np.clip(_VALUES_PER_CHUNK // (chains * (kept + 4)), 4, 1024 if kept == size else 8))
        self._seed, self._jumps, self._checkpoint, self._chunks = seed, jumps, checkpoint, 0
        self._in_batches = runs_in_batches(sampler) and kept == size
        self._derivative = derivative_of(target.log_density, size) if sampler.needs_gradient else "reverse"

    def advance(self, draws: int, thin: int = 1, *, is_warmup: bool = False) -> Chunk:
        """Make up to `draws` more draws in every chain. A chunk from the checkpoint keeps its own length."""
        label = f"{type(self.sampler).__name__} {self.positions.shape} {thin} {not is_warmup}"
        arrays = self._checkpoint and self._checkpoint.recall(label)
        if not arrays:
            arrays = self._run(min(draws, self.capacity), thin)
            if self._checkpoint:
                self._checkpoint.keep(label, arrays)
        self._chunks += 1
        self.positions = arrays.pop("positions")
        chunk = Chunk(arrays.pop("draws"), arrays)
        self._count(chunk, thin)
        return chunk

    def affordable(self, evaluations: float, thin: int) -> float:
        """How many draws in each chain fit within this many evaluations, at the latest cost of a step."""
        fixed = self._cost(0)
        return np.floor((evaluations - fixed) / (self._cost(len(self.positions) * thin) - fixed))

    def _cost(self, steps: int) -> float:
        evaluations = len(self.positions) + steps * (self._per_step + 3 * self._jumps)
        return evaluations * (2 * len(self.centre) + 1 if self._derivative == "differences" else 1)

    def _count(self, chunk: Chunk, thin: int) -> None:
        steps = math.prod(chunk.draws.shape[:2]) * thin
        own = thin * chunk.info["evaluations"].sum() if "evaluations" in chunk.info else steps
        self._per_step = own / steps
        evaluations = round(self._cost(steps))
        if not self._in_batches:  # those went through the target, which has counted them
            self.target.compiled += evaluations
            self.target.failures += round(thin * np.sum(chunk.info.get("failed", 0)))

    def _run(self, draws: int, thin: int) -> dict[str, np.ndarray]:
        target = self.target
        if self._in_batches:
            rng = np.random.default_rng([self._seed, self._chunks])
            return advance_independently(target, self.guess.proposal, self.positions, draws, thin, rng)
        plan = _Plan(
            self.sampler,
            Whitened(target.log_density, target.screen, self.centre, self.scale, self._derivative),
            self.tuning,
            self.guess.mixture.seen_from(self.centre, self.scale) if self._jumps else None,
            np.array([self._seed % 2**63, self._chunks, draws, thin]),
            self.capacity,
            self.kept,
        )

        def run_here(rows: tuple[np.ndarray, np.ndarray]) -> dict[str, np.ndarray]:
            share = math.ceil(len(rows[0]) / jax.local_device_count())
            side_by_side = target.lockstep and not isinstance(self.sampler, NUTS)
            turns = (math.ceil(share / 64) if side_by_side else share) if on_cpu() else 1
            last, records = map_rows(_advance_chain, plan, rows, width=math.ceil(share / turns), steps=turns)
            return {"positions": last, **{name: values[:, :draws] for name, values in records.items()}}

        whitened = transform(invert(self.scale), self.positions - self.centre)
        arrays = across_hosts(run_here, (whitened, np.arange(len(whitened))))
        arrays["positions"] = self.centre + transform(self.scale, arrays["positions"])
        kept_scale = self.scale[: self.kept] if self.scale.ndim == 1 else self.scale
        arrays["draws"] = self.centre[: self.kept] + transform(kept_scale, arrays["draws"])
        return arrays


def _advance_chain(plan: _Plan, row: tuple[Array, Array]) -> tuple[Array, dict[str, Array]]:
    (position, chain), (seed, chunk, draws, thin) = row, plan.counts
    sampler, density = plan.sampler, plan.density
    # Keys depend on the chain's number alone, so results do not depend on how chains are shared out.
    chain_key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), chunk), chain)

    @jax.jit  # traced once, for both the shapes and the loop
    def step(number: Array, state: Any) -> tuple[Any, dict[str, Array]]:
        key = jax.random.fold_in(chain_key, number + 1)
        if plan.jumps is not None:
            jump_key, init_key, key = jax.random.split(key, 3)
            state = sampler.init(density, init_key, jump(density, jump_key, state.position, plan.jumps))
        state, info = sampler.step(density, key, state, plan.tuning)
        return state, {name: jnp.asarray(value, float) for name, value in info.items()}

    def record_step(number: Array, carry: tuple) -> tuple:
        state, totals, records = carry
        state, info = step(number, state)
        totals = {k: jnp.where(number % thin == 0, 0, totals[k]) + info[k] / thin for k in info}
        latest = {**totals, "draws": state.position[: plan.kept]}
        put = jax.lax.dynamic_update_index_in_dim
        return state, totals, {k: put(records[k], latest[k], number // thin, 0) for k in records}

    state = sampler.init(density, chain_key, position)
    totals = dict.fromkeys(step.eval_shape(draws, state)[1], jnp.zeros(()))
    records = {name: jnp.zeros(plan.capacity) for name in totals} | {"draws": jnp.zeros((plan.capacity, plan.kept))}
    state, _, records = jax.lax.fori_loop(0, draws * thin, record_step, (state, totals, records))
    return state.position, records
