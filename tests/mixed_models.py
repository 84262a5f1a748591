"""The latent-variable models behind data/references.json, with theta in the order of its names."""

import pathlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import gammaln
from jax.scipy.stats import norm, poisson
from models import REFERENCES

ROOT = pathlib.Path(__file__).parents[1]
LATENT = REFERENCES["latent"]


class Mixed(NamedTuple):
    logp: Any
    u0: Any


def read(name):
    (path,) = ROOT.glob(f"[et]*/data/{name}.csv")
    return {column: values.to_numpy() for column, values in pd.read_csv(path).items()}


def codes(labels):
    return pd.factorize(labels)[0]


def normal(u, log_sd):
    return jnp.sum(norm.logpdf(u, 0, jnp.exp(log_sd)))


def cbpp():
    data = read("cbpp")
    X = np.column_stack([np.ones(56), *(data["period"] == p for p in (2, 3, 4))])
    y, n, herd = data["incidence"], data["size"], data["herd"] - 1

    def logp(u, theta):
        eta = X @ theta[:4] + u[herd]
        choose = gammaln(n + 1.0) - gammaln(y + 1.0) - gammaln(n - y + 1.0)
        return jnp.sum(choose + y * eta - n * jax.nn.softplus(eta)) + normal(u, theta[4])

    return Mixed(logp, np.zeros(15))


def correlated(u, sds, rho):
    """Pairs of normal effects, through their covariance matrix as users write it."""
    covariance = jnp.outer(sds, sds) * jnp.array([[1, rho], [rho, 1]])
    return jnp.sum(jax.scipy.stats.multivariate_normal.logpdf(u, jnp.zeros(2), covariance))


def sleepstudy(reaction=None):
    data = read("sleepstudy")
    subject, days = codes(data["subject"]), data["days"]
    y = data["reaction"] if reaction is None else reaction

    def logp(u, theta):
        mean = theta[0] + u[subject, 0] + (theta[1] + u[subject, 1]) * days
        rho = theta[5] / jnp.sqrt(1 + theta[5] ** 2)
        return normal(y - mean, theta[2]) + correlated(u, jnp.exp(theta[3:5]), rho)

    return Mixed(logp, np.zeros((18, 2)))


def pound_dollar():
    y = read("pound_dollar")["return_pct"]

    def logp(u, theta):
        phi = jnp.tanh(theta[2])
        prior = normal(u[0], theta[1] - jnp.log1p(-(phi**2)) / 2)
        return prior + normal(u[1:] - phi * u[:-1], theta[1]) + normal(y, (theta[0] + u) / 2)

    return Mixed(logp, np.zeros(y.size))


def penicillin():
    data = read("penicillin")
    plate, sample = codes(data["plate"]), codes(data["sample"])

    def logp(u, theta):
        residuals = data["diameter"] - theta[0] - u["plate"][plate] - u["sample"][sample]
        return (
            normal(residuals, theta[1])
            + normal(u["plate"], theta[2])
            + normal(u["sample"], theta[3])
        )

    return Mixed(logp, {"plate": np.zeros(24), "sample": np.zeros(6)})


def salamanders():
    data = read("salamanders")
    species = [data["species"] == name[2:] for name in LATENT["salamanders"]["names"][2:8]]
    X = np.column_stack([np.ones(data["count"].size), data["mined"], *species]).astype(float)
    y, site = data["count"], codes(data["site"])

    def logp(u, theta):
        eta, k = X @ theta[:8] + u[site], jnp.exp(theta[8])
        terms = gammaln(y + k) - gammaln(k) - gammaln(y + 1.0) + k * theta[8] + y * eta
        return jnp.sum(terms - (y + k) * jnp.logaddexp(eta, theta[8])) + normal(u, theta[9])

    return Mixed(logp, np.zeros(23))


def lip_cancer():
    data, edges = read("lip_cancer"), read("lip_cancer_edges")
    W = np.zeros((56, 56))
    W[edges["district_a"] - 1, edges["district_b"] - 1] = 1
    W += W.T

    def logp(u, theta):
        Q = jnp.exp(theta[2]) * (np.diag(W.sum(1)) - jax.nn.sigmoid(theta[3]) * W)
        prior = (jnp.linalg.slogdet(Q)[1] - u @ Q @ u - 56 * jnp.log(2 * jnp.pi)) / 2
        rate = data["expected"] * jnp.exp(theta[0] + theta[1] * data["aff"] / 10 + u)
        return prior + jnp.sum(poisson.logpmf(data["observed"], rate))

    return Mixed(logp, np.zeros(56))
