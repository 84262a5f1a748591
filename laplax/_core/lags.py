"""A `scan` that only hands on lagged values, as one for an AR(p) series does, needs no loop."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal, jaxpr_as_fun

from laplax._core.constants import is_float
from laplax._core.fingerprint import nested_equations

_MOST_LAGS = 4
_MOST_ELEMENTS = 10**7  # in one array of all the steps at once


def carried_inputs(equation: Any) -> slice:
    """Those before it are shared by all steps, and those after it are sliced."""
    body = equation.params["jaxpr"]
    pairs = zip(equation.invars, body.in_avals, strict=True)
    whole = sum(v.aval.shape == inner.shape for v, inner in pairs)
    pairs = zip(equation.outvars, body.out_avals, strict=True)
    return slice(whole - sum(v.aval.shape == inner.shape for v, inner in pairs), whole)


def whole_carries(equation: Any, inputs: Sequence[Array]) -> list[Array]:
    """What goes into each step. Only whole numbers and keys are kept; the rest are zero."""
    carried, options = carried_inputs(equation), equation.params
    inputs = [jnp.zeros_like(x) if is_float(x) else x for x in inputs]

    def step(carry: Any, slices: Any) -> Any:
        after = jaxpr_as_fun(options["jaxpr"])(*inputs[: carried.start], *carry, *slices)
        return [
            old if is_float(old) else new for old, new in zip(carry, after, strict=False)
        ], carry

    first, slices = inputs[carried], inputs[carried.stop :]
    return jax.lax.scan(step, first, slices, options["length"], options["reverse"])[1]


def without_loop(equation: Any) -> Callable[..., list[Array]] | None:
    """The same function with all steps taken at once, if it has a short memory."""
    body, length = equation.params["jaxpr"], equation.params["length"]
    carried, lags = carried_inputs(equation), _lags(equation)
    inner = [e for top in body.jaxpr.eqns for e in nested_equations(top)]
    largest = max((getattr(v.aval, "size", 1) for e in inner for v in e.outvars), default=1)
    branches = any(e.primitive.name in ("cond", "while") for e in inner)
    if lags is None or equation.effects or branches or not 0 < length * largest <= _MOST_ELEMENTS:
        return None
    order, count = -1 if equation.params["reverse"] else 1, carried.stop - carried.start

    def function(*inputs: Array) -> list[Array]:
        shared, first, slices = inputs[: carried.start], inputs[carried], inputs[carried.stop :]
        together = jax.vmap(lambda *own: jaxpr_as_fun(body)(*shared, *own), axis_size=length)
        # Stand-ins for the floats, so that the loop over the counters depends on no parameter.
        carries = whole_carries(equation, inputs)
        for _ in range(lags):
            each = zip(first, carries, together(*carries, *slices), strict=False)
            carries = [
                jnp.concatenate([start[None], new[::order][:-1]])[::order] if is_float(old) else old
                for start, old, new in each
            ]
        outputs = together(*carries, *slices)
        return [*(new[::order][-1] for new in outputs[:count]), *outputs[count:]]

    return function


def _lags(equation: Any) -> int | None:
    """The most steps for which a float is remembered. None if that is many, or for ever."""
    jaxpr, carried = equation.params["jaxpr"].jaxpr, carried_inputs(equation)
    sources = {v: {i} for i, v in enumerate(jaxpr.invars) if is_float(v.aval)}

    def behind(variables: Any) -> set[int]:
        return set().union(*(sources.get(v, ()) for v in variables if not isinstance(v, Literal)))

    for step in jaxpr.eqns:
        sources |= dict.fromkeys(step.outvars, behind(step.invars))
    needs = {
        i: behind([v])
        for i, v in zip(range(carried.start, carried.stop), jaxpr.outvars, strict=False)
    }
    unknown = {i for i in needs if is_float(jaxpr.invars[i].aval)}
    if any(needs[i] for i in needs.keys() - unknown):
        return None
    for lags in range(_MOST_LAGS + 1):
        if not unknown:
            return lags
        unknown = {i for i in unknown if needs[i] & unknown}
    return None
