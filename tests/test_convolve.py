import functools

import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from jax.scipy import stats as jstats
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx


def normal(mean, sd):
    return lambda x: jstats.norm.logpdf(x, mean, sd)


def gamma(shape, rate=1.0):
    return lambda x: jstats.gamma.logpdf(x, shape, scale=1 / rate)


def lognormal(mu=0.0, sigma=1.0):
    return lambda x: jstats.norm.logpdf(jnp.log(x), mu, sigma) - jnp.log(x)


def t3(x):
    return np.log(2 / (np.pi * np.sqrt(3))) - 2 * jnp.log1p(x**2 / 3)


def flat(x):
    return 0.0


PAIRS = {
    "normal_normal": (normal(1, 2), normal(-3, 0.5), None),
    "gamma_gamma_unequal": (gamma(3), gamma(5, 2), lx.positive),
    "lognormal_lognormal": (lognormal(), lognormal(), lx.positive),
    "t3_t3": (t3, t3, None),
}


@pytest.mark.parametrize("rule", [lx.Laplace(), None], ids=repr)
def test_two_normals_are_right_to_rounding(rule):
    z, exact = np.array([-30.0, -2, 0, 5, 40]), stats.norm(-2, np.sqrt(4.25))
    density = lx.convolve(normal(1, 2), normal(-3, 0.5), at=z, rule=rule)
    assert_allclose(density.log_values, exact.logpdf(z), rtol=1e-13)
    assert_allclose(density.log_mass, 0, atol=1e-11)
    assert_allclose([density.mean(), density.std()], [-2, np.sqrt(4.25)], rtol=1e-10)


@pytest.mark.parametrize("name", PAIRS)
def test_the_default_is_the_exact_convolution(name):
    (logf, logg, support), known = PAIRS[name], models.REFERENCES["convolution"][name]
    density = lx.convolve(logf, logg, at=known["z"], support=support)
    assert_allclose(density.log_values, known["exact"], rtol=0, atol=1e-8)
    assert_allclose(density.logpdf(known["z"]), known["exact"], rtol=0, atol=1e-5)
    assert_allclose(density.log_mass, 0, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "scale"),
    [(name, "laplace") for name in PAIRS]
    + [(name, "laplace_logit") for name, pair in PAIRS.items() if pair[2]],
)
def test_laplace_is_the_textbook_number_on_either_scale(name, scale):
    (logf, logg, support), known = PAIRS[name], models.REFERENCES["convolution"][name]
    support = support if scale == "laplace_logit" else None
    options = {"at": known["z"], "rule": lx.Laplace(), "normalize": False, "support": support}
    assert_allclose(lx.convolve(logf, logg, **options).log_values, known[scale], rtol=0, atol=1e-8)


def test_many_points_follow_the_highest_mode_across_a_jump():
    logf, logg = lognormal(0, 1), lognormal(1.5, 0.8)
    z = np.random.default_rng(0).permutation(np.geomspace(0.1, 1e5, 140_001))

    def log_values(z):
        options = {"rule": lx.Laplace(), "normalize": False, "support": lx.positive}
        return lx.convolve(logf, logg, at=z, **options).log_values

    def on_a_grid(z):
        u = np.linspace(-15, 15, 30_001)
        y, rest = z / (1 + np.exp(-u)), z / (1 + np.exp(u))
        heights = np.asarray(logf(y) + logg(rest)) + np.log(y * rest / z)
        best = np.argmax(heights)
        curvature = -np.diff(heights[best - 1 : best + 2], 2)[0] / 1e-6
        return heights[best] + 0.5 * np.log(2 * np.pi / curvature)

    assert_allclose(log_values(z)[:150], [on_a_grid(point) for point in z[:150]], atol=2e-3)


