"""The two log densities that samplers are given: units integrated out, or carried along."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ..._runtime.arrays import Array
from ..._runtime.modules import Module
from ..._samplers.mixture import transform
from ..problem.parameters import Parameters
from .frames import Frame
from .rules import Rule
from .units import Block, Blocks


def _sum_over_blocks(blocks: Blocks, term: Callable[[Array], Array]) -> Array:
    count = len(blocks.is_real)
    return term(0) if count == 1 else jax.lax.map(term, jnp.arange(count)).sum()


class Marginal(Module):
    """The log posterior of the shared unknowns alone."""

    parameters: Parameters
    groups: tuple[Blocks, ...]
    rule: Rule

    def __call__(self, position: Array) -> Array:
        def of_group(blocks: Blocks) -> Array:
            def of_block(index: Array) -> Array:
                block = Block(self.parameters, blocks, self.parameters.values(position), index)
                return jnp.where(block.is_real, block.integrate(self.rule).log_value, 0.0).sum()

            return _sum_over_blocks(blocks, of_block)

        return self.parameters.log_prior(position) + self.rule.correction(position) + sum(map(of_group, self.groups))


class Joint(Module):
    """The log posterior of the shared unknowns and of every unit's values.

    A unit's coordinates are nodes of its frame, which moves with the population. That is the centred form
    for a unit that the data pin down, the non-centred form for one that they do not, and all in between.
    """

    parameters: Parameters
    groups: tuple[Blocks, ...]
    centre: Array
    scale: Array
    log_volume: Array

    @property
    def dimension(self) -> int:
        return len(self.centre) + len(self.parameters.families) * sum(g.is_real.size for g in self.groups)

    def shared(self, coordinates: Array) -> Array:
        return self.centre + transform(self.scale, coordinates[..., : len(self.centre)])

    def __call__(self, coordinates: Array) -> Array:
        position = self.shared(coordinates)

        def of_group(blocks: Blocks, nodes: Array) -> Array:
            def of_block(index: Array) -> Array:
                block, frame = self._framed(blocks, position, index)
                value = block.log_integrand(frame.place(nodes[index])) + block.log_constant() + frame.log_volume()
                # The copies that fill a block get a standard normal, which changes nothing else.
                filler = jax.scipy.stats.norm.logpdf(nodes[index]).sum(0)
                return jnp.where(block.is_possible(), jnp.where(block.is_real, value, filler).sum(), -jnp.inf)

            return _sum_over_blocks(blocks, of_block)

        units = sum(map(of_group, self.groups, self._nodes(coordinates)))
        return self.parameters.log_prior(position) + self.log_volume + units

    def scores(self, coordinates: Array) -> list[Array]:
        """Each group's scores, shaped (blocks, k, units)."""
        position = self.shared(coordinates)

        def of_group(blocks: Blocks, nodes: Array) -> Array:
            indices = jnp.arange(len(nodes))
            return jax.lax.map(lambda i: self._framed(blocks, position, i)[1].place(nodes[i]), indices)

        return list(map(of_group, self.groups, self._nodes(coordinates)))

    def _framed(self, blocks: Blocks, position: Array, index: Array) -> tuple[Block, Frame]:
        block = Block(self.parameters, blocks, self.parameters.values(position), index)
        return block, Frame(*(leaf[0] for leaf in block.peaks_of(0).frame))

    def _nodes(self, coordinates: Array) -> list[Array]:
        nodes, start = [], len(self.centre)
        for blocks in self.groups:
            (count, units), size = blocks.is_real.shape, len(self.parameters.families)
            nodes.append(coordinates[start : (start := start + count * size * units)].reshape(count, size, units))
        return nodes
