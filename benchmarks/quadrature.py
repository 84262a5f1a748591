"""Batches of one-dimensional integrals, beside a loop over `scipy.integrate.quad`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import quad
from timing import header, ms, race, row, times

import laplax as lx

COUNT, TOLERANCE = 10_000, 1e-8


# Each is written once for `jnp` and for `math`, whose scalars are the fastest that quad can get.
def gamma(xp, x, shape):
    return (shape - 1) * xp.log(x) - x


def poisson_lognormal(xp, u, count):
    return count * u - xp.exp(u) - u * u / 2


def student(xp, x, freedom):
    return -(freedom + 1) / 2 * xp.log(1 + x * x / freedom)


def lognormal(xp, x, sd):
    log_x = xp.log(x)
    return -log_x * log_x / (2 * sd * sd) - log_x


def loop(integrand, limits, values):
    def run():
        return np.log(
            [
                quad(integrand, *limits(v), args=(v,), epsabs=0, epsrel=TOLERANCE, limit=200)[0]
                for v in values.tolist()
            ]
        )

    return run


def integrals(logp, values, limits, **options):
    def one(value):
        bounds = options.get("bounds", lambda value: {})(value)
        model = {"args": (value,), "support": options.get("support")}
        return lx.integrate(lambda x, v: logp(jnp, x, v), 1.0, **model, **bounds).log_value

    batch = jax.jit(jax.vmap(one))
    peer = loop(lambda x, v: math.exp(logp(math, x, v)) if x < 700 else 0.0, limits, values)
    if logp is student:
        peer = loop(lambda x, v: math.exp(logp(math, x, v)), limits, values)
    return lambda: batch(values), peer


def convolution(logp, first, second, at, support):
    def summand(parameter):
        return lambda y: logp(jnp, y, parameter)

    def integrand(y, z):
        return math.exp(logp(math, y, first) + logp(math, z - y, second))

    @jax.jit
    def batch(at):
        options = {"at": at, "normalize": False, "support": support}
        return lx.convolve(summand(first), summand(second), **options).log_values

    limits = (lambda z: (0, z)) if support else (lambda z: (-math.inf, math.inf))
    return lambda: batch(at), loop(integrand, limits, at)


def cases():
    def spread(lower, upper):
        return np.geomspace(lower, upper, COUNT)

    line, half_line = (lambda v: (-math.inf, math.inf)), (lambda v: (0, math.inf))
    positive = {"support": lx.positive}
    yield "gamma, shapes 1 to 30", integrals(gamma, spread(1, 30), half_line, **positive)
    yield "Poisson-lognormal, counts 1 to 30", integrals(poisson_lognormal, spread(1, 30), line)
    yield "Student, 3 to 30 degrees of freedom", integrals(student, spread(3, 30), line)
    tail = {"bounds": lambda shape: {"lower": 2 * shape}, **positive}
    yield "gamma tails", integrals(gamma, spread(1, 30), lambda v: (2 * v, math.inf), **tail)
    yield "gamma(3) * gamma(5.5)", convolution(gamma, 3, 5.5, spread(0.5, 40), lx.positive)
    yield "two lognormals", convolution(lognormal, 1, 1, spread(0.1, 100), lx.positive)
    yield "two Student, 3 degrees", convolution(student, 3, 3, np.linspace(0, 30, COUNT), None)


def run():
    header(f"{COUNT:,} integrals", "integrand", "`quad`", "laplax", "ratio", "largest difference")
    for name, (ours, peer) in cases():
        values, seconds = race({"laplax": ours, "quad": peer}, rounds=2)
        gap = np.max(np.abs(values["laplax"] - values["quad"]))
        if not gap < 100 * TOLERANCE:
            raise SystemExit(f"{name}: the log values differ by {gap:.1e}")
        ratio = times(seconds["quad"] / seconds["laplax"])
        row(name, ms(seconds["quad"]), ms(seconds["laplax"]), ratio, f"{gap:.0e}")
