"""Batches of one-dimensional integrals, beside a loop over `scipy.integrate.quad`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import quad
from timing import check_agreement, header, ms, race, row, times

import laplax as lx

COUNT, TOLERANCE = 10_000, 1e-8


# Each is written once for `jnp`, NumPy and `math`, whose scalars are the fastest that quad can get.
def gamma(xp, x, shape):
    return (shape - 1) * xp.log(x) - x


def poisson_lognormal(xp, u, count):
    return count * u - xp.exp(u) - u * u / 2


def student(xp, x, freedom):
    return -(freedom + 1) / 2 * xp.log(1 + x * x / freedom)


def lognormal(xp, x, sd):
    log_x = xp.log(x)
    return -log_x * log_x / (2 * sd * sd) - log_x


def loops(log_integrand, limits, values):
    """The peer, with its integrand in `math` and in NumPy."""

    def loop(xp):
        def integrand(x, value):
            try:
                return xp.exp(log_integrand(xp, x, value))
            except OverflowError:
                return 0.0

        options = {"epsabs": 0, "epsrel": TOLERANCE, "limit": 200}
        with np.errstate(over="ignore"):
            return np.log(
                [quad(integrand, *limits(v), (v,), **options)[0] for v in values.tolist()]
            )

    return {"math": lambda: loop(math), "NumPy": lambda: loop(np)}


def integrals(logp, values, limits, support=None, bounded=False):
    def one(value):
        model = {
            "args": (value,),
            "support": support,
            "lower": limits(value)[0] if bounded else None,
        }
        return lx.integrate(lambda x, value: logp(jnp, x, value), 1.0, **model).log_value

    batch = jax.jit(jax.vmap(one))
    return {"laplax": lambda: batch(values), **loops(logp, limits, values)}


def convolution(logp, first, second, at, support):
    def log_integrand(xp, y, z):
        return logp(xp, y, first) + logp(xp, z - y, second)

    @jax.jit
    def batch(at):
        summands = (lambda y: logp(jnp, y, first)), (lambda y: logp(jnp, y, second))
        return lx.convolve(*summands, at=at, normalize=False, support=support).log_values

    limits = (lambda z: (0, z)) if support else (lambda z: (-math.inf, math.inf))
    return {"laplax": lambda: batch(at), **loops(log_integrand, limits, at)}


def cases():
    def spread(lower, upper):
        return np.geomspace(lower, upper, COUNT)

    line, half_line = (lambda v: (-math.inf, math.inf)), (lambda v: (0, math.inf))
    positive = {"support": lx.positive}
    yield "gamma, shapes 1 to 30", integrals(gamma, spread(1, 30), half_line, **positive)
    yield "Poisson-lognormal, counts 1 to 30", integrals(poisson_lognormal, spread(1, 30), line)
    yield "Student, 3 to 30 degrees of freedom", integrals(student, spread(3, 30), line)
    tail = {"bounded": True, **positive}
    yield "gamma tails", integrals(gamma, spread(1, 30), lambda v: (2 * v, math.inf), **tail)
    yield "gamma(3) * gamma(5.5)", convolution(gamma, 3, 5.5, spread(0.5, 40), lx.positive)
    yield "two lognormals", convolution(lognormal, 1, 1, spread(0.1, 100), lx.positive)
    yield "two Student, 3 degrees", convolution(student, 3, 3, np.linspace(0, 30, COUNT), None)


def run():
    columns = "laplax", "`quad` with `math`", "ratio", "`quad` with NumPy", "ratio"
    header(f"{COUNT:,} integrals", "integrand", *columns)
    for name, contenders in cases():
        values, seconds = race(contenders, rounds=2)
        check_agreement(values["laplax"], values["math"], name)
        ours = seconds.pop("laplax")
        row(name, ms(ours), *(cell for s in seconds.values() for cell in (ms(s), times(s / ours))))
