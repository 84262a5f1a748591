"""Every function in both precisions. Tolerances are multiples of a rounding error."""

import jax
import jax.numpy as jnp
import leukaemia
import models
import numpy as np
import pytest
from hard_cases import CASES
from models import REFERENCES
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx

WEIBULL = {"logp": leukaemia.log_posterior, "x0": leukaemia.START, "args": tuple(leukaemia.DATA)}


def gamma(x, a):
    return (a - 1) * jnp.log(x) - x


def test_laplace(precision):
    gaussian = lx.laplace(models.logistic, np.zeros(6), args=models.pima(with_age=True))
    assert np.finfo(gaussian.log_integral.dtype).eps == precision
    known = REFERENCES["pima"]["with_age"]["laplace"]
    assert_allclose(gaussian.log_integral, known, 1e-10 + 8 * precision)


def test_integrals_and_their_gradients(precision):
    def log_gamma(a):
        return lx.integrate(gamma, 1.0, args=(a,), support=lx.positive).log_value

    a = np.geomspace(0.2, 300, 20)
    values, gradients = jax.vmap(jax.value_and_grad(log_gamma))(a)
    assert_allclose(values, special.gammaln(a), rtol=80 * precision, atol=1e-8 + 80 * precision)
    assert_allclose(
        gradients, special.digamma(a), rtol=800 * precision, atol=1e-8 + 800 * precision
    )


def test_probabilities(precision):
    for lower, upper in (0.5, 2), (60, np.inf), (0, 1e-6):
        found = lx.probability(gamma, 1.0, lower, upper, args=(3,), support=lx.positive)
        exact = (
            special.gammainc(3, upper)
            if lower == 0
            else -np.diff(special.gammaincc(3, [lower, upper]))
        )
        assert_allclose(found.value, exact, rtol=1e-8 + 200 * precision)


@pytest.mark.usefixtures("precision")
def test_the_weibull_means():
    def g(x):
        log_median = x["b0"] + x["b1"] + np.log(np.log(2)) / jnp.exp(x["log_k"])
        return {**x, "log_median_treated": log_median}

    found = lx.expectation(g, **WEIBULL)
    for name, value in found.value.items():
        known = REFERENCES["gehan"][name]
        assert abs(value - known["mean"]) < min(0.01 * known["sd"], 3 * found.error[name])


@pytest.mark.usefixtures("precision")
def test_the_median_survival_time():
    def median(x):
        return jnp.exp(x["b0"] + x["b1"]) * np.log(2) ** jnp.exp(-x["log_k"])

    density, known = lx.marginal(**WEIBULL, of=median), REFERENCES["gehan"]
    quantiles = density.ppf(REFERENCES["probabilities"])
    assert_allclose(quantiles, known["median_treated"]["quantiles"], rtol=1e-3)
    assert_allclose(density.log_mass, known["log_evidence"], atol=1e-3)


@pytest.mark.usefixtures("float32")
class TestFloat32:
    """What the other files test in float64."""

    def test_a_joint_density(self):
        density, known = lx.marginal(**WEIBULL, of=("b0", "b1")), REFERENCES["gehan"]
        assert_allclose(density.mean(), [known["b0"]["mean"], known["b1"]["mean"]], rtol=1e-4)

    @pytest.mark.parametrize(
        "rule", [lx.SecondOrder(), lx.Sequential(), lx.Importance(8000)], ids=repr
    )
    def test_a_named_rule(self, rule):
        found = lx.integrate(**WEIBULL, rule=rule)
        assert_allclose(found.log_value, REFERENCES["gehan"]["log_evidence"], atol=0.015)

    def test_a_hundred_thousand_observations(self):
        model = {"logp": models.logistic, "x0": np.zeros(5)}
        model["args"] = X, y = models.simulated_logistic(100_000, 5)
        gaussian, evidence = lx.laplace(**model), lx.integrate(**model)
        exact = models.logistic_laplace_in_numpy(X, y)  # to 1e-4, with so many
        assert abs(evidence.log_value - exact) < 3 * evidence.error < 0.05
        density, mode, sd = lx.marginal(**model, of=0), gaussian.mode[0], gaussian.sd[0]
        assert_allclose([density.mean(), density.std()], [mode, sd], atol=0.02 * sd)
        variance = lx.expectation(lambda b: (b[0] - mode) ** 2, **model)
        assert_allclose(variance.value, sd**2, rtol=1e-3)

    def test_a_sum_of_three_and_the_methods_of_its_density(self):
        z, exact = np.linspace(0.1, 30, 50), stats.gamma(3.5)
        summands = (lambda y, a=a: gamma(y, a) for a in (1.2, 1.5, 0.8))
        density = lx.convolve(*summands, support=lx.positive, at=z)
        assert_allclose(density.values, exact.pdf(z), rtol=1e-4)
        assert_allclose(density.sf(z), exact.sf(z), rtol=1e-3)
        summaries = [density.mean(), density.std(), density.mode(), density.expect(jnp.square)]
        assert_allclose(summaries, [3.5, np.sqrt(3.5), 2.5, 15.75], rtol=1e-3)
        assert_allclose(np.diff(exact.cdf(density.hdi(0.9))), 0.9, rtol=1e-4)

    def test_mass_that_is_too_close_to_a_bound_is_in_the_error(self):
        case = CASES["boundary_spike"]
        found = lx.integrate(case.logp, case.x0, support=lx.unit)
        assert abs(found.log_value - case.exact) < 3 * found.error < 0.5

    def test_rounding_that_swamps_the_answer_asks_for_float64(self):
        with pytest.raises(lx.LaplaxError, match="jax_enable_x64"):
            lx.marginal(lambda x: 1e8 - jnp.sum(x**2), np.ones(2), of=0, rule=lx.Laplace())
        for name in ("offset_1e9", "very_peaked", "near_collinear"):
            with pytest.raises(lx.LaplaxError, match="jax_enable_x64"):
                lx.integrate(CASES[name].logp, CASES[name].x0)
