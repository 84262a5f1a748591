"""Eight models in NumPyro's ordinary style, each beside the same density written by hand.

Each function takes a size and gives a `Twin`. The tests check that the two agree.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jax.scipy.stats import expon, norm
from numpyro.contrib.control_flow import scan

import laplax as lx


class Twin(NamedTuple):
    model: Callable
    data: tuple
    logp: Callable  # of a dict with the same names
    support: dict[str, Any]
    of: Any = None  # a number whose marginal is wanted; or else,
    latent: tuple[str, ...] = ()  # the sites that a fit integrates out


def half_normal(x, sd):
    return jnp.log(2.0) + norm.logpdf(x, 0, sd)


def logistic_regression(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 8))
    y = rng.binomial(1, 1 / (1 + np.exp(-X @ np.linspace(-0.7, 0.7, 8))))

    def model(X, y):
        beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([X.shape[1]]).to_event(1))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)

    def logp(x):
        eta = X @ x["beta"]
        return jnp.sum(y * eta - jnp.logaddexp(0, eta)) + norm.logpdf(x["beta"], 0, 2.5).sum()

    return Twin(model, (X, y), logp, {}, of=("beta", 0))


def robust_regression(n):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, 4))
    y = X.sum(1) + 0.5 * rng.standard_t(4, n)

    def model(X, y):
        with numpyro.plate("columns", X.shape[1]):
            beta = numpyro.sample("beta", dist.Normal(0, 5))
        sd = numpyro.sample("sd", dist.HalfNormal(2))
        df = numpyro.sample("df", dist.Gamma(2, 0.1))
        mean = numpyro.deterministic("mean", X @ beta)
        numpyro.sample("y", dist.StudentT(df, mean, sd), obs=y)

    def logp(x):
        prior = norm.logpdf(x["beta"], 0, 5).sum() + half_normal(x["sd"], 2)
        prior += jax.scipy.stats.gamma.logpdf(x["df"], 2, scale=10)
        return jax.scipy.stats.t.logpdf(y, x["df"], X @ x["beta"], x["sd"]).sum() + prior

    return Twin(model, (X, y), logp, {"sd": lx.positive, "df": lx.positive}, of="sd")


def censored_survival(n):
    rng = np.random.default_rng(2)
    X = np.c_[np.ones(n), rng.normal(size=(n, 3))]
    times = np.exp(X.sum(1) / 3) * rng.weibull(1.5, n)
    died, times = times < 2, np.minimum(times, 2)

    def model(X, times, died):
        beta = numpyro.sample("beta", dist.Normal(jnp.zeros(4), 5))
        shape = numpyro.sample("shape", dist.Exponential(0.5))
        scale = jnp.exp(X @ beta)
        numpyro.sample("deaths", dist.Weibull(scale[died], shape), obs=times[died])
        numpyro.factor("censored", -((times[~died] / scale[~died]) ** shape))

    def logp(x):
        eta, shape, log_times = X @ x["beta"], x["shape"], np.log(times)
        prior = norm.logpdf(x["beta"], 0, 5).sum() + expon.logpdf(shape, scale=2)
        dead, alive = (shape * (log_times[rows] - eta[rows]) for rows in (died, ~died))
        deaths = jnp.sum(jnp.log(shape) + dead - log_times[died] - jnp.exp(dead))
        return deaths - jnp.exp(alive).sum() + prior

    return Twin(model, (X, times, died), logp, {"shape": lx.positive}, of="shape")


def ordinal_regression(n):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(n, 3))
    y = np.searchsorted([-1, 0.2, 1.5], X.sum(1) / 2 + rng.logistic(size=n))

    def model(X, y):
        beta = numpyro.sample("beta", dist.Normal(0, 2).expand([3]))
        cuts = numpyro.sample(
            "cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (3,))
        )
        numpyro.sample("y", dist.OrderedLogistic(X @ beta, cuts), obs=y)

    def logp(x):
        cuts, eta = (
            jnp.concatenate([jnp.array([-99.0]), x["cuts"], jnp.array([99.0])]),
            X @ x["beta"],
        )
        chances = jax.nn.sigmoid(cuts[y + 1] - eta) - jax.nn.sigmoid(cuts[y] - eta)
        return jnp.log(chances).sum() + norm.logpdf(x["beta"], 0, 2).sum()

    return Twin(model, (X, y), logp, {"cuts": lx.ordered}, of=("cuts", 1))


def normal_mixture(n):
    rng = np.random.default_rng(4)
    y = rng.normal(rng.choice([-4, 0, 5], n, p=[0.2, 0.5, 0.3]))
    centres = np.array([-3.0, 0, 3])

    def model(y):
        weights = numpyro.sample("weights", dist.Dirichlet(jnp.full(3, 2.0)))
        means = numpyro.sample("means", dist.Normal(centres, 3))
        sd = numpyro.sample("sd", dist.LogNormal(0, 1))
        mixture = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sd))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", mixture, obs=y)

    def logp(x):
        terms = jnp.log(x["weights"]) + norm.logpdf(y[:, None], x["means"], x["sd"])
        prior = (
            gammaln(6.0) + jnp.log(x["weights"]).sum() + norm.logpdf(x["means"], centres, 3).sum()
        )
        return (
            jax.nn.logsumexp(terms, 1).sum()
            + prior
            + norm.logpdf(jnp.log(x["sd"]))
            - jnp.log(x["sd"])
        )

    return Twin(model, (y,), logp, {"weights": lx.simplex, "sd": lx.positive}, of=("weights", 0))


def poisson_mixed_model(n):
    rng = np.random.default_rng(5)
    group, dose = np.arange(n) % (n // 8), rng.normal(size=n)
    y = rng.poisson(np.exp(1 + dose / 2 + rng.normal(0, 0.6, n // 8)[group]))

    def model(group, dose, y):
        beta = numpyro.sample("beta", dist.Normal(0, 5).expand([2]))
        sd = numpyro.sample("sd", dist.HalfNormal(1))
        with numpyro.plate("groups", len(np.unique(group))):
            u = numpyro.sample("u", dist.Normal(0, sd))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Poisson(jnp.exp(beta[0] + beta[1] * dose + u[group])), obs=y)

    def logp(x):
        eta = x["beta"][0] + x["beta"][1] * dose + x["u"][group]
        prior = norm.logpdf(x["beta"], 0, 5).sum() + half_normal(x["sd"], 1)
        rows = jnp.sum(y * eta - jnp.exp(eta) - gammaln(y + 1.0))
        return rows + norm.logpdf(x["u"], 0, x["sd"]).sum() + prior

    return Twin(model, (group, dose, y), logp, {"sd": lx.positive}, latent=("u",))


def correlated_slopes(n):
    rng, count = np.random.default_rng(6), n // 8
    group, day = np.arange(n) % count, rng.normal(size=n)
    lines = rng.multivariate_normal([2, 1], [[1, 0.3], [0.3, 0.5]], count)
    y = rng.normal(lines[group, 0] + lines[group, 1] * day, 0.5)

    def model(group, day, y):
        mean = numpyro.sample("mean", dist.Normal(0, 10).expand([2]))
        sds = numpyro.sample("sds", dist.Exponential(jnp.ones(2)))
        root = numpyro.sample("root", dist.LKJCholesky(2, 1.0))
        noise = numpyro.sample("noise", dist.Exponential(1))
        with numpyro.plate("subjects", count):
            b = numpyro.sample("b", dist.MultivariateNormal(mean, scale_tril=sds[:, None] * root))
        numpyro.sample("y", dist.Normal(b[group, 0] + b[group, 1] * day, noise), obs=y)

    def logp(x):
        b, z, (rho, rest) = x["b"], (x["b"] - x["mean"]) / x["sds"], x["root"][1]
        pairs = (
            norm.logpdf(z[:, 0])
            + norm.logpdf(z[:, 1], rho * z[:, 0], rest)
            - jnp.log(x["sds"]).sum()
        )
        prior = norm.logpdf(x["mean"], 0, 10).sum() - x["sds"].sum() - x["noise"] - jnp.log(2.0)
        rows = norm.logpdf(y, b[group, 0] + b[group, 1] * day, x["noise"])
        return rows.sum() + pairs.sum() + prior

    # laplax has no name of its own for the support of `root`.
    support = lx.interop.from_numpyro(model, group, day, y)[2] | dict.fromkeys(
        ["sds", "noise"], lx.positive
    )
    return Twin(model, (group, day, y), logp, support, latent=("b",))


def stochastic_volatility(n):
    rng, h = np.random.default_rng(7), np.zeros(n + 1)
    for t in range(n):
        h[t + 1] = 0.9 * h[t] + 0.4 * rng.normal()
    returns = rng.normal(0, np.exp(h[1:] / 2))

    def model(returns):
        phi = numpyro.sample("phi", dist.Uniform(-1, 1))
        sd = numpyro.sample("sd", dist.HalfNormal(1))

        def step(last, value):
            h = numpyro.sample("h", dist.Normal(phi * last, sd))
            numpyro.sample("returns", dist.Normal(0, jnp.exp(h / 2)), obs=value)
            return h, None

        scan(step, 0.0, returns)

    def logp(x):
        h = x["h"]
        steps = norm.logpdf(h, x["phi"] * jnp.append(0, h[:-1]), x["sd"]).sum()
        rows = -jnp.sum(h + returns**2 * jnp.exp(-h) + np.log(2 * np.pi)) / 2
        return rows + steps + half_normal(x["sd"], 1) - jnp.log(2.0)

    return Twin(
        model, (returns,), logp, {"phi": lx.interval(-1, 1), "sd": lx.positive}, latent=("h",)
    )


TWINS = [
    logistic_regression,
    robust_regression,
    censored_survival,
    ordinal_regression,
    normal_mixture,
    poisson_mixed_model,
    correlated_slopes,
    stochastic_volatility,
]
