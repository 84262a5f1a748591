"""Each block's own log density on a grid, when `logp` gives only the sum over the blocks.

All blocks move to the same node at once. The gradient keeps them apart, so its integral along a
path from the mode gives each one's term. The path runs from node to node, one axis after another.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.legendre import leggauss

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand
from laplax._hessians.base import Factor

_POINTS_PER_EDGE = 3


class Grid(NamedTuple):
    """The same nodes along each axis of a block, in sd. The last axis varies fastest."""

    line: np.ndarray
    width: int

    def nodes(self, axes: int | None = None) -> np.ndarray:
        """Those at which only the first few axes have left the origin."""
        axes = self.width if axes is None else axes
        mesh = np.stack(np.meshgrid(*[self.line] * axes, indexing="ij"), -1).reshape(-1, axes)
        return np.pad(mesh, ((0, 0), (0, self.width - axes)))

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end of each, with those of one axis after those of the last."""
        line, before, after = self.line, np.roll(self.line, 1), np.roll(self.line, -1)
        inner = np.where(line > 0, np.maximum(before, 0), np.minimum(after, 0))
        ends = [self.nodes(axis + 1) for axis in range(self.width)]
        starts = [end.copy() for end in ends]
        for axis, start in enumerate(starts):
            start[:, axis] = np.resize(inner, len(start))
        return np.concatenate(starts), np.concatenate(ends)

    def along_paths(self, rises: Array) -> Array:
        """From a row for each edge, to the sum over the path to each node."""
        line, count = self.line, self.line.size
        passes = 1.0 * ((line[:, None] * line > 0) & (abs(line) <= abs(line[:, None])))
        sizes = count ** np.arange(1, self.width + 1)
        total = jnp.zeros((1, rises.shape[1]))
        for level in jnp.split(rises, np.cumsum(sizes)[:-1]):
            steps = jnp.matmul(passes, level.reshape(len(total), count, -1))
            total = (total[:, None] + steps).reshape(level.shape)
        return total


class Placed(NamedTuple):
    """A grid on every block's Gaussian."""

    integrand: Integrand
    z: Array
    factor: Factor

    def per_block(self, vector: Array) -> Array:
        return jnp.sum(self.integrand.structure.spread(vector), 1)

    def per_coordinate(self, blocks: Array) -> Array:
        structure = self.integrand.structure
        return structure.collect(jnp.repeat(blocks[:, None], structure.block_size or 1, 1))

    def offset(self, node: Array) -> Array:
        structure = self.integrand.structure
        rows = jnp.broadcast_to(node, structure.spread(self.z).shape)
        return self.factor.colour(structure.collect(rows))

    def along_edge(
        self, slope: Callable[[Array, Array], Array], start: Array, end: Array, moves: Any = True
    ) -> Array:
        """The integral of `slope(point, direction)`. Blocks that do not move stay at the mode."""
        start, end = (jnp.where(moves, self.offset(node), 0) for node in (start, end))
        points, weights = leggauss(_POINTS_PER_EDGE)
        slopes = jax.vmap(lambda t: slope(self.z + start + t * (end - start), end - start))
        return jnp.tensordot(weights / 2, slopes(jnp.asarray(points + 1) / 2), 1)

    def map(self, function: Callable[..., Any], *batches: Any) -> Any:
        footprint = 4 * _POINTS_PER_EDGE * max(self.z.size, self.integrand.footprint)
        return map_in_chunks(function, footprint, *map(jnp.asarray, batches))


def heights(placed: Placed, grid: Grid, wanted: Array | None = None) -> Array:
    """(nodes, blocks): each block's log density less that at its mode, or -inf.

    Only the `wanted` entries are evaluated, so that no overflow reaches a derivative.
    """
    integrand, z = placed.integrand, placed.z
    at_mode = integrand.block_terms(z)
    masks = () if wanted is None else (wanted,)

    def moves(mask: tuple[Array, ...]) -> Any:
        return placed.per_coordinate(1.0 * mask[0]) > 0 if mask else True

    def at_node(node: Array, *mask: Array) -> Any:
        return integrand.block_terms(z + jnp.where(moves(mask), placed.offset(node), 0))

    def rise(start: Array, end: Array, *mask: Array) -> Array:
        def slope(point: Array, direction: Array) -> Array:
            return placed.per_block(jax.grad(integrand.__call__)(point) * direction)

        return placed.along_edge(slope, start, end, moves(mask))

    if at_mode is not None:
        found = placed.map(at_node, grid.nodes(), *masks) - at_mode
        return jnp.where(jnp.isfinite(found), found, -jnp.inf)
    rises = placed.map(rise, *grid.edges(), *(beyond_edges(grid, 1.0 * m) > 0 for m in masks))
    # So large a fall leaves no mass beyond it, and stays finite when it is summed.
    fall = -float(jnp.finfo(rises.dtype).max) / 1e3
    found = grid.along_paths(jnp.where(jnp.abs(rises) < -fall, rises, fall))
    return jnp.where(found > fall / 2, found, -jnp.inf)


def beyond_edges(grid: Grid, at_nodes: Array) -> Array:
    """For each edge, the sum over the nodes whose path runs along it."""
    like = jnp.zeros((len(grid.edges()[0]), at_nodes.shape[1]))
    return jax.linear_transpose(functools.partial(Grid.along_paths, grid), like)(at_nodes)[0]
