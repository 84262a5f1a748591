"""Simulated latent-variable models, as tmb/latent.cpp has them too."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy import signal, spatial

MODELS = ["poisson", "bernoulli", "slopes", "series", "crossed", "field"]


class Data(NamedTuple):
    y: Any
    x: Any
    first: Any  # a row's group, or one end of an edge
    second: Any


class Problem(NamedTuple):
    model: str
    logp: Any
    u0: Any
    truth: Any
    data: Data

    @property
    def size(self):
        return sum(leaf.size for leaf in jax.tree.leaves(self.u0))

    @property
    def start(self):
        return np.zeros_like(self.truth)

    @property
    def thetas(self):
        """A loop of steps of about 0.02 in each parameter, as in the middle of a fit."""
        count = 20 if len(self.data.y) <= 20_000 else 4
        steps = np.random.default_rng(1).normal(0, 0.02, (count, self.truth.size))
        return self.truth + np.cumsum(steps - steps.mean(0), 0)


def _poisson(effects, theta, data):
    eta = theta[0] + theta[1] * data.x + effects
    return jnp.sum(data.y * eta - jnp.exp(eta))


def _bernoulli(effects, theta, data):
    eta = theta[0] + theta[1] * data.x + effects
    return jnp.sum(data.y * eta - jax.nn.softplus(eta))


def _normal(u, mean, sd):
    return jnp.sum(norm.logpdf(u, mean, sd))


def _uneven_groups(rng, groups):
    """From 1 row to about 100, and 10 on average."""
    return np.repeat(np.arange(groups), rng.geometric(0.1, groups))


def _simulate(rng, model, truth, effects, x, first=(0,), second=(0,)):
    eta = truth[0] + truth[1] * x + effects
    y = (
        rng.binomial(1, 1 / (1 + np.exp(-eta)))
        if model == "bernoulli"
        else rng.poisson(np.exp(eta))
    )
    return Data(y.astype(float), x, np.asarray(first), np.asarray(second))


def intercepts(model, size):
    likelihood = {"poisson": _poisson, "bernoulli": _bernoulli}[model]

    def logp(u, theta, data):
        return likelihood(u[data.first], theta, data) + _normal(u, 0, jnp.exp(theta[2]))

    rng, truth = np.random.default_rng(0), np.array([0.3, 0.5, -0.3])
    group = _uneven_groups(rng, size)
    u, x = rng.normal(0, np.exp(truth[2]), size), rng.normal(size=group.size)
    data = _simulate(rng, model, truth, u[group], x, group)
    return Problem(model, logp, np.zeros(size), truth, data)


def slopes(size):
    def logp(u, theta, data):
        sd, slope_sd, rho = jnp.exp(theta[2]), jnp.exp(theta[3]), jnp.tanh(theta[4])
        prior = _normal(u[:, 0], 0, sd)
        prior += _normal(u[:, 1], rho * slope_sd / sd * u[:, 0], slope_sd * jnp.sqrt(1 - rho**2))
        return prior + _poisson(u[data.first, 0] + u[data.first, 1] * data.x, theta, data)

    rng, truth = np.random.default_rng(0), np.array([0.3, 0.5, np.log(0.7), np.log(0.4), 0.42])
    group = _uneven_groups(rng, size // 2)
    u = rng.multivariate_normal([0, 0], [[0.49, 0.112], [0.112, 0.16]], size // 2)
    x = rng.normal(size=group.size)
    data = _simulate(rng, "slopes", truth, u[group, 0] + u[group, 1] * x, x, group)
    return Problem("slopes", logp, np.zeros(u.shape), truth, data)


def series(size):
    def logp(u, theta, data):
        sd, phi = jnp.exp(theta[2]), jnp.tanh(theta[3])
        prior = _normal(u[0], 0, sd / jnp.sqrt(1 - phi**2)) + _normal(u[1:], phi * u[:-1], sd)
        return prior + _poisson(u, theta, data)

    rng, truth = np.random.default_rng(0), np.array([1.0, 0.5, np.log(0.3), np.arctanh(0.9)])
    u = signal.lfilter([0.3], [1, -0.9], rng.normal(size=size))
    data = _simulate(rng, "series", truth, u, rng.normal(size=size))
    return Problem("series", logp, np.zeros(size), truth, data)


def crossed(many, few, rows):
    def logp(u, theta, data):
        prior = _normal(u["a"], 0, jnp.exp(theta[2])) + _normal(u["b"], 0, jnp.exp(theta[3]))
        return prior + _poisson(u["a"][data.first] + u["b"][data.second], theta, data)

    rng, truth = np.random.default_rng(0), np.array([0.3, 0.5, np.log(0.6), np.log(0.4)])
    a, b = (rng.permutation(np.arange(rows) % levels) for levels in (many, few))
    effects = rng.normal(0, 0.6, many)[a] + rng.normal(0, 0.4, few)[b]
    data = _simulate(rng, "crossed", truth, effects, rng.normal(size=rows), a, b)
    return Problem("crossed", logp, {"a": np.zeros(many), "b": np.zeros(few)}, truth, data)


def field(side, irregular=False):
    """Counts on a lattice, or on a Delaunay mesh of as many random points, in random order."""

    def logp(u, theta, data):
        squares = jnp.sum((u[data.first] - u[data.second]) ** 2) + 0.1 * jnp.sum(u**2)
        return _poisson(u, theta, data) - squares / 2 * jnp.exp(-2 * theta[2]) - u.size * theta[2]

    rng, truth, size = np.random.default_rng(0), np.array([1.0, 0.5, -0.7]), side**2
    if irregular:
        places = rng.uniform(0, side, (size, 2))
        corners = np.sort(spatial.Delaunay(places).simplices, 1)
        edges = np.unique(corners[:, [0, 1, 0, 2, 1, 2]].reshape(-1, 2), axis=0).T
    else:
        cells = rng.permutation(size).reshape(side, side)
        places = np.column_stack(np.divmod(np.argsort(cells.ravel()), side))
        across, down = [cells[:, 1:], cells[:, :-1]], [cells[1:], cells[:-1]]
        edges = np.hstack([np.reshape(across, (2, -1)), np.reshape(down, (2, -1))])
    u = 0.5 * np.sin(places / 5).sum(1) + rng.normal(0, 0.2, size)
    data = _simulate(rng, "field", truth, u, rng.normal(size=size), *edges)
    return Problem("field", logp, np.zeros(size), truth, data)
