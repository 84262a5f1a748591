"""Parts of x that are held at a value, as supports with fewer coordinates."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from laplax._pytree import pytree, static
from laplax._supports import Interval, Shape, Support


@pytree
class Fixed(Support):
    """A leaf that is held at a value, and has no coordinates."""

    value: Array

    def size(self, shape: Shape) -> int:
        return 0

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        return jnp.reshape(self.value, shape), jnp.zeros(())

    def unconstrain(self, x: Array) -> Array:
        return jnp.zeros(0)

    def contains(self, x: Any) -> Any:
        return (x == self.value).all()


@pytree
class Pinned(Support):
    """A leaf with one entry held at a value. `logp` is a density of that entry's natural value."""

    chart: Support
    coordinate: int = static()
    t: Array
    log_slope: Array

    @classmethod
    def at(cls, support: Support, shape: Shape, entry: int, value: Array) -> "Pinned":
        chart, coordinate, interval = support.isolate(entry, shape)
        t = interval.inverse(value)
        return cls(chart, coordinate, t, interval.forward(t)[1])

    @property
    def is_real(self) -> bool:
        return self.chart.is_real

    def with_last_held(self, x: Array) -> Support:
        return dataclasses.replace(self, chart=self.chart.with_last_held(x))

    def size(self, shape: Shape) -> int:
        return self.chart.size(shape) - 1

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        whole = jnp.concatenate([z[: self.coordinate], self.t[None], z[self.coordinate :]])
        x, log_jacobian = self.chart.constrain(whole, shape)
        return x, log_jacobian - self.log_slope

    def unconstrain(self, x: Array) -> Array:
        whole = self.chart.unconstrain(x)
        return jnp.concatenate([whole[: self.coordinate], whole[self.coordinate + 1 :]])

    def contains(self, x: Any) -> Any:
        return self.chart.contains(x)

    def isolate(self, entry: int, shape: Shape) -> tuple[Support, int, Interval]:
        """Only where entries are independent, so that the chart stays the same."""
        _, coordinate, interval = self.chart.isolate(entry, shape)
        return self, coordinate - (coordinate > self.coordinate), interval

    def coordinate_range(self, coordinate: int, shape: Shape) -> Interval:
        return self.chart.coordinate_range(coordinate + (coordinate >= self.coordinate), shape)

    def entry_of(self, coordinate: int, shape: Shape) -> int | None:
        return self.chart.entry_of(coordinate + (coordinate >= self.coordinate), shape)
