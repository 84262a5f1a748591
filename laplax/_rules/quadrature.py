"""Numerical integration in one dimension, centred and scaled by the mode.

A trapezoid rule on a stretched grid settles most integrands. Its Fourier coefficients say
whether it did. The rest (heavy tails, kinks, several modes) go to adaptive panels.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import when_needed
from laplax._core import adaptive
from laplax._core.derivatives import with_derivatives
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.precision import by_precision, epsilon
from laplax._core.rule import Integral, Means, Rule
from laplax._pytree import pytree
from laplax._rules.nodes import log_parts, statistic_at, terms_at
from laplax._status import Status

_NODES, _SPACING, _STRETCH = 96, 0.2, 3.0  # reaches 35 sd
_BREAKS = (-np.inf, -12, -5, -2.5, -1.3, 0, 1.3, 2.5, 5, 12, np.inf)  # in asinh(sd)
_SPLITS = 116
_LARGEST_ERROR = 1e-3  # as estimated; beyond it the integral is a failure


@pytree
class Quadrature(Rule):
    """Integrate numerically, in one dimension, to about 1e-8 in float64.

    Copes with skew, heavy tails, kinks, flat tops, and the edge of an undeclared domain: where
    `logp` is NaN or -inf there is no mass. It can miss a narrow mode far from the one found.
    """

    def check(self, size: int) -> None:
        if size > 1:
            raise ValueError(
                f"rule=Quadrature() integrates over one dimension, but this integral has {size}. "
                "Leave rule out, or use Laplace()."
            )

    def lanes(self, size: int) -> int:
        return 1024  # with the panels and their bookkeeping

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        line = _line_through(*jax.lax.stop_gradient((integrand, statistic)), peak.z)
        line, quick, settled = _trapezoid(line)
        # A kink or a flat top is no obstacle here, but a mode that runs off is.
        hopeless = (peak.status == Status.NON_FINITE_START) | (peak.status == Status.NO_MAXIMUM)
        needs_panels = ~settled & ~hopeless
        sums = when_needed(needs_panels, lambda: _by_panels(line, needs_panels)[0], quick)
        status = jnp.where(line.rounding > 0.25, jnp.int32(Status.ROUNDING), sums.status)
        failed = (status != Status.OK) & (peak.status != Status.OK)
        status = jnp.where(hopeless | failed, peak.status, status)

        mass = sums.total[0]
        found = line.top + jnp.log(mass * line.scale), sums.total[1:] / mass
        log_value, mean = with_derivatives(
            found, _recompute, integrand, statistic, line, needs_panels, found
        )
        error = sums.error[0] / mass
        errors = sums.error[1:] / mass + error * jnp.abs(found[1])
        means = None if statistic is None else Means(mean, errors, sums.size[1:] / mass)
        return Integral(log_value, status, error, error, means=means)


class _Line(NamedTuple):
    """An integrand and a statistic, with no derivatives, and where their nodes go."""

    integrand: Integrand
    statistic: Statistic | None
    centre: Array
    scale: Array
    top: Array  # the highest log value that the trapezoid rule saw

    @property
    def rounding(self) -> Array:
        """The relative noise in the integrand, from rounding its log and rounding the nodes."""
        return epsilon() * (jnp.abs(self.top) + jnp.abs(self.centre) / self.scale)

    @property
    def tolerance(self) -> Array:
        return by_precision(1e-9, 2e-6) + self.rounding + self.integrand.noise

    def log_values(self, points: Array) -> tuple[Array, Array]:
        """The log integrand, -inf where it has no mass; and where the factor is negative."""
        log_density, log_factor = log_parts(self.integrand, points[:, None])
        lower, upper = self.integrand.limits()
        has_mass = (points >= lower) & (points <= upper) & ~jnp.isnan(log_density)
        negative = has_mass & jnp.isnan(log_factor)
        values = jnp.where(has_mass & ~negative, log_density + log_factor, -jnp.inf)
        return values, jnp.where(negative, log_density, -jnp.inf)

    def components(self, points: Array, density: Array) -> Array:
        """Columns: the density, and its product with each component of the statistic."""
        density = density[:, None]
        if self.statistic is None:
            return density
        products = density * statistic_at(self.statistic, points[:, None])
        return jnp.concatenate([density, jnp.where(density > 0, products, 0)], 1)


class _Sums(NamedTuple):
    """For each component, in units of `scale * exp(top)`."""

    total: Array
    size: Array  # of the absolute value
    error: Array
    status: Array


def _grid() -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule's nodes and weights, in sd from the mode."""
    steps = (np.arange(_NODES) - _NODES // 2) * _SPACING / _STRETCH
    return _STRETCH * np.sinh(steps), _SPACING * np.cosh(steps)


def _probes() -> np.ndarray:
    """The plain sum, and three of the fastest waves, which a resolved integrand lacks."""
    highest = np.pi * np.arange(_NODES)
    lower = highest * (1 - 2 / _NODES)
    return np.stack([np.ones(_NODES), np.cos(highest), np.cos(lower), np.sin(lower)], 1)


def _line_through(integrand: Integrand, statistic: Statistic | None, z: Array) -> _Line:
    """Scaled by the curvature; on a kink by the slope; and on a plateau by nothing."""
    value, gradient, matrix = integrand.structure.evaluate(integrand, z)
    rate = jnp.fmax(jnp.sqrt(jnp.abs(integrand.structure.diagonal(matrix))), jnp.abs(gradient))[0]
    scale = jnp.where((rate > 0) & jnp.isfinite(rate), 1 / rate, 1)
    return _Line(integrand, statistic, z[0], scale, value)


def _trapezoid(line: _Line) -> tuple[_Line, _Sums, Array]:
    """The line with its top, the sums, and whether they can be trusted."""
    landmarks, (grid, weights) = line.integrand.landmarks(), _grid()
    points = jnp.concatenate([line.centre + line.scale * grid, landmarks])
    log_values, under_negative = line.log_values(points)
    line = line._replace(top=jnp.max(log_values))
    density = jnp.exp(log_values - line.top)
    values = line.components(points[:_NODES], density[:_NODES])
    sums = jnp.matmul(values.T, _probes() * weights[:, None], precision="highest")
    size = sums[:, 0] if line.statistic is None else weights @ jnp.abs(values)
    ends = (jnp.abs(values[0]) + jnp.abs(values[-1])) * grid[-1]
    # A landmark that towers over the nodes beside it is a spike that the grid has missed.
    offsets = (landmarks - line.centre) / line.scale
    beside = jnp.abs(jnp.sum(offsets[:, None] > grid, 1)[:, None] - 0.5 - np.arange(_NODES)) < 1
    neighbours = jnp.max(jnp.where(beside, density[:_NODES], 0), 1)
    missed = jnp.sum(jnp.where(density[_NODES:] > 2 * neighbours, density[_NODES:], 0))
    error = jnp.max(jnp.abs(sums[:, 1:]), 1) / 30 + ends + missed * grid[-1]
    settled = jnp.all(error < line.tolerance * size)
    negative = jnp.max(under_negative) > line.top + jnp.log(line.tolerance)
    status = jnp.where(negative, Status.FACTOR_NOT_POSITIVE, Status.OK).astype(jnp.int32)
    return line, _Sums(sums[:, 0], size, error, status), settled | negative


def _by_panels(line: _Line, needed: Array) -> tuple[_Sums, adaptive.Panels]:
    """Adaptive panels in v, where z = centre + scale sinh(v)."""

    def function(v: Array) -> Array:
        points = line.centre + line.scale * jnp.sinh(v)
        return line.components(points, jnp.exp(line.log_values(points)[0] - line.top) * jnp.cosh(v))

    def to_v(z: Array) -> Array:
        return jnp.arcsinh((z - line.centre) / line.scale)

    reach, integrand = by_precision(70, 28), line.integrand
    ends = jnp.clip(to_v(integrand.limits()) * (1 - 8 * epsilon()), -reach, reach)
    breaks = jnp.concatenate([np.array(_BREAKS), jnp.nan_to_num(to_v(integrand.landmarks()))])
    breaks = jnp.sort(jnp.clip(breaks, *ends))
    splits = _SPLITS if line.statistic is None else 4 * _SPLITS
    panels = adaptive.refine(function, breaks, splits, jnp.where(needed, line.tolerance, jnp.inf))
    size = jnp.sum(panels.size, 0)

    # What lies beyond the ends, judged by the decay over the last stretch.
    # Towards a bound it is exponential in z, and along the real line a power of z.
    inner = ends - jnp.sign(ends) * 0.15 * jnp.minimum(1, jnp.abs(ends))
    last, before = function(jnp.concatenate([ends, inner])).reshape(2, 2, -1)
    ends, inner = ends[:, None], inner[:, None]
    fall, widening = jnp.log(jnp.abs(before / last)), jnp.cosh(ends) / jnp.cosh(inner)
    in_z = (fall + jnp.log(widening)) * jnp.cosh(ends) / jnp.abs(jnp.sinh(ends) - jnp.sinh(inner))
    decay = jnp.where(jnp.abs(ends) < reach, in_z, fall / jnp.abs(ends - inner))
    beyond = jnp.where(last != 0, last / jnp.maximum(decay, 0), 0)
    outside = jnp.sum(jnp.abs(beyond), 0)

    allowed = _LARGEST_ERROR + 40 * line.tolerance
    converges = jnp.isfinite(size) & (outside <= (allowed + by_precision(0, 1e-2)) * size)
    status = jnp.select(
        [~jnp.all(converges), ~(panels.relative_error() < allowed)],
        [Status.DIVERGENT, Status.UNRESOLVED],
        Status.OK,
    )
    total, error = panels.total.sum(0) + beyond.sum(0), panels.error.sum(0) + outside / 8
    return _Sums(total, size, error, status.astype(jnp.int32)), panels


def _recompute(
    integrand: Integrand,
    statistic: Statistic | None,
    line: _Line,
    needs_panels: Array,
    found: tuple[Array, Array],
) -> tuple[Array, Array]:
    """The same sums with their nodes held fixed."""

    def over(offsets: Array, weights: Array) -> tuple[Array, Array]:
        points = line.centre + line.scale * offsets
        lower, upper = line.integrand.limits()
        log_weights = jnp.log(weights * line.scale * (points >= lower) * (points <= upper))
        terms = terms_at(integrand, statistic, points[:, None], log_weights)
        return terms.normalised()[0], terms.moments()[0]

    def by_panels() -> tuple[Array, Array]:
        v, weights = (part.ravel() for part in _by_panels(line, needs_panels)[1].nodes())
        again = jax.checkpoint(over)(jnp.sinh(v), jnp.cosh(v) * weights)
        # What was found includes the tails beyond the ends.
        return jax.tree.map(lambda new, old: new + jax.lax.stop_gradient(old - new), again, found)

    return when_needed(needs_panels, by_panels, over(*map(jnp.asarray, _grid())))
