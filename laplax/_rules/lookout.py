"""A look far beyond the nodes of a rule in several dimensions, along each coordinate."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import chunked, when_needed
from laplax._core.integrand import Integrand, Peak
from laplax._core.rule import Integral
from laplax._core.vectors import oblique
from laplax._rules.frame import has_frame
from laplax._rules.laplace import log_gaussian_volume
from laplax._rules.nodes import log_parts
from laplax._status import Status

_RADII = (3, 5, 8, 13, 20, 80, 320, 5e3, 1e5, 2e6)  # in sd
_FIRST = 20


def look_out(integrand: Integrand, peak: Peak, start: Array) -> tuple[Array, Array]:
    """Whether the integral diverges, and the rough log mass too far out for a rule."""
    if integrand.may_stall or not has_frame(integrand.structure, peak.z.size):
        return jnp.array(False), jnp.array(-jnp.inf)
    footprint = 2 * integrand.structure.footprint(peak.z.size, integrand.footprint)
    return chunked(_look, footprint)(*jax.lax.stop_gradient((integrand, peak, start)))


def with_lookout(integral: Integral, integrand: Integrand, peak: Peak, start: Array) -> Integral:
    """In one dimension, or on blocks of one, `Quadrature` looks for itself."""
    if peak.z.size < 2 or (peak.z.size > 3 and integrand.structure.block_size == 1):
        return integral
    diverges, log_unseen = look_out(integrand, peak, start)
    status = jnp.where(diverges, jnp.int32(Status.DIVERGENT), integral.status)
    unseen = jax.nn.softplus(log_unseen - jax.lax.stop_gradient(integral.log_value))
    return integral._replace(status=status).widened(unseen, _FIRST)


def _look(integrand: Integrand, peak: Peak, start: Array) -> tuple[Array, Array]:
    assert peak.factor is not None
    size, sds = peak.z.size, jnp.sqrt(peak.factor.variances())
    # The oblique ray tells a tail that is heavy all round from one that is so only along the axes.
    slant = oblique(size) * np.sqrt(2 / size)
    rays = sds * jnp.vstack([jnp.eye(size), -jnp.eye(size), slant, -slant])
    usable = (peak.status == Status.OK) | (peak.status == Status.NOT_SMOOTH)

    def heights(points: Array) -> Array:
        return log_parts(integrand, points)[0] - peak.value

    # A search that started on a saddle has most likely left a twin of its mode on the other side.
    first = heights(jnp.vstack([peak.z + _FIRST * rays, start, 2 * start - peak.z]))
    near, (saddle, twin) = first[:-2], first[-2:]
    of_twin = jnp.where((twin > saddle + 1) & (saddle < -4) & (twin < jnp.inf), jnp.exp(twin), 0)

    def further() -> tuple[Array, Array]:
        radii = np.array(_RADII)
        ladder = jax.lax.map(lambda radius: heights(peak.z + radius * rays), radii)
        # NaN and infinity are overflow, and show nothing. The last pair before them decides.
        seen = jnp.cumprod(ladder < jnp.inf, 0) > 0
        last = jnp.maximum(jnp.sum(seen, 0) - 2, 0)[None]
        powers = jnp.diff(ladder, axis=0) / -np.diff(np.log(radii))[:, None]
        # Infinity is a pole on a bound, and floating point cannot reach the mass right beside it.
        before_pole = jnp.roll(ladder == jnp.inf, -1, 0).at[-1].set(False)
        counted = seen & ((radii[:, None] >= _FIRST) | before_pole)
        masses = jnp.where(counted, jnp.exp(ladder) * radii[:, None], 0)
        decides = seen[1] & jnp.take_along_axis(counted, last + 1, 0)[0]
        power = jnp.where(decides, jnp.take_along_axis(powers, last, 0)[0], jnp.inf)
        along_one = (power < 1.001) & (jnp.take_along_axis(masses, last + 1, 0)[0] > 1e-4)
        # The mass of a tail that is at least this heavy all round, with a shell for each rung.
        log_shells = size * np.log(radii / np.sqrt(2)) + np.log(2) - math.lgamma(size / 2)
        all_round = jnp.exp(jnp.min(jnp.where(seen, ladder, -jnp.inf), 1) + log_shells)[
            radii > _FIRST
        ]
        diverges = jnp.any(along_one) | jnp.all(power < 1.001 * size)
        return diverges, jnp.sum(masses) / 6 + 2 * jnp.sum(all_round)

    slow = jnp.any(near > -25) | jnp.all(near > -min(25 + 3 * size, 150))
    diverges, beyond = when_needed(slow & usable, further, (jnp.array(False), jnp.zeros(())))
    log_gaussian = peak.value + log_gaussian_volume(size, peak.log_det)
    return diverges, jnp.log(beyond + of_twin) + log_gaussian
