import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from numpy.testing import assert_allclose

import laplax as lx
from laplax import Status

T = np.linspace(-1, 1, 10)


def separated(x):
    return jnp.sum(jax.nn.log_sigmoid(np.sign(T) * x["slope"] * T)) - (x["level"] - 50) ** 2


def collinear(x):
    return -jnp.sum((T**2 - x[0] * T - x[1] * T**2 - x[2] * 2.54 * T) ** 2)


# name: logp, x0, the status, and what the message says
FAILURES = {
    "outside the domain": (jnp.log, -1.0, Status.NON_FINITE_START, "not finite at the start"),
    "missing data": (lambda x: -((x - np.nan) ** 2), 0.0, Status.NON_FINITE_START, "NaN"),
    "a loss": (lambda x: jnp.sum((x - 1) ** 2), np.zeros(2), Status.NO_MAXIMUM, "not a loss"),
    "a slope": (lambda x: x[1] - x[0] ** 2, np.ones(2), Status.NO_MAXIMUM, r"x\[1\] runs off"),
    "slow growth": (jnp.log, 1.0, Status.NO_MAXIMUM, "keeps rising"),
    "separation": (separated, {"level": 0, "slope": 0}, Status.NO_MAXIMUM, r"as x\['slope'\] runs"),
    "start on an asymptote": (lambda x: -jnp.exp(-x), 60.0, Status.NO_MAXIMUM, "keeps rising"),
    "unused": (lambda x: -(x[0] ** 2), np.ones(2), Status.NOT_POSITIVE_DEFINITE, r"along x\[1\]\."),
    "collinear": (collinear, np.zeros(3), Status.NOT_POSITIVE_DEFINITE, r"x\[0\] and x\[2\]"),
    "flat top": (
        lambda x: -(x[0] ** 2) - x[1] ** 4,
        np.ones(2),
        Status.NOT_POSITIVE_DEFINITE,
        r"along x\[1\]",
    ),
    "kink": (lambda x: -3 * jnp.abs(x) - (x - 1) ** 2, 2.0, Status.NOT_SMOOTH, "kink"),
    "start on a kink": (lambda x: -jnp.maximum(x, -x) - x**2, 0.0, Status.NOT_SMOOTH, "kink"),
    "cusp": (lambda x: -(jnp.abs(x - 0.3) ** 1.5), 0.3000001, Status.NOT_SMOOTH, "kink"),
    "cliff": (
        lambda x: jnp.where(x > 0, -((x + 1) ** 2), -jnp.inf),
        1.0,
        Status.NOT_SMOOTH,
        "support=",
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_raises_with_its_cause_or_is_nan_on_request(name):
    logp, x0, status, message = FAILURES[name]
    with pytest.raises(lx.LaplaxError, match=message) as error:
        lx.laplace(logp, x0)
    assert error.value.status is status
    gaussian = lx.laplace(logp, x0, throw=False)
    assert gaussian.status is status and not gaussian.ok
    assert np.isnan(gaussian.log_integral) and np.isnan(gaussian.cov).all()
    assert status.name in repr(gaussian)


def test_running_out_of_steps():
    with pytest.raises(lx.LaplaxError, match="max_steps") as error:
        lx.integrate(models.logistic, np.zeros(5), args=models.pima(False), solver=lx.Newton(2))
    assert error.value.status is Status.NO_CONVERGENCE


def test_a_factor_must_be_positive():
    for rule in (None, lx.Quadrature()):
        with pytest.raises(lx.LaplaxError, match="factor is not positive"):
            lx.integrate(lambda x: -(x**2), 1.0, factor=lambda x: x - 1, rule=rule)


@pytest.mark.parametrize(
    ("logp", "support"),
    [
        (lambda x: jnp.logaddexp(-(x**2), -9), None),
        (lambda x: -0.5 * jnp.log1p(x**2), None),
        (lambda x: -jnp.log(x) - x, lx.positive),
        (lambda x: -jnp.log1p(-x), lx.unit),
    ],
    ids=["a floor", "a 1/x tail", "a pole at zero", "a pole at one"],
)
def test_a_divergent_integral_is_no_number(logp, support):
    assert not lx.integrate(logp, 0.5, support=support, throw=False).ok
    density = lx.marginal(logp, 0.5, of=0, support=support, throw=False)
    assert not density.ok and np.isnan(density.log_mass) and np.isnan(density.cdf(0.5))


def test_in_a_batch_a_failure_is_nan_and_touches_no_other_member():
    def log_integral(a):
        gaussian = lx.laplace(lambda z: jnp.sum(a * z - jnp.exp(z)), np.zeros(2))
        return gaussian.log_integral, gaussian.status

    batch = jax.jit(jax.vmap(jax.value_and_grad(log_integral, has_aux=True)))
    (values, status), gradients = batch(np.array([2.0, np.nan, -1.0, 5.0]))
    (clean_values, _), clean_gradients = batch(np.array([2.0, 1.0, 1.0, 5.0]))
    assert status.tolist() == [Status.OK, Status.NON_FINITE_START, Status.NO_MAXIMUM, Status.OK]
    assert np.isnan(values[1:3]).all() and np.isnan(gradients[1:3]).all()
    assert np.array_equal(values[::3], clean_values[::3])
    assert np.array_equal(gradients[::3], clean_gradients[::3])


def test_in_a_batch_of_densities_a_failure_touches_no_other_member():
    def mean(a):
        return lx.marginal(
            lambda x: a * x[0] - jnp.exp(x[0]) - x[1] ** 2, [0, 0], of=0, rule=lx.Laplace()
        ).mean()

    a = np.array([2.0, np.nan, -1.0, 0.3])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(mean)))(a)
    assert np.isnan(values[1:3]).all() and np.isnan(gradients[1:3]).all()
    assert_allclose(values[::3], jax.scipy.special.digamma(a[::3]), rtol=1e-6)
    assert_allclose(gradients[::3], jax.scipy.special.polygamma(1, a[::3]), rtol=1e-6)


