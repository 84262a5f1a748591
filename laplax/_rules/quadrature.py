"""Numerical integration in one dimension, centred and scaled by the mode.

A trapezoid rule settles most integrands. The rest (kinks, very heavy tails, distant modes) go to
adaptive panels.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import when_needed
from laplax._core import adaptive
from laplax._core.chebyshev import outward
from laplax._core.derivatives import with_derivatives
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.precision import by_precision, epsilon
from laplax._core.rule import Integral, Means, Rule
from laplax._pytree import pytree
from laplax._rules import trapezoid
from laplax._rules.line import Sums, line_through
from laplax._rules.nodes import MOST_ROUNDING, terms_at
from laplax._status import Status

_BREAKS = (-np.inf, -12, -5, -2.5, -1.3, 0, 1.3, 2.5, 5, 12, np.inf)  # in asinh(sd)
_SPLITS = 116
_LARGEST_ERROR = 1e-3  # as estimated; beyond it the integral is a failure


@pytree
class Quadrature(Rule):
    """Integrate numerically, in one dimension, to about 1e-8 in float64.

    Copes with skew, heavy tails, kinks, flat tops, and the edge of an undeclared domain: where
    `logp` is NaN or -inf there is no mass. It can miss a narrow mode far from the one found.
    """

    needs_exact_mode = False

    def check(self, size: int) -> None:
        if size > 1:
            raise ValueError(
                f"rule=Quadrature() integrates over one dimension, but this integral has {size}. "
                "Leave rule out, or use Laplace()."
            )

    def lanes(self, size: int) -> int:
        return 1024  # with the panels and their bookkeeping

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        line = line_through(*jax.lax.stop_gradient((integrand, statistic)), peak.z)
        # A kink or a flat top is no obstacle here, but a mode that runs off is.
        hopeless = (peak.status == Status.NON_FINITE_START) | (peak.status == Status.NO_MAXIMUM)
        quick = trapezoid.integrate(line, ~hopeless)
        line, needs_panels = quick.line, ~quick.settled & ~hopeless
        sums = when_needed(needs_panels, lambda: _by_panels(quick, needs_panels)[0], quick.sums)
        status = jnp.where(line.rounding > MOST_ROUNDING, jnp.int32(Status.ROUNDING), sums.status)
        failed = (status != Status.OK) & (peak.status != Status.OK)
        status = jnp.where(hopeless | failed, peak.status, status)

        mass = sums.total[0]
        found = line.top + jnp.log(mass * line.scale), sums.total[1:] / mass
        log_value, mean = with_derivatives(
            found, _recompute, integrand, statistic, quick, needs_panels, found
        )
        error = sums.error[0] / mass
        errors = sums.error[1:] / mass + error * jnp.abs(found[1])
        means = None if statistic is None else Means(mean, errors, sums.size[1:] / mass)
        return Integral(log_value, status, 8 * error, error, means=means)


def _by_panels(quick: trapezoid.Trapezoid, needed: Array) -> tuple[Sums, adaptive.Panels]:
    """Adaptive panels in v, where z = centre + scale sinh(v)."""
    line = quick.line

    def function(v: Array) -> Array:
        points = line.centre + line.scale * jnp.sinh(v)
        return line.components(points, jnp.exp(line.log_values(points)[0] - line.top) * jnp.cosh(v))

    def to_v(z: Array) -> Array:
        return jnp.arcsinh((z - line.centre) / line.scale)

    reach, integrand = by_precision(70, 28), line.integrand
    ends = jnp.clip(to_v(integrand.limits()) * (1 - 8 * epsilon()), -reach, reach)
    if integrand.may_stall:
        ends = jnp.clip(ends, *jnp.arcsinh(outward() * quick.grid.reach))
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
    return Sums(total, size, error, status.astype(jnp.int32)), panels


def _recompute(
    integrand: Integrand,
    statistic: Statistic | None,
    quick: trapezoid.Trapezoid,
    needs_panels: Array,
    found: tuple[Array, Array],
) -> tuple[Array, Array]:
    """The same sums with their nodes held fixed."""
    line, fixed_mean = quick.line, jax.lax.stop_gradient(found[1])

    def over(offsets: Array, weights: Array) -> Array:
        points = line.centre + line.scale * offsets
        lower, upper = line.integrand.limits()
        log_weights = jnp.log(weights * (points >= lower) * (points <= upper)) - line.top
        log_terms, values = terms_at(integrand, statistic, points[:, None], log_weights)
        return jnp.exp(log_terms) @ jnp.column_stack([jnp.ones_like(points), values - fixed_mean])

    def by_panels() -> Array:
        v, weights = (part.ravel() for part in _by_panels(quick, needs_panels)[1].nodes())
        return jax.checkpoint(over)(jnp.sinh(v), jnp.cosh(v) * weights)

    def of_pass(index: Array) -> Array:
        used = (index < quick.passes) & ~needs_panels
        return when_needed(
            used, lambda: over(*quick.grid.nodes(index)), jnp.zeros_like(quick.sums.total)
        )

    passes = jax.lax.map(jax.checkpoint(of_pass, prevent_cse=False), jnp.arange(trapezoid.PASSES))
    sums = when_needed(needs_panels, by_panels, jnp.sum(passes, 0))
    again = jnp.log(sums[0]), sums[1:] / sums[0]
    # What was found includes the tails beyond the ends.
    return jax.tree.map(lambda new, old: new + jax.lax.stop_gradient(old - new), again, found)
