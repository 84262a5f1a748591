import jax
import jax.numpy as jnp
import mixed_models
import numpy as np
import pytest
from jax.scipy.stats import norm
from mixed_models import LATENT, correlated, normal
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import laplax as lx

GROUPS, ROWS = 30, 6
GROUP = np.repeat(np.arange(GROUPS), ROWS)
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, GROUP.size))
EFFECTS = np.random.default_rng(1).normal(size=GROUPS)


def assert_agrees(fit, name):
    known = LATENT[name]
    assert fit.status == lx.Status.OK
    assert_allclose(fit.log_likelihood, known["log_likelihood"], atol=1e-5)
    assert_allclose((fit.theta - np.array(known["theta"])) / np.array(known["se"]), 0, atol=0.01)
    assert_allclose(fit.se, known["se"], rtol=0.01)


@pytest.mark.parametrize(
    ("name", "structure"),
    [
        ("cbpp", "Diagonal()"),
        ("sleepstudy", "Blocks(2)"),
        ("pound_dollar", "Banded(1)"),
        ("penicillin", "Bordered(Diagonal(), 6)"),
        ("salamanders", "Diagonal()"),
        ("lip_cancer", "Dense()"),
    ],
)
def test_published_fits_from_a_start_of_all_zeros(name, structure):
    zeros = np.zeros(len(LATENT[name]["theta"]))
    fit = lx.fit(*getattr(mixed_models, name)(), zeros, rule=lx.Laplace())
    assert_agrees(fit, name)
    assert str(fit.hessian) in (structure, structure.replace("Diagonal()", "Blocks(1)"))


def test_the_default_copes_with_binary_rows_and_an_sd_of_four():
    rng, group = np.random.default_rng(2), np.repeat(np.arange(1000), 3)
    x = rng.normal(size=3000)
    y = rng.random(3000) < special.expit(0.5 + x + 4 * rng.normal(size=1000)[group])

    def logp(u, theta):
        eta = theta[0] + theta[1] * x + u[group]
        return jnp.sum(y * eta - jax.nn.softplus(eta)) + normal(u, theta[2])

    def loss(theta):
        nodes, weights = hermegauss(150)
        eta = theta[0] + theta[1] * x[:, None] + np.exp(theta[2]) * nodes
        each = special.log_expit(np.where(y[:, None], eta, -eta)).reshape(1000, 3, -1).sum(1)
        return -special.logsumexp(each, 1, weights / weights.sum()).sum()

    fit = lx.fit(logp, np.zeros(1000), np.zeros(3))
    exact = optimize.minimize(loss, fit.theta, method="BFGS", options={"gtol": 1e-3}).x
    assert np.max(np.abs(fit.theta - exact) / fit.se) < 0.1
    plain = lx.fit(logp, np.zeros(1000), np.zeros(3), rule=lx.Laplace())
    assert np.max(np.abs(plain.theta - exact) / fit.se) > 2


def one_way(u, theta, y):
    likelihood = norm.logpdf(y, theta["mean"] + u[GROUP], jnp.sqrt(theta["within"]))
    return likelihood.sum() + norm.logpdf(u, 0, jnp.sqrt(theta["between"])).sum()


def fit_one_way(y, **options):
    start = {"mean": 0, "within": 1, "between": 1}
    support = {"within": lx.positive, "between": lx.positive}
    options = {"theta_support": support, "args": (y,), "rule": lx.Laplace(), **options}
    return lx.fit(one_way, np.zeros(GROUPS), start, **options)


def anova(y, between=None):
    """The log likelihood and both variances, by the analysis of variance."""
    means = y.reshape(GROUPS, ROWS).mean(1)
    inside, across = np.sum((y - means[GROUP]) ** 2), ROWS * GROUPS * means.var()

    def value(within, between):
        total = within + ROWS * between
        logs = (
            y.size * np.log(2 * np.pi) + (y.size - GROUPS) * np.log(within) + GROUPS * np.log(total)
        )
        return -(logs + inside / within + across / total) / 2

    if between is not None:
        return -optimize.minimize_scalar(lambda w: -value(w, between), bounds=(0.1, 9)).fun
    within = min(inside / (y.size - GROUPS), y.var())
    between = max(across / GROUPS - within, 0) / ROWS
    return value(within, between), within, between


