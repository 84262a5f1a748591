"""A log density of one variable, each of whose values is an integral over the others."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand, Peak
from laplax._core.newton import Newton
from laplax._core.rule import Integral, Rule
from laplax._pytree import pytree
from laplax._status import Status
from laplax._supports import Interval


class Slices(abc.ABC):
    """One integrand for each point of the variable, on its natural scale."""

    # Whether the mode at a neighbouring point is the best start that there is.
    follows_path = True

    @property
    @abc.abstractmethod
    def support(self) -> Interval: ...

    @abc.abstractmethod
    def integrand(self, point: Array) -> Integrand: ...

    def start(self, point: Array, hint: Array) -> Array:
        """Where to start the search at a point, given a prediction."""
        return hint

    def kinks(self) -> Array:
        """Points at which the density is known not to be smooth."""
        return jnp.zeros(0)


class Anchor(NamedTuple):
    """Roughly where the mass is, in t, the variable's unconstrained coordinate."""

    centre: Array
    sd: Array
    z: Array  # the mode of the slice at the centre
    drift: Array  # its slope in t

    def predict(self, t: Array) -> Array:
        return self.z + (t - self.centre)[:, None] * self.drift


@pytree
class Curve:
    """Slices, and how to integrate them. Every method takes a batch of points."""

    slices: Slices
    anchor: Anchor
    rule: Rule
    solver: Newton

    @property
    def size(self) -> int:
        """The dimension of each integral."""
        return self.anchor.z.size

    @property
    def centre(self) -> Array:
        """A point that is safe to evaluate in place of one outside the support."""
        return self.slices.support.forward(self.anchor.centre)[0]

    @property
    def _example(self) -> Integrand:
        return self.slices.integrand(self.centre)

    @property
    def footprint(self) -> int:
        """Elements in the largest array of one Hessian."""
        integrand = self._example
        return integrand.structure.footprint(self.size, integrand.footprint)

    @jax.jit  # so that batches of one size are traced and compiled once
    def search(self, points: Array, hints: Array, fallback: Array) -> Peak:
        def at(point: Array, hint: Array) -> Peak:
            start = self.slices.start(point, hint)
            return self.solver.solve_node(self.slices.integrand(point), start, fallback)

        return map_in_chunks(at, self.footprint, points, hints)

    def confirm(self, points: Array, predictions: Array) -> Peak:
        def at(point: Array, z: Array) -> Peak:
            return self.solver.confirm(self.slices.integrand(point), z)

        return map_in_chunks(at, self.footprint, points, predictions)

    def integrate_again(self, points: Array, modes: Array) -> Array:
        """The log values at points whose modes are known. Only differentiation needs this."""
        zeros = jnp.zeros(points.shape)
        peaks = Peak(modes, zeros, zeros, zeros.astype(jnp.int32))
        if self.size:
            found = jax.lax.stop_gradient(self).confirm(jax.lax.stop_gradient(points), modes)
            peaks = peaks._replace(value=found.value, log_det=found.log_det)
        return self.integrate(points, peaks).log_value

    def integrate(self, points: Array, peaks: Peak) -> Integral:
        def at(point: Array, peak: Peak) -> Integral:
            integrand = self.slices.integrand(point)
            if self.size:
                return self.rule.integrate(integrand, peak)
            log_value = integrand(peak.z) + integrand.log_factor(peak.z)
            return Integral(log_value, peak.status_given(log_value), jnp.zeros(()))

        footprint = max(self.footprint, self._example.footprint * self.rule.lanes(self.size))
        return map_in_chunks(at, footprint, points, jax.lax.stop_gradient(peaks))


def first_failure(first: Array, second: Array) -> Array:
    return jnp.where(first == Status.OK, second, first).astype(jnp.int32)
