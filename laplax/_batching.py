"""Batches in chunks that bound memory, and branches that survive `vmap`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def chunk_size(count: int, footprint: int) -> int:
    """Lanes to run at once, if each makes arrays of `footprint` elements. Splits evenly."""
    # A CPU is fastest while a chunk stays in cache; a GPU wants all the lanes it can hold.
    elements, lanes = (2**20 + 2**18, 2**13) if jax.default_backend() == "cpu" else (2**26, 2**22)
    most = max(1, min(lanes, elements // footprint))
    return max(1, math.ceil(count / max(1, math.ceil(count / most))))


def map_in_chunks(function: Callable[..., Any], footprint: int, *batches: Any) -> Any:
    """`vmap(function)(*batches)` in bounded memory, in reverse mode too."""
    count = jax.tree.leaves(batches)[0].shape[0]
    size = chunk_size(count, footprint)
    if size >= count:
        return jax.vmap(function)(*batches)
    chunks = math.ceil(count / size)

    # `lax.map(batch_size=)` would compile the function again for the remainder.
    def split(batch: Array) -> Array:
        padding = jnp.broadcast_to(batch[-1], (chunks * size - count, *batch.shape[1:]))
        return jnp.concatenate([batch, padding]).reshape((chunks, size, *batch.shape[1:]))

    def join(output: Array) -> Array:
        return output.reshape((chunks * size, *output.shape[2:]))[:count]

    on_chunk = jax.checkpoint(lambda chunk: jax.vmap(function)(*chunk), prevent_cse=False)
    return jax.tree.map(join, jax.lax.map(on_chunk, jax.tree.map(split, batches)))


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether a flag is set in any member of any enclosing `vmap`. Never batched itself."""
    return jnp.any(flag)


@any_lane.def_vmap
def _any_lane_of_batch(size: int, batched: Any, flag: Array) -> tuple[Array, bool]:
    return any_lane(flag), False


def when_needed(needed: Array, work: Callable[[], Any], default: Any) -> Any:
    """`work()` where needed, else `default`. Skips the work if no lane of any batch needs it.

    Under `vmap`, `lax.cond` would always run both branches.
    """
    return jax.lax.cond(any_lane(needed), lambda: select(needed, work(), default), lambda: default)


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
