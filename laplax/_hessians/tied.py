"""A structure over fields that sum to zero.

The last entry of such a field is minus the sum of the others, which makes the Hessian dense. But
with that entry held still it keeps its structure, and the difference has rank two for each field:
H = S + U C Uᵀ. The determinant lemma and Woodbury's identity then need only solves with S.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import Factor, Known, Leaf, Structure
from laplax._hessians.dense import product
from laplax._hessians.products import products
from laplax._pytree import pytree, static
from laplax._small_matrices import eliminate

_ROOT_STEPS = 40


class Fields(Known):
    """A row for each field, of unit length and level across its coordinates."""

    def __init__(self, members: np.ndarray) -> None:
        super().__init__(members)
        self.members = members[members.any(1)]

    @property
    def rows(self) -> Array:
        return jnp.asarray(self.members) / np.sqrt(self.members.sum(1, keepdims=True))


class _Matrix(NamedTuple):
    inner: Any
    sides: Array  # Uᵀ
    core: Array  # C


def _inverse(matrix: Array) -> Array:
    return eliminate(matrix, jnp.eye(len(matrix)))[0]


@pytree
class TiedFactor(Factor):
    inner: Factor
    pulled: Array  # Uᵀ S⁻¹
    core: Array
    gain: Array  # I + C Uᵀ S⁻¹ U
    log_det: Array
    pivots: Array

    @property
    def _weights(self) -> Array:
        return eliminate(self.gain, self.core)[0]

    def solve(self, vector: Array) -> Array:
        correction = product(product(self._weights, product(self.pulled, vector)), self.pulled)
        return self.inner.solve(vector) - correction

    def variances(self) -> Array:
        return self.inner.variances() - jnp.sum(
            product(self._weights, self.pulled) * self.pulled, 0
        )

    def _stretch(self, noise: Array, inverse: bool) -> Array:
        """By the square root of H, or by its inverse, in the coordinates that whiten S."""
        root, sides = _square_root(self.gain), jax.vmap(self.inner.whiten)(self.pulled)
        more = jnp.eye(len(root)) + root
        weights = eliminate(-product(root, more) if inverse else more, self.core)[0]
        return noise + product(product(weights, product(sides, noise)), sides)

    def colour(self, noise: Array) -> Array:
        return self.inner.colour(self._stretch(noise, inverse=True))

    def whiten(self, offset: Array) -> Array:
        return self._stretch(self.inner.whiten(offset), inverse=False)


def _square_root(matrix: Array) -> Array:
    """By the iteration of Denman and Beavers. Its eigenvalues must be positive."""

    def step(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return (pair[0] + _inverse(pair[1])) / 2, (pair[1] + _inverse(pair[0])) / 2

    return jax.lax.fori_loop(0, _ROOT_STEPS, step, (matrix, jnp.eye(len(matrix))))[0]


@pytree
class Tied(Structure):
    inner: Structure
    fields: Fields = static()

    def __repr__(self) -> str:
        return f"{self.inner}, summing to zero"

    def laid_over(self, leaves: list[Leaf]) -> Structure:
        raise ValueError("For a field that sums to zero, pass the structure of all its entries.")

    def cost(self, size: int) -> int:
        return self.inner.cost(size) + 3 * len(self.fields.members)

    def footprint(self, size: int, per_gradient: int) -> int:
        return self.inner.footprint(size, per_gradient) + 2 * self.fields.members.size

    def evaluate(self, objective: Any, z: Array) -> tuple[Array, Array, _Matrix]:
        levels = self.fields.rows
        inner = self.inner.evaluate(objective.with_last_held(z), z)[2]
        value, gradient, whole = products(objective, z, levels)
        gaps = whole - jax.vmap(lambda row: self.inner.multiply(inner, row))(levels)
        # Most of each gap is along the levels. Taking that out keeps U well conditioned.
        along, identity = product(gaps, levels.T), jnp.eye(len(levels))
        gaps -= product(along, levels)
        core = jnp.block([[along, identity], [identity, 0 * identity]])
        return value, gradient, _Matrix(inner, jnp.concatenate([levels, gaps]), core)

    def multiply(self, matrix: _Matrix, vector: Array) -> Array:
        extra = product(product(matrix.core, product(matrix.sides, vector)), matrix.sides)
        return self.inner.multiply(matrix.inner, vector) + extra

    def _extra_diagonal(self, matrix: _Matrix) -> Array:
        return jnp.sum(product(matrix.core, matrix.sides) * matrix.sides, 0)

    def diagonal(self, matrix: _Matrix) -> Array:
        return self.inner.diagonal(matrix.inner) + self._extra_diagonal(matrix)

    def with_diagonal(self, matrix: _Matrix, diagonal: Array) -> _Matrix:
        own = diagonal - self._extra_diagonal(matrix)
        return matrix._replace(inner=self.inner.with_diagonal(matrix.inner, own))

    def blank_factor(self, size: int) -> TiedFactor:
        rank = 2 * len(self.fields.members)
        small, inner = jnp.zeros((rank, rank)), self.inner.blank_factor(size)
        return TiedFactor(
            inner, jnp.zeros((rank, size)), small, small, jnp.zeros(()), jnp.zeros(size)
        )

    def factorise(self, matrix: _Matrix) -> TiedFactor:
        inner = self.inner.factorise(matrix.inner)
        pulled = jax.vmap(inner.solve)(matrix.sides)
        gain = jnp.eye(len(pulled)) + product(matrix.core, product(pulled, matrix.sides.T))
        _, sign, log_gain = eliminate(gain, gain[:, :0])
        # Each field can turn one eigenvalue negative, so for one field the sign tells all.
        definite = sign > 0
        if len(gain) > 2:
            definite &= jnp.all(jnp.linalg.eigvals(jax.lax.stop_gradient(gain)).real > 0)
        share = jnp.minimum(1, jnp.exp(jax.lax.stop_gradient(log_gain)))
        pivots = jnp.where(definite, inner.pivots * share, -1)
        return TiedFactor(inner, pulled, matrix.core, gain, inner.log_det + log_gain, pivots)
