"""A structure whose coordinates are those of x in another order, or only some of them.

A place that no coordinate fills holds an independent standard normal, which changes no result.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import Factor, Known, Leaf, Structure, size_of, take
from laplax._hessians.products import Moved, Objective
from laplax._hessians.tied import Fields, Tied
from laplax._pytree import pytree, static


class Order(Known):
    """The coordinate at each place of the inner structure, or -1."""

    def __init__(self, sources: np.ndarray) -> None:
        self.sources = sources.astype(np.int32)
        self.empty = self.sources < 0
        self.places = np.argsort(self.sources)[self.empty.sum() :].astype(np.int32)
        super().__init__(self.sources)

    def inward(self, vector: Array, filler: float = 0) -> Array:
        moved = take(vector, np.maximum(self.sources, 0))
        return jnp.where(self.empty, filler, moved) if self.empty.any() else moved

    def outward(self, vector: Array) -> Array:
        return take(vector, self.places)


@pytree
class RearrangedFactor(Factor):
    inner: Factor
    order: Order = static()

    @property
    def log_det(self) -> Array:  # type: ignore[override]
        return self.inner.log_det

    @property
    def pivots(self) -> Array:  # type: ignore[override]
        return self.order.outward(self.inner.pivots)

    def solve(self, vector: Array) -> Array:
        return self.order.outward(self.inner.solve(self.order.inward(vector)))

    def colour(self, noise: Array) -> Array:
        return self.order.outward(self.inner.colour(self.order.inward(noise)))

    def whiten(self, offset: Array) -> Array:
        return self.order.outward(self.inner.whiten(self.order.inward(offset)))

    def variances(self) -> Array:
        return self.order.outward(self.inner.variances())


@pytree
class Rearranged(Structure):
    inner: Structure
    order: Order = static()

    def __repr__(self) -> str:
        return f"{self.inner} in another order"

    @property
    def _places(self) -> int:
        return self.order.sources.size

    def laid_over(self, leaves: list[Leaf]) -> Structure:
        if size_of(leaves) != self.order.places.size:
            raise ValueError(
                f"hessian was found for {self.order.places.size:,} coordinates, "
                f"but x0 has {size_of(leaves):,}."
            )
        return self

    def cost(self, size: int) -> int:
        return self.inner.cost(self._places)

    def footprint(self, size: int, per_gradient: int) -> int:
        return self.inner.footprint(self._places, per_gradient)

    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Any]:
        order = self.order

        def move(y: Array) -> tuple[Array, Any]:
            padding = jnp.sum(jnp.where(order.empty, y, 0) ** 2) if order.empty.any() else 0
            return order.outward(y), -padding / 2

        value, gradient, matrix = self.inner.evaluate(Moved(objective, move), order.inward(z))
        return value, order.outward(gradient), matrix

    def multiply(self, matrix: Any, vector: Array) -> Array:
        return self.order.outward(self.inner.multiply(matrix, self.order.inward(vector)))

    def diagonal(self, matrix: Any) -> Array:
        return self.order.outward(self.inner.diagonal(matrix))

    def with_diagonal(self, matrix: Any, diagonal: Array) -> Any:
        return self.inner.with_diagonal(matrix, self.order.inward(diagonal, 1))

    def blank_factor(self, size: int) -> RearrangedFactor:
        return RearrangedFactor(self.inner.blank_factor(self._places), self.order)

    def factorise(self, matrix: Any) -> RearrangedFactor:
        return RearrangedFactor(self.inner.factorise(matrix), self.order)

    @property
    def block_size(self) -> int | None:
        return self.inner.block_size

    def spread(self, vector: Array) -> Array:
        return self.inner.spread(self.order.inward(vector))

    def collect(self, rows: Array) -> Array:
        return self.order.outward(self.inner.collect(rows))


def rearranged(inner: Structure, sources: np.ndarray) -> Structure:
    """`inner`, with coordinate `sources[i]` at its place i."""
    if np.array_equal(sources, np.arange(sources.size)):
        return inner
    if isinstance(inner, Rearranged):
        sources = np.where(inner.order.empty, -1, sources[inner.order.sources])
        inner = inner.inner
    return Rearranged(inner, Order(sources))


def without(structure: Structure, size: int, held: tuple[int, ...]) -> Structure:
    """The structure of what is left when some coordinates are held fixed."""
    if structure.is_dense:
        return structure
    free = ~np.isin(np.arange(size), held)
    if isinstance(structure, Tied):
        inner, fields = without(structure.inner, size, held), structure.fields.members[:, free]
        return Tied(inner, Fields(fields)) if fields.any() else inner
    return rearranged(structure, np.where(free, np.cumsum(free) - 1, -1))
