"""Each rule, the choice between them, and `error`."""

import jax
import jax.numpy as jnp
import known_integrals
import models
import numpy as np
import pytest
from models import REFERENCES
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx
from laplax._rules.pareto import pareto_k

KEY = jax.random.key(0)


def mixed_gammas(x, a):
    """Independent log gammas, after a linear map whose determinant is 1."""
    y = jnp.cumsum(x)
    return jnp.sum(a * y - jnp.exp(y))


def stirling(a):
    return jnp.sum((a - 0.5) * jnp.log(a) - a + 0.5 * np.log(2 * np.pi))


@pytest.mark.parametrize("size", [d for d in known_integrals.DIMENSIONS if d not in (5, 100)])
def test_error_is_honest_and_the_default_beats_laplace(size):
    true, estimated, plain = [], [], []
    for _, args, exact in known_integrals.problems(size, 42, seed=2):
        estimate = lx.integrate(known_integrals.logp, np.zeros(size), args=args)
        true.append(abs(estimate.log_value - exact))
        estimated.append(estimate.error)
        plain.append(
            abs(lx.laplace(known_integrals.logp, np.zeros(size), args=args).log_integral - exact)
        )
    true, estimated = np.array(true), np.array(estimated)
    assert np.mean(true <= 3 * estimated + 1e-12) >= 0.95
    assert np.median(true / np.array(plain)) < 0.2
    if size > 1:  # in one dimension the errors are at rounding level
        assert 0.1 < np.median((true / estimated)[true > 1e-11]) < 10


def test_second_order_is_the_next_term_of_stirlings_series():
    def ours(a):
        return lx.integrate(mixed_gammas, np.zeros(3), args=(a,), rule=lx.SecondOrder()).log_value

    a = np.array([0.7, 3.0, 40.0])
    expected = jax.value_and_grad(lambda a: stirling(a) + jnp.sum(1 / (12 * a)))(a)
    assert_allclose(np.hstack(jax.value_and_grad(ours)(a)), np.hstack(expected), rtol=1e-9)


def test_second_order_expands_a_factor_too():
    def q(x):
        return jnp.exp(x[0] / 2 + x[1] ** 2 / 10)

    estimate = lx.integrate(lambda x: -x @ x / 2, np.ones(2), factor=q, rule=lx.SecondOrder())
    assert_allclose(estimate.log_value, np.log(2 * np.pi) + 1 / 8 + 1 / 10)


@pytest.mark.parametrize("n", [1, 4, 25])
def test_gauss_hermite_is_the_textbook_rule(n):
    a, (nodes, weights) = 3.0, hermegauss(n)
    y = np.log(a) + nodes / np.sqrt(a)
    expected = np.sum(weights * np.exp(a * y - np.exp(y) + nodes**2 / 2)) / np.sqrt(a)
    estimate = lx.integrate(
        lambda y: jnp.sum(a * y - jnp.exp(y)), np.zeros(2), rule=lx.GaussHermite(n)
    )
    assert_allclose(estimate.value, expected**2, rtol=1e-10)
    assert 0.1 < abs(estimate.log_value - 2 * special.gammaln(a)) / estimate.error < 3


@pytest.mark.parametrize(
    "rule",
    [lx.GaussHermite(7), lx.Corrected(), lx.Sequential(), lx.Importance(2000, KEY)],
    ids=repr,
)
def test_a_gradient_is_that_of_the_rules_own_value(rule):
    def log_value(a):
        shapes = a * jnp.array([1, 2])
        return lx.integrate(mixed_gammas, np.zeros(2), args=(shapes,), rule=rule).log_value

    a = 8 + np.array([-1e-4, 0, 1e-4])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_value)))(a)
    assert_allclose(slopes[1], (values[2] - values[0]) / 2e-4, rtol=1e-7)
    assert_allclose(values[1], special.gammaln([8, 16]).sum(), atol=4e-3)


def test_bod_is_within_the_error_of_each_rule_and_sampling_is_close():
    exact = REFERENCES["bod"]["log_evidence"]
    rules = None, lx.Laplace(), lx.Importance(50_000, KEY)
    default, plain, sampled = (lx.integrate(**models.BOD, rule=rule) for rule in rules)
    assert_allclose(plain.log_value, REFERENCES["bod"]["laplace_unconstrained"], atol=1e-7)
    for estimate in (default, plain, sampled):
        assert abs(estimate.log_value - exact) < 3 * estimate.error
    assert default.error < 0.05 and plain.error < 1
    assert abs(sampled.log_value - exact) < 0.02 and sampled.pareto_k < 0.7


def test_the_default_finds_mass_that_is_far_from_the_mode():
    estimate, known = lx.integrate(**models.EIGHT_SCHOOLS), REFERENCES["eight_schools"]
    assert abs(estimate.log_value - known["log_evidence"]) < 3 * estimate.error < 0.15
    density = lx.marginal(**models.EIGHT_SCHOOLS, of="mu")
    quantiles = density.ppf(REFERENCES["probabilities"])
    assert_allclose(quantiles, known["mu"]["quantiles"], atol=0.05 * known["mu"]["sd"])


def test_a_fallback_serves_only_the_members_that_need_it():
    def log_value(a):
        estimate = lx.integrate(mixed_gammas, np.zeros(4), args=(a,))
        return estimate.log_value, estimate

    a = np.array([0.5, 50.0, np.nan])
    slopes, batch = jax.jit(jax.vmap(jax.grad(log_value, has_aux=True)))(a)
    assert np.isfinite(batch.pareto_k).tolist() == [True, False, False]
    assert np.all(abs(batch.log_value - 4 * special.gammaln(a))[:2] < 3 * batch.error[:2])
    assert_allclose(slopes, 4 * special.digamma(a), rtol=0.05)


def test_weights_that_are_too_heavy_are_a_failure():
    with pytest.raises(lx.LaplaxError, match="too far from the Gaussian") as error:
        lx.integrate(mixed_gammas, np.zeros(60), args=(0.3,), rule=lx.Importance(512))
    assert error.value.status is lx.Status.NOT_GAUSSIAN


def test_pareto_k_recovers_a_tail_index():
    shapes = np.array([-0.3, 0.3, 0.9])
    weights = stats.genpareto.rvs(shapes, size=(100_000, 3), random_state=0)
    assert_allclose(jax.jit(jax.vmap(pareto_k, 1))(weights), shapes, atol=0.12)


def test_the_default_depends_on_shapes_alone():
    def rule(function, size, **options):
        return jax.eval_shape(
            lambda x: function(mixed_gammas, x, args=(2,), **options), np.zeros(size)
        ).rule

    kinds = [type(rule(lx.integrate, size)) for size in (1, 2, 3, 4)]
    assert kinds == [lx.Quadrature, lx.GaussHermite, lx.GaussHermite, lx.Corrected]
    assert repr(rule(lx.marginal, 50, of=0)) == "Laplace(fallback=Corrected(pairs=2))"
