"""JAX's default precision."""

import jax
import jax.numpy as jnp
import leukaemia
import models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx

pytestmark = pytest.mark.usefixtures("float32")


def test_the_pima_evidence():
    gaussian = lx.laplace(models.logistic, np.zeros(6), args=models.pima(with_age=True))
    assert gaussian.log_integral.dtype == np.float32
    assert_allclose(gaussian.log_integral, models.REFERENCES["pima"]["with_age"]["laplace"], 1e-6)


def test_integrals_and_their_gradients():
    def log_gamma(a):
        return lx.integrate(lambda x: (a - 1) * jnp.log(x) - x, 1.0, support=lx.positive).log_value

    a = np.geomspace(0.2, 300, 20)
    values, gradients = jax.vmap(jax.value_and_grad(log_gamma))(a)
    assert_allclose(values, special.gammaln(a), rtol=1e-5, atol=1e-5)
    assert_allclose(gradients, special.digamma(a), rtol=1e-4, atol=1e-4)


def test_the_weibull_quantiles():
    known = models.REFERENCES["gehan"]["b1"]
    density = lx.marginal(
        leukaemia.log_posterior, leukaemia.START, of="b1", args=tuple(leukaemia.DATA)
    )
    quantiles = density.ppf(models.REFERENCES["probabilities"])
    assert_allclose(quantiles, known["quantiles"], atol=0.01 * known["sd"])


def test_a_marginal_with_many_observations():
    X, y = models.simulated_logistic(100_000, 4)
    density = lx.marginal(models.logistic, np.zeros(4), of=0, args=(X, y))
    gaussian = lx.laplace(models.logistic, np.zeros(4), args=(X, y))
    mode, sd = gaussian.mode[0], gaussian.sd[0]
    assert_allclose([density.mean(), density.std()], [mode, sd], atol=0.02 * sd)


def test_a_convolution_and_the_methods_of_its_density():
    z, exact = np.linspace(0.1, 30, 50), stats.gamma(3.5)
    density = lx.convolve(lambda y: -y, lambda y: 1.5 * jnp.log(y) - y, support=lx.positive, at=z)
    assert_allclose(density.values, exact.pdf(z), rtol=1e-4)
    assert_allclose(density.sf(z), exact.sf(z), rtol=1e-3)
    summaries = [density.mean(), density.std(), density.mode(), density.expect(jnp.square)]
    assert_allclose(summaries, [3.5, np.sqrt(3.5), 2.5, 15.75], rtol=1e-3)
    assert_allclose(np.diff(exact.cdf(density.hdi(0.9))), 0.9, rtol=1e-4)


def test_rounding_that_swamps_the_answer_asks_for_float64():
    with pytest.raises(lx.LaplaxError, match="jax_enable_x64"):
        lx.marginal(lambda x: 1e8 - jnp.sum(x**2), np.ones(3), of=0)
    with pytest.raises(lx.LaplaxError, match="jax_enable_x64"):
        lx.integrate(lambda x: -(((x - 0.5) / 1e-9) ** 2), 0.0)
