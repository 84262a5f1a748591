"""`laplax.structure`."""

from collections.abc import Callable
from typing import Any

from jax import Array

from laplax._api.arguments import build_space
from laplax._api.hessians import find_structure, lay_out
from laplax._api.inputs import clean_args
from laplax._core.integrand import Model
from laplax._core.user_function import trace_scalar
from laplax._hessians.base import Structure
from laplax._hessians.dense import Dense


def structure(
    logp: Callable[..., Array], x0: Any, *, args: tuple[Any, ...] = (), support: Any = None
) -> Structure:
    """The cheapest structure that fits the Hessian of `logp`, to pass as `hessian=`.

    It follows the operations in `logp`, and evaluates no Hessian. So an entry that only happens
    to vanish at `x0` is kept. Every function does this itself when `hessian` is left out. Call it
    yourself to see the result, or if the indices will be arguments of a jitted function.

    The arguments are as for `laplace`. For a model of latents, put theta in `args`.

    Examples:
        >>> logp = lambda x: -jnp.sum(jnp.diff(x) ** 2) - jnp.sum(jnp.exp(x) - x)
        >>> print(lx.structure(logp, jnp.zeros(1000)))
        Banded(1)
    """
    space, _ = build_space(x0, support)
    traced = trace_scalar(logp, "logp", space.example(), clean_args(args), space.block_counts)
    found = find_structure(Model(traced, None, space, Dense()), (), largest_dense=0)
    lay_out(found, space)  # which refuses one that would not fit in memory
    return found
