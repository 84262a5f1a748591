"""A structured Hessian with a few dense rows, eliminated last through their Schur complement."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import Factor, Leaf, Structure, check_count, check_memory, size_of
from laplax._hessians.dense import Dense, DenseFactor, product
from laplax._hessians.products import Moved, Objective, products
from laplax._hessians.rearranged import rearranged
from laplax._pytree import pytree, static


class _Matrix(NamedTuple):
    inner: Any
    across: Array  # (border, rest)
    corner: Array


@pytree
class BorderedFactor(Factor):
    inner: Factor
    pull: Array  # how the rest's mode falls as each coordinate of the border rises
    corner: DenseFactor
    log_det: Array
    pivots: Array

    def _split(self, vector: Array) -> list[Array]:
        return jnp.split(vector, [self.pull.shape[1]])

    def _join(self, rest: Array, border: Array) -> Array:
        return jnp.concatenate([rest - product(border, self.pull), border])

    def solve(self, vector: Array) -> Array:
        rest, border = self._split(vector)
        return self._join(
            self.inner.solve(rest), self.corner.solve(border - product(self.pull, rest))
        )

    def colour(self, noise: Array) -> Array:
        rest, border = self._split(noise)
        return self._join(self.inner.colour(rest), self.corner.colour(border))

    def whiten(self, offset: Array) -> Array:
        rest, border = self._split(offset)
        rest = self.inner.whiten(rest + product(border, self.pull))
        return jnp.concatenate([rest, self.corner.whiten(border)])

    def variances(self) -> Array:
        inherited = jnp.sum(product(self.corner.inverse_root, self.pull) ** 2, 0)
        return jnp.concatenate([self.inner.variances() + inherited, self.corner.variances()])


@pytree
class Bordered(Structure):
    """A few coordinates interact with everything, and the rest have a structure of their own.

    Args:
        inner: The structure of the rest.
        border: A name in x, a tuple of names, or a count of last coordinates.
    """

    inner: Structure
    border: Any = static()

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Structure):
            raise TypeError(f"Bordered needs a structure such as Diagonal(), not {self.inner!r}.")
        if isinstance(self.border, list):
            object.__setattr__(self, "border", tuple(self.border))
        if not isinstance(self.border, str | tuple):
            check_count(self.border, 0, "The border of Bordered, unless it is names,")

    def __repr__(self) -> str:
        return f"Bordered({self.inner}, {self.border!r})"

    def laid_over(self, leaves: list[Leaf]) -> Structure:
        size = size_of(leaves)
        by_name = isinstance(self.border, str | tuple)
        rest, in_border = self._by_names(leaves) if by_name else self._by_count(leaves)
        count = int(in_border.sum())
        if not count:
            return self.inner.laid_over(leaves)
        if count == size:
            return Dense().laid_over(leaves)
        check_memory(self, 2 * count * size, "Use a smaller border, or leave hessian out.")
        whole = Bordered(self.inner.laid_over(rest), count)
        return rearranged(whole, np.argsort(in_border, kind="stable"))

    def _by_names(self, leaves: list[Leaf]) -> tuple[list[Leaf], np.ndarray]:
        names = (self.border,) if isinstance(self.border, str) else self.border
        known = list(dict.fromkeys(leaf.name for leaf in leaves if leaf.name is not None))
        for name in names:
            if name not in known:
                has = f"its names are {known}" if known else "it has no names, so give a count"
                raise ValueError(f"The border of {self} names {name!r}, which is not in x0: {has}.")
        in_border = np.repeat(
            [leaf.name in names for leaf in leaves], [leaf.size for leaf in leaves]
        )
        return [leaf for leaf in leaves if leaf.name not in names], in_border

    def _by_count(self, leaves: list[Leaf]) -> tuple[list[Leaf], np.ndarray]:
        size = size_of(leaves)
        rest: list[Leaf] = []
        if self.border > size:
            raise ValueError(
                f"The border of {self} is larger than x0, which has {size} coordinates."
            )
        for leaf in leaves:
            left = size - self.border - size_of(rest)
            if left > 0:
                rest.append(leaf if leaf.size <= left else leaf._replace(shape=(left,), size=left))
        return rest, np.arange(size) >= size - self.border

    def cost(self, size: int) -> int:
        return self.inner.cost(size - self.border) + self.border

    def footprint(self, size: int, per_gradient: int) -> int:
        own = self.border * max(2 * size, per_gradient)
        return own + self.inner.footprint(size - self.border, per_gradient)

    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, _Matrix]:
        rest, border = jnp.split(z, [z.size - self.border])
        held = Moved(objective, lambda rest: (jnp.concatenate([rest, border]), 0))
        value, gradient, rows = products(objective, z, jnp.eye(self.border, z.size, rest.size))
        inner = self.inner.evaluate(held, rest)[2]
        return value, gradient, _Matrix(inner, *jnp.split(rows, [rest.size], 1))

    def multiply(self, matrix: _Matrix, vector: Array) -> Array:
        rest, border = jnp.split(vector, [vector.size - self.border])
        upper = self.inner.multiply(matrix.inner, rest) + product(border, matrix.across)
        return jnp.concatenate(
            [upper, product(matrix.across, rest) + product(matrix.corner, border)]
        )

    def diagonal(self, matrix: _Matrix) -> Array:
        return jnp.concatenate([self.inner.diagonal(matrix.inner), Dense().diagonal(matrix.corner)])

    def with_diagonal(self, matrix: _Matrix, diagonal: Array) -> _Matrix:
        rest, border = jnp.split(diagonal, [diagonal.size - self.border])
        inner = self.inner.with_diagonal(matrix.inner, rest)
        return _Matrix(inner, matrix.across, Dense().with_diagonal(matrix.corner, border))

    def blank_factor(self, size: int) -> BorderedFactor:
        rest = size - self.border
        inner, corner = self.inner.blank_factor(rest), Dense().blank_factor(self.border)
        pull = jnp.zeros((self.border, rest))
        return BorderedFactor(inner, pull, corner, jnp.zeros(()), jnp.zeros(size))

    def factorise(self, matrix: _Matrix) -> BorderedFactor:
        inner = self.inner.factorise(matrix.inner)
        pull = jax.vmap(inner.solve)(matrix.across)
        schur = matrix.corner - product(pull, matrix.across.T)
        corner = Dense().factorise(schur)
        shares = jnp.abs(Dense().diagonal(schur) / Dense().diagonal(matrix.corner))
        pivots = jnp.concatenate([inner.pivots, corner.pivots * shares])
        return BorderedFactor(inner, pull, corner, inner.log_det + corner.log_det, pivots)
