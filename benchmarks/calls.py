"""Each function through each way of calling it, on models that the solver was not tuned on."""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from problems import gamma, lognormal
from timing import header, ms, race, row

import laplax as lx

BATCH = 100


def _negative_binomial(n, d):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d - 1)) / np.sqrt(d)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(X.sum(1)))) * 1.0

    def logp(x, prior_sd):
        k, eta = x["k"], X @ x["beta"]
        terms = jax.lax.lgamma(y + k) + y * eta - (y + k) * jnp.log(k + jnp.exp(eta))
        prior = -0.5 * jnp.sum((x["beta"] / prior_sd) ** 2) - k / 10
        return jnp.sum(terms) + n * (k * jnp.log(k) - jax.lax.lgamma(k)) + prior

    return logp, {"k": 1.0, "beta": np.zeros(d - 1)}, {"k": lx.positive}


def with_latents():
    """Negative binomial counts, with an intercept for each of 500 groups."""
    rng, group = np.random.default_rng(0), np.arange(3_000) % 500
    y = rng.negative_binomial(3, 3 / (3 + np.exp(rng.normal(1, 0.6, 500)[group]))) * 1.0

    def logp(u, theta, k):
        eta = theta[0] + u[group]
        prior = jax.scipy.stats.norm.logpdf(u, 0, jnp.exp(theta[1])).sum() - theta @ theta / 50
        return jnp.sum(y * eta - (y + 3 * k) * jnp.logaddexp(eta, jnp.log(3 * k))) + prior

    u0, theta0 = np.zeros(500), np.zeros(2)
    for label, rule in ("", None), (" by `Laplace()`", lx.Laplace()):
        marginal = lx.marginalize(logp, u0, rule=rule)
        yield f"`marginalize`{label}", functools.partial(marginal, theta0)
        yield (
            f"`fit`{label}",
            lambda k, rule=rule: lx.fit(logp, u0, theta0, args=(k,), rule=rule).theta[1],
        )
    options = {"rule": lx.Laplace()}
    yield (
        "`nested` by `Laplace()`",
        lambda k: lx.nested(logp, u0, theta0, args=(k,), **options).log_evidence,
    )


def _works():
    """Each is a function of one number near 1."""

    def evidence(logp, x0, support, s):
        return lx.laplace(logp, x0, args=(s,), support=support).log_integral

    def quantile(logp, x0, support, s):
        return lx.marginal(logp, x0, of="k", args=(s,), support=support).ppf(0.975)

    for n, d in [(200, 4), (5_000, 25)]:
        model = _negative_binomial(n, d)
        yield f"`laplace`, n = {n:,}, d = {d}", functools.partial(evidence, *model)
        yield f"`marginal` and `ppf`, n = {n:,}, d = {d}", functools.partial(quantile, *model)
    yield "`integrate`, d = 1", lambda s: lx.integrate(gamma(3, s), 1.0, support=lx.positive).value
    yield (
        "`convolve` and `ppf`",
        lambda s: lx.convolve(lognormal(0, s), gamma(2, 1), support=lx.positive).ppf(0.995),
    )


def run(works=_works):
    columns = "first call", "eager", "`jit`", "`jit` of `grad`", f"`vmap` of {BATCH}, each"
    header("Ways of calling, with the default rules", "work", *columns)
    for name, work in works():
        start = time.perf_counter()
        jax.block_until_ready(work(1.0))
        first = time.perf_counter() - start
        _, seconds = race(
            {
                "eager": functools.partial(work, 1.0),
                "jit": functools.partial(jax.jit(work), 1.0),
                "grad": functools.partial(jax.jit(jax.grad(work)), 1.0),
                "vmap": functools.partial(jax.jit(jax.vmap(work)), np.linspace(0.8, 1.2, BATCH)),
            },
            rounds=2,
        )
        seconds["vmap"] /= BATCH
        row(name, f"{first:.1f} s", *map(ms, seconds.values()))
