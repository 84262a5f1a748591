"""How heavy the tail of some importance weights is."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array


def pareto_k(weights: Array) -> Array:
    """The shape of a generalised Pareto distribution fitted to the largest weights.

    The weights have 1 / k moments. The fit is Zhang and Stephens's average over a grid of
    scales, with the size of the tail and the weak prior of Pareto-smoothed importance sampling.
    """
    count = math.ceil(min(weights.size / 5, 3 * math.sqrt(weights.size)))
    largest = jnp.sort(weights, stable=False)[-count - 1 :]
    excess = (largest[1:] - largest[0]) / largest[-1]
    quartile = jnp.maximum(excess[int(count / 4 + 0.5) - 1], 1e-30)
    points = 30 + int(math.sqrt(count))
    spread = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[-1] + spread / (3 * quartile)

    def shape(rate: Array) -> Array:
        return jnp.mean(jnp.log1p(-rate[..., None] * excess), -1)

    shapes = shape(rates)
    log_likelihoods = count * (jnp.log(-rates / shapes) - shapes - 1)
    likelihoods = jnp.nan_to_num(jnp.exp(log_likelihoods - jnp.nanmax(log_likelihoods)))
    k = (count * shape(jnp.sum(rates * likelihoods) / jnp.sum(likelihoods)) + 5) / (count + 10)
    return jnp.where(excess[-1] > 0, k, -jnp.inf)  # equal weights have no tail
