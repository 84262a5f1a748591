import jax
import jax.numpy as jnp
import leukaemia
import models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import laplax as lx


def bivariate(x):
    return -(x[0] ** 2 - 1.2 * x[0] * x[1] + x[1] ** 2) / (2 * 0.64)


@pytest.mark.parametrize("form", ["standard", "exponential", "exact"])
@pytest.mark.parametrize("of", ["mean", "variance"])
@pytest.mark.parametrize("prior", models.LOG_PRIORS)
def test_the_normal_sample_in_each_form(prior, of, form):
    known, log_prior = models.REFERENCES["normal_sample"][prior][of], models.LOG_PRIORS[prior]
    options = {"of": ["mean", "variance"].index(of), "at": known["at"]}
    if form == "standard":
        options["factor"] = lambda x: jnp.exp(log_prior(x))
        density = lx.marginal(models.normal_sample, [1.0, 1.0], **options)
    else:
        options["rule"] = lx.Laplace() if form == "exponential" else None
        density = lx.marginal(lambda x: models.normal_sample(x) + log_prior(x), [1, 1], **options)
    log_mass, logpdf = known[form]["log_mass"], np.array(known[form]["logpdf"])
    assert_allclose(density.log_values, logpdf + log_mass, rtol=0, atol=1e-8)
    assert_allclose(density.log_mass, log_mass, rtol=0, atol=1e-7)
    assert_allclose(density.values, np.exp(logpdf), rtol=1e-7)
    assert_allclose(density.logpdf(known["at"]), logpdf, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["b0", "b1", "log_k"])
def test_the_weibull_quantiles(name):
    known = models.REFERENCES["gehan"][name]
    options = {"of": name, "args": tuple(leukaemia.DATA), "rule": lx.Laplace()}
    density = lx.marginal(leukaemia.log_posterior, leukaemia.START, **options)
    tolerance = 0.01 * known["sd"]
    quantiles = density.ppf(models.REFERENCES["probabilities"])
    assert_allclose(quantiles, known["quantiles"], rtol=0, atol=tolerance)
    assert_allclose([density.mean(), density.std()], [known["mean"], known["sd"]], atol=tolerance)


@pytest.mark.parametrize(
    ("d", "count", "normalize"), [(6, 41, True), (20, 41, False), (6, 3, False)]
)
def test_points_match_separate_solves_in_numpy(d, count, normalize):
    X, y = models.simulated_logistic(300, d)
    at = np.random.default_rng(1).permutation(np.linspace(-2, 2, count))  # past the last node
    options = {"of": 0, "at": at, "normalize": normalize, "rule": lx.Laplace()}
    density = lx.marginal(models.logistic, np.zeros(d), args=(X, y), **options)
    expected = [models.logistic_laplace_in_numpy(X, y, point) for point in at]
    assert_allclose(density.log_values, expected, rtol=0, atol=1e-6)


def test_a_nearly_normal_marginal_takes_one_panel():
    density = lx.marginal(
        models.logistic, np.zeros(10), of=3, args=models.simulated_logistic(2000, 10)
    )
    assert density.nodes.shape == density.node_status.shape == (16,)
    assert np.all(np.diff(density.nodes) > 0) and np.all(density.node_status == lx.Status.OK)


@pytest.mark.parametrize(
    "at", [0.5, [[0.5, -30.0], [9.0, 0.5]], [], np.full(40, 2.0)], ids=np.shape
)
def test_at_has_any_shape_and_never_affects_the_mass(at):
    density = lx.marginal(bivariate, np.zeros(2), of=-1, at=at, rule=lx.Laplace())
    assert density.values.shape == density.at_status.shape == np.shape(at)
    assert_allclose(density.log_values - density.log_mass, stats.norm.logpdf(at), atol=1e-9)
    assert_allclose(density.log_mass, np.log(2 * np.pi * 0.8), atol=1e-9)


