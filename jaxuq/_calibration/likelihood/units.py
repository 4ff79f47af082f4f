"""The compiled core: each unit's likelihood, integrated over its own values. Units go a block at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._data.batches import Batch
from ..._distributions.base import LOG_ROOT_TWO_PI
from ..._runtime.arrays import Array
from ..._runtime.modules import Module
from ..problem.parameters import Parameters, Values
from .frames import Anchor, Frame, Peak, find_peak, sum_rows
from .rules import Rule, heavy_tailed

# Nodes further out than this have no weight, and are not worth asking the model about.
_PLAUSIBLE_SCORE = 8.0


class Blocks(Module):
    """A batch cut into equal blocks of units, along a new first axis."""

    function: Any
    batch: Batch
    is_real: Array  # false for the copies that fill the last places
    anchors: Anchor  # (blocks, peaks, ...)


class Integral(NamedTuple):
    """One value for each unit of a block, except the counts."""

    log_value: Array
    misfit: Array  # the sum of squared residuals and scores, at the peak, if it was climbed to
    lost_share: Array  # about how much of the bell lies where the model fails
    frame: Frame  # of the first peak
    counts: Array  # how often the model was run on the block, and how many runs failed


class Block:
    """One block at one position, while it is being traced."""

    def __init__(self, parameters: Parameters, blocks: Blocks, values: Values, index: Array) -> None:
        own = (blocks.batch, blocks.is_real, blocks.anchors)
        self.batch, self.is_real, self.anchors = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], own)
        self.function, self.parameters = blocks.function, parameters
        self.values = values
        self.arguments = parameters.unit_map(self.values)
        self.noises = {s.column: s.noise(self.values, self.batch.extras) for s in parameters.sensors}
        self.size, self.units, self.peaks = (len(parameters.families), len(self.is_real), len(self.anchors.point))

    def outputs(self, scores: Array) -> dict[str, Array]:
        return self.batch.predict(self.function, self.arguments(scores))

    def fit(self, scores: Array) -> tuple[list[Array], Array]:
        """Each sensor's residuals, and the part of the log normaliser that depends on the outputs."""
        residuals: list[Array] = []
        log_stretch: Array = 0.0
        for column, output in self.outputs(scores).items():
            noise, present = self.noises[column], self.batch.present[column]
            # An empty cell gets a harmless output first, so that no NaN leaks into a gradient.
            output = jnp.where(present, output, 1.0 + 2 * jnp.abs(noise.bias))
            residuals.append(jnp.where(present, noise.residual(self.batch.measured[column], output), 0.0))
            if jnp.ndim(stretch := noise.log_stretch(output)):
                log_stretch += jnp.where(present, stretch, 0.0).sum(0)
        return residuals, log_stretch

    def log_integrand(self, scores: Array, limit: Array = jnp.inf) -> Array:
        """The log of likelihood times population density, less `log_constant`. NaN where the model fails."""
        residuals, log_stretch = self.fit(jnp.clip(scores, -limit, limit))
        misfit = sum(sum_rows(r**2) for r in residuals) + sum_rows(scores**2)
        return log_stretch - misfit / 2 + 0 * misfit  # the last term turns an infinite output into NaN

    def log_constant(self) -> Array:
        present, measured = self.batch.present, self.batch.measured
        cells = sum(
            jnp.where(present[k], noise.log_constant(measured[k]), 0.0).sum(0) for k, noise in self.noises.items()
        )
        return cells - self.size * LOG_ROOT_TWO_PI

    def is_possible(self) -> Array:
        """False where the position gives no population, as when `low` lies above `high`."""
        return (jnp.diag(self.parameters.linearised(self.values)[1]) >= 0).all() if self.size else jnp.array(True)

    def peaks_of(self, iterations: Array, shift: Array = 0.0) -> Peak:
        """Each peak, along a new first axis, climbed from its anchor moved by `shift`."""
        offset, matrix = self.parameters.linearised(self.values)

        def one_peak(anchor: Anchor) -> Peak:
            centre, axes = anchor.frame(offset, matrix)
            start = Frame(centre + jnp.reshape(shift, (-1, 1)), axes)
            return find_peak(lambda scores: jnp.concatenate(self.fit(scores)[0]), start, iterations)

        if self.peaks > 1:
            return jax.lax.map(one_peak, self.anchors)
        return jax.tree.map(lambda leaf: leaf[None], one_peak(_pick(self.anchors, 0)))

    def integrate(self, rule: Rule, shift: Array = 0.0) -> Integral:
        if not self.size:
            return self._without_own_values()
        # The integral does not depend on where its nodes lie, so a gradient need not follow them.
        frames, misfits, steps = jax.lax.stop_gradient(self.peaks_of(rule.iterations, shift))
        log_volumes, limit = jax.vmap(Frame.log_volume)(frames), self._limit(frames)
        nodes, log_weights = jnp.asarray(rule.nodes), jnp.asarray(rule.log_weights)

        def evaluate(number: Array) -> tuple[Array, Array]:
            peak, row = divmod(number, rule.count) if self.peaks > 1 else (0, number)
            scores = _pick(frames, peak).place(nodes[row][:, None])
            log_weight = log_weights[row] + log_volumes[peak] + self._log_share(frames, peak, scores)
            bell = jnp.exp(log_weights[row] - sum_rows(nodes[row] ** 2) / 2 - self.size * LOG_ROOT_TWO_PI)
            return self.log_integrand(scores, limit) + log_weight, bell / self.peaks

        def add(sums: tuple, evaluated: tuple) -> tuple:
            (top, total, lost, failures), (term, bell) = sums, evaluated
            return *_accumulate(top, total, term), lost + jnp.isnan(term) * bell, failures + jnp.isnan(term)

        zeros, count = jnp.zeros(self.units), self.peaks * rule.count
        start = (zeros - 1e300, zeros, zeros, zeros)
        top, total, lost, failures = _fold(evaluate, add, count, start, (zeros - jnp.inf, 0.0))
        log_value = jnp.where(total > 0, top + jnp.log(total), jnp.nan) + self.log_constant()
        log_value = jnp.where(self.is_possible(), log_value, -jnp.inf)
        counts = jnp.stack([steps.sum() * (self.size + 1) + count, (failures * self.is_real).sum()])
        return Integral(log_value, misfits.min(0), lost, _pick(frames, 0), counts)

    def draw(self, iterations: Array, count: Array, uniforms: Array) -> tuple[Array, Array]:
        """A draw of each unit's scores, and how often the model was run for it.

        It is picked by weight from a lattice, which is shifted by `uniforms`, shaped (k + 1, units).
        """
        frames, _, steps = self.peaks_of(iterations)
        log_volumes, limit = jax.vmap(Frame.log_volume)(frames), self._limit(frames)
        strides = jnp.concatenate([1 / count[None], _irrationals(self.size - 1)])[:, None]

        def evaluate(number: Array) -> tuple[Array, Array]:
            peak, row = divmod(number, count) if self.peaks > 1 else (0, number)
            levels = uniforms[1:] + row * strides
            node, spacing = heavy_tailed(jnp.clip(levels - jnp.floor(levels), 1e-12, 1 - 1e-12))
            scores = _pick(frames, peak).place(node)
            log_weight = jnp.log(spacing.prod(0)) + log_volumes[peak] + self._log_share(frames, peak, scores)
            return self.log_integrand(scores, limit) + log_weight, scores

        def offer(state: tuple, evaluated: tuple) -> tuple:
            (top, total, chosen, luck), (term, scores) = state, evaluated
            top, total = _accumulate(top, total, term)
            chance = jnp.where(term > -jnp.inf, jnp.exp(term - top) / total, 0.0)
            # What is left of a uniform number after a decision is uniform again.
            taken = luck < chance
            luck = jnp.where(taken, luck / chance, (luck - chance) / (1 - chance))
            return top, total, jnp.where(taken, scores, chosen), luck

        zeros, centre = jnp.zeros(self.units), frames.centre[0]
        start = (zeros - 1e300, zeros, centre, uniforms[0])
        chosen = _fold(evaluate, offer, self.peaks * count, start, (zeros - jnp.inf, centre))[2]
        return chosen, steps.sum() * (self.size + 1) + self.peaks * count

    def _without_own_values(self) -> Integral:
        scores = jnp.zeros((0, self.units))
        residuals, log_stretch = self.fit(scores)
        misfit = sum(sum_rows(r**2) for r in residuals)
        failed = ~(misfit < jnp.inf)
        log_value = jnp.where(failed, jnp.nan, log_stretch - misfit / 2 + self.log_constant())
        counts = jnp.stack([1.0, (failed & self.is_real).sum()])
        return Integral(log_value, misfit, 1.0 * failed, Frame(scores, scores[None][:0]), counts)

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


def _fold(evaluate: Callable, add: Callable, count: Array, sums: tuple, nothing: tuple) -> tuple:
    """`sums` after `add(sums, evaluate(i))` for each i. Adding `nothing` must leave them as they are.

    Each turn adds the value of the turn before. Otherwise XLA would copy the whole model into the loop of
    every sum that uses its result.
    """
    return add(*jax.lax.fori_loop(0, count, lambda i, carry: (add(*carry), evaluate(i)), (sums, nothing)))


def _accumulate(top: Array, total: Array, term: Array) -> tuple[Array, Array]:
    """Add `exp(term)` to the sum `total exp(top)`, with one exponential. NaN adds nothing."""
    term = jnp.where(jnp.isnan(term), -jnp.inf, term)
    rises = term > top
    ratio = jnp.exp(jnp.where(rises, top - term, term - top))
    return jnp.where(rises, term, top), jnp.where(rises, total * ratio + 1, total + ratio)


def _irrationals(count: int) -> np.ndarray:
    """Steps that spread a lattice evenly: the powers of a generalised golden ratio."""
    root = 2.0
    for _ in range(60):
        root = math.pow(1 + root, 1 / (count + 1))
    return root ** -np.arange(1.0, count + 1)
