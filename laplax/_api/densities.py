"""From a curve to a `Density`: the part that `marginal` and `convolve` share."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import select
from laplax._core.curve import Curve, first_failure
from laplax._core.derivatives import nan_unless
from laplax._core.distribution import normalise
from laplax._core.marching import tabulate
from laplax._core.points import solve_at
from laplax._core.table import differentiable_values
from laplax._results.base import as_floats
from laplax._results.density import Density, Normalised
from laplax._status import Status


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
    curve: Curve, at: Array | None, request: Request, search_status: Array
) -> tuple[Density, Blame]:
    """`search_status` is that of the search for the anchor, which explains a later failure."""
    # Only a start that is not finite is fatal: the nodes can do without a joint mode.
    fatal = search_status == Status.NON_FINITE_START
    status = jnp.where(fatal, search_status, Status.OK).astype(jnp.int32)
    blame = Blame(jnp.array(jnp.inf), curve.anchor.z, jnp.array(False))
    table = normalised = log_values = at_status = None

    if request.normalize:
        table, own_status, side = tabulate(jax.lax.stop_gradient(curve))
        status = first_failure(status, own_status)
        ok = status == Status.OK
        node_values = differentiable_values(curve, table)
        log_mass = nan_unless(ok, normalise(table, curve.slices.support, node_values).log_mass)
        edge = table.end_points(curve.slices.support)
        point = jax.lax.stop_gradient(jnp.where(table.ends.blocked, edge, jnp.inf))
        blame = Blame(point[side], table.ends.z[side], ~ok)
        status = jnp.where(ok, status, first_failure(search_status, status))

    if at is not None and at.size:
        log_values, at_status, modes = solve_at(curve, at.ravel(), table)
        first = jnp.argmax(at_status != Status.OK)
        at_blame = Blame(jax.lax.stop_gradient(at).ravel()[first], modes[first], jnp.array(False))
        blame = select(status == Status.OK, at_blame, blame)
        status = first_failure(status, at_status[first])
        log_values = nan_unless(~fatal, log_values).reshape(at.shape)
        at_status = jnp.where(fatal, status, at_status).reshape(at.shape)
    elif at is not None:
        log_values, at_status = at, at.astype(jnp.int32)

    if table is not None:
        values = None if log_values is None else jnp.exp(log_values - log_mass)
        normalised = Normalised(curve, table, log_mass, ok, values)
    labels = request.name, request.function_name, request.throw
    return Density(at, log_values, at_status, curve.rule, status, *labels, normalised), blame


def describe_node(status: Status, blame: Blame, request: Request, parameter: str) -> str:
    explanation = status.explain(request.function_name, parameter)
    point = float(blame.point)
    if math.isinf(point):
        return f"The density of {request.name} cannot be normalised.\n{explanation}"
    if math.isnan(point):
        return "at holds NaN. Every point must be a number."
    message = f"The density failed at {request.name} = {point:.6g}.\n{explanation}"
    if blame.is_own_node:
        message += "\nNormalising needs that point. With normalize=False, only at= is solved."
    return message
