"""Joint marginals, and conditioning."""

import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx

COV = 0.3 + 0.7 * np.eye(5)


def hierarchy(x, a=4.0):
    """A gamma precision, a normal mean given that, and a nuisance parameter about the mean."""
    mean, precision = x["mean"], x["precision"]
    return (
        (a - 0.5) * jnp.log(precision)
        - precision * (1 + (mean - 1) ** 2 / 2)
        - (x["other"] - mean) ** 2
    )


HIERARCHY = {"x0": {"mean": 0, "precision": 1, "other": 0}, "support": {"precision": lx.positive}}


def exact_hierarchy(points):
    precision, mean = np.moveaxis(points, -1, 0)
    return stats.gamma.pdf(precision, 4) * stats.norm.pdf(mean, 1, precision**-0.5)


@pytest.fixture(scope="module")
def joint():
    at = np.array([[[3.0, 1.0], [0.1, -6.0]], [[20.0, 2.0], [-1.0, 0.0]]])
    return lx.marginal(hierarchy, **HIERARCHY, of=("precision", "mean"), at=at)


def test_a_joint_density_its_mass_and_its_methods(joint):
    assert isinstance(joint, lx.Density) and joint.log_values[1, 1] == -np.inf
    assert_allclose(
        joint.values.ravel()[:3], exact_hierarchy(joint.at.reshape(-1, 2)[:3]), rtol=1e-5
    )
    assert abs(joint.log_mass - np.log(6 * np.pi * np.sqrt(2))) < 3 * joint.error < 1e-3
    assert_allclose(joint.pdf([40.0, 0.0]), exact_hierarchy(np.array([40.0, 0.0])), rtol=1e-5)
    assert_allclose([joint.mean(), joint.std()], [[4, 1], [2, np.sqrt(1 / 3)]], rtol=1e-4)
    assert_allclose(joint.mode(), [3.5, 1], rtol=5e-3)
    assert_allclose(joint.expect(lambda x: x[0] * (x[1] - 1) ** 2), 1, rtol=1e-3)
    assert_allclose(joint.expect(lambda x: 1, lb=[5, 1]), stats.gamma.sf(5, 4) / 2, atol=5e-3)
    draws = joint.sample(jax.random.key(0), 20_000)
    assert stats.kstest(draws[:, 0], stats.gamma(4).cdf).pvalue > 0.01
    assert stats.kstest((draws[:, 1] - 1) * np.sqrt(draws[:, 0]), "norm").pvalue > 0.01
    assert joint.nodes.shape == (len(joint.node_status), 2) and "mean=" in repr(joint)
    assert joint.plot(Figure().subplots()).get_xlabel() == "precision"
    with pytest.raises(ValueError, match="one variable"):
        joint.ppf(0.5)


def test_a_joint_mass_and_joint_draws_have_derivatives():
    def summaries(a):
        options = {"of": ("mean", "precision"), "args": (a,), "rule": lx.Laplace()}
        density = lx.marginal(hierarchy, **HIERARCHY, **options)
        mean, precision = density.sample(jax.random.key(0), 20_000).T
        return jnp.array([density.log_mass, precision.mean(), jnp.abs(mean - 1).mean()])

    a = np.array([2.0, 9.0])
    of_mass, of_precision, of_spread = jax.jit(jax.vmap(jax.jacrev(summaries)))(a).T
    assert_allclose(of_mass, special.digamma(a), atol=1e-4)
    assert_allclose(of_precision, 1, rtol=0.02)
    spread = np.sqrt(2 / np.pi) * special.gamma(a - 0.5) / special.gamma(a)
    assert_allclose(of_spread, spread * (special.digamma(a - 0.5) - special.digamma(a)), rtol=0.05)


def test_three_entries_in_any_order_with_one_given():
    at = np.random.default_rng(0).normal(size=(7, 3))
    options = {"of": (3, 0, -1), "given": {1: 0.5}, "at": at, "normalize": False}
    density = lx.marginal(models.correlated_normals, np.zeros(5), rule=lx.Laplace(), **options)
    exact = stats.multivariate_normal(cov=COV[:4, :4]).logpdf(np.c_[at, np.full(7, 0.5)])
    assert_allclose(density.log_values, exact, rtol=1e-10)


def test_a_whole_leaf_on_a_simplex():
    def logp(x):
        return jnp.sum(np.array([1, 2, 4]) * jnp.log(x["p"])) - x["y"] ** 2

    model = {
        "x0": {"p": np.ones(3) / 3, "y": 0},
        "support": {"p": lx.simplex},
        "rule": lx.Laplace(),
    }
    density = lx.marginal(logp, of="p", at=[0.2, 0.5, 0.3], **model)
    assert_allclose(density.values, stats.dirichlet([2, 3, 5]).pdf([0.2, 0.5, 0.3]), rtol=1e-6)


def test_a_conditional_density_is_differentiable_in_what_is_given():
    def mean_precision(mean):
        options = {"of": "precision", "given": {"mean": mean}, "rule": lx.Laplace()}
        return lx.marginal(hierarchy, **HIERARCHY, **options).mean()

    assert_allclose(jax.value_and_grad(mean_precision)(3.0), [1.5, -1], rtol=1e-7)


def test_a_function_given_a_bounded_parameter():
    options = {"of": lambda x: x["other"] + x["mean"], "given": {"precision": 4}}
    density = lx.marginal(hierarchy, **HIERARCHY, at=[0.0, 2.5], normalize=False, **options)
    log_mass = 3.5 * np.log(4) - 4 + np.log(np.pi / np.sqrt(2))
    assert_allclose(density.log_values, log_mass + stats.norm.logpdf([0, 2.5], 2, np.sqrt(1.5)))
