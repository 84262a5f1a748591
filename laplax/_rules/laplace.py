"""The textbook formula."""

import math

from jax import Array

from laplax._core.derivatives import with_derivatives
from laplax._core.integrand import Integrand, Peak, Statistic, expand
from laplax._core.rule import Integral, Rule
from laplax._pytree import pytree


@pytree
class Laplace(Rule):
    """Replace the integrand by the Gaussian that touches it at its mode.

    `log ∫ exp(logp) ≈ logp(x̂) + (d/2) log 2π - ½ log det H`. Exact for a Gaussian.
    """

    assesses_itself = False

    def lanes(self, size: int) -> int:
        return 1

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        def recompute(integrand: Integrand, mode: Array) -> Array:
            z, value, factor = expand(integrand, mode)
            return log_integral(integrand, z, value, factor.log_det)

        found = log_integral(integrand, peak.z, peak.value, peak.log_det)
        log_value = with_derivatives(found, recompute, integrand, peak.z)
        return Integral(log_value, peak.status_given(found))


def log_integral(integrand: Integrand, z: Array, value: Array, log_det: Array) -> Array:
    return value + integrand.log_factor(z) + log_gaussian_volume(z.size, log_det)


def log_gaussian_volume(size: int, log_det: Array) -> Array:
    return (size * math.log(2 * math.pi) - log_det) / 2
