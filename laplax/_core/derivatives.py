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

from laplax._batching import chunked
from laplax._devices import compiled, precise

_MOST_OUTPUTS = 8


def _varying(inputs: Any, tangents: Any) -> tuple[list[int], list[Array]]:
    """The positions of the leaves that vary, and their tangents."""
    tree: Any = jax.tree.structure(inputs)
    tangents = tree.flatten_up_to(tangents)
    positions = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
    return positions, [tangents[i] for i in positions]


def _restrict(function: Callable[[Any], Any], inputs: Any, positions: list[int]) -> tuple[Any, Any]:
    """The function of a list of some leaves of its inputs, and those leaves."""
    tree: Any
    leaves, tree = jax.tree.flatten(inputs)

    def restricted(values: list[Array]) -> Any:
        replaced = dict(zip(positions, values, strict=True))
        return function(tree.unflatten([replaced.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return restricted, [leaves[i] for i in positions]


def _jvp(function: Callable[[Any], Any], inputs: Any, tangents: Any) -> tuple[Any, Any]:
    positions, tangents = _varying(inputs, tangents)
    restricted, values = _restrict(function, inputs, positions)
    return jax.jvp(restricted, [values], [tangents])


def _batch_axes_first(tree: Any) -> Any:
    """Inside `jit`, `vmap` assumes that a function and its rule put the batch axis in one place.

    A reshape makes that true, since it always moves the axis to the front.
    """
    return jax.tree.map(lambda x: x.reshape((*x.shape, 1)).reshape(x.shape), tree)


def with_derivatives(
    found: Any, recompute: Callable[..., Any], *inputs: Any, keep: bool = False
) -> Any:
    """`found`, with the derivatives of `recompute(*inputs)`, which must have the same value.

    `recompute` may not close over traced values. If it is checkpointed, `keep` saves reverse mode
    its forward pass, at the cost of more tracing for second derivatives.
    """

    @precise
    def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
        value, change = _jvp(
            lambda inputs: _batch_axes_first(recompute(*inputs)), primals[1], tangents[1]
        )
        return attach(*primals) if keep else value, change

    attach = jax.custom_jvp(lambda found, inputs: _batch_axes_first(found))
    attach.defjvp(rule, symbolic_zeros=True)
    return attach(jax.lax.stop_gradient(found), inputs)


def in_chunks(
    function: Callable[[Any], tuple[Array, Any]], footprint: int, inputs: Any
) -> tuple[Array, Any]:
    """`function(inputs)`, which `vmap` runs in chunks of bounded memory, and its gradient too.

    It returns a vector, and some extras that have no derivatives. The function may not close
    over traced values.
    """

    def found(function: Callable[[Any], Any], footprint: int, inputs: Any) -> Any:
        return _batch_axes_first(chunked(function, footprint)(jax.lax.stop_gradient(inputs)))

    @precise
    def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
        positions, changes = _varying(primals[0], tangents[0])

        # Reverse mode cannot pass through the chunks, so each member finds its own Jacobian.
        def with_jacobian(inputs: Any) -> Any:
            restricted, leaves = _restrict(function, inputs, positions)
            values, pull_back, extras = jax.vjp(restricted, leaves, has_aux=True)
            return (values, jax.vmap(pull_back)(jnp.eye(values.size))[0]), extras

        if jax.eval_shape(function, *primals)[0].size > _MOST_OUTPUTS:
            # Without the checkpoint, a branch that is not taken would still fill its residuals.
            tidy = jax.checkpoint(lambda x: _batch_axes_first(function(x)), prevent_cse=False)
            (values, extras), (change, _) = _jvp(tidy, *primals, *tangents)
        else:
            both, extras = found(with_jacobian, 3 * footprint, *primals)
            values, jacobians = with_derivatives(both, lambda x: with_jacobian(x)[0], *primals)
            pairs = zip(jacobians, changes, strict=True)
            change = sum(jnp.sum((j * c).reshape(values.size, -1), 1) for j, c in pairs)
        return jax.jvp(lambda values: (values, extras), (values,), (change,))

    function = compiled(function)
    attach = jax.custom_jvp(lambda inputs: found(function, footprint, inputs))
    attach.defjvp(rule, symbolic_zeros=True)
    return attach(inputs)


def implicit_root(
    root: Array,
    residual: Callable[[Any, Array], Array],
    correction: Callable[[Any, Array, Array], Array],
    inputs: Any,
) -> Array:
    """A root of `residual(inputs, ·)`, differentiable in `inputs` to any order.

    `correction(inputs, root, change)` is the move that cancels a small change in the residual.
    """

    @precise
    def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
        root, inputs = attach(*primals), primals[1]
        _, change = _jvp(lambda inputs: residual(inputs, root), inputs, tangents[1])
        return root, correction(inputs, root, change)

    attach = jax.custom_jvp(lambda root, inputs: root)
    attach.defjvp(rule, symbolic_zeros=True)
    return attach(jax.lax.stop_gradient(root), inputs)


def without_derivatives(tree: Any, reason: str) -> Any:
    """`tree`, which raises if it is differentiated. A zero would be silently wrong."""

    def refuse(primals: Any, tangents: Any) -> Any:
        raise TypeError(reason)

    guard = jax.custom_jvp(lambda tree: tree)
    guard.defjvp(refuse)
    return guard(tree)


def nan_unless(ok: Array, values: Any) -> Any:
    """Mark failure by multiplying: `where` would give a failure a clean zero gradient."""
    marker = jnp.where(ok, 1.0, jnp.nan)
    return jax.tree.map(lambda value: value * marker, values)
