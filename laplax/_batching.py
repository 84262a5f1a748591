"""Batches in chunks that bound memory, and branches that survive `vmap`."""

import contextvars
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._devices import is_spread, on_cpu, over_devices, padded, precise

_LEAST_PACK = 256
# Whether a `vmap` that is being traced is laplax's own, and so not the one that a user sharded.
_is_own_batch = contextvars.ContextVar("_is_own_batch", default=False)


def chunk_size(count: int, footprint: int) -> int:
    """Lanes to run at once, if each makes arrays of `footprint` elements. Splits evenly."""
    # A CPU is fastest while a chunk stays in cache; a GPU wants all the lanes it can hold.
    elements, lanes = (2**20 + 2**18, 2**13) if on_cpu() else (2**26, 2**22)
    return even_share(count, max(1, min(lanes, elements // footprint)))


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts that have no more than `most` each."""
    return max(1, math.ceil(count / max(1, math.ceil(count / most))))


def map_in_chunks(function: Callable[..., Any], footprint: int, *batches: Any) -> Any:
    """`vmap(function)(*batches)` in bounded memory, in reverse mode too."""

    def together(*batches: Any) -> Any:
        context = contextvars.copy_context()
        context.run(_is_own_batch.set, True)
        return context.run(jax.vmap(function), *batches)

    return in_parts(together, chunk_size(len(jax.tree.leaves(batches)[0]), footprint), *batches)


def in_parts(function: Callable[..., Any], size: int, *batches: Any) -> Any:
    """A function of whole batches, run on `size` members at a time."""
    count = len(jax.tree.leaves(batches)[0])
    if size >= count:
        return function(*batches)
    parts = math.ceil(count / size)

    # `lax.map(batch_size=)` would compile the function again for the remainder.
    def split(batch: Array) -> Array:
        return padded(batch, parts * size).reshape((parts, size, *batch.shape[1:]))

    def join(output: Array) -> Array:
        return output.reshape((parts * size, *output.shape[2:]))[:count]

    on_part = jax.checkpoint(lambda part: function(*part), prevent_cse=False)
    return jax.tree.map(join, jax.lax.map(on_part, jax.tree.map(split, batches)))


def with_batching(
    function: Callable[..., Any], over_batch: Callable[[Callable[..., Any], list[Array]], Any]
) -> Callable[..., Any]:
    """`function`, with its own way to serve the user's `vmap`. It has no derivatives.

    `over_batch(arguments_of, batches)` gets the leaves that differ between members, and a
    function from one member's leaves to its arguments.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    @precise
    def rule(size: int, is_batched: Any, *arguments: Any) -> tuple[Any, Any]:
        tree: Any
        (leaves, tree), flags = jax.tree.flatten(arguments), jax.tree.leaves(is_batched)

        def on_one_device(shared: list[Any], batches: list[Array]) -> Any:
            def arguments_of(member: list[Array]) -> Any:
                own, rest = iter(member), iter(shared)
                return tree.unflatten(next(own if flag else rest) for flag in flags)

            return over_batch(arguments_of, batches)

        shared = [leaf for leaf, flag in zip(leaves, flags, strict=True) if not flag]
        parts = shared, list(itertools.compress(leaves, flags))
        result = (
            on_one_device(*parts) if _is_own_batch.get() else over_devices(on_one_device, *parts)
        )
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def chunked(function: Callable[..., Any], footprint: int) -> Callable[..., Any]:
    """`function`, which `vmap` runs in chunks that stay in cache and do not wait for each other."""
    function = jax.jit(function)  # so that it is traced once

    def over_batch(arguments_of: Callable[..., Any], batches: list[Array]) -> Any:
        return map_in_chunks(lambda member: function(*arguments_of(member)), footprint, batches)

    return with_batching(function, over_batch)


def apart(search: Callable[..., Any]) -> Any:
    """A search whose loops each device runs alone, if a user's batch is sharded.

    It takes all its arrays as arguments, and has no derivatives.
    """

    def over_batch(arguments_of: Callable[..., Any], batches: list[Array]) -> Any:
        return jax.vmap(lambda member: search(*arguments_of(member)))(batches)

    @functools.wraps(search)
    def wrapped(*arguments: Any) -> Any:
        if not any(map(is_spread, jax.tree.leaves(arguments))):
            return search(*arguments)
        return with_batching(search, over_batch)(*jax.lax.stop_gradient(arguments))

    return wrapped


def repeat(
    running: Callable[[Any], Array],
    advance: Callable[[Any, Any], Any],
    inputs: Any,
    first: Any,
    footprint: int,
) -> Any:
    """A `while_loop` of `advance(inputs, state)`, in which a few slow members hold up no batch.

    Under `vmap`, members run in packs. A pack stops when few of its members are still running,
    and those go to the back of the queue, where they meet the other slow ones.
    """

    def alone(inputs: Any, first: Any) -> Any:
        return jax.lax.while_loop(running, functools.partial(advance, inputs), first)

    def over_batch(arguments_of: Callable[..., Any], batches: list[Array]) -> Any:
        count = len(batches[0])
        size = min(chunk_size(count, footprint), max(_LEAST_PACK, count // 32))
        if 2 * size > count or not on_cpu():
            return map_in_chunks(lambda member: alone(*arguments_of(member)), footprint, batches)

        def step(member: list[Array], state: Any) -> Any:
            return select(running(state), advance(arguments_of(member)[0], state), state)

        def next_pack(carry: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
            states, queue, head, waiting = carry
            slots = jnp.arange(size, dtype=jnp.int32)
            real = slots < waiting
            index = queue[(head + slots * real) % count]
            members, pack = jax.tree.map(lambda part: part[index], (batches, states))
            few = jnp.where(waiting > size, size // 8, 0)
            pack = jax.lax.while_loop(
                lambda pack: jnp.sum(jax.vmap(running)(pack)) > few,
                lambda pack: jax.vmap(step)(members, pack),
                pack,
            )
            states = jax.tree.map(lambda old, new: old.at[index].set(new), states, pack)
            slow = jax.vmap(running)(pack) & real
            places = jnp.cumsum(slow, dtype=jnp.int32)
            back = jnp.where(slow, (head + waiting + places - 1) % count, count)
            queue = queue.at[back].set(index, mode="drop")
            return states, queue, (head + size) % count, jnp.maximum(waiting - size, 0) + places[-1]

        states = jax.vmap(lambda member: arguments_of(member)[1])(batches)
        start = states, jnp.arange(count, dtype=jnp.int32), jnp.int32(0), jnp.int32(count)
        return jax.lax.while_loop(lambda carry: carry[3] > 0, next_pack, start)[0]

    return with_batching(alone, over_batch)(inputs, first)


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
