"""A second call with new data compiles nothing, and never returns a stale answer."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import laplax as lx


@contextlib.contextmanager
def compilations():
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def centred_on(y, scale):
    return lambda x: -jnp.sum((y - x) ** 2) / scale


CALLS = {
    "laplace": lambda y, scale: lx.laplace(centred_on(y, scale), 0.0).mode,
    "args": lambda y, scale: lx.laplace(lambda x, y: centred_on(y, scale)(x), 0, args=(y,)).mode,
    "jitted closure": lambda y, scale: lx.laplace(jax.jit(centred_on(y, scale)), 0.0).mode,
    "integrate": lambda y, scale: lx.integrate(lambda x: y.mean() - np.pi * x**2, 0.0).log_value,
    "marginal": lambda y, scale: lx.marginal(centred_on(y, scale), 0.0, of=0, at=y).mean(),
    "convolve": lambda y, scale: lx.convolve(
        centred_on(y, scale), centred_on(0, scale), rule=lx.Laplace()
    ).mean(),
}


@pytest.mark.parametrize("name", CALLS)
def test_new_data_of_the_same_shape_compile_nothing(name):
    with compilations() as first:
        jax.jit(lambda x: x + 1)(0.0)
        assert_allclose(CALLS[name](np.array([1.0, 2.0, 6.0]), 2.0), 3)
    with compilations() as second:
        result = CALLS[name](np.array([4.0, 5.0, 9.0]), 7.0)
    assert_allclose(result, 6)
    assert first and not second


def test_a_closure_that_changes_is_seen_again():
    state = {"y": np.array([1.0, 3.0]), "power": 2, "link": lambda x: x}

    def logp(x):
        return -jnp.sum((state["y"] - state["link"](x)) ** state["power"])

    density = lx.marginal(logp, 1.0, of=0)
    assert_allclose(lx.laplace(logp, 1.0).mode, 2)
    state["y"][1] = 7.0
    assert_allclose(lx.laplace(logp, 1.0).mode, 4)
    state["link"] = jnp.exp
    assert_allclose(lx.laplace(logp, 1.0).mode, np.log(4))
    state["power"] = 4
    assert_allclose(lx.laplace(logp, 1.0).sd, (24 * 9 * 16) ** -0.5)
    # A result that computes later still has the data that it was made with.
    assert_allclose(density.logpdf(20.0) - density.logpdf(2.0), -2 * 18**2, rtol=1e-7)


def test_constants_inside_control_flow_are_not_stale():
    for centre in (1.0, 2.0):
        y = np.full(3, centre)

        def logp(x, y=y, centre=centre):
            shift = jax.lax.cond(x > -99, lambda: centre, lambda: 0.0)
            return jax.lax.scan(
                lambda sum, _: (sum - jnp.sum((x - y - shift) ** 2), None), 0.0, length=2
            )[0]

        assert_allclose(lx.laplace(logp, 0.0).mode, 2 * centre)


def test_data_held_by_a_custom_derivative_rule_are_not_stale():
    def make(centre):
        @jax.custom_jvp
        def logp(x):
            return -jnp.sum((x - centre) ** 2)

        logp.defjvp(lambda x, dx: (logp(*x), -2 * (x[0] - centre) @ dx[0]))
        return logp

    for centre in (np.array([1.0, 2.0]), np.array([5.0, 7.0])):
        assert_allclose(lx.laplace(make(centre), np.zeros(2)).mode, centre)


def test_objects_of_different_classes_never_share_a_program():
    """JAX's cache compares structures, and two plain dataclasses can have equal ones."""
    for first, second in (lx.Laplace(), lx.Quadrature()), (lx.Banded(2), lx.Blocks(2)):
        assert jax.tree.structure(first) != jax.tree.structure(second)
    for name in "a", "b":
        kind = jax.tree_util.register_dataclass(dataclasses.make_dataclass(name, [name]))
        assert type(lx.laplace(lambda x: -(jax.tree.leaves(x)[0] ** 2), kind(1.0)).mode) is kind
