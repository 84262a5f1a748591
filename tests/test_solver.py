"""Awkward starts and shapes. Each answer is Laplace's formula, worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import laplax as lx

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


def stirling(a):
    return (a - 0.5) * np.log(a) - a + HALF_LOG_2PI


def log_gamma(z, a=3.0):
    return jnp.sum(a * z - jnp.exp(z))


def sech(z):
    return -jax.nn.softplus(z) - jax.nn.softplus(-z)


CASES = {
    "linear tail": (sech, -5000.0, 0.5 * np.log(np.pi / 4)),
    "exponential wall": (log_gamma, 600.0, stirling(3)),
    "far up a ramp": (log_gamma, -600.0, stirling(3)),
    "overflowing step": (lambda z: log_gamma(z, 5000.0), 0.0, stirling(5000)),
    "start at a minimum": (lambda x: -((x**2 - 4) ** 2), 0.0, HALF_LOG_2PI - 0.5 * np.log(32)),
    "start at a saddle": (
        lambda x: -((x[0] + x[1]) ** 2) - ((x[0] - x[1]) ** 2 - 1) ** 2,
        np.zeros(2),
        2 * HALF_LOG_2PI - 0.5 * np.log(64),
    ),
    "step into NaN": (lambda x: 3 * jnp.log(x) - x, 50.0, stirling(3) + np.log(3)),
    "NaN gradient at the start": (
        lambda x: x[0] - 0.5 * jnp.linalg.norm(x) ** 2,
        np.zeros(2),
        0.5 + 2 * HALF_LOG_2PI,
    ),
    "curved valley": (
        lambda x: -((2 - x[0]) ** 2) - 400 * (x[1] - x[0] ** 2) ** 2,
        np.array([-2.0, 3.0]),
        np.log(np.pi / 20),
    ),
    "heavy tail": (
        lambda x: -2 * jnp.log1p(jnp.sum(x**2)),
        np.array([300.0, -40.0]),
        np.log(np.pi / 2),
    ),
    "needle": (
        lambda x: -jnp.sqrt(1 + ((x - 0.3) / 1e-8) ** 2),
        5.0,
        HALF_LOG_2PI - 1 + np.log(1e-8),
    ),
    "huge constant": (lambda z: log_gamma(z) + 1e9, np.array([-3.0, 5.0]), 2 * stirling(3) + 1e9),
}


@pytest.mark.parametrize("name", CASES)
def test_the_mode_is_found(name):
    logp, x0, expected = CASES[name]
    assert_allclose(lx.laplace(logp, x0).log_integral, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_an_affine_change_of_variables_adds_its_log_determinant(seed):
    rng = np.random.default_rng(seed)
    matrix = (np.eye(4) + 0.4 * rng.normal(size=(4, 4))) * 10 ** rng.uniform(-8, 8, 4)
    shift = rng.normal(size=4) * 3
    gaussian = lx.laplace(lambda x: log_gamma(matrix @ x + shift), np.zeros(4))
    expected = 4 * stirling(3) - np.linalg.slogdet(matrix)[1]
    assert_allclose(gaussian.log_integral, expected, rtol=0, atol=1e-7)


def test_nearly_collinear_columns_get_no_jitter():
    t = np.linspace(-1, 1, 15)
    X = np.column_stack([t, t + 1e-5 * t**2])
    expected = 2 * HALF_LOG_2PI - np.sum(np.log(np.linalg.svd(X)[1]))
    gaussian = lx.laplace(lambda x: -0.5 * jnp.sum((X @ x - t) ** 2), np.zeros(2))
    assert_allclose(gaussian.log_integral, expected, atol=1e-4)
