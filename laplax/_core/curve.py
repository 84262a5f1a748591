"""A log density of one variable, each of whose values is an integral over the others."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import apart, map_in_chunks, when_needed
from laplax._core.integrand import Integrand, Peak
from laplax._core.newton import Newton
from laplax._core.rule import Integral, Rule
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._pytree import pytree
from laplax._status import Status

_PROBE = 2.5  # in sd
_GRAVE_ERROR = 0.5
_LARGEST_TILT = 0.1  # in nats between the probes, which would move a quantile by 0.02 sd


class Slices(abc.ABC):
    """One integrand for each point of the variable, on its natural scale."""

    # Whether the mode at a neighbouring point is the best start that there is.
    follows_path = True

    @property
    @abc.abstractmethod
    def support(self) -> Any:
        """An `Interval`, or for several variables something with the same maps."""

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
    sd: Array  # for several variables, the rows of a root of their covariance
    z: Array  # the mode of the slice at the centre
    drift: Array  # its slope in t

    def predict(self, t: Array) -> Array:
        if self.centre.ndim:
            return self.z + jnp.sum((t - self.centre)[:, :, None] * self.drift, 1)
        return self.z + (t - self.centre)[:, None] * self.drift


@pytree
class Curve:
    """Slices, and how to integrate them. Every method takes a batch of points."""

    slices: Slices
    anchor: Anchor
    rule: Rule
    solver: Newton
    # For a rule that cannot assess itself: how many of its chain of fallbacks to pass over.
    doubt: Array | None = None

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
    def kind(self) -> tuple[Structure, int, bool]:
        """What the choice of a rule depends on."""
        return self._example.structure, self.size, self._example.has_factor

    @property
    def footprint(self) -> int:
        """Elements in the largest array of one Hessian."""
        integrand = self._example
        return integrand.structure.footprint(self.size, integrand.footprint)

    def footprint_of(self, points: int) -> int:
        """The same for a batch of points, with the nodes of the first rule."""
        return points * max(self.footprint, self._example.footprint * self.rule.lanes(self.size))

    @compiled  # so that batches of one size are traced and compiled once
    @apart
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
        fallback = self.rule.fallback
        if self.doubt is None or fallback is None:
            return self.integrate_by(self.rule, points, peaks)
        plain, doubt = self.integrate_by(self.rule.alone, points, peaks), self.doubt
        return when_needed(
            doubt > 0, lambda: self.integrate_by(fallback, points, peaks, doubt > 1), plain
        )

    def integrate_by(
        self, rule: Rule, points: Array, peaks: Peak, overruled: Any = False
    ) -> Integral:
        def at(point: Array, peak: Peak) -> Integral:
            integrand = self.slices.integrand(point)
            if self.size:
                return rule.integrate(integrand, peak, None, overruled)
            log_value = sum(integrand.parts(peak.z), jnp.zeros(()))
            return Integral(
                log_value, peak.status_given(log_value), integrand.noise, integrand.error
            )

        footprint = max(self.footprint, self._example.footprint * rule.lanes(self.size))
        found = map_in_chunks(at, footprint, points, jax.lax.stop_gradient(peaks))
        if rule.fallback is None:
            return found
        # A point has no error of its own to warn by, so one that no fallback could help fails.
        lost = (found.status == Status.OK) & (found.error > 1)
        return found._replace(status=jnp.where(lost, jnp.int32(Status.NOT_GAUSSIAN), found.status))

    def with_doubt(self) -> "Curve":
        """Decide whether a plain formula will do: whether its error is much the same all over."""
        fallback = self.rule.fallback
        if fallback is None or self.rule.assesses_itself or not self.size:
            return self
        fixed, anchor = jax.lax.stop_gradient(self), self.anchor
        steps = jnp.reshape(anchor.sd, (-1, *anchor.centre.shape))
        t = anchor.centre + _PROBE * jnp.concatenate([steps, -steps, 0 * steps[:1]])
        points = fixed.slices.support.forward(t)[0]
        peaks = fixed.search(points, anchor.predict(t), anchor.z)
        own = fixed.integrate_by(self.rule.alone, points, peaks)
        screen = lambda point, peak: fallback.screen(fixed.slices.integrand(point), peak)  # noqa: E731
        better = map_in_chunks(screen, 4 * self.footprint, points, peaks)
        gaps, solved = better.log_value - own.log_value, peaks.status == Status.OK
        # An error that the rules share at every point cancels as well.
        spread = _range(gaps, solved) + _range(better.error, solved)
        kinked = jnp.any(peaks.status == Status.NOT_SMOOTH)
        doubted = ~(spread < _LARGEST_TILT) | kinked
        grave = ~(_range(better.error, solved) < _GRAVE_ERROR) | kinked
        doubt = doubted * (1 + (grave & (fallback.fallback is not None)))
        return dataclasses.replace(self, doubt=doubt.astype(jnp.int32))

    def settled(self, doubt: int) -> "Curve":
        """With only the rules that a known doubt leaves, so that no other is compiled."""
        rule: Any = self.rule if doubt else self.rule.alone
        for _ in range(doubt):
            rule = rule.fallback
        return dataclasses.replace(self, rule=rule, doubt=None)


def _range(values: Array, where: Array) -> Array:
    highest, lowest = (jnp.max(v, where=where, initial=-jnp.inf) for v in (values, -values))
    return highest + lowest


def first_failure(first: Array, second: Array) -> Array:
    return jnp.where(first == Status.OK, second, first).astype(jnp.int32)


def first_failure_in(statuses: Array) -> Array:
    return statuses[jnp.argmax(statuses != Status.OK)]
