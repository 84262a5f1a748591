import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from numpyro_models import TWINS
from scipy import stats

import laplax as lx
from laplax.interop import from_numpyro, split_sites


@pytest.mark.parametrize("make", TWINS)
def test_a_model_gives_the_answer_of_its_hand_written_density(make):
    twin = make(240)
    logp, x0, support = from_numpyro(twin.model, *twin.data)
    if twin.latent:
        split = split_sites(logp, x0, support, latent=twin.latent)
        theta = jax.tree.map(np.asarray, split.theta0)
        ours, theirs = (
            lx.marginalize(f, split.u0, rule=lx.Laplace()).solve(theta)
            for f in (split.logp, lambda u, theta: twin.logp(u | theta))
        )
        ours, theirs = ((s.log_value, s.mode) for s in (ours, theirs))
    else:
        ours, theirs = (lx.laplace(f, x0, support=s) for f, s in [(logp, support), twin[2:4]])
        ours, theirs = ((g.log_integral, g.mode) for g in (ours, theirs))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-7, atol=1e-7), ours, theirs)


COUNTS = np.array([0, 3, 1, 7])
LIKELIHOODS = {
    "binomial": lambda x: dist.Binomial(7, logits=x),
    "bernoulli": lambda x: dist.Bernoulli(jax.nn.sigmoid(x)).mask(COUNTS < 2),
    "poisson": lambda x: dist.Poisson(2 * jnp.exp(x)).to_event(1),
    "zero-inflated": lambda x: dist.ZeroInflatedPoisson(0.2, jnp.exp(x)),
    "outside the support": lambda x: dist.Uniform(-1, 5 + x),
}


@pytest.mark.parametrize("likelihood", LIKELIHOODS.values(), ids=LIKELIHOODS)
def test_the_density_is_numpyros_own(likelihood):
    def model():
        x = numpyro.sample("x", dist.Cauchy().expand([4]))
        with numpyro.handlers.scale(scale=3.0):
            numpyro.sample("y", likelihood(x), obs=jnp.asarray(COUNTS))

    x = {"x": jnp.array([0.3, -1.0, 0.7, 0.1])}
    known = jax.jit(lambda x: log_density(model, (), {}, x)[0])(x)
    assert_allclose(jax.jit(from_numpyro(model)[0])(x), known, rtol=1e-12)


def test_a_negative_binomial_is_scipys():
    """NumPyro's own is good to only six figures."""

    def model():
        mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.sample("y", dist.NegativeBinomial2(mean, 2.5), obs=COUNTS)

    known = stats.nbinom.logpmf(COUNTS, 2.5, 2.5 / 5.5).sum()
    assert_allclose(from_numpyro(model)[0]({"mean": 3.0}), known, rtol=1e-13)


def coin(heads, tosses=10):
    p = numpyro.sample("p", dist.Beta(2, 2))
    numpyro.deterministic("odds", p / (1 - p))
    numpyro.sample("heads", dist.Binomial(tosses, p), obs=heads)


def test_a_deterministic_site_has_a_density_and_a_mean():
    logp, x0, support = from_numpyro(coin, 3, tosses=12)
    odds, known = lx.marginal(logp, x0, of="odds", support=support), stats.betaprime(5, 11)
    assert odds.name == "odds"
    assert_allclose(odds.ppf([0.1, 0.9]), known.ppf([0.1, 0.9]), rtol=1e-6)
    assert_allclose(
        lx.expectation(logp.deterministic, logp, x0, support=support).value["odds"], 0.5
    )


def test_the_data_may_be_traced():
    def log_evidence(y):
        def model(y):
            mean = numpyro.sample("mean", dist.TruncatedNormal(0.0, 1.0, low=-30.0, high=jnp.inf))
            numpyro.sample("y", dist.Normal(mean, 1), obs=y)

        logp, x0, support = from_numpyro(model, y)
        return lx.integrate(logp, x0, support=support).log_value

    y = np.array([0.5, -2.0])
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log_evidence)))(y)
    assert_allclose(value, stats.norm.logpdf(y, 0, np.sqrt(2)), rtol=1e-7)
    assert_allclose(slope, -y / 2, rtol=1e-6)


