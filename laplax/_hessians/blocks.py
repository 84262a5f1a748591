"""A block-diagonal Hessian: k products, and a dense factor for each block."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import Factor, Leaf, Structure, check_count, check_memory, size_of
from laplax._hessians.dense import Dense, DenseFactor
from laplax._hessians.products import Objective, products, stripes
from laplax._hessians.rearranged import rearranged
from laplax._pytree import pytree, static


@pytree
class BlocksFactor(Factor):
    each: DenseFactor  # with a leading axis of blocks
    log_det: Array
    pivots: Array

    def _rows(self, vector: Array) -> Array:
        return vector.reshape(self.each.inverse_root.shape[:2])

    def solve(self, vector: Array) -> Array:
        return jax.vmap(DenseFactor.solve)(self.each, self._rows(vector)).ravel()

    def colour(self, noise: Array) -> Array:
        return jax.vmap(DenseFactor.colour)(self.each, self._rows(noise)).ravel()

    def whiten(self, offset: Array) -> Array:
        return jax.vmap(DenseFactor.whiten)(self.each, self._rows(offset)).ravel()

    def variances(self) -> Array:
        return jax.vmap(DenseFactor.variances)(self.each).ravel()

    @classmethod
    def of(cls, each: DenseFactor) -> "BlocksFactor":
        pivots, nothing = each.pivots.ravel(), jnp.zeros((len(each.pivots), 0))
        return cls(DenseFactor(each.inverse_root, nothing, nothing), jnp.sum(each.log_det), pivots)


@pytree
class Blocks(Structure):
    """Independent groups of coordinates, such as each subject's intercept and slope.

    Args:
        size: How many consecutive flat coordinates make a block. By default, the leading axis
            that all arrays of x share is the block's index.
    """

    size: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.size is not None:
            check_count(self.size, 1, "The size of Blocks")

    def __repr__(self) -> str:
        return f"Blocks({self.size or ''})"

    def laid_over(self, leaves: list[Leaf]) -> Structure:
        total = size_of(leaves)
        if self.size is None:
            return _by_leading_axis(leaves)
        if total % self.size:
            raise ValueError(f"{self} needs a multiple of {self.size} coordinates, not {total:,}.")
        check_memory(self, total * self.size, "Use smaller blocks, or leave hessian out.")
        return self

    @property
    def block_size(self) -> int:
        assert self.size is not None
        return self.size

    def cost(self, size: int) -> int:
        return self.block_size

    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Array]:
        width = self.block_size
        seeds = jnp.ones((1, z.size)) if width == 1 else stripes(width, z.size)
        value, gradient, columns = products(objective, z, seeds)
        return value, gradient, columns.T.reshape(-1, width, width)

    def multiply(self, matrix: Array, vector: Array) -> Array:
        return jnp.sum(matrix * self.spread(vector)[:, None], -1).ravel()

    def diagonal(self, matrix: Array) -> Array:
        return jax.vmap(Dense().diagonal)(matrix).ravel()

    def with_diagonal(self, matrix: Array, diagonal: Array) -> Array:
        return jax.vmap(Dense().with_diagonal)(matrix, self.spread(diagonal))

    def blank_factor(self, size: int) -> BlocksFactor:
        width = self.block_size
        return BlocksFactor.of(
            jax.vmap(lambda: Dense().blank_factor(width), axis_size=size // width)()
        )

    def factorise(self, matrix: Array) -> BlocksFactor:
        return BlocksFactor.of(jax.vmap(Dense().factorise)(matrix))


@pytree
class Diagonal(Blocks):
    """No coordinate interacts with another, as with one random intercept for each group."""

    size: int | None = static(default=1, kw_only=True)

    def __repr__(self) -> str:
        return "Diagonal()"


def _by_leading_axis(leaves: list[Leaf]) -> Structure:
    count = (*leaves[0].shape, 0)[0]
    if any(not leaf.shape or leaf.shape[0] != count or leaf.size % count for leaf in leaves):
        shapes = ", ".join(f"{leaf.label} has shape {leaf.shape}" for leaf in leaves)
        raise ValueError(
            f"Blocks() needs a leading axis that all arrays share, but {shapes}. Put what the "
            "blocks have in common in a border, as in Bordered(Blocks(), 'beta'), or give a size."
        )
    total, ends = size_of(leaves), np.cumsum([leaf.size for leaf in leaves])
    order = np.hstack([run.reshape(count, -1) for run in np.split(np.arange(total), ends[:-1])])
    return rearranged(Blocks(total // count).laid_over(leaves), order.ravel())
