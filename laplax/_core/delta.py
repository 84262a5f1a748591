"""Moments around a mode, to first order: variances by the delta method, and the mean."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand, expansion_about
from laplax._core.space import Space
from laplax._hessians.base import Factor
from laplax._supports import Interval, SumToZero


def variances_of(
    function: Callable[[Array], Array], z: Array, factor: Factor, footprint: int
) -> Array:
    """Of each entry of a vector function, at the cost of one solve each."""
    values, pull_back = jax.vjp(function, z)

    def variance(index: Array) -> Array:
        (gradient,) = pull_back(jax.nn.one_hot(index, values.size, dtype=values.dtype))
        return jnp.sum(gradient * factor.solve(gradient))

    return map_in_chunks(variance, max(footprint, z.size, values.size), jnp.arange(values.size))


def natural_variances(space: Space, z: Array, factor: Factor) -> Any:
    """Of the entries of x. Only a support that ties its entries together needs any solve."""

    def leaves(z: Array) -> list[Array]:
        return jax.tree.leaves(space.constrain(z)[0])

    slopes = jax.jvp(leaves, (z,), (jnp.ones_like(z),))[1]
    own = jnp.split(factor.variances(), np.cumsum(space.sizes)[:-1])

    def of_leaf(i: int) -> Array:
        if isinstance(space.supports[i], Interval):
            return slopes[i] ** 2 * own[i].reshape(space.shapes[i])
        if isinstance(space.supports[i], SumToZero):
            last = variances_of(lambda z: leaves(z)[i][..., -1].ravel(), z, factor, 1)
            return jnp.column_stack([own[i].reshape(last.size, -1), last]).reshape(space.shapes[i])
        return variances_of(lambda z: leaves(z)[i].ravel(), z, factor, 1).reshape(space.shapes[i])

    return space.tree.unflatten(map(of_leaf, range(len(slopes))))


def mean_shift(integrand: Integrand, z: Array, factor: Factor) -> tuple[Array, Array]:
    """From the mode to the mean, to first order; and its squared length in sd."""
    force = -jax.grad(lambda z: expansion_about(integrand, z).factor.log_det)(z) / 2
    shift = factor.solve(force)
    return shift, force @ shift
