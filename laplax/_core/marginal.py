"""The slices of a model at fixed values of some of its entries."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import select
from laplax._core.curve import Anchor, Slices
from laplax._core.integrand import Model, Peak
from laplax._core.space import Part, Space
from laplax._core.user_function import flatten, unflatten
from laplax._hessians.dense import Dense
from laplax._pytree import pytree, static
from laplax._status import Status
from laplax._supports import Interval


@pytree
class Region:
    """Where several variables live, with the maps of an `Interval` along a last axis."""

    space: Space

    @property
    def entries(self) -> int:
        return self.space.entries

    def split(self, point: Array) -> list[Array]:
        return unflatten(point, self.space.example())

    def forward(self, t: Array) -> tuple[Array, Array]:
        def one(t: Array) -> tuple[Array, Array]:
            parts, log_jacobian = self.space.constrain(t)
            return flatten(parts), log_jacobian

        return jnp.vectorize(one, signature="(t)->(x),()")(t)

    def inverse(self, x: Array) -> Array:
        one = lambda x: self.space.unconstrain(self.split(x))  # noqa: E731
        return jnp.vectorize(one, signature="(x)->(t)")(x)

    def inside(self, x: Array) -> Array:
        one = lambda x: self.space.contains(self.split(x))  # noqa: E731
        return jnp.vectorize(one, signature="(x)->()")(x)


@pytree
class EntrySlices(Slices):
    model: Model  # in a chart where the kept parts have coordinates of their own
    parts: tuple[Part, ...] = static()
    coordinates: tuple[int, ...] = static()
    kept: Space

    @classmethod
    def of(cls, model: Model, parts: tuple[Part, ...]) -> "EntrySlices":
        space, coordinates, kept = model.space.isolate(parts)
        return cls(dataclasses.replace(model, space=space), parts, coordinates, kept)

    @property
    def _is_scalar(self) -> bool:
        return self.kept.shapes == ((),)

    @property
    def support(self) -> Interval | Region:
        return self.kept.supports[0] if self._is_scalar else Region(self.kept)  # type: ignore[return-value]

    def integrand(self, point: Array) -> Model:
        values = [point] if self._is_scalar else Region(self.kept).split(point)
        return self.model.pin(self.parts, values)

    def anchor(self, start: Array, joint: Peak) -> Anchor:
        """From the Gaussian at the joint mode. A marginal can exist without one, as in a funnel."""
        assert joint.factor is not None
        kept, rest = np.array(self.coordinates), np.delete(np.arange(start.size), self.coordinates)
        z = jnp.where(joint.status == Status.NOT_SMOOTH, joint.z, start)
        if self._is_scalar:
            k = kept[0]
            covariance = joint.factor.solve(jax.nn.one_hot(k, start.size, dtype=start.dtype))
            sd, drift = jnp.sqrt(covariance[k]), covariance[rest] / covariance[k]
            blind = Anchor(z[k], jnp.ones(()), z[rest], jnp.zeros_like(drift))
            gaussian = Anchor(joint.z[k], sd, joint.z[rest], drift)
        else:
            rows = jax.vmap(joint.factor.solve)(jax.nn.one_hot(kept, start.size, dtype=start.dtype))
            factor, identity = Dense().factorise(rows[:, kept]), jnp.eye(kept.size)
            root = factor.root(rows[:, kept])
            drift = jax.vmap(factor.solve, 1, 1)(rows[:, rest])
            blind = Anchor(z[kept], identity, z[rest], jnp.zeros_like(drift))
            gaussian = Anchor(joint.z[kept], root, joint.z[rest], drift)
        return jax.lax.stop_gradient(select(joint.status == Status.OK, gaussian, blind))
