"""laplax swaps some of JAX's functions for faster ones, which must change no value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from laplax._core.program import trace

X = np.concatenate([[0, -700, 700, -1e-9], np.linspace(-40, 40, 1001)])


@pytest.mark.parametrize(
    "softplus",
    [
        jax.nn.softplus,
        lambda x: jnp.logaddexp(0, x),
        lambda x: jnp.logaddexp(x, 0.0),
        lambda x: -jax.nn.log_sigmoid(-x),
    ],
)
def test_softplus_and_its_derivatives_are_right_to_rounding(softplus):
    program, _ = trace(softplus, 0.0)
    assert_allclose(jax.vmap(program)(X), np.logaddexp(0, X), rtol=1e-15)
    slope = jax.grad(program.__call__)
    assert_allclose(jax.vmap(slope)(X), special.expit(X), rtol=1e-15)
    assert_allclose(jax.vmap(jax.grad(slope))(X), special.expit(X) * special.expit(-X), rtol=2e-15)


def test_logaddexp_of_infinities_and_nan():
    a, b = jnp.meshgrid(*[jnp.array([-np.inf, 1.0, np.inf, np.nan])] * 2)
    program, _ = trace(jnp.logaddexp, a, b)
    assert_allclose(program(a, b), jnp.logaddexp(a, b))
