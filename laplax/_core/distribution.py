"""The normalised distribution that a table describes, in its coordinates t and u."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebvander
from numpy.polynomial.legendre import leggauss

from laplax._batching import map_in_chunks
from laplax._core import chebyshev
from laplax._core.roots import find_root
from laplax._core.table import NODES, PANELS, End, Table
from laplax._pytree import pytree
from laplax._supports import Interval

_GAUSS_POINTS = 40


@pytree
class Distribution:
    """Beyond an end of the table, the density of t falls exponentially."""

    table: Table
    support: Interval
    log_mass: Array
    coefficients: Array  # (PANELS, NODES), of the normalised log density of t
    grid_masses: Array  # (PANELS, Gauss nodes)
    end_log_densities: Array

    @property
    def grid(self) -> Array:
        return chebyshev.place(self.table.edges[:-1], self.table.edges[1:], _gauss_nodes())

    @property
    def log_tails(self) -> Array:
        return self.end_log_densities + _log_extents(self.table)

    @property
    def bounds(self) -> Array:
        """Where the density ends, on the natural scale."""
        walls = self.table.end_points(self.support)
        return jnp.where(self.table.ends.state == End.WALL, walls, jnp.stack(self.support.bounds))

    @property
    def centre(self) -> Array:
        """The centre of the table, on the natural scale."""
        return self.natural(jnp.zeros(()))

    def natural(self, u: Array) -> Array:
        return self.support.forward(self.table.to_t(u))[0]

    def coordinate(self, x: Array) -> Array:
        """u for a point inside the support, and the centre for any other."""
        safe = jnp.where(self.support.inside(x), x, self.centre)
        return self.table.to_u(self.support.inverse(safe))

    def _clipped(self, u: Array) -> tuple[Array, Array]:
        """u brought into the table, and how many nats the density falls from there."""
        lower, upper = self.table.span
        # `clip` would halve the derivative at an end.
        inner = jnp.where(u < lower, lower, jnp.where(u > upper, upper, u))
        extents = jnp.exp(_log_extents(self.table))
        extent = jnp.where(u < lower, extents[0], extents[1])
        beyond = jnp.abs(self.table.to_t(u) - self.table.to_t(inner))
        fall = jnp.where(extent > 0, beyond / jnp.where(extent > 0, extent, 1), jnp.inf)
        return inner, jnp.where(u == inner, 0, fall)

    def log_density(self, u: Array) -> Array:
        """Of t."""
        inner, fall = self._clipped(u)
        panel, x = self.table.locate(inner)
        return chebyshev.evaluate(self.coefficients, x, panel) - fall

    def natural_log_density(self, u: Array) -> Array:
        return self.log_density(u) - self.support.forward(self.table.to_t(u))[1]

    def _outside_masses(self) -> Array:
        """The mass below and the mass above each edge, each summed from its own tail."""
        tails, masses = jnp.exp(self.log_tails), self.grid_masses.sum(1)
        below = np.tri(PANELS + 1, PANELS, -1)
        sums = chebyshev.apply(np.concatenate([below, 1 - below]), masses)
        return tails[:, None] + sums.reshape(2, PANELS + 1)

    def tail(self, u: Array, upper: Array) -> Array:
        """The mass above u if `upper`, else below it. For one point."""
        inner, fall = self._clipped(u)
        panel, x = self.table.locate(inner)
        side = jnp.asarray(upper).astype(int)
        lower_edge, upper_edge = self.table.edges[panel], self.table.edges[panel + 1]
        edge = 2.0 * side - 1
        xs = chebyshev.place(x, edge, _gauss_nodes())
        half = (upper_edge - lower_edge) / 2
        stretch = self.table.stretch(lower_edge + half * (1 + xs))
        density = jnp.exp(chebyshev.evaluate(self.coefficients, xs, panel)) * stretch
        part = jnp.sum(_gauss_weights() * density) * half * (1 - edge * x) / 2
        mass = self._outside_masses()[side, panel + side] + part
        # Beyond an end: what is left of this tail, or all but what is left of the other.
        outward = (u > inner) == upper
        other_tail = jnp.exp(self.log_tails[1 - side])
        return jnp.where(outward, mass * jnp.exp(-fall), mass - other_tail * jnp.expm1(-fall))

    def quantile(self, mass: Array, upper: Array) -> Array:
        """The u at which `tail(u, upper)` equals a positive mass. For one point."""
        side = jnp.asarray(upper).astype(int)
        sign = 1.0 - 2 * side
        cumulative = self._outside_masses()[side]
        passed = jnp.sum(sign * cumulative[1:] < sign * mass)
        panel = jnp.minimum(passed, self.table.used - 1)
        lower, upper_edge = self.table.edges[panel], self.table.edges[panel + 1]
        fall = self.log_tails[side] - jnp.log(mass)
        in_tail = fall > 0

        def residual(inputs: Any, u: Array) -> Array:
            distribution, mass, upper, sign = inputs
            return sign * jnp.log(distribution.tail(u, upper) / mass)

        inner_mass = jnp.where(in_tail, (cumulative[panel] + cumulative[panel + 1]) / 2, mass)
        inside = find_root(residual, (self, inner_mass, upper, sign), lower, upper_edge)
        beyond = jnp.where(in_tail, fall, 0) * jnp.exp(_log_extents(self.table)[side])
        outside = self.table.to_u(self.table.to_t(self.table.span[side]) - sign * beyond)
        return jnp.where(in_tail, outside, inside)


def _gauss_nodes() -> np.ndarray:
    return leggauss(_GAUSS_POINTS)[0]


def _gauss_weights() -> np.ndarray:
    return leggauss(_GAUSS_POINTS)[1]


def _log_extents(table: Table) -> Array:
    """An end that was still rising when it closed has failed, and has no tail to add."""
    return -jnp.log(jnp.where(table.ends.decay > 0, table.ends.decay, 1))


def normalise(table: Table, support: Interval, log_values: Array) -> Distribution:
    used = (jnp.arange(PANELS) < jnp.maximum(table.used, 1))[:, None]
    # Centred on each panel, so that rounding in the transform stays small.
    level = jax.lax.stop_gradient(log_values[:, :1])
    coefficients = chebyshev.apply(chebyshev.to_coefficients(NODES), log_values - level, axis=1)
    coefficients += (level - table.top) * (np.arange(NODES) == 0)
    coefficients = jnp.where(used, coefficients, 0)

    lower, upper = table.edges[:-1], table.edges[1:]
    weights = table.stretch(chebyshev.place(lower, upper, _gauss_nodes())) * _gauss_weights()
    densities = jnp.exp(
        chebyshev.apply(chebvander(_gauss_nodes(), NODES - 1), coefficients, axis=1)
    )
    masses = densities * weights * (upper - lower)[:, None] / 2
    ends = table.at_ends(log_values) - table.top
    total = jnp.sum(masses) + jnp.sum(jnp.exp(ends + _log_extents(table)))
    log_total = jnp.log(total)
    coefficients -= log_total * (np.arange(NODES) == 0)
    return Distribution(
        table, support, table.top + log_total, coefficients, masses / total, ends - log_total
    )


def at_each(function: Callable[..., Array], *arrays: Array) -> Array:
    """A function of one point, over arrays of any one shape."""
    flat = map_in_chunks(function, 2 * _GAUSS_POINTS, *(array.ravel() for array in arrays))
    return flat.reshape(arrays[0].shape + flat.shape[1:])
