"""Models that nothing was tuned on, in a small and a large size. Each has a scale s near 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm


class Posterior(NamedTuple):
    name: str
    logp: Callable  # of x and s
    x0: Any
    rows: int


class Mixed(NamedTuple):
    name: str
    logp: Callable  # of u, theta and s
    u0: Any
    theta0: Any
    rows: int


def gamma_regression(rows=120, size=4):
    rng = np.random.default_rng(11)
    X = np.c_[np.ones(rows), rng.normal(size=(rows, size - 2))]
    y = rng.gamma(3, np.exp(X.sum(1) / 3) / 3)

    def logp(x, s):
        shape, eta = jnp.exp(x[-1]), X @ x[:-1]
        terms = shape * jnp.sum(np.log(y) - eta - y * jnp.exp(-eta))
        return terms + rows * (shape * x[-1] - jax.lax.lgamma(shape)) - x @ x / (8 * s)

    return Posterior(f"gamma regression, n = {rows}, d = {size}", logp, np.zeros(size), rows)


def hazard_regression(rows=5_000, size=24):
    rng = np.random.default_rng(12)
    X = rng.normal(size=(rows, size))
    event = 1.0 * (rng.exponential(size=rows) < np.exp(X.sum(1) / size))

    def logp(x, s):
        hazard = jnp.exp(X @ x)
        return jnp.sum(event * jnp.log(1 - jnp.exp(-hazard)) - (1 - event) * hazard) - x @ x / (
            8 * s
        )

    return Posterior(f"complementary log-log, n = {rows:,}, d = {size}", logp, np.zeros(size), rows)


def frailties(groups=40):
    rng, group = np.random.default_rng(13), np.arange(6 * groups) % groups
    log_time = np.log(rng.weibull(1.4, group.size)) - rng.normal(0.3, 0.8, groups)[group] / 1.4

    def logp(u, theta, s):
        z = jnp.exp(theta[1]) * log_time + theta[0] + u[group]
        prior = norm.logpdf(u, 0, jnp.exp(theta[2])).sum() - theta @ theta / (2 * s)
        return jnp.sum(theta[1] + z - jnp.exp(z)) + prior

    return Mixed(
        f"Weibull frailties, {groups:,} groups", logp, np.zeros(groups), np.zeros(3), group.size
    )


def binomial_trend(length=4_000):
    rng = np.random.default_rng(14)
    # Bounded, so that a longer series does not also stray further from the start.
    logits = 2 * np.sin(np.cumsum(rng.normal(0, 0.02, length)))
    successes = 1.0 * rng.binomial(12, 1 / (1 + np.exp(-logits)))

    def logp(u, theta, s):
        prior = (
            norm.logpdf(jnp.diff(u), theta[0] / 100, jnp.exp(theta[1]) / 10).sum() - u[0] ** 2 / 8
        )
        return jnp.sum(successes * u - 12 * jax.nn.softplus(u)) + prior - theta @ theta / (2 * s)

    return Mixed(f"binomial trend, {length:,} steps", logp, np.zeros(length), np.zeros(2), length)


def inverse_gaussian(y, s):
    return -1.5 * jnp.log(y) - 2 * (y - s) ** 2 / (s**2 * y)


def log_logistic(y, s):
    return 4 * jnp.log(y) - 2 * jnp.logaddexp(0, 5 * jnp.log(y))


SIZES = {
    "small": (gamma_regression, frailties, [inverse_gaussian, log_logistic], 10),
    "large": (hazard_regression, binomial_trend, [inverse_gaussian, log_logistic] * 3, 50),
}
