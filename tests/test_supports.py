import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx

ALPHA = np.array([30.0, 50.0, 20.0, 40.0])
SCALE = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 1.5]])


def dirichlet(x):
    return jnp.sum((ALPHA - 1) * jnp.log(x))


def wishart(x, df=60):
    return (df - 4) / 2 * jnp.linalg.slogdet(x)[1] - jnp.sum(np.linalg.inv(SCALE) * x) / 2


def log_stirling(a):
    return (a - 0.5) * np.log(a) - a + 0.5 * np.log(2 * np.pi)


@pytest.mark.parametrize(
    ("support", "logp", "x0", "expected"),
    [
        (lx.real, lambda x: -(x**2), 3.0, np.sqrt(np.pi)),
        (lx.positive, lambda x: -0.5 * jnp.log(x) - x, 3.0, np.sqrt(np.pi)),
        (lx.unit, lambda x: 2 * jnp.log(x) + 0.5 * jnp.log1p(-x), 0.1, special.beta(3, 1.5)),
        (lx.interval(-2, 5), lambda x: x, 0.0, np.exp(5) - np.exp(-2)),
        (lx.interval(3, np.inf), lambda x: -2 * jnp.log(x), 4.0, 1 / 3),
        (lx.interval(-np.inf, -1), lambda x: x, -4.0, np.exp(-1)),
        (lx.simplex, lambda x: jnp.log(x[0]) + 3 * jnp.log(x[1]), [0.5, 0.5], special.beta(2, 4)),
        (lx.positive_definite, lambda x: 2 * jnp.log(x[0, 0]) - x[0, 0], [[1.0]], 2.0),
    ],
    ids=lambda value: repr(value) if hasattr(value, "constrain") else "",
)
def test_the_jacobian_leaves_the_integral_unchanged(support, logp, x0, expected):
    assert_allclose(lx.integrate(logp, x0, support=support).value, expected, rtol=1e-8)


def test_a_dirichlet_gives_a_ratio_of_stirlings():
    gaussian = lx.laplace(dirichlet, np.full(4, 0.25), support=lx.simplex)
    assert_allclose(gaussian.log_integral, log_stirling(ALPHA).sum() - log_stirling(ALPHA.sum()))
    p = ALPHA / ALPHA.sum()
    assert_allclose(gaussian.mode, p)
    assert_allclose(gaussian.cov, (np.diag(p) - np.outer(p, p)) / ALPHA.sum())
    assert gaussian.unconstrained.mode.shape == (3,)
    assert_allclose(gaussian.sample(jax.random.key(0), 9).sum(1), 1)
    assert gaussian.logpdf([0.5, 0.5, 0.5, 0.5]) == -np.inf


def test_an_entry_of_a_dirichlet_is_a_beta():
    density = lx.marginal(dirichlet, np.full(4, 0.25), of=2, support=lx.simplex)
    x = np.array([0.05, 0.15, 0.3])
    assert_allclose(density.logpdf(x), stats.beta(20, 120).logpdf(x), atol=1e-6)


def test_a_wishart_integral_and_its_draws():
    gaussian = lx.laplace(wishart, np.eye(3), support=lx.positive_definite)
    exact = 90 * np.log(2) + 30 * np.linalg.slogdet(SCALE)[1] + special.multigammaln(30, 3)
    # Each of the three chi-squared factors is off by Stirling's error.
    halves = (60 - np.arange(3)) / 2
    assert_allclose(
        gaussian.log_integral,
        exact + sum(log_stirling(halves) - special.gammaln(halves)),
        atol=1e-8,
    )
    draws = gaussian.sample(jax.random.key(0), 20)
    assert np.all(np.linalg.eigvalsh(draws) > 0)
    assert np.all(np.isfinite(gaussian.logpdf(draws)))


def test_entries_of_a_wishart():
    options = {"support": lx.positive_definite, "rule": lx.Laplace()}
    diagonal = lx.marginal(wishart, np.eye(3), of=8, **options)
    x = np.array([50.0, 90.0, 140.0])
    assert_allclose(diagonal.logpdf(x), stats.chi2(60, scale=1.5).logpdf(x), atol=1e-6)
    off_diagonal = lx.marginal(wishart, np.eye(3), of=5, **options)
    sd = np.sqrt(60 * (0.3**2 + 1.5))
    assert_allclose([off_diagonal.mean(), off_diagonal.std()], [-18, sd], atol=0.01 * sd)


@pytest.mark.parametrize("index", [0, 1])
def test_ordered_normals_give_order_statistics(index):
    density = lx.marginal(lambda x: -jnp.sum(x**2) / 2, [0, 1], of=index, support=lx.ordered)
    x, sign = np.array([-2.0, 0.3, 3.0]), 2 * index - 1
    assert_allclose(density.pdf(x), 2 * stats.norm.pdf(x) * stats.norm.cdf(sign * x), rtol=1e-6)
    assert_allclose(density.log_mass, np.log(np.pi), atol=1e-7)


def test_a_support_is_a_prefix_in_which_names_may_be_left_out():
    def logp(x):
        rates = jnp.append(x["rates"]["a"], x["rates"]["b"])
        return (
            jnp.sum(2 * jnp.log(rates) - rates)
            - x["shift"] ** 2
            + jnp.log(x["pair"][1])
            - x["pair"][0] ** 2
        )

    x0 = {"rates": {"a": 1.0, "b": np.ones(2)}, "shift": -1.0, "pair": (-1.0, 0.5)}
    mode = lx.laplace(logp, x0, support={"rates": lx.positive, "pair": (None, lx.unit)}).mode
    assert_allclose(jax.flatten_util.ravel_pytree(mode)[0], [0, 2 / 3, 3, 3, 3, 0], atol=1e-9)


def test_bounds_may_differ_by_entry_and_be_differentiated():
    def log_area(upper):
        support = lx.interval([0, 1], upper)
        return lx.marginal(lambda x: 0.0, [0.5, 1.5], of=1, support=support).log_mass

    value, gradient = jax.value_and_grad(log_area)(np.array([2.0, 4.0]))
    assert_allclose(value, np.log(6), atol=1e-7)
    assert_allclose(gradient, [1 / 2, 1 / 3], atol=1e-6)
