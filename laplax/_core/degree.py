"""The degree of a traced program as a polynomial. At two, Laplace's formula is exact."""

import math
from collections.abc import Sequence
from typing import Any

from jax.extend.core import Literal

from laplax._core.constants import CALLS, LINEAR, MOVES, is_float

_KEEP_DEGREE = {*LINEAR, *MOVES, "reduce_sum", "scatter-add", "cumsum"}


def degrees_after(equation: Any, inputs: Sequence[float]) -> list[float]:
    """Of each output, from that of each input. Infinite for what is not a polynomial."""
    name, highest = equation.primitive.name, max(inputs, default=0)
    if highest and name in CALLS:
        called = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
        return _degrees_of(getattr(called, "jaxpr", called), inputs)
    degree = math.inf
    if not highest or (name in _KEEP_DEGREE and all(is_float(v.aval) for v in equation.outvars)):
        degree = highest
    elif name in ("mul", "dot_general"):
        degree = sum(inputs)
    elif name == "square" or (name == "integer_pow" and equation.params["y"] == 2):
        degree = 2 * highest
    elif (name == "div" and not inputs[1]) or (name == "triangular_solve" and not inputs[0]):
        degree = highest
    return [degree] * len(equation.outvars)


def _degrees_of(jaxpr: Any, inputs: Sequence[float]) -> list[float]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variables: Any) -> list[float]:
        return [0 if isinstance(v, Literal) else known.get(v, 0) for v in variables]

    for equation in jaxpr.eqns:
        known.update(
            zip(equation.outvars, degrees_after(equation, read(equation.invars)), strict=True)
        )
    return read(jaxpr.outvars)
