"""What depends on what in a `scan`, such as the recursion of a time series."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from laplax._core import dependence
from laplax._core.constants import UNKNOWN, Constant, index_value, is_float
from laplax._core.dependence import Varying, summed, union
from laplax._core.lags import carried_inputs, whole_carries

_SCAN_MEMORY = 8  # steps


def through_scan(run: Callable[..., list[Any]], equation: Any, *inputs: Any) -> list[Any] | None:
    """All the steps at once, fed with their own carries until those stop changing."""
    body, length = equation.params["jaxpr"], equation.params["length"]
    carried, order = carried_inputs(equation), -1 if equation.params["reverse"] else 1
    shared, count = carried.start, carried.stop - carried.start
    axes = [None] * shared + [0] * (len(inputs) - shared)
    avals = [
        aval if axis is None else jax.ShapeDtypeStruct((length, *aval.shape), aval.dtype)
        for aval, axis in zip(body.in_avals, axes, strict=True)
    ]
    together = jax.make_jaxpr(jax.vmap(jaxpr_as_fun(body), axes, axis_size=length))(*avals)
    carries = _counters(equation, inputs)

    def handed_on(first: Any, after: Any, aval: Any) -> Varying | None:
        parts = [v for v in (first, after) if isinstance(v, Varying)]
        if not parts:
            return None
        parts, ids = dependence.pooled(parts), np.zeros(aval.shape, int)
        if isinstance(first, Varying):
            ids[::order][0] = parts[0].ids
        if isinstance(after, Varying):
            ids[::order][1:] = parts[-1].ids[::order][:-1]
        return Varying(parts[0].rows, ids)

    outputs: list[Any] = []
    after: list[Any] = [UNKNOWN] * count
    for rounds in range(3 * _SCAN_MEMORY):
        changed = rounds == 0
        for k, new in enumerate(map(handed_on, inputs[carried], after, avals[carried])):
            old = carries[k]
            if new is None or (
                isinstance(old, Varying) and dependence.is_same(old, union(old, new))
            ):
                continue
            if rounds >= _SCAN_MEMORY:  # it remembers everything, as a running total does
                new = summed(new, (0,)).spread_to(new.ids.shape)
            carries[k], changed = new, True
        if not changed:
            last = [v.placed(v.ids[::order][-1]) if isinstance(v, Varying) else v for v in after]
            return [*last, *outputs[count:]]
        outputs = run(together, [*inputs[:shared], *carries, *inputs[shared + count :]])
        after = outputs[:count]
    return None


def _counters(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    """What a scan carries into each step, where that is a whole number such as a time index."""

    @functools.cache
    def history() -> Any:
        values = [
            jnp.ones(v.aval.shape, v.aval.dtype)
            if is_float(v.aval)
            else jnp.asarray(index_value(value))
            for v, value in zip(equation.invars, inputs, strict=True)
        ]

        with jax.core.eval_context():
            return whole_carries(equation, values)

    return [
        UNKNOWN if is_float(aval) else Constant(functools.partial(lambda k: history()[k], k))
        for k, aval in enumerate(equation.params["jaxpr"].in_avals[carried_inputs(equation)])
    ]
