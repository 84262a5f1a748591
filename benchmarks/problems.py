"""Seeded problems for the benchmarks."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np


def logistic(beta, X, y):
    eta = X @ beta
    return jnp.sum(y * eta - jnp.logaddexp(0.0, eta)) - 0.005 * beta @ beta


def poisson(beta, X, y):
    eta = X @ beta
    return jnp.sum(y * eta - jnp.exp(eta)) - 0.005 * beta @ beta


def student(beta, X, y):
    return -3 * jnp.sum(jnp.log1p((y - X @ beta) ** 2 / 5)) - 0.005 * beta @ beta


# In the order of the codes in tmb/regression.cpp.
FAMILIES = {"logistic": logistic, "poisson": poisson, "student": student}


@dataclasses.dataclass
class Regression:
    family: str
    n: int
    d: int

    def __post_init__(self):
        rng = np.random.default_rng(self.n + self.d)
        self.logp = FAMILIES[self.family]
        self.X = rng.normal(size=(self.n, self.d))
        beta = rng.normal(size=self.d) / np.sqrt(self.d)
        eta = self.X @ beta
        self.y, information = {
            "logistic": (rng.binomial(1, 1 / (1 + np.exp(-eta))) * 1.0, 0.2),
            "poisson": (rng.poisson(np.exp(eta)) * 1.0, np.exp(eta).mean()),
            "student": (eta + rng.standard_t(5, self.n), 0.75),
        }[self.family]
        self.start = np.zeros(self.d)
        self.at = beta[0] + np.linspace(-4, 4, 101) / np.sqrt(self.n * information)

    def __str__(self):
        return f"{self.family}, n = {self.n:,}, d = {self.d}"


@dataclasses.dataclass
class Pair:
    name: str
    logf: Callable
    logg: Callable
    positive: bool
    span: tuple[float, float]

    def points(self, count):
        return np.linspace(*self.span, count)


def lognormal(mu, sigma):
    return lambda x: -0.5 * ((jnp.log(x) - mu) / sigma) ** 2 - jnp.log(x)


def gamma(shape, rate):
    return lambda x: (shape - 1) * jnp.log(x) - rate * x


def weibull(shape):
    return lambda x: (shape - 1) * jnp.log(x) - x**shape


def normal(mean, sd):
    return lambda x: -0.5 * ((x - mean) / sd) ** 2


def standard_logistic(x):
    return -x - 2 * jnp.logaddexp(0.0, -x)


PAIRS = [
    Pair("lognormal(0, 1), twice", lognormal(0, 1), lognormal(0, 1), True, (0.05, 50)),
    Pair(
        "lognormal(0, 0.5), lognormal(1, 0.4)", lognormal(0, 0.5), lognormal(1, 0.4), True, (1, 12)
    ),
    Pair("gamma(3, 1), gamma(5, 2)", gamma(3, 1), gamma(5, 2), True, (0.2, 25)),
    Pair("Weibull(1.7), gamma(2, 1)", weibull(1.7), gamma(2, 1), True, (0.1, 15)),
    Pair("logistic, normal(1, 2)", standard_logistic, normal(1, 2), False, (-12, 14)),
    Pair("normal(1, 2), normal(-3, 0.5)", normal(1, 2), normal(-3, 0.5), False, (-12, 8)),
]
