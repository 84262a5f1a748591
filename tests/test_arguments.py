"""Input as users hand it over, and their mistakes."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import laplax as lx

COUNTS = [3, 0, 7, 200, 4]


def bowl(x):
    return -sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(x))


def regression(x, y):
    return -jnp.sum((y * y - x[0]) ** 2) - (x[1] - jnp.log(y + 1).sum()) ** 2


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        jnp.array,
        pd.Series,
        lambda y: pd.Series(y, index=list("abcde"), dtype="Int64"),
        lambda y: np.array(y, np.uint8),
        lambda y: np.array(y, np.float32),
        lambda y: np.array(y, object),
    ],
    ids=["list", "numpy", "jax", "pandas", "nullable", "uint8", "float32", "object"],
)
def test_starts_and_data_in_any_container(convert):
    gaussian = lx.laplace(regression, convert([0, 1, 2, 3, 4])[:2], args=(convert(COUNTS),))
    expected = [np.mean(np.square(COUNTS)), np.log1p(COUNTS).sum()]
    assert_allclose(gaussian.mode, expected, rtol=1e-12)


def test_args_may_hold_indices_settings_and_tables():
    def logp(x, data, size, link, design):
        assert link == "identity"
        return -jnp.sum((x[data["group"]] - data["y"] - design @ jnp.ones(size)) ** 2)

    data = {"group": pd.Series([0, 1, 1]), "y": [1, 2, 4]}
    design = pd.DataFrame({"a": [1, 1, 1], "b": [0.5, 0.5, 0.5]})
    assert_allclose(lx.laplace(logp, [0, 0], args=(data, 2, "identity", design)).mode, [2.5, 4.5])


def test_a_list_of_starts_may_have_a_list_of_supports():
    gaussian = lx.laplace(lambda x: -(x[0] ** 2) - x[1], [-1, 5], support=[lx.real, lx.positive])
    assert_allclose(gaussian.mode, [0, 1], atol=1e-9)


def test_missing_values_are_not_read_as_numbers():
    for y in (pd.Series([1, None], dtype="Int64"), np.ma.array([1, 2], mask=[0, 1]), [1.0, None]):
        with pytest.raises(lx.LaplaxError, match="NaN"):
            lx.laplace(lambda x, y: -jnp.sum((y - x) ** 2), 0.0, args=(y,))


NAMED = {"a": 1.0, "b": np.ones(2)}
MISTAKES = {
    "must return a scalar, but it returned an array of shape .3,.": lambda: lx.laplace(
        jnp.negative, np.ones(3)
    ),
    "must return a scalar, but it returned a NoneType": lambda: lx.integrate(lambda x: None, 0.0),
    "logp must be a function": lambda: lx.laplace(3.0, 0.0),
    "logp uses a Python `if`": lambda: lx.laplace(lambda x: -x if x > 0 else x, 1.0),
    "logp hands an array to NumPy": lambda: lx.laplace(lambda x: -np.exp(x), 1.0),
    "logg hands an array to NumPy": lambda: lx.convolve(bowl, math.cos),
    "x0 must hold real numbers": lambda: lx.laplace(bowl, "1.5"),
    "x0 holds no parameters": lambda: lx.laplace(bowl, {}),
    r"x0\['a'\] is empty": lambda: lx.laplace(bowl, {"a": np.zeros(0)}),
    "not strictly inside its support": lambda: lx.laplace(bowl, 0, support=lx.positive),
    "not strictly inside its support, simplex": lambda: lx.laplace(
        bowl, [1, 1], support=lx.simplex
    ),
    "needs square matrices": lambda: lx.laplace(bowl, [1, 1], support=lx.positive_definite),
    "support names 'c'": lambda: lx.laplace(bowl, NAMED, support={"c": lx.unit}),
    "make x0 a dict or a tuple": lambda: lx.laplace(
        bowl, np.ones(2), support=[lx.real, lx.positive]
    ),
    "must be a support": lambda: lx.laplace(bowl, 1.0, support="positive"),
    "lower < upper": lambda: lx.interval(2, 1),
    r"write args=\(y,\)": lambda: lx.laplace(bowl, 0.0, args=np.ones(3)),
    r"args\[0\] must hold real numbers": lambda: lx.laplace(
        regression, [0, 0], args=(pd.Series(["a"]),)
    ),
    "of='c' is not in x0": lambda: lx.marginal(bowl, NAMED, of="c"),
    "of=.*has 3 dimensions": lambda: lx.marginal(bowl, NAMED, of=("a", "b")),
    r"at must have shape \(..., 2\)": lambda: lx.marginal(bowl, NAMED, of="b", at=[1, 2, 3]),
    "of must return a scalar": lambda: lx.marginal(bowl, NAMED, of=lambda x: x["b"]),
    r"x\[1\] is named twice": lambda: lx.marginal(bowl, [0, 0, 0], of=1, given={1: 2}),
    "given='c' is not in x0": lambda: lx.marginal(bowl, NAMED, of="a", given={"c": 1}),
    r"given\['b'\] must have shape": lambda: lx.marginal(bowl, NAMED, of="a", given={"b": 1}),
    r"given\[0\] = -1.0 is not strictly inside": lambda: lx.marginal(
        bowl, [1, 1], of=1, given={0: -1}, support=lx.positive
    ),
    "ties its entries together": lambda: lx.marginal(
        bowl, [1, 2, 3], of=(0, 1), support=lx.ordered
    ),
    "lower=2 and upper=1": lambda: lx.probability(bowl, 0.0, 2, 1),
    "lower must be one number": lambda: lx.integrate(bowl, 0.0, lower=[1, 2]),
    "need an x0 of one number": lambda: lx.integrate(bowl, [0, 0], upper=1),
    "say which the bounds are for": lambda: lx.probability(bowl, [0, 0], 0, 1),
    "of='b' is several": lambda: lx.probability(bowl, NAMED, 0, 1, of="b"),
    "g must return real numbers": lambda: lx.expectation(lambda x: None, bowl, 0.0),
    r"grid of 9\^30 nodes": lambda: lx.integrate(bowl, np.zeros(30), rule=lx.GaussHermite(9)),
    "whole number of nodes": lambda: lx.GaussHermite(0),
    "whole number of draws": lambda: lx.Importance(jax.random.key(0), 1000),
    "key must be a key": lambda: lx.integrate(bowl, 0.0, rule=lx.Importance(1000, 0)),
    "of=0 is an index, but x0 has names": lambda: lx.marginal(bowl, NAMED, of=0),
    "of=2 is out of range": lambda: lx.marginal(bowl, [0, 0], of=2),
    "pass at= too": lambda: lx.marginal(bowl, [0, 0], of=0, normalize=False),
    "but this integral has 2": lambda: lx.integrate(bowl, [0, 0], rule=lx.Quadrature()),
    "rule must be a rule": lambda: lx.integrate(bowl, 0.0, rule=lx.Laplace),
    "hessian must be a structure": lambda: lx.laplace(bowl, 0.0, hessian="dense"),
    "max_steps must be a positive integer": lambda: lx.Newton(max_steps=0),
    "limited to 10,000": lambda: lx.laplace(bowl, np.zeros(1_000_000), hessian=lx.Dense()),
    "each of the 2, but has 3": lambda: lx.convolve(bowl, bowl, x0=(1, 2, 3)),
    "throw=True cannot raise": lambda: jax.jit(lambda x: lx.laplace(bowl, x, throw=True))(0.0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()


def test_a_logp_that_is_not_scalar_has_a_status_under_jit_too():
    with pytest.raises(lx.LaplaxError) as error:
        jax.jit(lambda x: lx.laplace(jnp.negative, x))(np.ones(2))
    assert error.value.status is lx.Status.NOT_SCALAR


def test_results_print_readably():
    gaussian = lx.laplace(lambda x: -np.pi * (x["a"] - 2) ** 2 + 1, {"a": 0})
    assert (
        repr(gaussian) == "Gaussian(log_integral=1, mode={'a': 2}, sd={'a': 0.398942}, status=OK)"
    )
    estimate = lx.integrate(lambda x: 1 - np.pi * x**2, 0, rule=lx.Laplace())
    assert re.fullmatch(
        r"Estimate\(value=2.71828, log_value=1, error=\S+, rule=Laplace\(\), status=OK\)",
        repr(estimate),
    )
    density = lx.marginal(lambda x: -((x - 5) ** 2) / 2, 0, of=0)
    assert repr(density).startswith("Density(of=x, median=5, interval95=(3.04004, 6.95996)")


def test_a_table_serves_by_its_columns_names():
    table = pd.DataFrame({"group": [0, 1, 1], "y": [1, 2, 4], "label": ["a", "b", "b"]})

    def logp(x, rows, design):
        return -jnp.sum((x[rows.group] - rows["y"] - design @ jnp.ones(1)) ** 2)

    design = pd.DataFrame({"one": [1, 1, 1]})
    for rows in table, table[["group", "y"]]:
        assert_allclose(lx.laplace(logp, [0, 0], args=(rows, design)).mode, [2, 4])
    with pytest.raises(TypeError, match=r"'label' must hold real numbers.*factorize"):
        lx.laplace(lambda x, rows: x[rows["label"]].sum(), [0, 0], args=(table,))


def test_labels_that_count_from_one_are_refused():
    def logp(u, theta):
        return -jnp.sum((u[np.array([1, 2, 2, 3])] - theta) ** 2) - u @ u

    with pytest.raises(ValueError, match="length 3 with labels from 1 to 3"):
        lx.fit(logp, np.zeros(3), 0.0)
