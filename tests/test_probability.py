"""Integrals between bounds, and probabilities."""

import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx

INF = np.inf


def gamma(x, a):
    return (a - 1) * jnp.log(x) - x


@pytest.mark.parametrize(
    ("logp", "x0", "support", "exact", "bounds"),
    [
        (
            lambda x: -x * x / 2,
            3.0,
            None,
            stats.norm(),
            [
                (-2, 1),
                (30, INF),
                (-INF, -25),
                (-1e12, 1e300),
                (-1e20, 0),
                (1, 1 + 1e-6),
                (-INF, INF),
            ],
        ),
        (
            lambda x: gamma(x, 0.4),
            1.0,
            lx.positive,
            stats.gamma(0.4),
            [(-5, 1e-30), (0, 2), (400, INF), (0.5, 0.6), (3, 3), (-2, -1)],
        ),
        (
            lambda x: -jnp.log1p(x * x),
            0.0,
            None,
            stats.cauchy(),
            [(1e6, INF), (-3, 1e4), (-INF, 2)],
        ),
        (
            lambda x: jnp.where(jnp.abs(x) < 1, 0, -jnp.inf),
            0.0,
            None,
            stats.uniform(-1, 2),
            [(0.9, INF), (2, 3), (-INF, -1), (-5, 0.5)],
        ),
        (lambda x: -jnp.abs(x), 0.5, None, stats.laplace(), [(-1, 2), (0, INF), (-300, -200)]),
    ],
    ids=["normal", "gamma", "Cauchy", "undeclared domain", "kink"],
)
def test_probabilities_are_right_into_the_far_tails(logp, x0, support, exact, bounds):
    lower, upper = np.array(bounds).T
    found = jax.vmap(lambda a, b: lx.probability(logp, x0, a, b, support=support))(lower, upper)
    from_above, from_below = exact.sf(lower) - exact.sf(upper), exact.cdf(upper) - exact.cdf(lower)
    expected = np.where(lower > exact.median(), from_above, from_below)
    assert_allclose(found.value, expected, rtol=1e-8)
    assert np.all(found.error <= 1e-6 * expected)


def test_bounds_need_no_mode_between_or_beyond_them():
    def integral(rate, lower, upper):
        return lx.integrate(lambda x: rate * x, 7.0, lower=lower, upper=upper, throw=False)

    assert_allclose(integral(2.0, 0, 1).value, np.expm1(2) / 2, rtol=1e-9)
    assert_allclose(integral(0.0, -2, 3).value, 5, rtol=1e-9)
    assert_allclose(integral(-1e-6, 0, None).value, 1e6, rtol=1e-9)
    assert_allclose(integral(-1.0, 5000, None).log_value, -5000, rtol=1e-12)
    assert integral(1.0, 0, None).status is lx.Status.NO_MAXIMUM


@pytest.mark.parametrize("rule", [None, lx.Laplace()], ids=repr)
def test_derivatives_in_the_data_and_the_bounds(rule):
    def ours(p):
        options = {"args": (p[0],), "support": lx.positive, "rule": rule}
        return lx.probability(gamma, 1.0, p[1], p[2], **options).value

    def exact(p):
        if rule is None:
            return -jnp.diff(jax.scipy.special.gammaincc(p[0], p[1:]))[0]
        return jnp.diff(jax.scipy.special.ndtr(jnp.log(p[1:] / p[0]) * jnp.sqrt(p[0])))[0]

    cases = np.array([[3.0, 1.0, 4.0], [2.0, 9.0, INF], [2.0, 5.0, 1.0]])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(ours)))(cases)
    expected = jax.vmap(jax.value_and_grad(exact))(np.minimum(cases[:2], 1e4))
    assert_allclose(np.c_[values, slopes][:2], np.c_[expected], rtol=1e-7, atol=1e-15)
    assert np.isnan(values[2])


def test_the_error_of_laplace_shows_that_it_missed_a_tail():
    estimate = lx.probability(gamma, 1.0, 15, None, args=(5,), rule=lx.Laplace())
    assert_allclose(estimate.value, stats.norm.sf(15, 4, 2), rtol=1e-8)
    assert_allclose(estimate.error, special.gammaincc(5, 15) - estimate.value, rtol=1e-6)


def test_the_mass_of_one_entry_among_several():
    def logp(x):
        return models.normal_sample([x["mean"], x["var"]]) - jnp.log(x["var"])

    exact = stats.t(9, models.SLEEP.mean(), stats.sem(models.SLEEP))
    for lower, upper in [(1, 2), (40, INF), (-INF, 0), (-30, -29)]:
        options = {"of": "mean", "support": {"var": lx.positive}}
        found = lx.probability(logp, {"mean": 0, "var": 1}, lower, upper, **options)
        expected = exact.sf(lower) if upper == INF else exact.cdf(upper) - exact.cdf(lower)
        assert_allclose(found.value, expected, rtol=1e-6)
        assert found.error < 1e-5 * expected


def test_the_error_of_a_marginals_mass_is_near_the_truth():
    known = models.REFERENCES["bod"]["a"]["quantiles"]
    found = lx.probability(**models.BOD, lower=known[0], upper=known[3], of="a", rule=lx.Laplace())
    assert 0.2 < abs(found.value - 0.725) / found.error < 3