@pytest.mark.parametrize(
    ("logf", "logg", "support", "exact"),
    [
        (gamma(0.3), gamma(0.4), lx.positive, stats.gamma(0.7)),
        (flat, flat, (lx.unit, lx.interval(2, 5)), stats.trapezoid(0.25, 0.75, 2, 4)),
        (normal(0, 1), gamma(1, 0.5), (None, lx.positive), stats.exponnorm(2)),
        (gamma(1), lambda x: x, (lx.positive, lx.interval(-np.inf, 0)), stats.laplace()),
        (lambda x: -jnp.log1p(x**2), lambda x: -jnp.log(9 + x**2), None, stats.cauchy(0, 4)),
        (normal(1e6, 3e-2), normal(-40, 4e-2), None, stats.norm(1e6 - 40, 0.05)),
    ],
    ids=lambda value: value.dist.name if hasattr(value, "dist") else "",
)
def test_sums_with_closed_forms(logf, logg, support, exact):
    density = lx.convolve(logf, logg, support=support)
    q = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6])
    z = exact.ppf(q)
    assert_allclose(density.pdf(z), exact.pdf(z), rtol=1e-5)
    assert_allclose(density.sf(z), exact.sf(z), rtol=1e-5)
    assert_allclose(density.cdf(z), q, rtol=1e-5)


def test_kinked_summands_with_their_own_starts_and_args():
    z = np.array([0.0, 100.0, 103.0])
    density = lx.convolve(
        lambda y, rate: -rate * jnp.abs(y - 100),
        lambda y, rate: -rate * jnp.abs(y),
        x0=(90, 1),
        args=(1.0,),
        at=z,
    )
    assert_allclose(density.log_values, np.log1p(abs(z - 100)) - abs(z - 100), atol=1e-8)


def test_bounds_that_only_the_summands_know():
    density = lx.convolve(jstats.uniform.logpdf, lambda y: jstats.uniform.logpdf(y, 2, 3))
    z = np.array([2.01, 3.5, 5.99])
    assert_allclose(density.pdf(z), stats.trapezoid(0.25, 0.75, 2, 4).pdf(z), rtol=1e-5)


def test_twelve_lognormals_beside_a_fourier_transform():
    sigmas = np.linspace(0.3, 1.2, 12)
    density = lx.convolve(*(lognormal(0, sigma) for sigma in sigmas), support=lx.positive)
    step = 2.0**-9
    edges = (np.arange(2**21 + 1) - 0.5) * step
    spectra = (np.fft.rfft(np.diff(stats.lognorm.cdf(edges, sigma))) for sigma in sigmas)
    cdf = np.cumsum(np.fft.irfft(functools.reduce(np.multiply, spectra)))
    q = np.array([1e-4, 0.5, 0.995, 0.9999])
    assert_allclose(density.ppf(q), np.interp(q, cdf, edges[1:]), rtol=1e-5)
    assert_allclose(density.log_mass, 0, atol=1e-7)


def test_many_bounded_summands_of_different_code():
    summands = flat, flat, lambda y: 0 * y, flat, lambda y: jnp.log(2 + 0 * y)
    density, z = lx.convolve(*summands, support=lx.unit), np.array([0.01, 1, 2.2, 4.9])
    assert_allclose(density.cdf(z), stats.irwinhall(5).cdf(z), rtol=1e-6)
    assert_allclose(density.log_mass, np.log(2), rtol=1e-7)


def test_heavy_tails_survive_a_partial_sum():
    z = np.array([-1e3, 1.0, 1e8])
    density = lx.convolve(*[jstats.cauchy.logpdf] * 3, at=z, normalize=False)
    assert_allclose(density.log_values, stats.cauchy.logpdf(z, 0, 3), atol=1e-5)


def test_a_density_as_a_summand_keeps_its_far_tails_and_its_derivatives():
    z = np.array([1e-4, 3.0, 300.0])

    def log_values(shape):
        first = lx.marginal(lambda y: gamma(shape)(y) + 7, 1.0, of=0, support=lx.positive)
        return lx.convolve(gamma(0.5), first, support=lx.positive, at=z, normalize=False).log_values

    values, slopes = jax.jvp(log_values, (2.0,), (1.0,))
    assert_allclose(values, stats.gamma.logpdf(z, 2.5), atol=1e-6)
    assert_allclose(slopes, np.log(z) - special.digamma(2.5), atol=1e-5)