def test_points_outside_the_support_have_no_mass_and_spoil_no_gradient():
    def values(rate):
        def logp(x):
            return 2 * jnp.log(x["s"]) - rate * x["s"] - x["m"] ** 2

        at, support = [-1.0, 0.0, 2.0, np.inf], {"s": lx.positive}
        return lx.marginal(logp, {"m": 0, "s": 1}, of="s", at=at, support=support).values

    assert_allclose(values(1.0), [0, 0, 2 * np.exp(-2), 0], rtol=1e-7)
    assert_allclose(jax.grad(lambda rate: values(rate).sum())(1.0), 2 * np.exp(-2), rtol=1e-6)


def test_a_member_whose_points_all_lack_mass_spoils_no_gradient():
    def total(rate):
        def logp(x):
            gamma = 2 * jnp.log(x[0]) - rate * jnp.sqrt(x[0]) ** 2  # with no slope below zero
            return jnp.where(x[0] > 0, gamma, -jnp.inf) - x[1] ** 2

        def values(at):
            return lx.marginal(logp, [1, 0], of=0, at=at, rule=lx.Laplace()).values

        return jax.vmap(values)(np.array([[-2.0, -1.0], [-1.0, 1.0]])).sum()

    assert_allclose(jax.grad(total)(1.0), np.exp(-1), rtol=1e-6)  # of rate³ exp(-rate) / 2


def test_a_marginal_exists_where_the_joint_density_has_no_mode():
    y = np.array([0.5, -0.3, 0.8, -0.6])

    def logp(x):
        effects = jax.scipy.stats.norm.logpdf(x["u"], 0, x["sd"]) - (y - x["u"]) ** 2 / 2
        return jnp.sum(effects) - x["sd"]

    density = lx.marginal(logp, {"sd": 1, "u": y}, of="sd", support={"sd": lx.positive})
    sd = np.array([0.01, 0.5, 3.0])
    exact = stats.norm.logpdf(y, 0, np.hypot(1, sd[:, None])).sum(1) - sd + 2 * np.log(2 * np.pi)
    assert_allclose(density.logpdf(sd) + density.log_mass, exact, atol=1e-6)


def test_without_normalising_an_improper_marginal_has_values():
    at = np.linspace(-3, 3, 30)
    density = lx.marginal(lambda x: x[0] - (x[1] - x[0]) ** 2, [0, 0], of=0, at=at, normalize=False)
    assert_allclose(density.log_values, at + 0.5 * np.log(np.pi), atol=1e-9)
    with pytest.raises(ValueError, match="normalize=False"):
        density.mean()


def test_a_large_grid_needs_little_memory():
    def log_values(at, X, y):
        return lx.marginal(models.logistic, np.zeros(10), of=0, at=at, args=(X, y)).log_values

    data = np.linspace(-1, 1, 100_000), *models.simulated_logistic(1000, 10)
    for function in (log_values, jax.grad(lambda *data: log_values(*data).sum(), 2)):
        memory = jax.jit(function).lower(*data).compile().memory_analysis()
        assert memory.temp_size_in_bytes < 300e6


def test_a_slanted_constraint_is_not_taken_for_the_end_of_the_domain():
    def triangle(x):
        return jnp.where((x[0] > 0) & (x[1] > 0) & (x[0] + x[1] < 1), 0, -jnp.inf)

    density = lx.marginal(triangle, [0.3, 0.3], of=0)
    assert_allclose([density.mean(), density.log_mass], [1 / 3, np.log(0.5)], atol=1e-6)

    def half_normal(x):
        return jnp.where(x[1] > x[0] - 1, -jnp.sum(x**2) / 2, -jnp.inf)

    x = np.array([-1.0, 0.9, 1.1, 3.0])
    exact = stats.norm.pdf(x) * stats.norm.sf(x - 1) / stats.norm.cdf(0.5**0.5)
    assert_allclose(lx.marginal(half_normal, [0, 0], of=0).pdf(x), exact, rtol=1e-6)
    by_laplace = lx.marginal(half_normal, [0, 0], of=0, rule=lx.Laplace(), throw=False)
    assert by_laplace.status is lx.Status.NOT_SMOOTH
