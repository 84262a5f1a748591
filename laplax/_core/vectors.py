"""Adding and dropping an entry whose position is known only at run time, without a gather."""

from typing import Any

import jax.numpy as jnp
from jax import Array


def with_entry(vector: Array, position: Array, value: Any) -> Array:
    order, zero = jnp.arange(vector.size + 1), jnp.zeros(1)
    before, after = jnp.concatenate([vector, zero]), jnp.concatenate([zero, vector])
    return jnp.where(order < position, before, jnp.where(order > position, after, value))


def without_entry(vector: Array, position: Array) -> Array:
    return jnp.where(jnp.arange(vector.size - 1) < position, vector[:-1], vector[1:])
