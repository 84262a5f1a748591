import collections

import jax
import jax.numpy as jnp
import leukaemia
import models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import laplax as lx

MEAN = np.array([1.0, -2.0, 0.5])
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])


def correlated(x):
    return jax.scipy.stats.multivariate_normal.logpdf(x, MEAN, COV)


@pytest.mark.parametrize("a", [0.02, 0.5, 3.0, 40.0, 1e6])
def test_the_gamma_integral_gives_stirlings_formula(a):
    gaussian = lx.laplace(lambda z, a: a * z - jnp.exp(z), 0.0, args=(a,))
    stirling = (a - 0.5) * np.log(a) - a + 0.5 * np.log(2 * np.pi)
    assert_allclose(gaussian.log_integral, stirling, rtol=1e-9)
    assert_allclose([gaussian.mode, gaussian.sd], [np.log(a), a**-0.5], rtol=1e-9)
    assert gaussian.mode.shape == gaussian.sd.shape == ()
    assert gaussian.cov.shape == (1, 1)


@pytest.mark.parametrize("name", ["without_age", "with_age"])
def test_the_pima_evidence(name):
    X, y = models.pima(name == "with_age")
    gaussian = lx.laplace(models.logistic, np.zeros(X.shape[1]), args=(X, y))
    assert_allclose(gaussian.log_integral, models.REFERENCES["pima"][name]["laplace"], atol=1e-7)
    assert_allclose(gaussian.mode, models.REFERENCES["pima"][name]["mode"], atol=1e-8)


def test_the_weibull_evidence():
    gaussian = lx.laplace(leukaemia.log_posterior, leukaemia.START, args=tuple(leukaemia.DATA))
    assert_allclose(gaussian.log_integral, models.REFERENCES["gehan"]["laplace"], atol=1e-6)
    assert_allclose(list(gaussian.mode.values()), models.REFERENCES["gehan"]["mode"], atol=1e-7)


@pytest.mark.parametrize("d", [2, 4, 17, 70])
def test_each_way_of_factorising_matches_numpy(d):
    X, y = models.simulated_logistic(400, d)
    gaussian = lx.laplace(models.logistic, np.zeros(d), args=(X, y))
    assert_allclose(gaussian.log_integral, models.logistic_laplace_in_numpy(X, y), atol=1e-8)
    hessian = -jax.hessian(models.logistic)(gaussian.mode, X, y)
    assert_allclose(gaussian.cov, np.linalg.inv(hessian), atol=1e-9)


def test_a_gaussian_is_recovered_whole():
    gaussian = lx.laplace(correlated, np.zeros(3))
    assert gaussian.ok and gaussian.status is lx.Status.OK
    assert_allclose(gaussian.log_integral, 0, atol=1e-12)
    assert_allclose(gaussian.mode, MEAN)
    assert_allclose(gaussian.cov, COV)
    assert_allclose(gaussian.sd, np.sqrt(np.diag(COV)))
    x = np.random.default_rng(0).normal(size=(4, 2, 3))
    assert_allclose(gaussian.logpdf(x), stats.multivariate_normal(MEAN, COV).logpdf(x))
    draws = gaussian.sample(jax.random.key(0), 100_000)
    assert_allclose(draws.mean(0), MEAN, atol=0.02)
    assert_allclose(np.cov(draws.T), COV, atol=0.03)


def test_a_pytree_keeps_its_structure():
    Pair = collections.namedtuple("Pair", "left right")
    x0 = {"b": Pair(0.0, np.zeros((1, 1))), "a": 0}
    gaussian = lx.laplace(lambda x: correlated(jax.flatten_util.ravel_pytree(x)[0]), x0)
    assert_allclose(gaussian.mode["a"], MEAN[0])
    assert gaussian.sd["b"].right.shape == (1, 1)
    assert_allclose(gaussian.cov, COV)
    draws = gaussian.sample(jax.random.key(0), 5)
    assert draws["b"].right.shape == (5, 1, 1)
    assert gaussian.logpdf(draws).shape == (5,)


def test_a_factor_is_only_evaluated_at_the_mode():
    gaussian = lx.laplace(correlated, np.zeros(3), factor=lambda x: 1 + x[1] ** 2)
    assert_allclose(gaussian.log_integral, np.log(5))
    assert_allclose(gaussian.mode, MEAN)


def test_with_a_support_the_gaussian_is_unconstrained():
    lognormal = stats.lognorm(0.5, scale=np.exp(1.0))
    gaussian = lx.laplace(
        lambda x: jax.scipy.stats.norm.logpdf(jnp.log(x), 1, 0.5) - jnp.log(x),
        1.0,
        support=lx.positive,
    )
    assert_allclose([gaussian.unconstrained.mode, gaussian.unconstrained.sd], [1, 0.5])
    assert_allclose([gaussian.mode, gaussian.sd], [np.e, np.e / 2])
    assert_allclose(gaussian.logpdf([-1.0, 0.3, 4.0]), lognormal.logpdf([-1.0, 0.3, 4.0]))
    assert stats.kstest(gaussian.sample(jax.random.key(1), 5000), lognormal.cdf).pvalue > 0.01


def test_lbfgs_brings_a_large_model_in_from_far_away():
    X, y = models.simulated_logistic(400, 40)
    far, few_hessians = np.full(40, 30.0), 8

    def fit(lbfgs_steps):
        solver = lx.Newton(max_steps=few_hessians, lbfgs_steps=lbfgs_steps)
        return lx.laplace(models.logistic, far, args=(X, y), solver=solver, throw=False)

    assert fit(0).status == lx.Status.NO_CONVERGENCE
    assert_allclose(fit(None).log_integral, models.logistic_laplace_in_numpy(X, y), atol=1e-8)


def test_a_function_with_only_a_reverse_mode_rule():
    from jax.experimental.ode import odeint

    times, y = jnp.linspace(0, 2, 5), np.array([1.0, 0.7, 0.35, 0.25, 0.1])

    def fit(solution):
        def logp(x):
            return -50 * jnp.sum((solution(jnp.exp(x[0])) - y) ** 2) - 8 * x @ x

        # A solver would never return from the rates that a far probe tries.
        found = [lx.integrate(logp, np.zeros(size)).log_value for size in (1, 4)]
        return [lx.laplace(logp, np.zeros(1)).log_integral, *found]

    by_solver = fit(lambda rate: odeint(lambda u, t, k: -k * u, 1.0, times, rate, rtol=1e-11))
    assert_allclose(by_solver, fit(lambda k: jnp.exp(-k * times)), atol=1e-3)
