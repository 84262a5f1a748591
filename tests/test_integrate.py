import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import laplax as lx

INTEGRALS = {
    "normal": (lambda x: -((x - 3) ** 2) / 8, np.sqrt(8 * np.pi)),
    "skewed": (lambda x: 0.03 * x - jnp.exp(x), special.gamma(0.03)),
    "Cauchy": (lambda x: -jnp.log1p(x**2), np.pi),
    "heavier than Cauchy": (lambda x: -0.7 * jnp.log1p(x**2), special.beta(0.5, 0.2)),
    "kink at the mode": (lambda x: -jnp.abs(x - 0.2), 2),
    "kink in the flank": (
        lambda x: -jnp.where(jnp.abs(x) < 1, x**2, jnp.abs(x)),
        np.sqrt(np.pi) * special.erf(1) + 2 / np.e,
    ),
    "flat top": (lambda x: -(x**6), 2 * special.gamma(7 / 6)),
    "plateau": (lambda x: jnp.where(jnp.abs(x) < 3, 0, -jnp.inf), 6),
    "NaN below zero": (lambda x: 0.5 * jnp.log(x) - x, special.gamma(1.5)),
    "mode on a cliff": (lambda x: jnp.where(x > 0, -2 * x, -jnp.inf), 0.5),
    "two modes": (
        lambda x: jnp.logaddexp(-(x**2), -((x - 9) ** 2) / 4),
        3 * np.sqrt(np.pi),
    ),
    "a zero in the middle": (lambda x: jnp.log(x**2) - x**2, np.sqrt(np.pi) / 2),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_one_dimension_is_right_by_default(name):
    logp, expected = INTEGRALS[name]
    estimate = lx.integrate(logp, 1.0)
    assert estimate.rule == lx.Quadrature()
    assert_allclose(estimate.value, expected, rtol=1e-8)


def test_gamma_functions_over_many_orders_of_magnitude():
    a = np.geomspace(0.02, 1e5, 60)

    def log_gamma(a):
        return lx.integrate(lambda x: (a - 1) * jnp.log(x) - x, 1.0, support=lx.positive).log_value

    assert_allclose(jax.vmap(log_gamma)(a), special.gammaln(a), rtol=0, atol=1e-8)


def test_cusps_of_any_power_place_and_scale():
    rng = np.random.default_rng(0)
    power, scale = 10 ** rng.uniform(-0.3, 1, 1000), 10 ** rng.uniform(-6, 6, 1000)
    centre = scale * 10 ** rng.uniform(-2, 4, 1000)

    def integral(power, scale, centre):
        return lx.integrate(lambda x: -(jnp.abs((x - centre) / scale) ** power), 0.0).value

    exact = 2 * scale * special.gamma(1 + 1 / power)
    assert_allclose(jax.vmap(integral)(power, scale, centre), exact, rtol=1e-6)


def test_a_spike_on_a_bound_is_extrapolated_past_the_last_float():
    estimate = lx.integrate(lambda x: 4 * jnp.log(x) - 0.6 * jnp.log1p(-x), 0.5, support=lx.unit)
    assert_allclose(estimate.value, special.beta(5, 0.4), rtol=1e-6)


def test_the_laplace_rule_is_the_plain_formula():
    X, y = models.pima(with_age=False)
    estimate = lx.integrate(models.logistic, np.zeros(5), args=(X, y), rule=lx.Laplace())
    assert_allclose(
        estimate.log_value, models.REFERENCES["pima"]["without_age"]["laplace"], atol=1e-7
    )


def test_a_factor_means_laplace_unless_a_rule_is_named():
    def integral(**options):
        return lx.integrate(
            lambda x: -((x - 1) ** 2) / 2, 0.0, factor=lambda x: 1 + x**2, **options
        )

    assert integral().rule == lx.Laplace()
    assert_allclose(integral().value, 2 * np.sqrt(2 * np.pi))
    assert_allclose(integral(rule=lx.Quadrature()).value, 3 * np.sqrt(2 * np.pi))
