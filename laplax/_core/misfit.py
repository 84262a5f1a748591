"""The check that a log density has the structure that was declared for it."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from laplax._core.integrand import Integrand
from laplax._core.precision import by_precision
from laplax._core.vectors import scattered
from laplax._hessians.products import products


def misfit(integrand: Integrand, z: Array) -> Array:
    """How far each row of the declared Hessian is from the true one, along one direction."""
    structure = integrand.structure
    matrix = structure.evaluate(integrand, z)[2]
    curvature = jnp.abs(structure.diagonal(matrix))
    scale = jnp.where(curvature > 0, 1 / jnp.sqrt(curvature), 1)
    direction = scale * scattered(z.size)
    true = scale * products(integrand, z, direction[None])[2][0]
    return jnp.abs(true - scale * structure.multiply(matrix, direction)) / (1 + jnp.abs(true))


def breaks_structure(integrand: Integrand, z: Array, grossly: Any = False) -> Any:
    """`grossly` is for a point so wild that rounding alone could give a small misfit."""
    if integrand.structure.is_dense:
        return jnp.array(False)
    return jnp.any(misfit(integrand, z) > jnp.where(grossly, 1e-2, by_precision(1e-9, 2e-3)))
