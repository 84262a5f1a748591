import jax
import jax.numpy as jnp
import lip_cancer
import matplotlib.image
import mixed
import models
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import cauchy, norm
from mixed_models import LATENT
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx

PROBABILITIES = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
_, EFFECT, SE = np.loadtxt(models.DATA / "eight_schools.csv", delimiter=",", skiprows=1).T


def schools(u, theta, scale):
    prior = norm.logpdf(theta["mu"], 0, 5) + cauchy.logpdf(theta["tau"], 0, scale) + np.log(2)
    return prior + jnp.sum(norm.logpdf(u, theta["mu"], theta["tau"]) + norm.logpdf(EFFECT, u, SE))


def test_eight_schools():
    known, options = models.REFERENCES["eight_schools"], {"theta_support": {"tau": lx.positive}}
    posterior = lx.nested(schools, np.zeros(8), {"mu": 0, "tau": 1}, args=(5.0,), **options)
    assert_allclose(posterior.log_evidence, known["log_evidence"], atol=1e-3)
    cases = [(posterior.marginal("tau"), known["tau"])]
    cases += [(posterior.latent_marginal(j), school) for j, school in enumerate(known["effects"])]
    for density, exact in cases:
        assert_allclose(density.ppf(PROBABILITIES), exact["quantiles"], atol=0.02 * exact["sd"])
    ours = np.column_stack(
        [[[m["mu"], m["tau"]] for m in posterior.theta], np.stack(posterior.latent)]
    )
    for column, exact in zip(ours.T, [known["mu"], known["tau"], *known["effects"]], strict=True):
        expected = [exact["mean"], exact["sd"], *exact["quantiles"][::2]]
        assert_allclose(column, expected, atol=0.02 * exact["sd"])

    u, theta = posterior.sample(jax.random.key(0), 20_000)
    assert_allclose([u.mean(0), u.std(0)], ours[:2, 2:], atol=0.15)
    # Where tau is small, the schools keep close to mu.
    assert np.std((u[:, 0] - theta["mu"])[theta["tau"] < 0.3]) < 0.5
    assert "u[7]" in posterior.summary()
    with pytest.raises(lx.LaplaxError, match="not finite at the start"):
        lx.nested(schools, np.zeros(8), {"mu": 0, "tau": 1}, args=(np.nan,), **options)


def test_the_lip_cancer_example_agrees_with_a_long_run_of_nuts(tmp_path):
    posterior, known = lip_cancer.main(tmp_path / "plot.png"), models.REFERENCES["lip_cancer_nuts"]
    for name, *pair in zip(posterior.theta._fields, posterior.theta, posterior.latent, strict=True):
        assert_allclose(
            (ravel_pytree(pair)[0] - np.array(known[name])) / np.array(known["sd"]), 0, atol=0.1
        )
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0


def test_a_funnel_in_theta_is_followed():
    def logp(u, theta):  # the mean's sd changes twentyfold across the bulk of its log
        mean, log_sd = theta
        return (
            norm.logpdf(log_sd, 0, 0.75)
            + norm.logpdf(mean, 0, jnp.exp(log_sd))
            + norm.logpdf(u, mean)
        )

    posterior = lx.nested(logp, 0.0, np.zeros(2), rule=lx.Laplace())
    assert_allclose(posterior.log_evidence, 0, atol=2e-3)
    expected = [0, 0.75, *stats.norm.ppf(PROBABILITIES[::2], 0, 0.75)]
    assert_allclose(np.stack(posterior.theta)[:, 1], expected, atol=0.015)
    assert_allclose(posterior.theta.sd[0], np.exp(0.75**2), rtol=0.02)


def test_a_composite_design_skewed_latents_and_an_improper_posterior_in_one_batch():
    def logp(u, theta, power):  # each is the log of a gamma, and a power of zero is improper
        return jnp.sum(8 * u - jnp.exp(u)) + jnp.sum(power * theta - jnp.exp(theta))

    @jax.jit
    @jax.vmap
    def solve(power):
        posterior = lx.nested(logp, np.zeros(4), np.zeros(5), args=(power,), rule=lx.Laplace())
        return posterior.code, posterior.log_evidence, posterior.theta, posterior.latent

    status, evidence, theta, latent = solve(np.array([[20.0] * 5, [20, 20, 0, 20, 20]]))
    assert list(status) == [lx.Status.OK, lx.Status.DIVERGENT] and np.isnan(evidence[1])
    assert_allclose(
        evidence[0], 5 * special.gammaln(20) + 4 * (special.gammaln(8) - 1 / 96), atol=0.02
    )
    for found, shape in (theta, 20), (latent, 8):
        exact = stats.loggamma(shape)
        expected = [exact.mean(), exact.std(), *exact.ppf(PROBABILITIES[::2])]
        assert_allclose(np.stack(found)[:, 0, 1], expected, atol=0.1 * exact.std())


def test_a_posterior_has_derivatives_in_the_data_but_its_draws_have_none():
    def posterior(y):  # the mean's posterior is N(sum(y) / 5, 0.4)
        def logp(u, mean):
            return jnp.sum(norm.logpdf(y, u) + norm.logpdf(u, mean)) + norm.logpdf(mean)

        return lx.nested(logp, np.zeros(3), 0.0, rule=lx.Laplace())

    def summaries(y):
        found = posterior(y)
        return jnp.array([found.log_evidence, found.theta.upper, found.latent.mean[0]])

    y = np.array([0.0, 1.0, 3.0])
    expected = [(y.sum() / 5 - y) / 2, [0.2, 0.2, 0.2], [0.6, 0.1, 0.1]]
    assert_allclose(jax.jit(jax.jacrev(summaries))(y), expected, atol=2e-3)
    with pytest.raises(TypeError, match="draws of a Posterior have no derivatives"):
        jax.make_jaxpr(jax.grad(lambda y: posterior(y).sample(jax.random.key(0), 5)[1].sum()))(y)


def test_the_examples_of_fits(tmp_path):
    herds, remission, volatility, draws = mixed.main(tmp_path / "plot.png", draws=120)
    known = LATENT["cbpp_agq25"]
    assert_allclose(herds.log_likelihood, known["log_likelihood"], atol=1e-5)
    assert_allclose(
        np.append(herds.theta["beta"], np.log(herds.theta["sd"])), known["theta"], atol=2e-3
    )
    assert_allclose(
        np.append(herds.se["beta"], herds.se["sd"] / herds.theta["sd"]), known["se"], rtol=0.01
    )
    assert remission.status == lx.Status.BOUNDARY
    assert abs(np.median(draws[:, 1]) - volatility.theta[1]) < volatility.se[1]
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0
