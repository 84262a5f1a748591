"""The reference models and their known answers. Credits are in data/README.md."""

import json
import pathlib

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import laplax as lx

DATA = pathlib.Path(__file__).parent / "data"
REFERENCES = json.loads((DATA / "references.json").read_text())
SLEEP = np.loadtxt(DATA / "sleep_differences.csv", skiprows=1)


def normal_sample(x):
    """The log likelihood of (mean, variance)."""
    return jnp.sum(stats.norm.logpdf(SLEEP, x[0], jnp.sqrt(x[1])))


LOG_PRIORS = {
    "reference_prior": lambda x: -jnp.log(x[1]),
    "proper_prior": lambda x: stats.norm.logpdf(x[0]) - 3 * jnp.log(x[1]) - 1 / x[1],
}


def logistic(beta, X, y):
    eta = X @ beta
    return jnp.sum(y * eta - jnp.logaddexp(0, eta)) + jnp.sum(stats.norm.logpdf(beta, 0, 10))


def pima(with_age):
    table = np.loadtxt(DATA / "pima.csv", delimiter=",", skiprows=1)
    covariates = table[:, 1 : 6 if with_age else 5]
    standard = (covariates - covariates.mean(0)) / covariates.std(0, ddof=1)
    return np.column_stack([np.ones(len(table)), standard]), table[:, 0]


def simulated_logistic(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, rng.binomial(1, 1 / (1 + np.exp(-X @ rng.normal(size=d) / np.sqrt(d)))) * 1.0


def logistic_laplace_in_numpy(X, y, first=None):
    """Laplace's formula by plain Newton steps, with the first coefficient fixed if given."""
    beta, free = np.zeros(X.shape[1]), slice(None if first is None else 1, None)
    beta[0] = first or 0
    for _ in range(30):
        p = 1 / (1 + np.exp(-X @ beta))
        hessian = (X.T @ (X * (p * (1 - p))[:, None]) + np.eye(len(beta)) / 100)[free, free]
        beta[free] += np.linalg.solve(hessian, (X.T @ (y - p) - beta / 100)[free])
    eta = X @ beta
    height = np.sum(y * eta - np.logaddexp(0, eta)) - np.sum(
        beta**2 / 200 + np.log(200 * np.pi) / 2
    )
    return height - np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2


def bod(x):
    time, demand = np.loadtxt(DATA / "bod.csv", delimiter=",", skiprows=1).T
    mean = x["a"] * (1 - jnp.exp(-x["b"] * time))
    return jnp.sum(stats.norm.logpdf(demand, mean, x["sigma"])) - jnp.log(360 * x["sigma"])


BOD = {
    "logp": bod,
    "x0": {"a": 20.0, "b": 0.5, "sigma": 2.0},
    "support": {"a": lx.interval(0, 60), "b": lx.interval(0, 6), "sigma": lx.positive},
}


def eight_schools(x):
    """Non-centred, where the mode is far from the mass."""
    _, effect, se = np.loadtxt(DATA / "eight_schools.csv", delimiter=",", skiprows=1).T
    prior = stats.norm.logpdf(x["mu"], 0, 5) + stats.cauchy.logpdf(x["tau"], 0, 5) + np.log(2)
    likelihood = stats.norm.logpdf(effect, x["mu"] + x["tau"] * x["z"], se)
    return prior + jnp.sum(stats.norm.logpdf(x["z"]) + likelihood)


EIGHT_SCHOOLS = {
    "logp": eight_schools,
    "x0": {"mu": 0.0, "tau": 1.0, "z": np.zeros(8)},
    "support": {"tau": lx.positive},
}


def correlated_normals(x):
    """Standard, with every correlation 0.3."""
    return stats.multivariate_normal.logpdf(x, np.zeros(x.size), 0.3 + 0.7 * np.eye(x.size))


def sum_of_exponentials(x):
    return jnp.sum(jnp.exp(x))
