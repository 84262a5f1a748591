"""A traced program is rewritten, and must keep the values and derivatives that JAX gives it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy
from numpy.testing import assert_allclose

from laplax._core.program import trace

X = jnp.array([0.3, -0.7, 1.1, 2.0])
COUNTS, SIZES = np.array([0.0, 2, 0, 5]), np.array([1.5, 2, 0.1, 3])


def lagged(x, reverse=False):
    def step(carry, value):
        t, last, before = carry
        return (t + 1, value * x[t], last), (value - x[0] * last - before) ** 2 + jnp.log(x[3])

    (_, last, _), terms = jax.lax.scan(step, (0, x[1], 0.5), x, reverse=reverse)
    return terms * SIZES + last


def running_total(x):
    return jax.lax.scan(lambda total, value: (x[0] * total + value,) * 2, 0.0, x)[1]


CASES = {
    "a rate with an exposure": (lambda x: xlogy(COUNTS, SIZES * jnp.exp(x)), "exp"),
    "a log of a ratio": (lambda x: jnp.log(x[3] / jnp.exp(x)[::-1].reshape(2, 2)[0]), None),
    "a gathered scale": (lambda x: jnp.log(2 * jnp.exp(x)[np.array([3, 0, 0])]), "exp"),
    "a Weibull": (lambda x: (SIZES / jnp.exp(x)) ** x[2], "pow"),
    "a time of zero": (lambda x: COUNTS ** x[2], "pow"),
    "a negative base": (lambda x: ((COUNTS - 2) * jnp.exp(-x)) ** 5.0, "pow"),
    "a base that is zero at x": (lambda x: ((x - X) * jnp.exp(x)) ** 2.0, "pow"),
    "two lags": (lagged, "scan"),
    "two lags, backwards": (lambda x: lagged(x, reverse=True), "scan"),
    "a long memory": (running_total, None),
}


@pytest.mark.parametrize(("function", "removed"), CASES.values(), ids=CASES)
def test_values_and_derivatives_are_kept(function, removed):
    program = trace(function, X)[0]
    assert removed not in program.code.primitives

    @jax.jit(static_argnums=0)
    def all_orders(rewritten):
        f = program if rewritten else function
        return f(X), jax.jacrev(f)(X), jax.hessian(lambda x: f(x).sum())(X)

    for ours, theirs in zip(all_orders(True), all_orders(False), strict=True):
        assert np.isfinite(theirs).all()
        assert_allclose(ours, theirs, rtol=1e-12, atol=1e-13)


def test_an_exposure_of_zero_with_no_count_adds_nothing():
    offset = np.array([-np.inf, 0, -np.inf, 0])
    program = trace(lambda x: xlogy(COUNTS, jnp.exp(x + offset)).sum(), X)[0]
    value, slope = jax.value_and_grad(program.__call__)(X)
    assert_allclose(value, COUNTS @ X)
    assert_allclose(slope, COUNTS)
