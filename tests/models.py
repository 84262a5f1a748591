"""The reference models and their known answers. Credits are in data/README.md."""

import json
import pathlib

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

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
    return float(logistic(beta, X, y)) - np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2
