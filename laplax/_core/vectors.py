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
