"""Hessian-vector products, from which every structure reads its entries."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import map_in_chunks


class Objective(Protocol):
    """A scalar function of a flat vector, with what is known of its cost."""

    def __call__(self, z: Array, /) -> Array: ...

    @property
    def footprint(self) -> int: ...

    @property
    def reverse_only(self) -> bool: ...


class Moved(NamedTuple):
    """An objective in other coordinates. `move` gives the objective's own, and a term to add."""

    inner: Objective
    move: Callable[[Array], tuple[Array, Any]]

    def __call__(self, z: Array) -> Array:
        z, term = self.move(z)
        return self.inner(z) + term

    @property
    def footprint(self) -> int:
        return self.inner.footprint

    @property
    def reverse_only(self) -> bool:
        return self.inner.reverse_only

    def tapped(self, tap: Callable[[int, Array], Array]) -> "Moved":
        return self._replace(inner=self.inner.tapped(tap))  # type: ignore[attr-defined]


def products(objective: Objective, z: Array, seeds: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient, and H times each row of `seeds`."""

    def gradient_and_value(z: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(objective)(z)[::-1]

    if objective.reverse_only:
        gradient, pull_back, value = jax.vjp(gradient_and_value, z, has_aux=True)
        product = lambda direction: pull_back(direction)[0]  # noqa: E731
    else:
        gradient, product, value = jax.linearize(gradient_and_value, z, has_aux=True)
    if len(seeds) == 1:
        return value, gradient, -product(seeds[0])[None]
    # A wider budget than for lanes: the columns share one pass over the data.
    return value, gradient, -map_in_chunks(product, 1 + objective.footprint // 16, seeds)


def slope_along(objective: Objective, z: Array, direction: Array) -> Array:
    if objective.reverse_only:
        return jax.grad(objective)(z) @ direction
    return jax.jvp(objective, (z,), (direction,))[1]


def stripes(count: int, size: int) -> Array:
    """Seeds that each move every `count`-th coordinate."""
    return 1.0 * (jnp.arange(size) % count == jnp.arange(count)[:, None])
