"""A Hessian with no structure."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._devices import on_cpu
from laplax._hessians.base import Factor, Leaf, Structure, size_of
from laplax._hessians.products import Objective, products
from laplax._pytree import pytree

MAX_SIZE = 10_000  # 0.8 GB a copy in float64, and a solve holds about six
_LARGEST_UNROLLED = 3
_LARGEST_BY_ELIMINATION = 16  # up to here a loop over the whole batch beats LAPACK on each member

product = functools.partial(jnp.matmul, precision="highest")


@pytree
class DenseFactor(Factor):
    inverse_root: Array  # lower triangular W, with WᵀW = H⁻¹
    log_det: Array
    pivots: Array

    def solve(self, vector: Array) -> Array:
        return self.colour(jnp.sum(self.inverse_root * vector, axis=1))

    def colour(self, noise: Array) -> Array:
        if noise.size > _LARGEST_BY_ELIMINATION:
            return product(noise, self.inverse_root)
        return jnp.sum(self.inverse_root * noise[:, None], axis=0)  # fuses, unlike a product

    def whiten(self, offset: Array) -> Array:
        return jax.scipy.linalg.solve_triangular(self.inverse_root, offset, trans=1, lower=True)

    def root(self, matrix: Array) -> Array:
        """R with RᵀR equal to the matrix that was factorised."""
        return product(self.inverse_root, matrix)

    def variances(self) -> Array:
        return jnp.sum(self.inverse_root**2, 0)


@pytree
class Dense(Structure):
    """Any coordinate may interact with any other. Serves up to 10,000 of them."""

    def laid_over(self, leaves: list[Leaf]) -> "Dense":
        size = size_of(leaves)
        if size > MAX_SIZE:
            raise ValueError(
                f"x0 has {size:,} coordinates, and a dense Hessian is limited to {MAX_SIZE:,}: "
                f"this one would take {8e-9 * size**2:,.1f} GB a copy. Declare a structure with "
                "hessian=, or split the model into independent parts and vmap over them."
            )
        return self

    @property
    def is_dense(self) -> bool:
        return True

    def cost(self, size: int) -> int:
        return size

    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Array]:
        if z.size == 1 and not objective.reverse_only:
            return _in_one_dimension(objective, z)
        return products(objective, z, _identity(z.size))

    def multiply(self, matrix: Array, vector: Array) -> Array:
        return product(matrix, vector)

    def diagonal(self, matrix: Array) -> Array:
        return _diagonal(matrix)

    def with_diagonal(self, matrix: Array, diagonal: Array) -> Array:
        return jnp.where(_identity(diagonal.size) == 1, diagonal, matrix)

    def blank_factor(self, size: int) -> DenseFactor:
        return DenseFactor(jnp.zeros((size, size)), jnp.zeros(()), jnp.zeros(size))

    def factorise(self, matrix: Array) -> DenseFactor:
        return _factorise(matrix)


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    return by_lapack(lambda matrix: jnp.linalg.eigh(matrix))(matrix)


def by_lapack(function: Any) -> Any:
    """Batched LAPACK calls can deadlock a small thread pool. A GPU wants them batched."""
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function


def _in_one_dimension(objective: Objective, z: Array) -> tuple[Array, Array, Array]:
    def value_and_slope(z: Array) -> tuple[Array, Array]:
        return jax.jvp(objective, (z,), (jnp.ones(1),))

    (value, slope), (_, curvature) = jax.jvp(value_and_slope, (z,), (jnp.ones(1),))
    return value, slope[None], -curvature[None, None]


def _identity(size: int) -> Any:
    """A constant while it is small, which spares XLA a kernel to compile."""
    return np.eye(size, dtype=jnp.result_type(float)) if size <= 64 else jnp.eye(size)


def _diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: matrix.shape[0] + 1]


@jax.custom_jvp
def _factorise(matrix: Array) -> DenseFactor:
    size, diagonal = matrix.shape[0], _diagonal(matrix)
    if size <= _LARGEST_BY_ELIMINATION:
        inverse_root, pivots = _eliminate(matrix)
    else:
        inverse_root, pivots = by_lapack(_by_cholesky)(matrix)
    return DenseFactor(inverse_root, jnp.sum(jnp.log(pivots)), pivots / jnp.abs(diagonal))


@_factorise.defjvp
def _factorise_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[DenseFactor, DenseFactor]:
    factor = _factorise(*primals)
    root, size = factor.inverse_root, factor.pivots.size
    whitened = product(product(root, tangents[0]), root.T)
    lower_half = jnp.tri(size) - jnp.eye(size) / 2
    if size <= _LARGEST_UNROLLED:  # a large batch of tiny products is slow
        inverse = sum(row[:, None] * row for row in root)
    else:
        inverse = product(root.T, root)
    return factor, DenseFactor(
        -product(whitened * lower_half, root),
        jnp.sum(inverse * tangents[0]),
        jnp.zeros_like(factor.pivots),
    )


def _eliminate(matrix: Array) -> tuple[Array, Array]:
    """Gaussian elimination, in place: the pivots end on the diagonal, and L⁻¹ below them."""
    size = matrix.shape[0]
    index = np.arange(size)

    def clear_column(j: int, work: Array) -> Array:
        row = work[j]
        multipliers = jnp.where(index > j, work[:, j] / row[j], 0)[:, None]
        replaced = (index[:, None] > j) & (index == j)
        return jnp.where(replaced, -multipliers, work - multipliers * row)

    if size <= _LARGEST_UNROLLED:
        work = functools.reduce(lambda work, j: clear_column(j, work), range(size - 1), matrix)
    else:
        work = jax.lax.fori_loop(0, size - 1, clear_column, matrix)
    pivots = _diagonal(work)
    return jnp.where(index[:, None] > index, work, _identity(size)) * jax.lax.rsqrt(pivots)[
        :, None
    ], pivots


def _by_cholesky(matrix: Array) -> tuple[Array, Array]:
    root = jnp.linalg.cholesky(matrix)
    inverse_root = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)
    return inverse_root, _diagonal(root) ** 2
