"""A banded Hessian: 2b + 1 products, and an LDLᵀ factorisation in one scan.

Off the CPU a scan would launch a kernel for each coordinate, so cyclic reduction takes its place.

A band is stored with a row for each coordinate j, holding H[j, j], H[j, j + 1], …, H[j, j + b].
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._devices import on_cpu
from laplax._hessians.base import (
    Factor,
    Leaf,
    Structure,
    check_count,
    check_memory,
    log_det_by_inverse,
    size_of,
)
from laplax._hessians.blocks import Diagonal
from laplax._hessians.cyclic import reduce_cyclically
from laplax._hessians.products import Objective, products, stripes
from laplax._pytree import pytree, static


@pytree
class BandedFactor(Factor):
    band: Array  # D on the diagonal, and Lᵀ beside it
    log_det: Array
    pivots: Array

    def _back_substitute(self, vector: Array) -> Array:
        def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            entry = row[0] - jnp.sum(row[1] * later)
            return jnp.concatenate([entry[None], later[:-1]]), entry

        lower = self.band[:, 1:]
        return jax.lax.scan(step, jnp.zeros_like(lower[0]), (vector, lower), reverse=True)[1]

    def solve(self, vector: Array) -> Array:
        def step(pending: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            entry = row[0] - pending[0]
            return _shifted(pending, 1) + row[1] * entry, entry

        lower = self.band[:, 1:]
        forward = jax.lax.scan(step, jnp.zeros_like(lower[0]), (vector, lower))[1]
        return self._back_substitute(forward / self.band[:, 0])

    def colour(self, noise: Array) -> Array:
        return self._back_substitute(noise * jax.lax.rsqrt(self.band[:, 0]))

    def whiten(self, offset: Array) -> Array:
        return jnp.sqrt(self.band[:, 0]) * (offset + _above_diagonal(self.band, offset))

    def variances(self) -> Array:
        return _inverse_band(self.band)[:, 0]


@pytree
class Banded(Structure):
    """Each coordinate interacts only with its neighbours, as in a time series.

    Args:
        bandwidth: How far apart two flat coordinates can be and still interact. An AR(p) series
            has bandwidth p, and `Banded(1)` is tridiagonal.
    """

    bandwidth: int = static()

    def __post_init__(self) -> None:
        check_count(self.bandwidth, 0, "The bandwidth of Banded")

    def __repr__(self) -> str:
        return f"Banded({self.bandwidth})"

    def laid_over(self, leaves: list[Leaf]) -> Structure:
        size = size_of(leaves)
        width = min(int(self.bandwidth), size - 1)
        advice = "Leave hessian out, and a sparse factorisation is used."
        check_memory(self, size * (2 * width + 1), advice)
        return Banded(width) if width else Diagonal()

    def cost(self, size: int) -> int:
        return 2 * self.bandwidth + 1

    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Array]:
        count = self.cost(z.size)
        value, gradient, columns = products(objective, z, stripes(count, z.size))
        # Coordinate j + k is in stripe (j + k) % count, with no other neighbour of j.
        j = jnp.arange(z.size, dtype=jnp.int32)[:, None] + np.arange(self.bandwidth + 1, dtype="i4")
        band = jnp.take_along_axis(columns.T, j % count, 1, mode="promise_in_bounds")
        return value, gradient, jnp.where(j < z.size, band, 0)

    def multiply(self, matrix: Array, vector: Array) -> Array:
        below = jax.linear_transpose(lambda v: _above_diagonal(matrix, v), vector)(vector)[0]
        return matrix[:, 0] * vector + _above_diagonal(matrix, vector) + below

    def diagonal(self, matrix: Array) -> Array:
        return matrix[:, 0]

    def with_diagonal(self, matrix: Array, diagonal: Array) -> Array:
        return jnp.concatenate([diagonal[:, None], matrix[:, 1:]], 1)

    def blank_factor(self, size: int) -> Factor:
        shapes = jax.eval_shape(self.factorise, jnp.zeros((size, self.bandwidth + 1)))
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), shapes)

    def factorise(self, matrix: Array) -> Factor:
        if not on_cpu():
            return reduce_cyclically(matrix)

        def eliminate(pending: Array, row: Array) -> tuple[Array, Array]:
            row = row - jnp.pad(pending[0], (0, 1))
            lower = row[1:] / row[0]
            pending = jnp.pad(pending[1:, 1:], (0, 1)) + lower[:, None] * row[1:]
            return pending, jnp.concatenate([row[:1], lower])

        band = jax.lax.scan(eliminate, jnp.zeros((self.bandwidth,) * 2), matrix)[1]
        log_det = log_det_by_inverse(band[:, 0], _log_det_slope, band, matrix)
        return BandedFactor(band, log_det, band[:, 0] / jnp.abs(matrix[:, 0]))


def _shifted(vector: Array, by: int) -> Array:
    return jnp.pad(vector[by:], (0, by))


def _above_diagonal(band: Array, vector: Array) -> Array:
    terms = [band[:, k] * _shifted(vector, k) for k in range(1, band.shape[1])]
    return sum(terms[1:], terms[0])


def _inverse_band(band: Array) -> Array:
    """The entries of H⁻¹ within the band, by Takahashi's recursion."""

    def step(later: Array, row: Array) -> tuple[Array, Array]:
        across = -jnp.sum(later * row[1:], 1)
        new = jnp.concatenate([1 / row[:1] - jnp.sum(row[1:] * across), across])
        rest = jnp.concatenate([across[:-1, None], later[:-1, :-1]], 1)
        return jnp.concatenate([new[None, :-1], rest]), new

    return jax.lax.scan(step, jnp.zeros((band.shape[1] - 1,) * 2), band, reverse=True)[1]


def _log_det_slope(band: Array) -> Array:
    return _inverse_band(band) * np.minimum(1 + np.arange(band.shape[1]), 2)
