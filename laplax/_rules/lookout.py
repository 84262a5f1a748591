"""A look far beyond the nodes of a rule in several dimensions, along each coordinate."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import chunked, when_needed
from laplax._core.integrand import Integrand, Peak
from laplax._core.rule import Integral
from laplax._rules.frame import Frame
from laplax._rules.nodes import log_parts
from laplax._status import Status

_RADII = (20, 80, 320, 5e3, 1e5, 2e6)  # in sd


def look_out(integrand: Integrand, peak: Peak, start: Array) -> tuple[Array, Array]:
    """Whether the integral diverges, and roughly how many nats lie too far out for a rule."""
    footprint = 2 * integrand.structure.footprint(peak.z.size, integrand.footprint)
    return chunked(_look, footprint)(*jax.lax.stop_gradient((integrand, peak, start)))


def with_lookout(integral: Integral, integrand: Integrand, peak: Peak, start: Array) -> Integral:
    """In one dimension, `Quadrature` looks for itself."""
    if peak.z.size < 2:
        return integral
    diverges, unseen = look_out(integrand, peak, start)
    status = jnp.where(diverges, jnp.int32(Status.DIVERGENT), integral.status)
    means = integral.means
    if means is not None:
        means = means._replace(error=means.error + jnp.minimum(unseen, 1) * _RADII[0] * means.sd)
    return integral._replace(status=status, error=integral.error + unseen, means=means)


@jax.jit
def _look(integrand: Integrand, peak: Peak, start: Array) -> tuple[Array, Array]:
    assert peak.factor is not None
    size, sds = peak.z.size, jnp.linalg.norm(Frame.of(peak.z, peak.factor).axes, axis=0)
    rays = jnp.concatenate([jnp.diag(sds), -jnp.diag(sds)])
    usable = (peak.status == Status.OK) | (peak.status == Status.NOT_SMOOTH)

    def heights(points: Array) -> Array:
        return log_parts(integrand, points)[0] - peak.value

    # A search that started on a saddle has most likely left a twin of its mode on the other side.
    twin = 2 * start - peak.z
    first = heights(jnp.concatenate([peak.z + _RADII[0] * rays, twin[None]]))
    near, apart = first[:-1], jnp.max(jnp.abs(twin - peak.z) / sds) > 4
    of_twin = jnp.where(apart & (first[-1] < jnp.inf), jnp.exp(first[-1]), 0)

    def further() -> tuple[Array, Array]:
        radii = np.array(_RADII)
        ladder = jnp.vstack([near, jax.lax.map(lambda r: heights(peak.z + r * rays), radii[1:])])
        # NaN and infinity are overflow, and show nothing. The last pair before them decides.
        seen = jnp.cumprod(ladder < jnp.inf, 0) > 0
        last = jnp.maximum(jnp.sum(seen, 0) - 2, 0)[None]
        powers = jnp.diff(ladder, axis=0) / -np.diff(np.log(radii))[:, None]
        power = jnp.where(seen[1], jnp.take_along_axis(powers, last, 0)[0], jnp.inf)
        masses = jnp.where(seen, jnp.exp(ladder) * radii[:, None], 0)
        along_one = (power < 1.001) & (jnp.take_along_axis(masses, last + 1, 0)[0] > 1e-4)
        return jnp.any(along_one) | jnp.all(power < 1.001 * size), jnp.sum(masses) / 4

    slow = jnp.any(near > -25) | jnp.all(near > -min(25 + 3 * size, 150))
    diverges, beyond = when_needed(slow & usable, further, (jnp.array(False), jnp.zeros(())))
    return diverges, jnp.log1p(beyond + of_twin)
