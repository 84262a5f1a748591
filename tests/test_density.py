"""The methods of `Density` against `scipy.stats`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, stats

import laplax as lx

# name: the log density, its support, a start, the exact distribution, and its mode
KNOWN = {
    "normal": (lambda x: -((x - 2) ** 2) / 18, None, 0.0, stats.norm(2, 3), 2),
    "t3": (lambda x: -2 * jnp.log1p(x**2 / 3), None, 1.0, stats.t(3), 0),
    "gumbel": (lambda x: -x - jnp.exp(-x), None, 1.0, stats.gumbel_r(), 0),
    "laplace": (lambda x: -jnp.abs(x - 0.3), None, 1.0, stats.laplace(0.3), 0.3),
    "gamma": (lambda x: 1.5 * jnp.log(x) - x, lx.positive, 1.0, stats.gamma(2.5), 1.5),
    "exponential": (lambda x: -x, lx.positive, 1.0, stats.expon(), 0),
    "lognormal": (
        lambda x: -(jnp.log(x) ** 2) / 8 - jnp.log(x),
        lx.positive,
        1.0,
        stats.lognorm(2),
        np.exp(-4),
    ),
    "beta": (lambda x: jnp.log(x) + 4 * jnp.log1p(-x), lx.unit, 0.5, stats.beta(2, 5), 0.2),
}
each = pytest.mark.parametrize("name", KNOWN)


@functools.cache
def known(name):
    logp, support, x0, exact, _ = KNOWN[name]
    return lx.marginal(logp, x0, of=0, support=support), exact


@each
def test_densities_and_tails_far_beyond_the_last_node(name):
    density, exact = known(name)
    q = np.array([1e-30, 1e-12, 1e-4, 0.1, 0.5])
    x = np.concatenate([exact.ppf(q), exact.isf(q)])
    assert_allclose(density.logpdf(x), exact.logpdf(x), rtol=0, atol=5e-6)
    assert_allclose(density.pdf(x), exact.pdf(x), rtol=5e-6)
    assert_allclose(density.cdf(x), exact.cdf(x), rtol=5e-6)
    assert_allclose(density.sf(x), exact.sf(x), rtol=5e-6)
    q = np.concatenate([q, 1 - q[1:]])
    assert_allclose(density.ppf(q), exact.ppf(q), rtol=5e-6, atol=1e-7)


@each
def test_summaries(name):
    density, exact = known(name)
    assert_allclose([density.mean(), density.std()], [exact.mean(), exact.std()], 1e-6, 1e-7)
    assert_allclose(density.mode(), KNOWN[name][-1], atol=1e-3 if name == "laplace" else 1e-6)
    assert_allclose(density.interval(0.9), exact.interval(0.9), rtol=1e-6)
    assert stats.kstest(density.sample(jax.random.key(0), 20_000), exact.cdf).pvalue > 0.01


@each
def test_the_shortest_interval(name):
    density, exact = known(name)
    best = optimize.minimize_scalar(
        lambda p: exact.ppf(p + 0.8) - exact.ppf(p), bounds=(0, 0.2), options={"xatol": 1e-12}
    )
    assert_allclose(density.hdi(0.8), exact.ppf([best.x, best.x + 0.8]), atol=2e-6)


def test_the_edges_of_each_domain():
    density, exact = known("gamma")
    x = np.array([-np.inf, -1, 0, 1e6, np.inf, np.nan])
    assert_allclose(density.pdf(x), [0, 0, 0, 0, 0, np.nan])
    assert_allclose(density.cdf(x), exact.cdf(x), atol=1e-12)
    assert_allclose(density.sf(x), exact.sf(x), atol=1e-300)
    assert_allclose(density.ppf([0, 1, -0.1, 2]), [0, np.inf, np.nan, np.nan])
    assert density.interval(1) == density.hdi(1) == (0, np.inf)
    assert_allclose(density.logpdf(1e6), exact.logpdf(1e6), rtol=1e-7)
    assert density.cdf([[1, 2]]).shape == (1, 2) and density.cdf(1).shape == ()


def test_expectations_of_awkward_functions():
    density, exact = known("normal")
    assert_allclose(density.expect(), 2, rtol=1e-8)
    assert_allclose(density.expect(lambda x: x > 4.0), exact.sf(4), rtol=1e-7)
    assert_allclose(density.expect(jnp.exp), np.exp(2 + 4.5), rtol=1e-7)
    for strike in (3.0, 40.0):
        stop_loss = 9 * exact.pdf(strike) - (strike - 2) * exact.sf(strike)
        assert_allclose(density.expect(lambda x, k=strike: jnp.maximum(x - k, 0)), stop_loss, 1e-6)
        assert_allclose(density.expect(lambda x, k=strike: x - k, lb=strike), stop_loss, 1e-6)
    moments = density.expect(lambda x: {"one": 1, "powers": x ** jnp.arange(1, 3)}, lb=-1, ub=3)
    assert_allclose(moments["one"], exact.cdf(3) - exact.cdf(-1), rtol=1e-8)
    assert_allclose(
        moments["powers"], [exact.expect(lambda x, k=k: x**k, lb=-1, ub=3) for k in (1, 2)], 1e-8
    )


def test_a_moment_that_does_not_exist_is_a_failure():
    cauchy = lx.marginal(lambda x: -jnp.log1p(x**2), 0.0, of=0)
    assert_allclose(cauchy.ppf(0.99), stats.cauchy.ppf(0.99), rtol=1e-6)
    for moment in (cauchy.mean, cauchy.std):
        with pytest.raises(lx.LaplaxError, match="diverges"):
            moment()
    assert np.isnan(jax.jit(lambda density: density.mean())(cauchy))


@pytest.mark.parametrize(
    ("logp", "exact"),
    [
        (lambda x: 2 * jnp.log(x) - x, stats.gamma(3)),
        (lambda x: jnp.where(x > -0.5, -(x**2) / 2, -jnp.inf), stats.truncnorm(-0.5, np.inf)),
        (lambda x: jnp.where(jnp.abs(x) < 2, 0, -jnp.inf), stats.uniform(-2, 4)),
    ],
    ids=["NaN below zero", "truncated", "uniform"],
)
def test_an_undeclared_end_of_the_domain(logp, exact):
    density = lx.marginal(logp, 1.0, of=0)
    assert_allclose(density.ppf([0.001, 0.4, 0.99]), exact.ppf([0.001, 0.4, 0.99]), atol=1e-6)
    assert_allclose([density.mean(), density.std()], [exact.mean(), exact.std()], atol=1e-6)
    assert density.pdf(-3.0) == density.cdf(-3.0) == 0


def test_a_jump_and_a_second_mode_are_resolved():
    density = lx.marginal(lambda x: -(x**2) / 2 + jnp.where(x > 1, np.log(3), 0), 0.0, of=0)
    assert_allclose(density.sf(1.0), 3 / (3 + stats.norm.cdf(1) / stats.norm.sf(1)), rtol=1e-6)
    density = lx.marginal(lambda x: jnp.logaddexp(-(x**2) / 2, 1 - (x - 8) ** 2 / 2), 0.0, of=0)
    assert_allclose([density.mean(), density.mode()], [8 / (1 + np.exp(-1)), 8], rtol=1e-6)


def test_the_plot_draws_the_density_and_keeps_a_name_as_text():
    density = lx.marginal(lambda x: -(x["$a_$"] ** 2) / 2, {"$a_$": 0.0}, of="$a_$")
    figure = Figure()
    ax = density.plot(figure.subplots())
    x, y = ax.lines[0].get_data()
    assert_allclose(y, stats.norm.pdf(x), rtol=1e-7)
    figure.draw_without_rendering()
    assert ax.get_xlabel() == "$a_$"