def test_a_bootstrap_with_variances_at_zero_in_any_units_and_one_broken_member(precision):
    rng = np.random.default_rng(3)
    scales, sds = np.repeat([1, 1e-3, 1e3], 20)[:, None], np.tile([0, 0.2, 2, 0], 15)[:, None]
    ys = scales * (
        3 + rng.normal(size=(60, GROUP.size)) + sds * rng.normal(size=(60, GROUPS))[:, GROUP]
    )
    value, within, between = np.array([anova(y) for y in ys]).T
    ys[7, 0] = value[7] = np.nan
    fits = jax.jit(jax.vmap(fit_one_way))(ys)
    assert_allclose(fits.log_likelihood, value, atol=1e-6 + 1e5 * precision)
    assert list(np.flatnonzero(~fits.ok)) == [7]
    at_zero = fits.ok & (between == 0)
    assert at_zero.sum() > 10 and np.all(fits.status[at_zero] == lx.Status.BOUNDARY)
    assert np.all(fits.status[fits.ok & (between > 0.02 * within)] == lx.Status.OK)
    # There the others are those of independent rows.
    assert np.isnan(fits.se["between"][at_zero]).all()
    assert_allclose(fits.se["mean"][at_zero], np.sqrt(within / GROUP.size)[at_zero], rtol=1e-2)
    assert_allclose(
        fits.se["within"][at_zero], within[at_zero] * (2 / GROUP.size) ** 0.5, rtol=2e-2
    )


def test_all_that_a_fit_tells_against_closed_forms():
    y = 3 + NOISE + EFFECTS[GROUP]
    fit, (value, within, between) = fit_one_way(y), anova(y)
    assert_allclose(fit.aic, 6 - 2 * value)
    total, means = within + ROWS * between, y.reshape(GROUPS, ROWS).mean(1)
    # The mean, the variance within and the total are independent.
    variances = total / y.size, 2 * within**2 / (y.size - GROUPS), 2 * total**2 / GROUPS
    assert_allclose(np.diag(fit.cov), [sum(variances[1:]) / ROWS**2, *variances[:2]], rtol=1e-4)
    shrink, gaps = 1 - within / total, means - y.mean()
    assert_allclose(fit.latent, shrink * gaps, atol=1e-5)
    of_shrink = variances[1] / total**2 + variances[2] * within**2 / total**4
    own = shrink * within / ROWS + gaps**2 * of_shrink
    assert_allclose(fit.latent_sd**2, own + shrink**2 * variances[0], rtol=1e-4)
    level, se = fit.derived(lambda u, theta: {"level": theta["mean"] + u})
    assert_allclose(level["level"], y.mean() + shrink * gaps, atol=1e-4)
    assert_allclose(se["level"] ** 2, own + (1 - shrink) ** 2 * variances[0], rtol=1e-4)
    u, theta = fit.sample(jax.random.key(0), 20_000)
    assert_allclose(np.std(u + theta["mean"][:, None], 0), se["level"], rtol=0.03)
    assert f"{value:.2f}" in fit.summary() and "Pr(>|z|)" in str(fit)

    for data in y, NOISE - NOISE.reshape(GROUPS, ROWS).mean(1)[GROUP] / 2:
        fit = fit_one_way(data)
        lower, upper = fit.profile("between").interval(0.9)
        ends = [end for end in (lower, upper) if end > 0]
        falls = [anova(data)[0] - anova(data, float(end)) for end in ends]
        assert_allclose(falls, stats.chi2.ppf(0.9, 1) / 2, atol=2e-3)
    assert lower == 0 and fit.status == lx.Status.BOUNDARY and "Boundary fit" in fit.summary()


def test_a_fit_is_differentiable_in_its_data():
    def results(scale):
        fit = fit_one_way(scale * (3 + NOISE + EFFECTS[GROUP]))
        return jnp.stack([fit.theta["between"], fit.se["mean"], fit.latent[0], fit.log_likelihood])

    values, slopes = jax.jit(lambda scale: jax.jvp(results, [scale], [1.0]))(1.0)
    assert_allclose(slopes, [2 * values[0], values[1], values[2], -GROUP.size], rtol=1e-4)


def test_fixed_parameters_progress_and_reml(capsys):
    y = 3 + NOISE + EFFECTS[GROUP]
    fit = fit_one_way(y, fixed={"between": 0.5}, progress=True)
    assert_allclose([fit.log_likelihood, fit.se["between"]], [anova(y, 0.5), 0], atol=1e-6)
    assert f"log likelihood {fit.log_likelihood:.6f}" in capsys.readouterr().err

    def logp(u, theta):
        return normal(y - u["mean"] - u["effects"][GROUP], theta[0]) + normal(
            u["effects"], theta[1]
        )

    fit = lx.fit(logp, {"effects": np.zeros(GROUPS), "mean": 0}, [0, 0])
    within, unbiased = anova(y)[1], y.reshape(GROUPS, ROWS).mean(1).var(ddof=1)
    assert_allclose(np.exp(2 * fit.theta), [within, unbiased - within / ROWS], rtol=1e-4)


