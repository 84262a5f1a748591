"""Tracing a user's function, with errors in the user's terms."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.frames import with_frames
from laplax._core.program import Program, trace
from laplax._status import NotScalarError, Status


class Pair(NamedTuple):
    u: Any
    theta: Any


def check_function(function: Any, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, but it is {function!r}.")


def trace_user(
    function: Callable[..., Any], name: str, example: Any, args: tuple[Any, ...] = ()
) -> tuple[Program, Any]:
    """`function(x, *args)` as a program of x alone, and the shape of its output.

    An `example` that is a `Pair` stands for two arguments.
    """
    check_function(function, name)
    try:
        examples = example if isinstance(example, Pair) else (example,)
        return with_frames(lambda args: trace(lambda *x: function(*x, *args), *examples), args)
    except jax.errors.TracerBoolConversionError as error:
        raise TypeError(
            f"{name} uses a Python `if`, `and`, `min` or `max` on an array. "
            "Use jnp.where, jnp.minimum or jnp.maximum instead."
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{name} hands an array to NumPy, SciPy, pandas or math, which JAX cannot follow. "
            "Use jax.numpy and jax.scipy instead, and pass pandas columns in args=."
        ) from error


def trace_scalar(
    function: Callable[..., Any],
    name: str,
    example: Any,
    args: tuple[Any, ...],
    terms: Container[int] = (),
) -> Program:
    """A program that returns one real number in the working precision, or a vector of its terms."""

    def checked(x: Any, *args: Any) -> Any:
        value = function(x, *args)
        shape = () if isinstance(value, int | float) else getattr(value, "shape", None)
        if shape != () and not (shape and len(shape) == 1 and shape[0] in terms):
            got = f"an array of shape {shape}" if shape else f"a {type(value).__name__}"

            raise NotScalarError(Status.NOT_SCALAR.explain(name, got), Status.NOT_SCALAR)
        if jnp.iscomplexobj(value):
            raise TypeError(f"{name} must return a real number, but it returned a complex one.")
        return jnp.asarray(value, dtype=jnp.result_type(float))

    return trace_user(checked if callable(function) else function, name, example, args)[0]


def flatten(output: Any) -> Array:
    """A function's output as one vector of floats."""
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(output)])


def unflatten(flat: Array, like: Any) -> Any:
    """The inverse of `flatten`, given the shapes of the output."""
    tree: Any
    leaves, tree = jax.tree.flatten(like)
    pieces = jnp.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return tree.unflatten(p.reshape(leaf.shape) for p, leaf in zip(pieces, leaves, strict=True))


def name_of(key: Any) -> Any:
    """Of an entry of a dict, a named tuple or a dataclass, from its key in a path."""
    return getattr(key, "name", key.key if isinstance(key, jax.tree_util.DictKey) else None)