def test_columns_lists_and_float32_give_the_clean_density():
    def model(table, y):
        with numpyro.plate("groups", table["label"].nunique()):
            mean = numpyro.sample("mean", dist.Normal())
        numpyro.sample("y", dist.LogNormal(mean[table["code"].values]), obs=y)

    table = pd.DataFrame({"label": ["a", "b", "a"], "code": [0, 1, 0], "y": [1, 2, 3]})
    known = stats.lognorm.logpdf([1, 2, 3], 1).sum() + 2 * stats.norm.logpdf(0)
    for y in table.y, [1, 2, 3], np.float32([1, 2, 3]):
        logp, x0, _ = from_numpyro(model, table, y=y)
        assert_allclose(logp(x0), known, rtol=1e-14)


def nested_uniforms():
    top = numpyro.sample("top", dist.Gamma(2, 1))
    numpyro.sample("below", dist.Uniform(0, top))


def test_a_support_may_depend_on_another_site():
    """A uniform share of a Gamma(2) is a unit exponential."""
    logp, x0, support = from_numpyro(nested_uniforms)
    below = lx.marginal(logp, x0, of="below", support=support, rule=lx.GaussHermite(21))
    assert_allclose(below.cdf([0.3, 2.0]), stats.expon.cdf([0.3, 2.0]), atol=2e-3)
    with pytest.raises(ValueError, match="cannot be held fixed"):
        lx.marginal(logp, x0, of="top", given={"below": 0.2}, support=support)
    with pytest.raises(ValueError, match="depend on 'top', which is not in u0"):
        lx.fit(**split_sites(logp, x0, support, latent="below")._asdict())


def test_a_correlation_has_its_lkj_marginal():
    logp, x0, support = from_numpyro(lambda: numpyro.sample("L", dist.LKJCholesky(2, 3.0)))
    rho = lx.marginal(logp, x0, of=("L", 2), support=support)
    assert_allclose(rho.cdf(0.4), stats.beta.cdf(0.7, 3, 3), rtol=1e-5)
    assert abs(rho.log_mass) < 1e-5


def test_without_priors_a_fit_maximises_the_likelihood():
    y = np.array([-2.0, 1.0, 3.0, 1.0, 4.0])

    @numpyro.handlers.reparam(config={"effect": LocScaleReparam(0)})
    def model():
        mean, sd = numpyro.param("mean", 0.0), numpyro.sample("sd", dist.HalfNormal(0.1))
        with numpyro.plate("rows", 5):
            numpyro.sample("y", dist.Normal(numpyro.sample("effect", dist.Normal(mean, sd))), obs=y)

    split = split_sites(*from_numpyro(model), latent="effect_decentered", priors=False)
    fit = lx.fit(**split._asdict())
    assert_allclose([fit.theta["mean"], fit.theta["sd"] ** 2], [y.mean(), y.var() - 1], atol=1e-4)
    shrunk = y.mean() + (y - y.mean()) * (1 - 1 / y.var())
    assert_allclose(split.logp.deterministic(fit.latent, fit.theta)["effect"], shrunk, atol=1e-4)


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=5):
        numpyro.sample("x", dist.Normal())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_numpyro(coin, None), "'heads' is a discrete latent"),
        (lambda: from_numpyro(subsampled), "'rows' subsamples"),
        (lambda: from_numpyro(lambda: numpyro.factor("f", 0.0)), "no latent site"),
        (
            lambda: from_numpyro(lambda: numpyro.sample("s", dist.ProjectedNormal(jnp.ones(2)))),
            "'s' lives on",
        ),
        (lambda: lx.laplace(from_numpyro(coin, 3)[0], {"q": 0.5}), "'p' is missing"),
        (lambda: lx.laplace(*from_numpyro(coin, 3)[:2], args=(4,)), "no args="),
        (lambda: split_sites(*from_numpyro(coin, 3), latent="q"), "some of the sites"),
        (lambda: split_sites(*from_numpyro(coin, 3), latent="p"), "leaves no theta"),
        (lambda: lx.convolve(dist.Poisson(1.0), dist.Normal()), "continuous distribution"),
        (lambda: lx.convolve(dist.Normal(jnp.zeros(2)), dist.Normal()), "of one number"),
    ],
)
def test_what_cannot_work_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_distributions_bring_their_supports_to_a_sum():
    total = lx.convolve(dist.Uniform(1, 3), dist.Exponential(1.0))
    z = np.array([0.5, 2.0, 6.0])
    assert_allclose(total.pdf(z), (stats.expon.cdf(z - 1) - stats.expon.cdf(z - 3)) / 2, rtol=1e-6)
    far = lx.convolve(dist.Normal(1e9, 3.0), lambda y: -(y**2) / 32, at=1e9, normalize=False)
    assert_allclose(np.exp(far.log_values), 4 / 5, rtol=1e-6)
