import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from models import REFERENCES
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx


def test_means_in_one_dimension_with_kinks_jumps_and_far_mass():
    def g(x):
        return {
            "powers": x ** np.arange(4),
            "rough": (jnp.abs(x - 1), x > 9),
            "far": jnp.exp(12 * x),
        }

    found = lx.expectation(g, lambda x: -((x - 1) ** 2) / 2, 0)
    expected = {
        "powers": [1, 1, 2, 4],
        "rough": (np.sqrt(2 / np.pi), stats.norm.sf(8)),
        "far": np.exp(12 + 72),
    }
    for name, value in expected.items():
        assert_allclose(found.value[name], value, rtol=1e-8)
        assert np.all(np.array(found.error[name]) < 1e-7 * np.array(value))


def test_a_mean_that_does_not_exist_is_a_failure():
    def moment(power, freedom):
        logp = lambda x: -(freedom + 1) / 2 * jnp.log1p(x * x / freedom)  # noqa: E731
        return lx.expectation(lambda x: jnp.abs(x) ** power, logp, 1.0, throw=False)

    assert_allclose(moment(2.5, 3.0).value, 3**1.25 * special.beta(1.75, 0.25) * 2 / np.pi, 1e-8)
    assert moment(2.5, 2.0).status is lx.Status.DIVERGENT


def test_two_derivatives_of_a_mean():
    def mean_log(a):
        logp = lambda x: (a - 1) * jnp.log(x) - x  # noqa: E731
        return lx.expectation(lambda x: a * jnp.log(x), logp, 1.0, support=lx.positive).value / a

    (value, slope), (_, curvature) = jax.jvp(jax.value_and_grad(mean_log), (0.8,), (1.0,))
    assert_allclose([value, slope, curvature], special.polygamma([0, 1, 2], 0.8), rtol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"rule": lx.Laplace()}, {"rule": lx.Laplace(), "positive": True}], ids=str
)
def test_the_pima_means(options):
    known, data = REFERENCES["pima"]["with_age"], models.pima(with_age=True)
    found = lx.expectation(lambda b: b + 5, models.logistic, np.zeros(6), args=data, **options)
    errors = abs(found.value - 5 - np.array(known["mean"]))
    assert np.all(errors < 0.003 * np.array(known["sd"])) and np.all(errors < 3 * found.error)


@pytest.mark.parametrize("size", [2, 6])
def test_the_default_follows_a_function_that_is_far_from_linear(size):
    def g(x):
        return jnp.array([x[0] ** 4, jnp.exp(x[1]), x[0] + x[1] > 1, x[0] * x[1]])

    found = lx.expectation(g, models.correlated_normals, np.ones(size))
    errors = abs(found.value - np.array([3, np.exp(0.5), stats.norm.sf(1 / np.sqrt(2.6)), 0.3]))
    assert np.all(errors < 3 * found.error + 1e-12) and np.all(
        found.error < np.array([0.4, 0.1, 0.03, 0.03])
    )


def test_a_function_that_is_not_finite_or_not_positive_is_named():
    def logp(x):
        return -((x + 1) ** 2)

    with pytest.raises(lx.LaplaxError, match="not positive with positive=True"):
        lx.expectation(lambda x: x, logp, 0.0, rule=lx.Laplace(), positive=True)
    with pytest.raises(lx.LaplaxError, match="g is NaN"):
        lx.expectation(jnp.log, logp, 0.0)
