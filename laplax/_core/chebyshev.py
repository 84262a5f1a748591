"""Polynomial interpolation on [-1, 1], from values at Chebyshev points.

The matrices are made anew for each trace. JAX remembers a NumPy array's dtype by its identity,
so a shared one would break a program that turns `jax_enable_x64` on and off.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev


def nodes(count: int) -> np.ndarray:
    """Ascending. The ends are included, a hair inside, so that a kink there has one side."""
    return chebyshev.chebpts2(count) * (1 - 1e-11)


def to_coefficients(count: int) -> np.ndarray:
    """The matrix that takes values at the nodes to coefficients."""
    return np.linalg.inv(chebyshev.chebvander(nodes(count), count - 1))


def weights(count: int) -> np.ndarray:
    """Clenshaw-Curtis quadrature at the nodes."""
    antiderivatives = chebyshev.chebint(to_coefficients(count), lbnd=-1)
    return antiderivatives.sum(0)  # every Chebyshev polynomial is 1 at 1


def to_end_slopes(count: int) -> np.ndarray:
    """The matrix that takes values at the nodes to the slopes at -1 and at 1."""
    return chebyshev.chebval(outward(), chebyshev.chebder(to_coefficients(count))).T


def outward() -> np.ndarray:
    """The direction that leaves [-1, 1] at each end."""
    return np.array([-1.0, 1.0])


def apply(matrix: np.ndarray, values: Array, axis: int = 0) -> Array:
    """Apply one of these matrices along an axis, at full precision on any device."""
    product = jnp.tensordot(values, matrix, (axis, 1), precision="highest")
    return jnp.moveaxis(product, -1, axis)


def evaluate(coefficients: Array, x: Array, panel: Array) -> Array:
    """Clenshaw's recurrence on coefficients of shape (panels, count, ...), a panel for each x."""

    rows = coefficients.at[panel].get(mode="clip", wrap_negative_indices=False)

    def term(k: int) -> Array:
        return jax.lax.index_in_dim(rows, k, panel.ndim, keepdims=False)

    last, before = term(-1), jnp.zeros(())
    for k in range(coefficients.shape[1] - 2, 0, -1):
        last, before = term(k) + 2 * x * last - before, last
    return term(0) + x * last - before


def place(lower: Array, upper: Array, unit_points: np.ndarray) -> Array:
    """Points of [-1, 1] moved to each interval, along a new last axis."""
    return ((lower + upper) / 2)[..., None] + ((upper - lower) / 2)[..., None] * unit_points
