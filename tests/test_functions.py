"""Marginals of a function of x."""

import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from models import REFERENCES
from numpy.testing import assert_allclose
from scipy import integrate, stats

import laplax as lx

LOGNORMALS = {
    "logp": models.correlated_normals,
    "x0": np.zeros(5),
    "of": models.sum_of_exponentials,
}


def test_the_default_sums_five_dependent_lognormals():
    known, density = REFERENCES["lognormal_sum"], lx.marginal(**LOGNORMALS)
    assert_allclose(density.ppf(known["probabilities"]), known["quantiles"], rtol=0.02)
    assert_allclose(density.logpdf(known["z"]), known["exact"], atol=0.03)
    assert density.pdf(-1.0) == 0 and density.ppf(0.0) == 0


def test_laplace_is_the_published_formula_and_fails_at_its_pole():
    known, options = REFERENCES["lognormal_sum"], {**LOGNORMALS, "rule": lx.Laplace()}
    density = lx.marginal(at=known["z"], throw=False, **options)
    assert_allclose(density.log_values, known["laplace"], atol=1e-8)
    with pytest.raises(lx.LaplaxError, match=r"(?s)115\.85.*Importance"):
        lx.marginal(at=known["z"], **options)


def test_a_ratio_whose_denominator_crosses_zero():
    def cdf(z):
        below = lambda y: stats.norm.pdf(y, 0.5) * stats.norm.cdf(z * abs(y))  # noqa: E731
        return integrate.quad(below, -12, 12, points=[0], epsabs=1e-12)[0]

    density = lx.marginal(lambda x: x[1] / 2 - x @ x / 2, [1, 1], of=lambda x: x[0] / x[1])
    z = [-50.0, -1.0, 0.0, 3.0]
    assert_allclose(density.cdf(z), list(map(cdf, z)), rtol=1e-5)


def test_a_share_has_bounds_that_only_the_function_knows():
    def logp(x):
        return jnp.sum(np.array([-0.5, 2]) * jnp.log(x) - x)

    density = lx.marginal(logp, [1, 1], of=lambda x: x[0] / jnp.sum(x), support=lx.positive)
    z, exact = np.array([1e-12, 0.3, 0.999]), stats.beta(0.5, 3)
    assert_allclose([density.cdf(z), density.sf(z)], [exact.cdf(z), exact.sf(z)], rtol=1e-6)


def test_derivatives_in_what_the_function_closes_over():
    def log_density(weight):
        options = {"of": lambda x: jnp.exp(weight * x[0] - x[1]), "at": 2.0, "normalize": False}
        return lx.marginal(
            models.correlated_normals, np.ones(3), rule=lx.Laplace(), **options
        ).log_values

    def exact(weight):
        sd = jnp.sqrt(weight**2 - 0.6 * weight + 1)
        return jax.scipy.stats.norm.logpdf(np.log(2), 0, sd) - np.log(2)

    weights = np.array([-3.0, 0.5])
    ours, expected = (
        jax.jit(jax.vmap(jax.value_and_grad(f)))(weights) for f in (log_density, exact)
    )
    assert_allclose(ours, expected, rtol=1e-8)


def test_a_function_that_turns_round_is_refused():
    with pytest.raises(lx.LaplaxError, match="gradient vanishes") as error:
        lx.marginal(lambda x: -((x - 0.5) ** 2), 0.0, of=jnp.square)
    assert error.value.status is lx.Status.NOT_MONOTONE


def test_a_function_may_fall_along_its_lines():
    """The difference of two log gammas is the logit of a beta. Only one axis is straight."""

    def logp(x):
        return 3 * x[0] - jnp.exp(x[0]) + 3 * jnp.log(x[1]) - x[1]

    at, options = np.array([-1.0, 0.5, 2.0]), {"normalize": False, "rule": lx.Laplace()}
    rising, falling = (
        lx.marginal(
            logp, [1.0, 3.0], of=lambda x, s=s: s * (x[0] - jnp.log(x[1])), at=s * at, **options
        )
        for s in (1, -1)
    )
    assert_allclose(falling.log_values, rising.log_values, rtol=1e-8)
