"""The compiled core: each unit's likelihood, integrated over its own values. Units go a block at a time."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..._data.batches import Batch
from ..._distributions.base import LOG_ROOT_TWO_PI
from ..._runtime.arrays import Array
from ..problem.parameters import Parameters
from .frames import Anchor, Frame, find_peak
from .rules import Rule, heavy_tailed

# Nodes further out than this have no weight, and are not worth asking the model about.
_PLAUSIBLE_SCORE = 8.0


class Blocks(eqx.Module):
    """A batch cut into equal blocks of units, along a new first axis."""

    function: Any
    batch: Batch
    is_real: Array  # false for the copies that fill the last places
    anchors: Anchor  # (blocks, peaks, ...)


class Integral(NamedTuple):
    """One value for each unit of a block, except the counts. The frames are (peaks, ...)."""

    log_value: Array
    misfit: Array  # the sum of squared residuals and scores, where the integrand is highest
    lost_share: Array  # about how much of the bell lies where the model fails
    frames: Frame
    predictions: Array  # how often the model was run on the block
    failures: Array


class Block:
    """One block at one position, while it is being traced."""

    def __init__(self, parameters: Parameters, blocks: Blocks, position: Array, index: Array) -> None:
        own = (blocks.batch, blocks.is_real, blocks.anchors)
        self.batch, self.is_real, self.anchors = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], own)
        self.function, self.parameters = blocks.function, parameters
        self.values = parameters.values(position)
        self.arguments = parameters.unit_map(self.values)
        self.noises = {s.column: s.noise(self.values, self.batch.extras) for s in parameters.sensors}
        self.size, self.units, self.peaks = (
            len(parameters.families),
            len(self.is_real),
            len(self.anchors.point),
        )

    def outputs(self, scores: Array) -> dict[str, Array]:
        return self.batch.predict(self.function, self.arguments(scores))

    def fit(self, scores: Array) -> tuple[list[Array], Array]:
        """Each sensor's residuals, and the part of the log normaliser that depends on the outputs."""
        residuals, log_stretch = [], 0.0
        for column, output in self.outputs(scores).items():
            noise, present = self.noises[column], self.batch.present[column]
            # An empty cell gets a harmless output first, so that no NaN leaks into a gradient.
            output = jnp.where(present, output, 1.0 + 2 * jnp.abs(noise.bias))
            residuals.append(jnp.where(present, noise.residual(self.batch.measured[column], output), 0.0))
            if jnp.ndim(stretch := noise.log_stretch(output)):
                log_stretch += jnp.where(present, stretch, 0.0).sum(0)
        return residuals, log_stretch

    def log_integrand(self, scores: Array, limit: Array = jnp.inf) -> tuple[Array, Array]:
        """The log of likelihood times population density, less `log_constant`, and the misfit."""
        residuals, log_stretch = self.fit(jnp.clip(scores, -limit, limit))
        misfit = sum(_total(r**2) for r in residuals) + _total(scores**2)
        return jnp.where(misfit < jnp.inf, log_stretch - misfit / 2, jnp.nan), misfit

    def log_constant(self) -> Array:
        present, measured = self.batch.present, self.batch.measured
        cells = sum(
            jnp.where(present[k], noise.log_constant(measured[k]), 0.0).sum(0)
            for k, noise in self.noises.items()
        )
        return cells - self.size * LOG_ROOT_TWO_PI

    def is_possible(self) -> Array:
        """False where the position gives no population, as when `low` lies above `high`."""
        return (
            (jnp.diag(self.parameters.linearised(self.values)[1]) >= 0).all()
            if self.size
            else jnp.array(True)
        )

    def frames(self, iterations: Array, shift: Array = 0.0) -> tuple[Frame, Array]:
        """Each peak's frame, from its anchor moved by `shift`, and how often the model was run for them."""
        offset, matrix = self.parameters.linearised(self.values)

        def one_peak(anchor: Anchor) -> tuple[Frame, Array]:
            centre, axes = anchor.frame(offset, matrix)
            start = Frame(centre + jnp.reshape(shift, (-1, 1)), axes)
            return find_peak(lambda scores: jnp.concatenate(self.fit(scores)[0]), start, iterations)

        if self.peaks > 1:
            frames, steps = jax.lax.map(one_peak, self.anchors)
        else:
            frames, steps = jax.tree.map(lambda leaf: leaf[None], one_peak(_pick(self.anchors, 0)))
        return frames, steps.sum() * (self.size + 1)

    def integrate(self, rule: Rule, shift: Array = 0.0) -> Integral:
        if not self.size:
            scores = jnp.zeros((0, self.units))
            log_value, misfit = self.log_integrand(scores)
            failed = jnp.isnan(log_value) & self.is_real
            frames = Frame(scores[None], scores[None, None][:, :0])
            return Integral(
                log_value + self.log_constant(), misfit, 1.0 * failed, frames, jnp.asarray(1), failed.sum()
            )
        # The integral does not depend on where its nodes lie, so a gradient need not follow them.
        frames, predictions = jax.lax.stop_gradient(self.frames(rule.iterations, shift))
        log_volumes, limit = jax.vmap(Frame.log_volume)(frames), self._limit(frames)

        def add_node(number: Array, sums: tuple) -> tuple:
            top, total, best, lost, failures = sums
            peak, row = divmod(number, rule.count) if self.peaks > 1 else (0, number)
            node, log_weight = jnp.asarray(rule.nodes)[row], jnp.asarray(rule.log_weights)[row]
            scores = _pick(frames, peak).place(node[:, None])
            log_value, misfit = self.log_integrand(scores, limit)
            failed = jnp.isnan(log_value)
            term = log_value + log_weight + log_volumes[peak] + self._log_share(frames, peak, scores)
            top, total = _accumulate(top, total, jnp.where(failed, -jnp.inf, term))
            bell = jnp.exp(log_weight - (node**2).sum() / 2 - self.size * LOG_ROOT_TWO_PI) / self.peaks
            return top, total, jnp.fmin(best, misfit), lost + failed * bell, failures + failed

        zeros = jnp.zeros(self.units)
        start = (zeros - 1e300, zeros, zeros + jnp.inf, zeros, zeros)
        top, total, best, lost, failures = jax.lax.fori_loop(0, self.peaks * rule.count, add_node, start)
        log_value = jnp.where(total > 0, top + jnp.log(total), jnp.nan) + self.log_constant()
        log_value = jnp.where(self.is_possible(), log_value, -jnp.inf)
        predictions += self.peaks * rule.count
        return Integral(
            log_value, best, lost, frames, predictions, (failures * self.is_real).sum().astype(int)
        )

    def draw(self, iterations: Array, count: Array, uniforms: Array) -> tuple[Array, Array]:
        """A draw of each unit's scores, picked by weight from a lattice shifted by `uniforms` (k + 1, units)."""
        frames, predictions = self.frames(iterations)
        log_volumes, limit = jax.vmap(Frame.log_volume)(frames), self._limit(frames)

        def offer(number: Array, state: tuple) -> tuple:
            top, total, chosen, luck = state
            peak, row = divmod(number, count) if self.peaks > 1 else (0, number)
            steps = jnp.concatenate([1 / count[None], _irrationals(self.size - 1)])
            node, spacing = heavy_tailed(
                jnp.clip((uniforms[1:] + row * steps[:, None]) % 1, 1e-12, 1 - 1e-12)
            )
            scores = _pick(frames, peak).place(node)
            term = self.log_integrand(scores, limit)[0] + jnp.log(spacing.prod(0))
            term += log_volumes[peak] + self._log_share(frames, peak, scores)
            term = jnp.where(jnp.isnan(term), -jnp.inf, term)
            top, total = _accumulate(top, total, term)
            chance = jnp.exp(term - top) / jnp.maximum(total, 1e-300)
            # What is left of a uniform number after a decision is uniform again.
            taken = luck < chance
            luck = jnp.where(taken, luck / chance, (luck - chance) / (1 - chance))
            return top, total, jnp.where(taken, scores, chosen), luck

        zeros = jnp.zeros(self.units)
        state = jax.lax.fori_loop(
            0, self.peaks * count, offer, (zeros - 1e300, zeros, frames.centre[0], uniforms[0])
        )
        return state[2], predictions + self.peaks * count

    def _limit(self, frames: Frame) -> Array:
        return jnp.maximum(_PLAUSIBLE_SCORE, jnp.abs(frames.centre).max(0) + 6)

    def _log_share(self, frames: Frame, peak: Array, scores: Array) -> Array:
        """This peak's share of the integrand at `scores`. Squaring leaves a narrow peak to its own nodes."""
        if self.peaks == 1:
            return 0.0
        claims = 2 * jax.vmap(Frame.log_density, (0, None))(frames, scores)
        return claims[peak] - jax.nn.logsumexp(claims, axis=0)


def _pick(tree: Any, index: Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _total(cells: Array) -> Array:
    """The sum along axis 0. Written out, a short one fuses with the model instead of ending the loop."""
    return sum(cells[i] for i in range(len(cells))) if len(cells) <= 4 else cells.sum(0)


def _accumulate(top: Array, total: Array, term: Array) -> tuple[Array, Array]:
    """Add `exp(term)` to the sum `total exp(top)`, with one exponential."""
    rises = term > top
    ratio = jnp.exp(jnp.where(rises, top - term, term - top))
    return jnp.where(rises, term, top), jnp.where(rises, total * ratio + 1, total + ratio)


def _irrationals(count: int) -> np.ndarray:
    """Steps that spread a lattice evenly: the powers of a generalised golden ratio."""
    root = 2.0
    for _ in range(60):
        root = math.pow(1 + root, 1 / (count + 1))
    return root ** -np.arange(1.0, count + 1)
