"""Small operations on vectors. A position may be known only at run time, and needs no gather."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def with_entry(vector: Array, position: Array, value: Any) -> Array:
    order, zero = jnp.arange(vector.size + 1), jnp.zeros(1)
    before, after = jnp.concatenate([vector, zero]), jnp.concatenate([zero, vector])
    return jnp.where(order < position, before, jnp.where(order > position, after, value))


def without_entry(vector: Array, position: Array) -> Array:
    return jnp.where(jnp.arange(vector.size - 1) < position, vector[:-1], vector[1:])


def oblique(size: int) -> np.ndarray:
    """A fixed direction with no symmetry, such as to leave a saddle by."""
    return np.cos(1.0 + 2.4 * np.arange(size))


def scattered(size: int, seed: Any = 0) -> Array:
    """Fixed numbers in (-1, 1) with no pattern. They put no large constant in a program."""
    bits = (
        jnp.arange(size, dtype=jnp.uint32)
        + jnp.asarray(1 + seed).astype(jnp.uint32) * jnp.uint32(0x27D4EB2F)
    ) * jnp.uint32(0x9E3779B1)
    for shift, multiplier in ((15, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return ((bits >> 9).astype(jnp.int32) + 0.5) / 2.0**22 - 1
