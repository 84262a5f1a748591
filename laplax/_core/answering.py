"""Answer a query from a table, after solving at whatever further nodes it needs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.curve import Curve
from laplax._core.derivatives import nan_unless
from laplax._core.distribution import normalise
from laplax._core.marching import extend, grow
from laplax._core.queries import Query
from laplax._core.table import End, Table, differentiable_values
from laplax._devices import compiled
from laplax._status import Status
from laplax._supports import Interval


def answer(query: Query, curve: Curve, table: Table, ok: Array) -> tuple[Array, Array, Table]:
    """The answer, NaN where it cannot be had; the status at each end; and the table used."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((query, curve, table))):
        return _grow_and_answer(query, curve, table, ok)
    # In Python, the solver is compiled only if a query needs it, and once for all queries.
    while True:
        value, status, wanted = _answer(
            query, curve.slices.support, table.without_modes(), table.log_values, ok
        )
        if not np.any(wanted):
            return value, status, table
        table = extend(curve, table, wanted)


@compiled
def _answer(
    query: Query, support: Interval, table: Table, log_values: Array, ok: Array
) -> tuple[Array, Array, Array]:
    distribution = normalise(table, support, log_values)
    state = table.ends.state
    excused = (state == End.WALL) | ((state == End.LIMIT) & query.extrapolates)
    fixed, fixed_distribution = jax.lax.stop_gradient((query, distribution))
    short = fixed.short(fixed_distribution) & ~excused & ok
    sides = short.reshape(-1, 2).any(0)
    value = nan_unless(ok & ~short.any(-1), query.answer(distribution))
    return value, jnp.where(sides, table.ends.cause, Status.OK), sides & (state == End.OPEN)


@compiled
def _grow_and_answer(
    query: Query, curve: Curve, table: Table, ok: Array
) -> tuple[Array, Array, Table]:
    fixed_query, fixed_curve, table = jax.lax.stop_gradient((query, curve, table))

    def wanted(curve: Curve, table: Table, query: Query) -> Any:
        distribution = normalise(table, curve.slices.support, table.log_values)
        return query.extremes(distribution).short(distribution).reshape(-1, 2).any(0)

    if type(query).short is not Query.short:
        table = grow(wanted, fixed_curve, table, ok, fixed_query)
    log_values = differentiable_values(curve, table)
    value, status, _ = _answer(query, curve.slices.support, table, log_values, ok)
    return value, status, table
