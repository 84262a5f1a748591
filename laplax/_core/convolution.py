"""The slices of a sum of two independent variables: every way to split a total between them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core.curve import Anchor, Slices
from laplax._core.integrand import Integrand
from laplax._core.program import Program
from laplax._core.summands import Summand
from laplax._hessians.base import Structure
from laplax._logistic import split_unit
from laplax._pytree import pytree
from laplax._supports import Interval, unit_limits


def _highest(integrand: Integrand, candidates: Array) -> Array:
    values = jax.vmap(lambda z: integrand(z[None]))(candidates)
    best = jnp.argmax(jnp.where(jnp.isfinite(values), values, -jnp.inf))
    return candidates[best, None]


def _tighter(choose: Any, own: Any, total: Array, opposite: Any) -> Any:
    """One summand's bound, given its own and the opposite bound of the other summand."""
    bounds = ([] if own is None else [own]) + ([] if opposite is None else [total - opposite])
    return functools.reduce(choose, bounds) if bounds else None


def _share(own: Interval, other: Interval, total: Array) -> Interval:
    return Interval(
        _tighter(jnp.maximum, own.lower, total, other.upper),
        _tighter(jnp.minimum, own.upper, total, other.lower),
    )


@pytree
class Split(Integrand):
    """f(y) g(total - y), in the unconstrained coordinate of the y that both supports allow."""

    first: Summand
    second: Summand
    hessian: Structure
    total: Array

    @property
    def _shares(self) -> tuple[Interval, Interval]:
        first, second = self.first.support, self.second.support
        return _share(first, second, self.total), _share(second, first, self.total)

    def __call__(self, z: Array) -> Array:
        # Each part is measured from its own bound: `total - y` would cancel near one.
        first, second = self._shares
        if first.lower is not None and first.upper is not None:
            width = first.upper - first.lower
            below, above, log_slope = split_unit(z[0])
            y, rest = first.lower + width * below, second.lower + width * above
            log_slope += jnp.log(width)
        else:
            y, log_slope = first.forward(z[0])
            unbounded = first.lower is None and first.upper is None
            rest = self.total - y if unbounded else second.forward(-z[0])[0]
        return self.first.logp(y) + self.second.logp(rest) + log_slope

    def limits(self) -> Array:
        share, first, second = self._shares[0], self.first.support, self.second.support

        def binding(end: Any, own: Any, opposite: Any) -> Any:
            if own is None or opposite is None:
                return opposite if own is None else own
            return jnp.where(end == own, own, opposite)

        lower = binding(share.lower, first.lower, second.upper)
        upper = binding(share.upper, first.upper, second.lower)
        if lower is None or upper is None:
            return Interval(lower, upper).limits()
        return unit_limits(lower, upper, share.upper - share.lower)

    def _at_modes(self) -> Array:
        """In a heavy tail, one summand stays at its mode while the other makes up the total."""
        first, second = self._shares
        rest = self.second.mode
        unbounded = first.lower is None and first.upper is None
        by_second = self.total - rest if unbounded else -second.inverse(rest)
        return jnp.stack([first.inverse(self.first.mode), by_second])

    def landmarks(self) -> Array:
        """Each summand at its mode, and the inner corners of a partial sum."""
        corners = self.first.corners if self.first.corners.size > 2 else jnp.zeros(0)
        return jnp.concatenate([self._at_modes(), self._shares[0].inverse(corners)])

    def candidates(self) -> Array:
        """Starts: the landmarks, the split that two normals would make, and an even one."""
        first, second = self.first, self.second
        excess = self.total - first.mode - second.mode
        as_normals = first.mode + excess / (1 + (second.sd / first.sd) ** 2)
        splits = self._shares[0].inverse(jnp.stack([as_normals, self.total / 2]))
        return jnp.concatenate([splits, self._at_modes()])

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.first.programs + self.second.programs

    @property
    def footprint(self) -> int:
        return max(self.first.footprint, self.second.footprint)

    @property
    def noise(self) -> float:
        return self.first.noise + self.second.noise

    @property
    def structure(self) -> Structure:
        return self.hessian


@pytree
class SumSlices(Slices):
    first: Summand
    second: Summand
    hessian: Structure

    follows_path = False  # the highest mode may jump from one summand to the other

    @property
    def support(self) -> Interval:
        def add(a: Any, b: Any) -> Any:
            return None if a is None or b is None else a + b

        first, second = self.first.support, self.second.support
        return Interval(add(first.lower, second.lower), add(first.upper, second.upper))

    def integrand(self, point: Array) -> Split:
        return Split(self.first, self.second, self.hessian, point)

    def start(self, point: Array, hint: Array) -> Array:
        split = self.integrand(point)
        return _highest(split, jnp.concatenate([hint, split.candidates()]))

    def kinks(self) -> Array:
        return (self.first.corners[:, None] + self.second.corners).ravel()

    def anchor(self) -> Anchor:
        centre = self.support.inverse(self.first.mode + self.second.mode)
        sd = jnp.hypot(self.first.sd, self.second.sd) / jnp.exp(self.support.forward(centre)[1])
        return jax.lax.stop_gradient(Anchor(centre, sd, jnp.zeros(1), jnp.zeros(1)))
