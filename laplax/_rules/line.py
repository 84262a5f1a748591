"""An integrand of one coordinate, as the parts of `Quadrature` see it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from laplax._core.integrand import Integrand, Statistic
from laplax._core.precision import by_precision, epsilon
from laplax._rules.nodes import log_parts, statistic_at


class Line(NamedTuple):
    """An integrand and a statistic, with no derivatives, and where their nodes go."""

    integrand: Integrand
    statistic: Statistic | None
    centre: Array
    scale: Array
    top: Array  # the highest log value seen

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


class Sums(NamedTuple):
    """For each component, in units of `scale * exp(top)`."""

    total: Array
    size: Array  # of the absolute value
    error: Array
    status: Array


def line_through(integrand: Integrand, statistic: Statistic | None, z: Array) -> Line:
    """Scaled by the curvature; on a kink by the slope; and on a plateau by nothing."""
    value, gradient, matrix = integrand.structure.evaluate(integrand, z)
    rate = jnp.fmax(jnp.sqrt(jnp.abs(integrand.structure.diagonal(matrix))), jnp.abs(gradient))[0]
    scale = jnp.where((rate > 0) & jnp.isfinite(rate), 1 / rate, 1)
    return Line(integrand, statistic, z[0], scale, value + integrand.log_factor(z))
