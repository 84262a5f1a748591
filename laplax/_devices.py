"""What depends on the hardware: the backend, the precision of products, and meshes of devices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, PartitionSpec, auto_axes, reshard, use_abstract_mesh

_CHEAP_TO_COPY = 2**16  # elements, to every device


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def precise(function: Callable[..., Any]) -> Any:
    """By default a GPU rounds the factors of a float32 matrix product to ten bits."""

    @functools.wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return wrapped


def compiled(function: Any = None, **options: Any) -> Any:
    """`jax.jit`, with matrix products in full precision, and on any kind of mesh."""
    if function is None:
        return functools.partial(compiled, **options)

    @functools.wraps(function)
    def on_mesh(*arguments: Any, **named: Any) -> Any:
        tree: Any
        leaves, tree = jax.tree.flatten((arguments, named))
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Array)}
        typed = [
            s for s in (jax.typeof(x).sharding for x in arrays.values()) if s.mesh.explicit_axes
        ]

        def run(arrays: dict[int, Array]) -> Any:
            arguments, named = tree.unflatten(arrays.get(i, leaf) for i, leaf in enumerate(leaves))
            return function(*arguments, **named)

        if not typed:
            return function(*arguments, **named)
        with use_abstract_mesh(typed[0].mesh):
            if any(any(sharding.spec) for sharding in typed):
                return run(arrays)
            # This may be a member of a sharded batch, and not all of JAX can batch explicit axes.
            return auto_axes(run, out_sharding=PartitionSpec())(arrays)

    return jax.jit(precise(on_mesh), **options)


def is_spread(leaf: Any) -> bool:
    """Whether an array is on a mesh of several devices that are not yet working apart."""
    mesh = jax.typeof(leaf).sharding.mesh
    return mesh.size > 1 and not mesh.manual_axes


def padded(batch: Array, count: int) -> Array:
    """With its last member repeated, up to that many."""
    if len(batch) == count:
        return batch
    return jnp.concatenate(
        [batch, jnp.broadcast_to(batch[-1], (count - len(batch), *batch.shape[1:]))]
    )


def over_devices(function: Callable[[Any, Any], Any], shared: Any, batches: Any) -> Any:
    """`function(shared, batches)`, with each device running its own part of a sharded batch.

    Left to itself, XLA would have all devices agree on when to leave each loop. The function may
    not close over traced values, and all that it returns must have the batch's leading axis.
    """
    own, others = ([x for x in jax.tree.leaves(tree) if is_spread(x)] for tree in (batches, shared))
    if not own:
        return function(shared, batches)
    largest = max(own, key=jnp.size)
    sharding, count = jax.typeof(largest).sharding, len(largest)
    mesh = inner = sharding.mesh
    if mesh.explicit_axes and sharding.spec[0]:
        specs = typed = PartitionSpec(), PartitionSpec(sharding.spec[0])
    # With automatic axes a type does not say what is sharded. It is taken to be the largest array.
    elif not mesh.explicit_axes and all(
        jnp.size(x) <= max(largest.size, _CHEAP_TO_COPY) for x in others
    ):
        # New names, since a `vmap` over an explicit axis keeps that name to itself.
        inner = AbstractMesh(
            mesh.axis_sizes, tuple(f"{name}'" for name in mesh.axis_names), mesh.axis_types
        )
        specs, typed = (PartitionSpec(), PartitionSpec(inner.axis_names)), (PartitionSpec(),) * 2
        batches = jax.tree.map(
            lambda x: padded(x, mesh.size * math.ceil(count / mesh.size)), batches
        )
    else:
        return function(shared, batches)
    with use_abstract_mesh(inner):
        local = jax.shard_map(function, in_specs=specs, out_specs=specs[1], check_vma=False)
        result = local(*map(reshard, (shared, batches), typed))
    with use_abstract_mesh(mesh):
        return jax.tree.map(
            lambda x: x if len(x) == count else x[:count], reshard(result, typed[1])
        )
