"""What follows from a maximum: its derivatives in the data, and the Gaussian of u and θ there."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.derivatives import implicit_root, with_derivatives
from laplax._core.integrand import expansion_about
from laplax._core.likelihood import Around, Likelihood
from laplax._core.space import Space
from laplax._core.verdict import Summit
from laplax._hessians.bordered import BorderedFactor
from laplax._hessians.dense import Dense, DenseFactor
from laplax._pytree import pytree


@pytree
class Optimum:
    likelihood: Likelihood
    summit: Summit

    @property
    def _around(self) -> Around:
        return self.likelihood.prepared().around(self.summit.point.z)

    @property
    def t(self) -> Array:
        """θ, unconstrained."""

        def slope(optimum: Optimum, t: Array) -> Array:
            return jax.grad(optimum._around.__call__)(t)

        def correction(optimum: Optimum, t: Array, change: Array) -> Array:
            return optimum._factor_at(t).solve(change)

        t = self.summit.point.t
        return implicit_root(t, slope, correction, self) if t.size else t

    @property
    def value(self) -> Array:
        return with_derivatives(self.summit.point.value, lambda self: self._around(self.t), self)

    @property
    def z(self) -> Array:
        return self._around.mode(self.t)

    def parameter_factor(self) -> DenseFactor:
        """Of the information. A parameter that is held gets no variance."""
        return self._factor_at(self.t)

    def _factor_at(self, t: Array) -> DenseFactor:
        free = ~self.summit.held
        if not free.size:
            return Dense().blank_factor(0)
        information = with_derivatives(self.summit.information, Around.information, self._around, t)
        factor = Dense().factorise(jnp.where(free & free[:, None], information, jnp.eye(free.size)))
        return dataclasses.replace(factor, inverse_root=factor.inverse_root * free)

    def joint(self) -> tuple[Space, Array, BorderedFactor]:
        """The Gaussian of (u, θ): u scatters about a mode that moves linearly with θ."""
        around, t, corner = self._around, self.t, self.parameter_factor()
        z, response = jax.linearize(around.mode, t)
        pull = -map_in_chunks(response, around.likelihood.footprint, jnp.eye(t.size))
        inner = expansion_about(around.likelihood.model(t), z).factor
        factor = BorderedFactor(inner, pull, corner, inner.log_det + corner.log_det, jnp.zeros(0))
        return self.space, jnp.concatenate([z, t]), factor

    @property
    def space(self) -> Space:
        u, theta = self.likelihood.joint.space, self.likelihood.parameters
        tree = jax.tree.structure((u.example(), theta.example()))
        return Space(
            tree, u.shapes + theta.shapes, u.sizes + theta.sizes, u.supports + theta.supports
        )
