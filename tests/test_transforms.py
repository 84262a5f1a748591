"""Every function under jit, vmap, grad, hessian and their compositions."""

import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx

SHAPES = np.array([0.7, 3.0, 40.0])
OFFSET = np.array([0.5, -1.0])  # a NumPy array that the models close over


def log_gamma(z, a):
    return a * z - jnp.exp(z)


def chained(x, a):
    """x[0] is a log gamma; each other entry is one too, about a multiple of it."""
    return log_gamma(x[0], a) + jnp.sum(log_gamma(x[1:] - OFFSET[: len(x) - 1] * x[0], a))


def stirling(a):
    return (a - 0.5) * jnp.log(a) - a + 0.5 * np.log(2 * np.pi)


def gamma_summand(y, a):
    return (a - 1) * jnp.log(y) - y


def sum_of_gammas(a, **options):
    return lx.convolve(gamma_summand, gamma_summand, args=(a,), support=lx.positive, **options)


def marginal(a, size=3, **options):
    return lx.marginal(chained, np.zeros(size), of=0, args=(a,), **options)


gammaln = jax.scipy.special.gammaln
LAPLACE = {"rule": lx.Laplace()}

# name: a function of the shape a by laplax, and its closed form
FUNCTIONS = {
    "laplace": (
        lambda a: lx.laplace(chained, np.zeros(3), args=(a,)).log_integral,
        lambda a: 3 * stirling(a),
    ),
    "gaussian": (
        lambda a: (lambda g: g.mode[1] + g.sd[2])(lx.laplace(chained, np.zeros(3), args=(a,))),
        lambda a: 1.5 * jnp.log(a) + jnp.sqrt(2 / a),
    ),
    "integrate": (lambda a: lx.integrate(log_gamma, 0.0, args=(a,)).log_value, gammaln),
    "marginal at points": (
        lambda a: marginal(a, at=np.linspace(0, 1, 30), normalize=False, **LAPLACE).log_values[-1],
        lambda a: a - np.e + 2 * stirling(a),
    ),
    "marginal mass": (
        lambda a: marginal(a, **LAPLACE).log_mass,
        lambda a: gammaln(a) + 2 * stirling(a),
    ),
    "convolve": (
        lambda a: sum_of_gammas(a, at=2.0, normalize=False).log_values,
        lambda a: 2 * gammaln(a) - gammaln(2 * a) + (2 * a - 1) * np.log(2) - 2,
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jit_of_vmap_of_value_gradient_and_hessian(name):
    def derivatives(function):
        return jax.jit(jax.vmap(lambda a: jax.jvp(jax.value_and_grad(function), (a,), (1.0,))))(
            SHAPES
        )

    ours, exact = map(derivatives, FUNCTIONS[name])
    assert_allclose(ours, exact, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["laplace", "integrate", "marginal mass"])
def test_grad_of_vmap_without_jit(name):
    ours, exact = (jax.grad(lambda a, f=f: jax.vmap(f)(a).sum())(SHAPES) for f in FUNCTIONS[name])
    assert_allclose(ours, exact, rtol=1e-6)


@pytest.mark.parametrize("name", ["laplace", "marginal at points"])
def test_reverse_over_reverse(name):
    ours, exact = (jax.grad(jax.grad(jax.jit(f)))(3.0) for f in FUNCTIONS[name])
    assert_allclose(ours, exact, rtol=1e-7)


def test_a_fourth_derivative():
    def log_integral(a):
        return lx.laplace(log_gamma, 0.0, args=(a,)).log_integral

    ours, exact = (jax.jit(jax.hessian(jax.hessian(f)))(3.0) for f in (log_integral, stirling))
    assert_allclose(ours, exact, rtol=1e-8)


def test_a_batched_hessian_through_lapack_matches_finite_differences():
    X, y = models.simulated_logistic(200, 20)

    @jax.jit
    def evidence(scale):
        return lx.laplace(lambda b: models.logistic(b, X * scale, y), np.zeros(20)).log_integral

    scales, h = np.array([0.5, 2.0]), 1e-3
    expected = [(evidence(s + h) - 2 * evidence(s) + evidence(s - h)) / h**2 for s in scales]
    assert_allclose(jax.jit(jax.vmap(jax.hessian(evidence)))(scales), expected, rtol=1e-4)


def test_one_laplace_integral_inside_another():
    def inner(a):
        return lx.laplace(log_gamma, 0.0, args=(a,)).log_integral

    def outer(inner):
        return lx.laplace(lambda a: 2 * a - inner(a), 5.0, support=lx.positive).log_integral

    assert_allclose(outer(inner), outer(stirling), rtol=1e-8)


METHODS = {
    "logpdf": (lambda d: d.logpdf(90.0), lambda exact: exact.logpdf(90)),
    "sf": (lambda d: jnp.log(d.sf(90.0)), lambda exact: exact.logsf(90)),
    "ppf": (lambda d: d.ppf(0.995), lambda exact: exact.ppf(0.995)),
    "std": (lambda d: d.std(), lambda exact: exact.std()),
    "mode": (lambda d: d.mode(), lambda exact: exact.mean() - 1),
    "expect": (lambda d: d.expect(jnp.log), lambda exact: special.digamma(exact.mean())),
}


@pytest.mark.parametrize("name", METHODS)
def test_each_method_of_a_density_has_two_derivatives(name):
    method, exact = METHODS[name]

    def ours(a):
        return method(lx.marginal(gamma_summand, 1.0, of=0, args=(a,), support=lx.positive))

    (value, slope), (_, curvature) = jax.jvp(jax.jit(jax.value_and_grad(ours)), (4.0,), (1.0,))
    low, middle, high = (exact(stats.gamma(4 + h)) for h in (-1e-3, 0, 1e-3))
    expected = [middle, (high - low) / 2e-3, (high - 2 * middle + low) / 1e-6]
    assert_allclose([value, slope, curvature], expected, rtol=1e-5, atol=2e-6)


def test_intervals_and_draws_scale_with_their_distribution():
    def summaries(scale):
        density = lx.marginal(
            lambda x: gamma_summand(x / scale, 4.0), 1.0, of=0, support=lx.positive
        )
        return jnp.array([*density.hdi(0.9), *density.sample(jax.random.key(0), 3)])

    value, slope = jax.jvp(summaries, (2.0,), (1.0,))
    assert_allclose(slope, value / 2, rtol=1e-5)


def test_derivatives_in_the_argument_of_a_method():
    density, exact = sum_of_gammas(2.0, **LAPLACE), stats.gamma(4)
    assert_allclose(jax.grad(density.cdf)(3.0), exact.pdf(3), rtol=1e-6)
    assert_allclose(jax.grad(density.ppf)(0.9), 1 / exact.pdf(exact.ppf(0.9)), rtol=1e-6)
    assert_allclose(jax.grad(lambda b: density.expect(ub=b))(3.0), 3 * exact.pdf(3), rtol=1e-6)


def test_a_batch_of_results_indexes_iterates_and_answers():
    densities = jax.jit(jax.vmap(lambda a: sum_of_gammas(a, at=[1.0, 2.0], **LAPLACE)))(SHAPES)
    assert densities.ok.tolist() == [True] * 3 and "3 OK" in repr(densities)
    assert_allclose(densities.mean(), 2 * SHAPES, rtol=1e-6)
    assert_allclose(densities.values, stats.gamma.pdf([1, 2], 2 * SHAPES[:, None]), rtol=1e-6)
    assert_allclose([member.std() for member in densities], np.sqrt(2 * SHAPES), rtol=1e-6)
    assert_allclose(densities[1].sf(60.0), stats.gamma(6).sf(60), rtol=1e-5)
    with pytest.raises(IndexError):
        densities[3]

    gaussians = jax.vmap(lambda a: lx.laplace(log_gamma, 0.0, args=(a,)))(np.full(2, 4.0))
    assert_allclose(gaussians.sd, [0.5, 0.5])
    first, second = gaussians.sample(jax.random.key(0), 4)
    assert not np.allclose(first, second)
