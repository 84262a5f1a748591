"""A hashable summary of a traced program, equal only if the programs compute the same."""

import hashlib
import pathlib
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

_JAX_FOLDER = str(pathlib.Path(jax.__file__).parent)
_HESSIANS_FOLDER = str(pathlib.Path(__file__).parents[1] / "_hessians")
_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")

# JAX reuses the traces of its jitted functions, so each is summarised once.
_seen: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


def bind(equation: JaxprEqn, *inputs: Any) -> list[Any]:
    """Evaluate one equation."""
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def is_from_jax(closed: ClosedJaxpr) -> bool:
    """Whether the traced function is one of JAX's own, which close over no data."""
    return _JAX_FOLDER in closed.jaxpr.debug_info.func_src_info


def is_sealed(closed: ClosedJaxpr) -> bool:
    """Whether it is JAX's own or a sparse factorisation, whose constants are part of its code."""
    return is_from_jax(closed) or _HESSIANS_FOLDER in closed.jaxpr.debug_info.func_src_info


def nested_equations(equation: JaxprEqn) -> Iterator[JaxprEqn]:
    """An equation, and all those inside it."""
    yield equation
    for jaxpr in jaxprs_in_params(equation.params):
        for inner in jaxpr.eqns:
            yield from nested_equations(inner)


def of_equation(equation: JaxprEqn, rules: bool = True) -> Hashable:
    """What an equation does, apart from its operands."""
    name, parameters = equation.primitive.name, equation.params
    if name not in _CUSTOM_RULES:
        return name, tuple((key, of_value(value, rules)) for key, value in parameters.items())
    function = parameters["call_jaxpr"]
    if not rules or (name == "custom_jvp_call" and is_sealed(function)):
        return name, of_value(function, rules)
    # A user's derivative rule is an opaque closure that may hold other data than last time.
    return name, of_value(function, rules), _of_program(_trace_rule(equation), rules=False)


def of_value(value: Any, rules: bool = True) -> Hashable:
    """A parameter of an equation, or a constant, by its content."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        if not rules:
            return _of_program(value, rules)
        if value not in _seen:
            _seen[value] = _of_program(value, rules)
        return _seen[value]
    if isinstance(value, tuple | list):
        return tuple(of_value(item, rules) for item in value)
    if isinstance(value, jax.core.Tracer):
        return object()  # its value is unknown, so it matches nothing
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    return value


def _of_program(program: Any, rules: bool) -> Hashable:
    jaxpr = program.jaxpr if isinstance(program, ClosedJaxpr) else program
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbers = {variable: i for i, variable in enumerate(inputs)}

    def operands(variables: Any) -> Hashable:
        return tuple(
            (v.aval, of_value(v.val)) if isinstance(v, Literal) else numbers[v] for v in variables
        )

    parts: list[Hashable] = [tuple(v.aval for v in inputs)]
    for equation in jaxpr.eqns:
        parts.append((of_equation(equation, rules), operands(equation.invars)))
        for variable in equation.outvars:
            numbers[variable] = len(numbers)
    constants = of_value(list(getattr(program, "consts", ())))
    return Hashed((*parts, operands(jaxpr.outvars), constants))


def _trace_rule(equation: JaxprEqn) -> ClosedJaxpr:
    closed_over = equation.params["num_consts"]

    def pull_back(*inputs: Any) -> Any:
        fixed, free = inputs[:closed_over], inputs[closed_over:]
        outputs, transpose = jax.vjp(lambda *free: bind(equation, *fixed, *free), *free)
        cotangents = [
            y if jnp.issubdtype(y.dtype, jnp.inexact) else np.zeros(y.shape, jax.dtypes.float0)
            for y in outputs
        ]
        return [x for x in transpose(cotangents) if x.dtype != jax.dtypes.float0]

    return jax.make_jaxpr(pull_back)(*(variable.aval for variable in equation.invars))


class Hashed:
    """A long key that is hashed once."""

    def __init__(self, key: Hashable) -> None:
        self._key, self._hash = key, hash(key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Hashed) and self._key == other._key)
