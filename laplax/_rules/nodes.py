"""What the rules that sum over nodes share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.derivatives import with_derivatives
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.precision import epsilon
from laplax._status import Status

MOST_ROUNDING = 0.25  # in nats


class Terms(NamedTuple):
    """The terms of a sum over nodes."""

    log_terms: Array  # -inf where there is no mass
    values: Array  # (nodes, components) of the statistic, and zero where there is no mass

    def normalised(self) -> tuple[Array, Array]:
        """The log of the sum, and each term's share."""
        top = jax.lax.stop_gradient(jnp.max(self.log_terms))
        terms = jnp.exp(self.log_terms - top)
        return top + jnp.log(jnp.sum(terms)), terms / jnp.sum(terms)

    def moments(self) -> tuple[Array, Array]:
        """The mean of each component, and its standard deviation without derivatives."""
        shares = self.normalised()[1][:, None]
        # Centred, so that a constant comes out exact and a large offset costs no precision.
        origin = jax.lax.stop_gradient(self.values[jnp.argmax(self.log_terms)])
        mean = origin + jnp.sum(shares * (self.values - origin), 0)
        variance = jnp.sum((jnp.sqrt(shares) * (self.values - mean)) ** 2, 0)
        return mean, jnp.sqrt(jax.lax.stop_gradient(variance))


def unless_swamped(status: Array, peak: Peak) -> Array:
    """Nodes cannot be weighed if their log values differ by little more than their rounding."""
    swamped = (status == Status.OK) & (epsilon() * jnp.abs(peak.value) > MOST_ROUNDING)
    return jnp.where(swamped, Status.ROUNDING, status).astype(jnp.int32)


def log_parts(integrand: Integrand, points: Array) -> tuple[Array, Array]:
    """The log density and the log factor at each row of `points`."""
    return map_in_chunks(integrand.parts, integrand.footprint, points)


def statistic_at(statistic: Statistic | None, points: Array) -> Array:
    if statistic is None:
        return jnp.zeros((len(points), 0))
    return map_in_chunks(statistic.__call__, statistic.footprint, points)


def terms_at(
    integrand: Integrand, statistic: Statistic | None, points: Array, log_weights: Any
) -> Terms:
    """The weighted integrand and the statistic at each node, safe to differentiate."""
    inputs = integrand, statistic, points, jnp.asarray(log_weights)
    log_terms, values = _evaluate(*jax.lax.stop_gradient(inputs))
    # Infinity is where a support has saturated, and rounding put the node on a pole.
    log_terms = jnp.where(jnp.isfinite(log_terms), log_terms, -jnp.inf)
    has_mass = jnp.exp(log_terms - jnp.max(log_terms)) > 0
    found = Terms(log_terms, jnp.where(has_mass[:, None], values, 0))
    return with_derivatives(found, _where_it_matters, *inputs, found)


def _evaluate(
    integrand: Integrand, statistic: Statistic | None, points: Array, log_weights: Array
) -> Terms:
    return Terms(sum(log_parts(integrand, points), log_weights), statistic_at(statistic, points))


def _where_it_matters(
    integrand: Integrand, statistic: Statistic | None, points: Array, log_weights: Any, found: Terms
) -> Terms:
    """Far out, a derivative may overflow although the value is negligible."""
    sizes = jnp.column_stack([jnp.ones(len(points)), jnp.abs(found.values)])
    sizes = found.log_terms[:, None] + jnp.log(sizes)
    matters = jnp.any(sizes > jnp.max(sizes, 0) + 3 * np.log(epsilon()), 1)
    safe = jax.lax.stop_gradient(points[jnp.argmax(found.log_terms)])
    again = _evaluate(integrand, statistic, jnp.where(matters[:, None], points, safe), log_weights)
    return Terms(
        jnp.where(matters, again.log_terms, found.log_terms),
        jnp.where(matters[:, None], again.values, found.values),
    )
