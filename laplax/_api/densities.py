"""From a curve to a `Density`: the part that `marginal` and `convolve` share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import select
from laplax._core import lattice
from laplax._core.curve import Curve, first_failure
from laplax._core.derivatives import nan_unless
from laplax._core.distribution import normalise
from laplax._core.marching import tabulate
from laplax._core.points import solve_at
from laplax._core.table import differentiable_values
from laplax._results.base import as_floats
from laplax._results.density import Density, Normalised
from laplax._results.joint import JointDensity
from laplax._status import Status

_FATAL = (Status.NON_FINITE_START, Status.NOT_MONOTONE, Status.DIVERGENT)


class Request(NamedTuple):
    """What is wanted of a curve, apart from the points. Static under `jit`."""

    normalize: bool
    name: str
    function_name: str
    throw: bool


class Blame(NamedTuple):
    """The first failed node."""

    point: Array  # infinite if no one node is at fault
    z: Array  # where its search stopped
    is_own_node: Array


def clean_points(at: Any, normalize: bool) -> Any:
    if at is None and not normalize:
        raise ValueError("normalize=False leaves only the values at given points: pass at= too.")
    return None if at is None else as_floats(at, "at")


def build_density(
    curve: Curve, at: Array | None, request: Request, search_status: Array, fatal: Any = False
) -> tuple[Density, Blame]:
    """`search_status` is that of the search for the anchor, which explains a later failure."""
    # The nodes can do without a joint mode.
    fatal |= jnp.any(search_status == np.array(_FATAL))
    status = jnp.where(fatal, search_status, Status.OK).astype(jnp.int32)
    point_shape = jnp.shape(curve.centre)
    blame = Blame(jnp.full(point_shape, jnp.inf), curve.anchor.z, jnp.array(False))
    table = normalised = log_values = at_status = None

    if request.normalize:
        table, log_mass, own_status, blame = (_on_lattice if point_shape else _on_table)(curve)
        status = first_failure(status, own_status)
        ok = status == Status.OK
        log_mass = nan_unless(ok, log_mass)
        status = jnp.where(ok, status, first_failure(search_status, status))

    if at is not None:
        shape = at.shape[: at.ndim - len(point_shape)]
        log_values, at_status = jnp.zeros(shape), jnp.zeros(shape, jnp.int32)
    if at is not None and at.size:
        points = at.reshape((-1, *point_shape))
        log_values, at_status, modes = solve_at(curve, points, None if point_shape else table)
        (point, z), cause = _first_failed(at_status, jax.lax.stop_gradient(points), modes)
        blame = select(status == Status.OK, Blame(point, z, jnp.array(False)), blame)
        status = first_failure(status, cause)
        log_values = nan_unless(~fatal, log_values).reshape(shape)
        at_status = jnp.where(fatal, status, at_status).reshape(shape)

    if table is not None:
        values = None if log_values is None else jnp.exp(log_values - log_mass)
        normalised = Normalised(curve, table, log_mass, ok, values)
    labels = request.name, request.function_name, request.throw
    kind = JointDensity if point_shape else Density
    return kind(at, log_values, at_status, curve.rule, status, *labels, normalised), blame


def _first_failed(status: Array, *rows: Array) -> tuple[list[Array], Array]:
    """Its rows and its status. They are sums, since an index would gather a sharded grid."""
    failed = status != Status.OK
    first = failed & (jnp.arange(len(status)) == jnp.argmax(failed))
    *rows_of_first, cause = (jnp.sum(jnp.where(first, x.T, 0), -1) for x in (*rows, status))
    return rows_of_first, cause


def _on_table(curve: Curve) -> tuple[Any, Array, Array, Blame]:
    table, status, side = tabulate(jax.lax.stop_gradient(curve))
    support = curve.slices.support
    log_mass = normalise(table, support, differentiable_values(curve, table)).log_mass
    point = jax.lax.stop_gradient(jnp.where(table.ends.blocked, table.end_points(support), jnp.inf))
    return table, log_mass, status, Blame(point[side], table.ends.z[side], jnp.array(True))


def _on_lattice(curve: Curve) -> tuple[Any, Array, Array, Blame]:
    fixed = jax.lax.stop_gradient(curve)
    table, status, worst = lattice.fill(fixed)
    log_mass = lattice.log_total(table, lattice.differentiable_masses(curve, table))
    point = jnp.where(status == table.status[worst], lattice.points_of(fixed, worst), jnp.inf)
    return table, log_mass, status, Blame(point, table.modes[worst], jnp.array(True))


def describe_node(status: Status, blame: Blame, request: Request, parameter: str) -> str:
    explanation = status.explain(request.function_name, parameter)
    point = np.asarray(blame.point)
    if np.isinf(point).any():
        return f"The density of {request.name} cannot be normalised.\n{explanation}"
    if np.isnan(point).any():
        return "at holds NaN. Every point must be a number."
    where = ", ".join(f"{entry:.6g}" for entry in point.ravel())
    message = f"The density failed at {request.name} = {where}.\n{explanation}"
    if blame.is_own_node:
        message += "\nNormalising needs that point. With normalize=False, only at= is solved."
    return message