def test_a_failure_raises_under_grad_too():
    with pytest.raises(lx.LaplaxError, match="no maximum"):
        jax.grad(lambda a: lx.laplace(lambda x: a * x, 0.0).log_integral)(1.0)


def loses_curvature(x, beyond):
    return -(x[0] ** 2) / 2 - jnp.where(x[0] < beyond, x[1] ** 2, 0)


def test_a_failed_node_in_the_bulk_fails_the_density():
    options = {"of": 0, "args": (2.0,), "rule": lx.Laplace()}
    with pytest.raises(lx.LaplaxError, match=r"(?s)failed at x\[0\] = 2\..*along x\[1\]"):
        lx.marginal(loses_curvature, [0, 1], **options)
    density = lx.marginal(loses_curvature, [0, 1], throw=False, **options)
    assert density.status is Status.NOT_POSITIVE_DEFINITE and np.isnan(density.mean())
    assert_allclose(density.nodes[density.node_status != Status.OK], [2], atol=1e-6)


def test_a_node_that_failed_is_not_stepped_over():
    def logp(x, where):
        return -(x[0] ** 2) / 2 - jnp.where(jnp.abs(x[0] - where) < 1e-5, 0, x[1] ** 2)

    options = {"of": 0, "rule": lx.Laplace(), "throw": False}
    node = float(lx.marginal(logp, [0, 1], args=(99.0,), **options).nodes[9])
    assert lx.marginal(logp, [0, 1], args=(node,), **options).status is Status.NOT_POSITIVE_DEFINITE


def test_a_failure_far_out_fails_only_what_needs_it():
    density = lx.marginal(loses_curvature, [0, 1], of=0, args=(9.0,), rule=lx.Laplace())
    assert_allclose(density.std(), 1, rtol=1e-7)
    with pytest.raises(lx.LaplaxError, match="beyond 9"):
        density.sf(10.0)
    tails = jax.jit(lambda density: density.sf(np.array([0.0, 10.0])))(density)
    assert_allclose(tails, [0.5, np.nan])


def test_a_failed_point_is_nan_and_its_neighbours_are_not():
    def narrow_fault(x):
        return -(x[0] ** 2) / 2 - jnp.where(jnp.abs(x[0] - 1) < 1e-3, 0, x[1] ** 2)

    at, options = np.linspace(-2, 2, 41), {"of": 0, "rule": lx.Laplace(), "throw": False}
    density = lx.marginal(narrow_fault, [0, 1], at=at, **options)
    assert not density.ok
    assert np.flatnonzero(density.at_status).tolist() == [30]
    assert_allclose(density.log_values, np.where(at == 1, np.nan, (np.log(np.pi) - at**2) / 2))


@pytest.mark.parametrize("upper", [3.0, np.inf])
def test_nan_where_there_is_mass_is_not_taken_for_the_end_of_the_domain(upper):
    def logp(x):
        return jnp.where((x[0] > 1) & (x[0] < upper), jnp.nan, -jnp.sum(x**2) / 2)

    with pytest.raises(lx.LaplaxError, match=r"failed at x\[0\] = 1\."):
        lx.marginal(logp, np.zeros(3), of=0)


def test_laplace_fails_at_its_pole_and_names_the_rule_that_copes():
    def t3(x):
        return -2 * jnp.log1p(x**2 / 3)

    with pytest.raises(lx.LaplaxError, match=r"(?s)3\.46.*Quadrature"):
        lx.convolve(t3, t3, rule=lx.Laplace())


def test_a_summand_that_is_never_finite_is_named():
    with pytest.raises(lx.LaplaxError, match="logg or its gradient is not finite"):
        lx.convolve(lambda y: -(y**2), lambda y: y * np.nan, rule=lx.Laplace())
