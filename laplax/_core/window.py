"""An interval whose bounds are known only at run time, and may turn out to be infinite."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from laplax._core.integrand import Integrand, View
from laplax._logistic import softplus
from laplax._pytree import pytree
from laplax._supports import Interval, largest, log_resolution


@pytree
class Window(Interval):
    """The coordinate is logarithmic within `softness` of a bound, and x itself further in.

    A plain log or logit would lose all precision if a bound were 1e20 away from the mass.
    """

    softness: Array = None  # type: ignore[assignment]

    @classmethod
    def between(cls, lower: Any, upper: Any, softness: Array) -> "Window":
        lower, upper = (jnp.clip(bound, -largest(), largest()) for bound in (lower, upper))
        return cls(lower, upper, jnp.minimum(softness, upper - lower))

    @property
    def bounds(self) -> tuple[Array, Array]:
        return (
            jnp.where(self.lower > -largest(), self.lower, -jnp.inf),
            jnp.where(self.upper < largest(), self.upper, jnp.inf),
        )

    def forward(self, z: Array) -> tuple[Array, Array]:
        above, below = (z - self.lower) / self.softness, (self.upper - z) / self.softness
        # Each form is the same function, measured from the nearest of the bounds and z.
        rise = softplus(jnp.where(above < 0, above, -above))
        fall = softplus(jnp.where(below < 0, below, -below))
        nearest = jnp.where(above < 0, self.lower, jnp.where(below < 0, self.upper, z))
        log_slope = jnp.where(above < 0, above, 0) - rise + jnp.where(below < 0, below, 0) - fall
        log_slope += self._log_share(self.upper, self.lower)
        return nearest + self.softness * (rise - fall), log_slope

    def inverse(self, x: Array) -> Array:
        return x + self.softness * (self._log_share(x, self.lower) - self._log_share(self.upper, x))

    def _log_share(self, high: Array, low: Array) -> Array:
        return jnp.log(-jnp.expm1((low - high) / self.softness))

    def limits(self) -> Array:
        bounds, outward = jnp.stack([self.lower, self.upper]), jnp.array([-1.0, 1.0])
        depths = jnp.log(self.softness) + self._log_share(self.upper, self.lower)
        depths = jnp.clip(depths - log_resolution(bounds), 0, -log_resolution(0.0))
        return bounds + outward * self.softness * depths


@pytree
class Bounded(View):
    """An integrand of one coordinate, cut to a window."""

    inner: Integrand
    window: Window

    def move(self, z: Array) -> tuple[Array, Array]:
        inside, log_slope = self.window.forward(z)
        return inside, log_slope[0]

    def limits(self) -> Array:
        inner = self.inner.limits()
        cuts = self.window.inside(inner)
        return jnp.where(cuts, self.window.inverse(inner), self.window.limits())
