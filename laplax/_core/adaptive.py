"""Adaptive quadrature in one dimension: halve the worst panel until the error is small."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core import chebyshev

NODES = 17


class Panels(NamedTuple):
    """Panels in no order. Unused ones have no width. The integrand has k components."""

    lower: Array
    upper: Array
    total: Array  # (panels, k)
    size: Array  # (panels, k): the integral of the absolute value
    error: Array  # (panels, k)

    def nodes(self) -> tuple[Array, Array]:
        """Points and weights, each of shape (panels, NODES)."""
        return _nodes(self.lower, self.upper)

    def relative_errors(self) -> Array:
        return self.error / jnp.maximum(self.size.sum(0), jnp.finfo(self.size.dtype).tiny)

    def relative_error(self) -> Array:
        return jnp.max(self.relative_errors().sum(0))


def _nodes(lower: Array, upper: Array) -> tuple[Array, Array]:
    points = chebyshev.place(lower, upper, chebyshev.nodes(NODES))
    return points, (upper - lower)[:, None] / 2 * chebyshev.weights(NODES)


def refine(
    function: Callable[[Array], Array], breaks: Array, splits: int, tolerance: Array | float
) -> Panels:
    """Panels between sorted `breaks` on which `function`, from (n,) to (n, k), is resolved."""

    def measure(lower: Array, upper: Array) -> Panels:
        points, weights = _nodes(lower, upper)
        values = function(points.ravel()).reshape((*points.shape, -1))
        tail = chebyshev.apply(chebyshev.to_coefficients(NODES)[-3:], values, axis=1)
        error = jnp.max(jnp.abs(tail), 1) * (upper - lower)[:, None]
        terms = values * weights[..., None]
        return Panels(lower, upper, jnp.sum(terms, 1), jnp.sum(jnp.abs(terms), 1), error)

    def halve_worst(state: tuple[Panels, Array]) -> tuple[Panels, Array]:
        panels, free = state
        worst = jnp.argmax(jnp.max(panels.relative_errors(), 1))
        lower, upper = panels.lower[worst], panels.upper[worst]
        middle = (lower + upper) / 2
        halves = measure(jnp.stack([lower, middle]), jnp.stack([middle, upper]))

        def store(old: Array, new: Array) -> Array:
            slots = jnp.arange(len(old)).reshape((-1,) + (1,) * (old.ndim - 1))
            return jnp.where(slots == worst, new[0], jnp.where(slots == free, new[1], old))

        return jax.tree.map(store, panels, halves), free + 1

    def unfinished(state: tuple[Panels, Array]) -> Array:
        return (state[0].relative_error() > tolerance) & (state[1] < used + splits)

    used = len(breaks) - 1
    first = measure(breaks[:-1], breaks[1:])
    spare = jnp.full(splits, breaks[used // 2])
    nothing = jnp.zeros((splits, first.size.shape[1]))
    panels = jax.tree.map(
        lambda a, b: jnp.concatenate([a, b]), first, Panels(spare, spare, nothing, nothing, nothing)
    )
    return jax.lax.while_loop(unfinished, halve_worst, (panels, jnp.array(used)))[0]