def test_correlations_at_one_against_a_form_that_is_regular_there():
    days = np.tile(np.arange(ROWS) - 2.5, GROUPS)

    def rows(u, theta, y):
        return normal(y - theta[0] - u[GROUP, 0] - (theta[1] + u[GROUP, 1]) * days, theta[2])

    def usual(u, theta, y):
        return rows(u, theta, y) + correlated(u, jnp.exp(theta[3:5]), jnp.tanh(theta[5]))

    def regular(u, theta, y):
        return rows(u @ jnp.array([[theta[3], theta[4]], [0, theta[5]]]), theta, y) + normal(u, 0.0)

    def fits(logp):
        options = {"u0": np.zeros((GROUPS, 2)), "theta0": np.zeros(6), "rule": lx.Laplace()}
        return jax.jit(jax.vmap(lambda y: lx.fit(logp, args=(y,), **options)))(ys)

    rng = np.random.default_rng(4)
    effects = rng.normal(size=(24, GROUPS))[:, GROUP] * (
        1 + np.tile([[0.3], [-0.3]], (12, 1)) * days
    )
    ys = 2 + effects + rng.normal(size=effects.shape)
    found, expected = fits(usual), fits(regular)
    singular = np.abs(expected.theta[:, 5]) < 1e-3
    assert singular.sum() > 8 and found.ok.all()
    assert_allclose(found.status == lx.Status.BOUNDARY, singular)
    assert_allclose(found.log_likelihood, expected.log_likelihood, atol=1e-5)
    assert_allclose(found.se[:, :3], expected.se[:, :3], rtol=1e-2)


COUNTS = np.random.default_rng(5).poisson(np.exp(0.3 + 0.5 * X + 0.6 * EFFECTS[GROUP]))


def poisson_fit(*columns, variance=1.0, empty=2):
    """The variance has no support, so a trial below zero makes the inner solve fail."""

    def logp(u, theta, design):
        eta = design @ theta["b"] + u[GROUP]
        return jnp.sum(COUNTS * eta - jnp.exp(eta)) + norm.logpdf(u, 0, theta["v"] ** 0.5).sum()

    start, design = {"b": np.zeros(3), "v": variance}, np.column_stack([1 + 0 * X, *columns])
    return lx.fit(logp, np.zeros(GROUPS + empty), start, args=(design,), rule=lx.Laplace())


def test_huge_covariates_empty_groups_inner_failures_and_unidentified_parameters():
    plain = poisson_fit(X, Z)
    assert_allclose(plain.latent_sd[-2:] ** 2, plain.theta["v"], rtol=1e-9)
    for scale, shift in (1e10, 0), (1e10, 5e10), (1e-10, 0), (1, 2000):
        fit = poisson_fit(scale * X + shift, Z)
        assert_allclose(fit.log_likelihood, plain.log_likelihood, atol=1e-7)
        for ours, theirs in (fit.theta, plain.theta), (fit.se, plain.se):
            assert_allclose(ours["b"][1] * scale, theirs["b"][1], rtol=1e-4)
    far = poisson_fit(X, Z, variance=30.0)
    assert far._optimum.summit.inner_failure != lx.Status.OK
    assert_allclose(far.log_likelihood, plain.log_likelihood, atol=1e-7)

    for column, names in (2 * X, r"\[1\] and theta\['b'\]\[2\]:"), (0 * X, r"\[2\]:"):
        with pytest.raises(lx.LaplaxError, match=r"identify theta\['b'\]" + names) as failure:
            poisson_fit(X, column)
        assert failure.value.status == lx.Status.UNIDENTIFIED
    with pytest.raises(lx.LaplaxError, match="integral over u failed at theta"):
        poisson_fit(X, Z, variance=-1.0)


def test_two_variances_that_add_up_and_a_likelihood_with_no_top():
    def fit(y, start):
        logp = lambda u, theta, y: normal(y - theta[0] - u, theta[1]) + normal(u, theta[2])  # noqa: E731
        return lx.fit(logp, np.zeros(y.size), start, args=(y,), rule=lx.Laplace())

    for start in [0, 0, 0], [0, -2, 2], [0, -6, 0], [0, -12, 0]:
        with pytest.raises(lx.LaplaxError, match=r"identify theta\[1\]"):
            fit(3 * X, start)
    with pytest.raises(lx.LaplaxError, match="no maximum"):
        fit(1 + 0 * X, [0, 0, 0])
