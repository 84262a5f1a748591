"""No hard density gives a confident wrong number."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hard_cases import CASES
from numpy.testing import assert_allclose
from scipy import special, stats

import laplax as lx
from laplax import Status

# Every other case is right to 0.01 nats.
FAILURES = {
    "nan_at_start": Status.NON_FINITE_START,
    "nan_in_data": Status.NON_FINITE_START,
    "exactly_collinear": Status.NOT_POSITIVE_DEFINITE,
    "separated_logistic": Status.NO_MAXIMUM,
    "unused_parameter": Status.NOT_POSITIVE_DEFINITE,
    "improper_flat_tail": Status.DIVERGENT,
    "unbounded_density": Status.NO_CONVERGENCE,
}
WITHIN_ERROR = {"start_at_saddle", "heavy_tails"}


def at_the_lower_mode(case):
    """Laplace's formula at the mode nearest the start, from a fine grid."""
    x = case.x0 + np.linspace(-1.5, 1.5, 30_001)[:, None]
    heights = np.asarray(jax.vmap(case.logp)(x))
    top = np.argmax(heights)
    return heights[top] + np.log(2 * np.pi * 1e-8 / -np.diff(heights, 2)[top - 1]) / 2


@pytest.mark.parametrize("name", CASES)
def test_a_hard_case_is_right_or_says_that_it_is_not(name):
    case = CASES[name]
    options = {"support": case.support and lx.interval(*case.support), "throw": False}
    estimate = lx.integrate(case.logp, case.x0, **options)
    assert estimate.status is FAILURES.get(name, Status.OK)
    if estimate.ok:
        allowed = 3 * estimate.error if name in WITHIN_ERROR else 0.01
        assert abs(estimate.log_value - case.exact) < allowed and estimate.error < 1

    if case.support is None and name != "nan_at_start":
        gaussian = lx.laplace(case.logp, case.x0, **options)
        assert gaussian.ok == (case.laplace is not None)
        if gaussian.ok:
            expected = at_the_lower_mode(case) if "unequal" in name else case.laplace
            assert_allclose(gaussian.log_integral, expected, atol=1e-4, rtol=0)


def _rest(x):
    return -x[1:] @ x[1:] / 2


def _kink(s, size):
    sides = stats.norm.logcdf(s - 1.5) - 1.5 * s, stats.norm.logsf(s + 1.5) + 1.5 * s
    return 1.125 + np.logaddexp(*sides)


def _heavy(s, size):
    return -np.log(special.poch(s / 2, size / 2) * 2 ** (size / 2)) if s > 0 else None


# The log density, its settings, and its log integral over that of a standard normal.
KINDS = {
    "curved ridge": (
        lambda x, s: -(x[0] ** 2 + (x[1] - s * x[0] ** 2) ** 2 + x[2:] @ x[2:]) / 2,
        [0.5, 2, 4, 50],
        lambda s, size: 0,
    ),
    "funnel": (
        lambda x, s: _rest(x) * jnp.exp(-x[0]) - ((x[0] / s) ** 2 + (x.size - 1) * x[0]) / 2,
        [0.8, 2, 5],
        lambda s, size: np.log(s),
    ),
    "kink": (lambda x, s: -x @ x / 2 - 1.5 * jnp.abs(x[0] - s), [0, 1, 1.6, 2.5, 3.5], _kink),
    "wall": (
        lambda x, s: jnp.where(x[0] < s, -x @ x / 2, -jnp.inf),
        [-0.3, 0.1, 1.2, 2.4],
        lambda s, size: stats.norm.logcdf(s),
    ),
    "second mode": (
        lambda x, s: jnp.logaddexp(-(x[0] ** 2) / 2, 1 - (x[0] - s) ** 2 / 2) + _rest(x),
        [3, 4, 5, 6],
        lambda s, size: np.log1p(np.e),
    ),
    "heavy tail": (lambda x, s: -(x.size + s) / 2 * jnp.log1p(x @ x), [-0.5, 0, 0.5, 1, 2], _heavy),
    "floor": (
        lambda x, s: jnp.logaddexp(-(x[0] ** 2) / 2, -s) + _rest(x),
        [3, 15],
        lambda *_: None,
    ),
}


def of_kind(x, kind, s):
    return jax.lax.switch(kind, [logp for logp, _, _ in KINDS.values()], x, s)


@pytest.mark.parametrize("size", [3, 5])
def test_other_cases_of_the_same_kinds(size):
    for kind, (name, (_, settings, exact)) in enumerate(KINDS.items()):
        for s in settings:
            args, expected = (np.array(kind), 1.0 * s), exact(s, size)
            found = lx.integrate(of_kind, np.full(size, -0.5), args=args, throw=False)
            if expected is None:
                assert found.status is Status.DIVERGENT, (name, s)
            else:
                error = abs(found.log_value - size / 2 * np.log(2 * np.pi) - expected)
                assert error < max(0.01, 3 * found.error), (name, s)
                assert found.error < (2 if name == "heavy tail" else 0.1), (name, s)


def test_a_funnel_in_many_dimensions():
    found = lx.integrate(KINDS["funnel"][0], np.ones(30), args=(1.5,))
    assert_allclose(found.log_value, 15 * np.log(2 * np.pi) + np.log(1.5), rtol=0, atol=1e-4)


def test_a_marginal_over_a_divergent_nuisance_parameter_fails():
    with pytest.raises(lx.LaplaxError, match="diverges"):
        lx.marginal(KINDS["floor"][0], np.ones(30), of=1, args=(12.0,))
