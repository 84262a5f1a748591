"""The slices of a model at fixed values of one coordinate."""

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import select
from laplax._core.curve import Anchor, Slices
from laplax._core.integrand import Integrand, Model, Peak
from laplax._core.program import Program
from laplax._hessians.base import Factor, Structure
from laplax._pytree import pytree, static
from laplax._status import Status
from laplax._supports import Interval


@pytree
class Conditional(Integrand):
    """A model with one coordinate fixed, as a density of that entry's natural value."""

    model: Model
    coordinate: int = static()
    t: Array
    log_slope: Array

    def _whole(self, z: Array) -> Array:
        return jnp.concatenate([z[: self.coordinate], self.t[None], z[self.coordinate :]])

    def __call__(self, z: Array) -> Array:
        return self.model(self._whole(z)) - self.log_slope

    def log_factor(self, z: Array) -> Array:
        return self.model.log_factor(self._whole(z))

    def limits(self, coordinate: int = 0) -> Array:
        return self.model.limits(coordinate + (coordinate >= self.coordinate))

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.model.programs

    @property
    def structure(self) -> Structure:
        return self.model.structure


@pytree
class CoordinateSlices(Slices):
    model: Model
    coordinate: int = static()
    interval: Interval

    @property
    def support(self) -> Interval:
        return self.interval

    def integrand(self, point: Array) -> Conditional:
        t = self.interval.inverse(point)
        return Conditional(self.model, self.coordinate, t, self.interval.forward(t)[1])

    def anchor(self, start: Array, joint: Peak, factor: Factor) -> Anchor:
        """From the Gaussian at the joint mode. A marginal can exist without one, as in a funnel."""
        k = self.coordinate

        def others(vector: Array) -> Array:
            return jnp.concatenate([vector[:k], vector[k + 1 :]])

        covariance = factor.solve(jax.nn.one_hot(k, start.size, dtype=start.dtype))
        drift = others(covariance) / covariance[k]
        gaussian = Anchor(joint.z[k], jnp.sqrt(covariance[k]), others(joint.z), drift)
        z = jnp.where(joint.status == Status.NOT_SMOOTH, joint.z, start)
        blind = Anchor(z[k], jnp.ones(()), others(z), jnp.zeros_like(drift))
        return jax.lax.stop_gradient(select(joint.status == Status.OK, gaussian, blind))
