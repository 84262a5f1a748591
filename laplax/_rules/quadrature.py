"""Numerical integration in one dimension, centred and scaled by the mode.

A trapezoid rule on a stretched grid settles most integrands. Its Fourier coefficients say
whether it did. The rest (heavy tails, kinks, several modes) go to adaptive panels.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks, when_needed
from laplax._core import adaptive
from laplax._core.derivatives import with_derivatives
from laplax._core.integrand import Integrand, Peak
from laplax._core.precision import by_precision, epsilon
from laplax._core.rule import Integral, Rule
from laplax._pytree import pytree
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

    def integrate(self, integrand: Integrand, peak: Peak) -> Integral:
        fixed = jax.lax.stop_gradient(integrand)
        frame = _frame_at(fixed, peak.z)
        quick, top, settled = _trapezoid(fixed, frame)
        # A kink or a flat top is no obstacle here, but a mode that runs off is.
        hopeless = (peak.status == Status.NON_FINITE_START) | (peak.status == Status.NO_MAXIMUM)
        needs_panels = ~settled & ~hopeless
        search = functools.partial(_by_panels, fixed, frame, top, needs_panels)
        found = when_needed(needs_panels, lambda: search()[0], quick)
        status = jnp.where(_rounding(frame, top) > 0.25, jnp.int32(Status.ROUNDING), found.status)
        failed = (status != Status.OK) & (peak.status != Status.OK)
        status = jnp.where(hopeless | failed, peak.status, status)
        log_value = with_derivatives(
            found.log_value, _recompute, integrand, frame, top, needs_panels
        )
        return Integral(log_value, status, found.noise)


class _Frame(NamedTuple):
    centre: Array
    scale: Array


def _grid() -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule's nodes and weights, in sd from the mode."""
    steps = (np.arange(_NODES) - _NODES // 2) * _SPACING / _STRETCH
    return _STRETCH * np.sinh(steps), _SPACING * np.cosh(steps)


def _probes() -> np.ndarray:
    """The plain sum, and three of the fastest waves, which a resolved integrand lacks."""
    highest = np.pi * np.arange(_NODES)
    lower = highest * (1 - 2 / _NODES)
    return np.stack([np.ones(_NODES), np.cos(highest), np.cos(lower), np.sin(lower)], 1)


def _frame_at(integrand: Integrand, z: Array) -> _Frame:
    """Scaled by the curvature; on a kink by the slope; and on a plateau by nothing."""
    _, gradient, matrix = integrand.structure.evaluate(integrand, z)
    rate = jnp.fmax(jnp.sqrt(jnp.abs(integrand.structure.diagonal(matrix))), jnp.abs(gradient))[0]
    return _Frame(z[0], jnp.where((rate > 0) & jnp.isfinite(rate), 1 / rate, 1))


def _log_values(integrand: Integrand, points: Array) -> tuple[Array, Array]:
    """The log integrand, -inf where it has no mass; and where the factor is negative."""

    def at(point: Array) -> tuple[Array, Array]:
        return integrand(point[None]), integrand.log_factor(point[None])

    log_density, log_factor = map_in_chunks(at, integrand.footprint, points)
    values = log_density + log_factor
    lower, upper = integrand.limits()
    has_mass = (points >= lower) & (points <= upper) & ~jnp.isnan(log_density)
    negative = has_mass & jnp.isnan(log_factor)
    return jnp.where(has_mass & ~negative, values, -jnp.inf), jnp.where(
        negative, log_density, -jnp.inf
    )


def _rounding(frame: _Frame, top: Array) -> Array:
    """The relative noise in the integrand, from rounding its log and rounding the nodes."""
    return epsilon() * (jnp.abs(top) + jnp.abs(frame.centre) / frame.scale)


def _tolerance(frame: _Frame, top: Array) -> Array:
    return by_precision(1e-9, 2e-6) + _rounding(frame, top)


def _trapezoid(integrand: Integrand, frame: _Frame) -> tuple[Integral, Array, Array]:
    """The integral, the highest log value seen, and whether the integral can be trusted."""
    landmarks, (grid, weights) = integrand.landmarks(), _grid()
    points = jnp.concatenate([frame.centre + frame.scale * grid, landmarks])
    log_values, under_negative = _log_values(integrand, points)
    top = jnp.max(log_values)
    values = jnp.exp(log_values - top)
    sums = jnp.matmul(values[:_NODES], _probes() * weights[:, None], precision="highest")
    ends = (values[0] + values[_NODES - 1]) * grid[-1]
    # A landmark that towers over the nodes beside it is a spike that the grid has missed.
    offsets = (landmarks - frame.centre) / frame.scale
    beside = jnp.abs(jnp.sum(offsets[:, None] > grid, 1)[:, None] - 0.5 - np.arange(_NODES)) < 1
    neighbours = jnp.max(jnp.where(beside, values[:_NODES], 0), 1)
    missed = jnp.sum(jnp.where(values[_NODES:] > 2 * neighbours, values[_NODES:], 0))
    error = jnp.max(jnp.abs(sums[1:])) / 30 + ends + missed * grid[-1]
    settled = error < _tolerance(frame, top) * sums[0]
    negative = jnp.max(under_negative) > top + jnp.log(_tolerance(frame, top))
    status = jnp.where(negative, Status.FACTOR_NOT_POSITIVE, Status.OK).astype(jnp.int32)
    log_value = top + jnp.log(sums[0] * frame.scale)
    return Integral(log_value, status, error / sums[0]), top, settled | negative


def _by_panels(
    integrand: Integrand, frame: _Frame, top: Array, needed: Array
) -> tuple[Integral, adaptive.Panels]:
    """Adaptive panels in v, where z = centre + scale sinh(v)."""

    def function(v: Array) -> Array:
        log_values, _ = _log_values(integrand, frame.centre + frame.scale * jnp.sinh(v))
        return (jnp.exp(log_values - top) * jnp.cosh(v))[:, None]

    def to_v(z: Array) -> Array:
        return jnp.arcsinh((z - frame.centre) / frame.scale)

    reach = by_precision(70, 28)
    ends = jnp.clip(to_v(integrand.limits()) * (1 - 8 * epsilon()), -reach, reach)
    breaks = jnp.concatenate([np.array(_BREAKS), jnp.nan_to_num(to_v(integrand.landmarks()))])
    breaks = jnp.sort(jnp.clip(breaks, *ends))
    tolerance = jnp.where(needed, _tolerance(frame, top), jnp.inf)
    panels = adaptive.refine(function, breaks, _SPLITS, tolerance)
    total = jnp.sum(panels.size)

    # What lies beyond the ends, judged by the decay over the last stretch.
    # Towards a bound it is exponential in z, and along the real line a power of z.
    inner = ends - jnp.sign(ends) * 0.15 * jnp.minimum(1, jnp.abs(ends))
    last, before = function(jnp.concatenate([ends, inner])).reshape(2, 2)
    fall, widening = jnp.log(before / last), jnp.cosh(ends) / jnp.cosh(inner)
    in_z = (fall + jnp.log(widening)) * jnp.cosh(ends) / jnp.abs(jnp.sinh(ends) - jnp.sinh(inner))
    decay = jnp.where(jnp.abs(ends) < reach, in_z, fall / jnp.abs(ends - inner))
    beyond = jnp.sum(jnp.where(last > 0, jnp.where(decay > 0, last / decay, jnp.inf), 0)) / total

    error = panels.relative_error()
    allowed = _LARGEST_ERROR + 40 * _tolerance(frame, top)
    status = jnp.select(
        [~jnp.isfinite(total) | (beyond > allowed + by_precision(0, 1e-2)), ~(error < allowed)],
        [Status.DIVERGENT, Status.UNRESOLVED],
        Status.OK,
    )
    log_value = top + jnp.log(total * frame.scale) + jnp.log1p(beyond)
    return Integral(log_value, status.astype(jnp.int32), error + beyond / 8), panels


def _recompute(integrand: Integrand, frame: _Frame, top: Array, needs_panels: Array) -> Array:
    """The same sum with its nodes held fixed, in a form that is safe to differentiate."""
    fixed = jax.lax.stop_gradient(integrand)

    def log_sum(points: Array, weights: Array) -> Array:
        log_terms = _log_values(fixed, points)[0] + jnp.log(weights)
        # Far out, a derivative may overflow although the value is negligible.
        matters = log_terms > jnp.max(log_terms) + 3 * np.log(epsilon())
        points = jnp.where(matters, points, points[jnp.argmax(log_terms)])
        log_terms = _log_values(integrand, points)[0] + jnp.log(weights)
        return jax.nn.logsumexp(log_terms, where=matters)

    def by_panels() -> Array:
        found, panels = _by_panels(fixed, frame, top, needs_panels)
        v, weights = (part.ravel() for part in panels.nodes())
        points = frame.centre + frame.scale * jnp.sinh(v)
        log_value = jax.checkpoint(log_sum)(points, frame.scale * jnp.cosh(v) * weights)
        return log_value + jax.lax.stop_gradient(found.log_value - log_value)

    grid, weights = _grid()
    quick = log_sum(frame.centre + frame.scale * grid, frame.scale * weights)
    return when_needed(needs_panels, by_panels, quick)
