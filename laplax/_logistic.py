"""The logistic function and its relatives, from one exponential and no logarithm.

They dominate logistic likelihoods and bounded supports. JAX's own versions spend three
exponentials on a second derivative, and some releases do not vectorise `log1p` on a CPU.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def _log1p_of_fraction(r: Array) -> Array:
    """log(1 + r) for 0 ≤ r ≤ 1, as 2 atanh(s). Each term is at most a ninth of the last."""
    s = r / (2 + r)
    terms = 16 if s.dtype == jnp.float64 else 8
    total = jnp.zeros_like(s)
    for k in reversed(range(terms)):
        total = total * (s * s) + 2 / (2 * k + 1)
    return s * total


@jax.custom_jvp
def _sigmoids(z: Array) -> tuple[Array, Array]:
    ratio = jnp.exp(-jnp.abs(z))
    large = 1 / (1 + ratio)
    return jnp.where(z < 0, ratio * large, large), jnp.where(z < 0, large, ratio * large)


@_sigmoids.defjvp
def _sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    below, above = _sigmoids(*primals)
    change = below * above * tangents[0]
    return (below, above), (change, -change)


@jax.custom_jvp
def logaddexp(a: Array, b: Array) -> Array:
    """As `jnp.logaddexp`."""
    return jnp.maximum(a, b) + _log1p_of_fraction(jnp.exp(-jnp.abs(_gap(a, b))))


@logaddexp.defjvp
def _logaddexp_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    of_a, of_b = _sigmoids(_gap(*primals))
    return logaddexp(*primals), of_a * tangents[0] + of_b * tangents[1]


def _gap(a: Array, b: Array) -> Array:
    return jnp.where(jnp.isinf(a) & (a == b), 0, a - b)


def softplus(z: Array) -> Array:
    return logaddexp(z, jnp.zeros((), z.dtype))


def log_sigmoid(z: Array) -> Array:
    return -softplus(-z)


@jax.custom_jvp
def split_unit(z: Array) -> tuple[Array, Array, Array]:
    """sigmoid(z), sigmoid(-z) and the log of their product."""
    return *_sigmoids(z), -jnp.abs(z) - 2 * _log1p_of_fraction(jnp.exp(-jnp.abs(z)))


@split_unit.defjvp
def _split_unit_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    (below, above), changes = _sigmoids_jvp(primals, tangents)
    return split_unit(*primals), (*changes, (above - below) * tangents[0])
