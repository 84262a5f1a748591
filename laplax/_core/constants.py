"""The parts of a traced program that do not depend on x: indices, and matrices with zeros."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from laplax._core.fingerprint import bind

LINEAR = {
    *("add", "add_any", "convert_element_type", "copy", "copy_p", "name", "neg", "real"),
    *("select_n", "sub"),
}
CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
MOVES = {
    *("broadcast_in_dim", "concatenate", "dynamic_slice", "dynamic_update_slice", "gather", "pad"),
    *("reshape", "rev", "scatter", "slice", "split", "squeeze", "stack", "tile", "transpose"),
    "unstack",
}


class Constant:
    """An array that does not depend on the coordinates. It is worked out only if that matters."""

    def __init__(self, value: Callable[[], Any], nonzero: Callable[[], Any] = lambda: True) -> None:
        self.value = functools.cache(value)  # None if it is not known until run time
        self.nonzero = functools.cache(nonzero)  # where it may be, in a shape that broadcasts


UNKNOWN = Constant(lambda: None)


class NeedsValues(Exception):
    """An index is not known until run time."""


def known(value: Any) -> Constant:
    return Constant(lambda: value, lambda: np.asarray(value) != 0)


def is_float(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jnp.inexact)


def index_value(index: Any) -> Any:
    if index.value() is None:
        raise NeedsValues
    return index.value()


def moved(equation: Any, inputs: list[Any], label: Callable[[Any], Any]) -> list[Any]:
    """Runs an operation that only moves entries, on a number for each entry."""
    operands = [
        jnp.broadcast_to(jnp.asarray(label(value), float), v.aval.shape)
        if is_float(v.aval)
        else index_value(value)
        for v, value in zip(equation.invars, inputs, strict=True)
    ]
    return [np.nan_to_num(np.asarray(output)).astype(int) for output in bind(equation, *operands)]


def constant_outputs(equation: Any, inputs: list[Constant]) -> list[Constant]:
    name = equation.primitive.name

    @functools.cache
    def values() -> list[Any]:
        operands = [each.value() for each in inputs]
        missing = any(operand is None for operand in operands)
        return [None] * len(equation.outvars) if missing else bind(equation, *operands)

    def nonzero(k: int) -> Any:
        if not is_float(equation.outvars[k].aval):
            return True if values()[k] is None else np.asarray(values()[k]) != 0
        masks = (each.nonzero() for each in inputs[name == "select_n" :])
        if name == "select_n" and inputs[0].value() is not None:
            return np.choose(np.asarray(inputs[0].value(), int), list(masks))
        if name in LINEAR:
            return functools.reduce(np.logical_or, masks)
        if name in ("mul", "div"):
            factors = [next(masks), next(masks) if name == "mul" else True]
            return functools.reduce(np.logical_and, (m if np.any(m) else True for m in factors))
        try:
            moves = name in MOVES or name == "scatter-add"
            return moved(equation, inputs, lambda each: each.nonzero())[k] > 0 if moves else True
        except NeedsValues:
            return True

    return [
        Constant(functools.partial(lambda k: values()[k], k), functools.partial(nonzero, k))
        for k in range(len(equation.outvars))
    ]
