"""Seeded properties: what a change of offset, coordinates or order must do to an answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import laplax as lx

TRIALS = 25


def draw(size, seed):
    rng = np.random.default_rng([size, seed])
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    shapes, scales = rng.uniform(20, 60, size), 10 ** rng.uniform(-8, 8, size)
    return shapes, rotation, scales, scales * rng.normal(size=size), rng.uniform(-1e4, 1e4)


def logp(x, shapes, rotation, scales, shift, constant):
    y = rotation @ ((x - shift) / scales)
    return jnp.sum(shapes * (y - jnp.exp(y))) + constant


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_constant_and_an_affine_map(size):
    def answers(*args):
        model = {"logp": logp, "x0": np.zeros(size), "args": args}
        mean = lx.expectation(lambda x: x, **model).value
        return np.array([lx.laplace(**model).log_integral, lx.integrate(**model).log_value]), mean

    for seed in range(TRIALS):
        shapes, rotation, scales, shift, constant = draw(size, seed)
        logs, mean = answers(shapes, rotation, scales, shift, constant)
        plain_logs, plain_mean = answers(shapes, rotation, np.ones(size), np.zeros(size), 0.0)
        assert_allclose(logs, plain_logs + constant + np.log(scales).sum(), rtol=0, atol=1e-8)
        assert_allclose((mean - shift) / scales, plain_mean, atol=1e-8)

        # A rotation changes Laplace's value not at all, and the default's by its error at most.
        stirling = np.sum(np.log(2 * np.pi / shapes) / 2 - shapes)
        exact = np.sum(special.gammaln(shapes) - shapes * np.log(shapes))
        assert_allclose(plain_logs[0], stirling, rtol=0, atol=1e-9)
        assert_allclose(plain_logs[1], exact, rtol=0, atol=1e-8 if size < 4 else 2e-3)


def test_a_marginal_moves_with_its_units():
    def quantiles(*args):
        return lx.marginal(logp, np.zeros(2), of=1, args=args).ppf([1e-4, 0.5, 0.99])

    for seed in range(TRIALS):
        shapes, rotation, scales, shift, constant = draw(2, seed)
        moved = (quantiles(shapes, rotation, scales, shift, constant) - shift[1]) / scales[1]
        assert_allclose(moved, quantiles(shapes, rotation, np.ones(2), np.zeros(2), 0.0), atol=1e-7)


def test_the_order_of_a_pytree():
    def fit(names, *args):
        def named(x, *args):
            return logp(jnp.concatenate([x[names[0]], x[names[1]][None]]), *args)

        model = {"logp": named, "x0": {names[0]: np.zeros(2), names[1]: 0}, "args": args}
        gaussian = lx.laplace(**model)
        parts = [(gaussian.mode[name], gaussian.sd[name]) for name in names]
        return np.hstack(jax.tree.leaves([gaussian.log_integral, parts])), lx.integrate(**model)

    for seed in range(TRIALS):
        (first, one), (second, other) = (fit(names, *draw(3, seed)) for names in ("ab", "ba"))
        assert_allclose(first, second, rtol=1e-9)
        assert abs(one.log_value - other.log_value) < 3 * (one.error + other.error) < 1e-4
