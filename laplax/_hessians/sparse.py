"""A Hessian with any known pattern of zeros."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._hessians.base import Leaf, Structure, add_at, check_memory, size_of, take
from laplax._hessians.colouring import Reader
from laplax._hessians.panels import Pattern, SparseFactor, factorise
from laplax._hessians.products import Objective

_FACTORISATION_COST = 30  # in gradients, roughly


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Sparse(Structure):
    """Only some pairs of coordinates interact, as on a map or with crossed effects.

    Args:
        pattern: A square SciPy sparse matrix over the flat coordinates. Each entry that it stores,
            and its mirror image, may be nonzero in the Hessian; so may the diagonal.
    """

    pattern: Any
    reader: Reader | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, Pattern):
            object.__setattr__(self, "pattern", Pattern.of(check_square(self.pattern, "pattern")))

    def __repr__(self) -> str:
        size = self.pattern.size
        return f"Sparse({size:,} coordinates, {self.pattern.rows.size - size:,} pairs)"

    def laid_over(self, leaves: list[Leaf]) -> "Sparse":
        if size_of(leaves) != self.pattern.size:
            raise ValueError(
                f"The pattern of Sparse has {self.pattern.size:,} rows, but x0 has "
                f"{size_of(leaves):,} coordinates."
            )
        assert self.pattern.layout  # which refuses a factor that would not fit
        reader = self.reader or by_colouring(self.pattern)
        check_memory(self, reader.count * reader.colours.size, "Leave hessian out.")
        return Sparse(self.pattern, reader)

    @property
    def _reader(self) -> Reader:
        assert self.reader is not None
        return self.reader

    def cost(self, size: int) -> int:
        return self._reader.count + _FACTORISATION_COST

    def footprint(self, size: int, per_gradient: int) -> int:
        return max(self._reader.count * per_gradient, 2 * self.pattern.layout.slot_count)

    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Array]:
        return self._reader.evaluate(objective, z)

    def multiply(self, matrix: Array, vector: Array) -> Array:
        total, pairs = self.diagonal(matrix) * vector, matrix[vector.size :]
        i, j = self.pattern.rows[vector.size :], self.pattern.columns[vector.size :]
        return add_at(add_at(total, i, pairs * take(vector, j)), j, pairs * take(vector, i))

    def diagonal(self, matrix: Array) -> Array:
        return matrix[: self.pattern.size]

    def with_diagonal(self, matrix: Array, diagonal: Array) -> Array:
        return jnp.concatenate([diagonal, matrix[diagonal.size :]])

    def blank_factor(self, size: int) -> SparseFactor:
        return SparseFactor.blank(self.pattern)

    def factorise(self, matrix: Array) -> SparseFactor:
        return factorise(self.pattern, matrix)


@functools.lru_cache(maxsize=16)
def by_colouring(pattern: Pattern) -> Reader:
    return Reader(pattern)


def check_square(matrix: Any, name: str) -> Any:
    shape = getattr(matrix, "shape", None)
    if isinstance(matrix, jax.core.Tracer) or shape is None or len(shape) != 2:
        raise TypeError(f"{name} must be a SciPy sparse matrix, not {type(matrix).__name__}.")
    if shape[0] != shape[1] or not shape[0]:
        raise ValueError(f"{name} must be square, but has shape {shape}.")
    return matrix
