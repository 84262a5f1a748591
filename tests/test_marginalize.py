import jax
import jax.numpy as jnp
import mixed_models
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm
from mixed_models import LATENT
from numpy.testing import assert_allclose
from scipy import special

import laplax as lx

GROUP, COUNTS = np.array([0, 0, 1, 3, 3, 3]), np.array([2.0, 4, 0, 7, 9, 5])  # 2 and 4 are empty


def terms(u, theta, group=GROUP):
    eta = theta[0] + u[group]
    return jax.ops.segment_sum(COUNTS * eta - jnp.exp(eta), group, 5) + norm.logpdf(u, 0, theta[1])


def on_a_fine_grid(theta):
    grid = np.linspace(-12, 12, 4001)
    heights = jax.vmap(lambda u: terms(jnp.full(5, u), theta))(grid)
    return jnp.sum(jax.nn.logsumexp(heights, 0) + np.log(grid[1] - grid[0]))


@pytest.mark.parametrize("logp", [terms, lambda *x: terms(*x).sum()], ids=["terms", "sum"])
def test_the_default_and_its_gradient_match_a_fine_grid_with_empty_groups(logp):
    marginal, theta = lx.marginalize(logp, np.zeros(5)), np.array([0.5, 1.2])
    found, expected = (jax.jit(jax.value_and_grad(f))(theta) for f in (marginal, on_a_fine_grid))
    assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-5)


def test_terms_that_are_not_each_blocks_own_are_a_failure():
    shifted = lx.marginalize(lambda *x: jnp.roll(terms(*x), 1), np.zeros(5), hessian=lx.Diagonal())
    with pytest.raises(lx.LaplaxError, match="term i must be block i's"):
        shifted([0.5, 1.2])
    with pytest.raises(ValueError, match="must return a scalar"):
        lx.marginalize(lambda u, theta: -(jnp.diff(u, prepend=0) ** 2), np.zeros(9))(1.0)


def test_gauss_hermite_on_pairs_with_a_support():
    def logp(u, a):  # a gamma, and a normal about its log
        return jnp.sum((a - 1) * jnp.log(u["w"]) - u["w"] + norm.logpdf(u["v"], jnp.log(u["w"])))

    marginal = lx.marginalize(logp, {"v": [0, 0, 0], "w": [1, 1, 1]}, support={"w": lx.positive})
    solution = marginal.solve(6)
    assert str(solution.rule) == "GaussHermite(n=9) on each block"
    assert_allclose(solution.log_value, 3 * special.gammaln(6), atol=2e-4)
    assert_allclose(solution.mode["w"], 6, rtol=1e-6)


@pytest.mark.parametrize("name", ["cbpp", "sleepstudy", "pound_dollar"])
def test_the_value_and_gradient_away_from_the_maximum(name):
    model, known = getattr(mixed_models, name)(), LATENT[name]
    marginal = lx.marginalize(*model, rule=lx.Laplace())
    value, gradient = jax.jit(jax.value_and_grad(marginal))(np.array(known["theta0"], float))
    assert_allclose(value, known["log_likelihood_at_theta0"], atol=1e-6)
    assert_allclose(gradient, known["gradient_at_theta0"], atol=1e-5)


def test_warm_starts_and_failures_in_a_batch_with_traced_indices():
    marginal = lx.marginalize(lambda *x: terms(*x).sum(), np.zeros(5), rule=lx.Laplace())

    @jax.jit
    def solve(marginal, thetas, group, starts):
        return jax.vmap(lambda theta, u0: marginal.solve(theta, group, u0=u0))(thetas, starts)

    thetas = np.array([[0.5, 1.2], [0.5, np.nan], [3.0, 0.4]])
    cold = solve(marginal, thetas, GROUP, np.zeros((3, 5)))
    assert list(cold.status) == [lx.Status.OK, lx.Status.NON_FINITE_START, lx.Status.OK]
    # Each starts from another's mode, and the last from that of the failure.
    warm = solve(marginal, thetas, GROUP, jnp.roll(cold.mode, 1, 0))
    assert_allclose(warm.log_value, cold.log_value, atol=1e-6)
    assert_allclose(cold[0].error, abs(cold[0].log_value - on_a_fine_grid(thetas[0])), atol=1e-6)
    with pytest.raises(ValueError, match="shape of the first u0"):
        marginal.solve(thetas[0], u0=np.zeros(4))


def test_a_linear_mixed_model_needs_no_nodes():
    model, known = mixed_models.sleepstudy(), LATENT["sleepstudy"]
    theta = np.array(known["theta0"], float)
    default, plain = (
        jax.jit(lx.marginalize(*model, rule=rule)).lower(theta) for rule in (None, lx.Laplace())
    )
    assert default.cost_analysis()["flops"] < 1.1 * plain.cost_analysis()["flops"]
    assert_allclose(default.compile()(theta), known["log_likelihood_at_theta0"], atol=1e-6)


def test_it_is_an_ordinary_objective_for_optax():
    y = np.array([-2.0, 1.0, 3.0, 1.0])
    logp = lambda u, log_sd: jnp.sum(norm.logpdf(y, u) + norm.logpdf(u, 0, jnp.exp(log_sd)))  # noqa: E731
    marginal, optimiser = lx.marginalize(logp, np.zeros(4), rule=lx.Laplace()), optax.sgd(0.3)

    def step(_, state):
        update, memory = optimiser.update(-jax.grad(marginal)(state[0]), state[1])
        return optax.apply_updates(state[0], update), memory

    log_sd, _ = jax.lax.fori_loop(0, 40, step, (0.0, optimiser.init(0.0)))
    assert_allclose(np.exp(2 * log_sd), np.mean(y**2) - 1)
