"""`Corrected` for a large structured Hessian, from products alone: no dense matrix is formed."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.delta import mean_shift
from laplax._core.integrand import Integrand, Peak, Statistic, expansion_at
from laplax._core.rule import Integral, Means
from laplax._core.vectors import scattered
from laplax._hessians.base import Factor
from laplax._hessians.products import products
from laplax._pytree import pytree
from laplax._rules.bending import second_order_term
from laplax._rules.corrected import Corrected, Probe, assessed, reach_for, spread_errors
from laplax._rules.laplace import log_integral

_PROBES_PER_PAIR, _DRAWS = 8, 512


@pytree
class Probed(Corrected):
    def __repr__(self) -> str:
        return super().__repr__().replace("Probed", "Corrected", 1)

    def lanes(self, size: int) -> int:
        return 4 * _PROBES_PER_PAIR * self.pairs

    def screen(self, integrand: Integrand, peak: Peak) -> Integral:
        return self.estimate(integrand, peak, None)

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        z, value, factor = expansion_at(integrand, peak)
        shift, shift_squared = mean_shift(integrand, z, factor)
        reach = reach_for(shift_squared, z.size)

        def length(force: Array) -> Array:
            return force @ factor.solve(force)

        def probe(index: Array) -> tuple[Probe, Array]:
            direction, test = (_draw(factor, z.size, 2 * index + k) for k in range(2))

            def changes(vector: Array) -> Array:
                def at(side: Array) -> Array:
                    return products(integrand, z + side * reach * direction, vector[None])[2][0]

                after, before, centre = jax.vmap(at)(jnp.array([1.0, -1.0, 0.0]))
                return (
                    jnp.stack([after - before, (after + before - 2 * centre) / reach]) / 2 / reach
                )

            (odd, even), (odd_shift, even_shift) = jax.vmap(changes)(jnp.stack([test, shift]))
            twice = changes(factor.solve(odd))[0]
            cubic, even_squared, odd_fourth, with_shift = jax.vmap(length)(
                jnp.stack([odd, even, twice, odd_shift])
            )
            found = Probe(
                -2 * test @ even,
                cubic,
                even_squared,
                odd_fourth,
                jnp.abs(shift @ even_shift) + with_shift,
            )
            return found, jax.vmap(integrand.log_factor)(z + shift + jnp.stack([test, -test]))

        count = _PROBES_PER_PAIR * self.pairs
        footprint = 6 * integrand.structure.footprint(z.size, integrand.footprint)
        each, log_factors = map_in_chunks(probe, footprint, jnp.arange(count))
        log_value = log_integral(integrand, z, value, factor.log_det) - integrand.log_factor(z)
        log_value += jax.nn.logsumexp(log_factors) - math.log(2 * count)
        log_value += second_order_term(shift_squared, each.quartic.mean(), each.cubic.mean())
        integral, mean = assessed(log_value, each, 1 / (count - 1), peak)
        if statistic is None:
            return integral
        errors = spread_errors(mean, jax.lax.stop_gradient(shift_squared), z.size)
        return integral._replace(means=sampled_means(statistic, z + shift, factor, *errors))


def _draw(factor: Factor, size: int, index: Any) -> Array:
    """Random signs give a trace with less noise than normal draws do, and a diagonal with none."""
    return factor.colour(jnp.sign(scattered(size, index)))


def sampled_means(
    statistic: Statistic, centre: Array, factor: Factor, skew: Array, variance_error: Array
) -> Means:
    """Over a Gaussian at the mean, by opposite pairs of draws, which are exact for a linear g."""
    middle = statistic(centre)

    @jax.checkpoint
    def add(totals: Array, key: Array) -> tuple[Array, None]:
        offset = factor.colour(jax.random.normal(key, centre.shape))
        after, before = jax.vmap(statistic.__call__)(centre + jnp.stack([offset, -offset])) - middle
        odd, even = (after - before) / 2, (after + before) / 2
        return totals + jnp.stack([even, even**2, odd**2]) / _DRAWS, None

    keys = jax.random.split(jax.random.key(0), _DRAWS)
    totals = jax.lax.scan(add, jnp.zeros((3, middle.size)), keys)[0]
    even_sd, odd_sd = jnp.sqrt(jax.lax.stop_gradient(totals[1:]))
    error = even_sd / math.sqrt(_DRAWS) + variance_error * (odd_sd * skew / 4 + even_sd / 2)
    return Means(middle + totals[0], error, jnp.hypot(odd_sd, even_sd))
