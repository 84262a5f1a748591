"""Derivatives for values that a search found.

Searches run under `stop_gradient`. Derivatives are attached afterwards, and cost nothing
unless someone takes them. Only inputs that really vary are differentiated: a zero tangent
through a user's data would waste time and could turn 0 * inf into NaN.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


def _jvp(function: Callable[[Any], Any], inputs: Any, tangents: Any) -> tuple[Any, Any]:
    tree: Any
    leaves, tree = jax.tree.flatten(inputs)
    tangents = tree.flatten_up_to(tangents)
    varying = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

    def of_varying(*values: Array) -> Any:
        replaced = dict(zip(varying, values, strict=True))
        return function(tree.unflatten([replaced.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_varying, [leaves[i] for i in varying], [tangents[i] for i in varying])


def _batch_axes_first(tree: Any) -> Any:
    """Inside `jit`, `vmap` assumes that a function and its rule put the batch axis in one place.

    A reshape makes that true, since it always moves the axis to the front.
    """
    return jax.tree.map(lambda x: x.reshape((*x.shape, 1)).reshape(x.shape), tree)


def with_derivatives(found: Any, recompute: Callable[..., Any], *inputs: Any) -> Any:
    """`found`, with the derivatives of `recompute(*inputs)`, which must have the same value.

    `recompute` may not close over traced values.
    """

    def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
        return _jvp(lambda inputs: _batch_axes_first(recompute(*inputs)), primals[1], tangents[1])

    attach = jax.custom_jvp(lambda found, inputs: _batch_axes_first(found))
    attach.defjvp(rule, symbolic_zeros=True)
    return attach(jax.lax.stop_gradient(found), inputs)


def implicit_root(
    root: Array,
    residual: Callable[[Any, Array], Array],
    correction: Callable[[Any, Array, Array], Array],
    inputs: Any,
) -> Array:
    """A root of `residual(inputs, ·)`, differentiable in `inputs` to any order.

    `correction(inputs, root, change)` is the move that cancels a small change in the residual.
    """

    def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
        root, inputs = attach(*primals), primals[1]
        _, change = _jvp(lambda inputs: residual(inputs, root), inputs, tangents[1])
        return root, correction(inputs, root, change)

    attach = jax.custom_jvp(lambda root, inputs: root)
    attach.defjvp(rule, symbolic_zeros=True)
    return attach(jax.lax.stop_gradient(root), inputs)


def nan_unless(ok: Array, values: Any) -> Any:
    """Mark failure by multiplying: `where` would give a failure a clean zero gradient."""
    marker = jnp.where(ok, 1.0, jnp.nan)
    return jax.tree.map(lambda value: value * marker, values)
