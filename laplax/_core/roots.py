"""Differentiable roots of a function of one number."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import apart
from laplax._core.derivatives import implicit_root
from laplax._core.precision import epsilon


def find_root(
    residual: Callable[[Any, Array], Array], inputs: Any, lower: Array, upper: Array
) -> Array:
    """Where `residual(inputs, ·)` rises through zero, by Newton's method within a bracket."""

    def advance(fixed: Any, size: Array, state: Any) -> Any:
        x, lower, upper, _, steps = state
        value, slope = _with_slope(residual, fixed, x)
        lower, upper = jnp.where(value < 0, x, lower), jnp.where(value < 0, upper, x)
        newton = x - value / slope
        usable = (
            (newton >= lower) & (newton <= upper) & (slope > 0) & ((steps < 8) | (steps % 2 == 0))
        )
        new = jnp.where(usable, newton, (lower + upper) / 2)
        # A Newton step squares the error, so a small one is the last.
        enough = jnp.where(usable, epsilon() ** 0.6, 4 * epsilon()) * size
        return new, lower, upper, jnp.abs(new - x) > enough, steps + 1

    @apart
    def search(fixed: Any, lower: Array, upper: Array) -> Array:
        first: Any = ((lower + upper) / 2, lower, upper, jnp.array(True), jnp.array(0))
        step = functools.partial(advance, fixed, upper - lower)
        return jax.lax.while_loop(lambda state: state[3] & (state[4] < 100), step, first)[0]

    return follow_root(residual, inputs, search(*jax.lax.stop_gradient((inputs, lower, upper))))


def follow_root(residual: Callable[[Any, Array], Array], inputs: Any, root: Array) -> Array:
    """A known root, made differentiable in `inputs`."""

    def correction(inputs: Any, x: Array, change: Array) -> Array:
        slope = _with_slope(residual, inputs, x)[1]
        return -change / jnp.where(jnp.abs(slope) > 0, slope, jnp.inf)

    return implicit_root(root, residual, correction, inputs)


def _with_slope(residual: Callable[[Any, Array], Array], inputs: Any, x: Array) -> Any:
    return jax.jvp(lambda x: residual(inputs, x), (x,), (jnp.ones_like(x),))
