"""The profile likelihood of one number g(θ).

A fit with a steep quadratic penalty on g lands exactly on the profile, and the penalty's slope
there is the profile's own. So one method serves an entry of θ and any smooth function of it.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import select
from laplax._core.delta import variances_of
from laplax._core.derivatives import without_derivatives
from laplax._core.likelihood import Likelihood, Point
from laplax._core.optimum import Optimum
from laplax._core.summit import find_summit
from laplax._core.target import Target
from laplax._devices import compiled
from laplax._pytree import pytree
from laplax._status import Status, is_success

POINTS = 40  # on each side
DEPTH = 4.5  # in sd, as the root of twice the fall in the log likelihood
_STRIDE = 0.5  # likewise


@pytree
class _Penalised(Likelihood):
    target: Target
    centre: Array
    width: Array

    def g(self, t: Array) -> Array:
        return self.target(self.parameters, t)

    def extra(self, t: Array) -> Array:
        return -(((self.g(t) - self.centre) / self.width) ** 2) / 2


class End(enum.IntEnum):
    """Why a side goes no further. One that a failure has stopped holds that `Status` instead."""

    DEEP = 0
    OPEN = -1
    LEVEL = -2  # the likelihood falls no more, however far g goes
    WALL = -3  # g itself goes no further


class Trace(NamedTuple):
    """Each array has a row for each side, and runs outwards from the estimate. Padded with NaN."""

    g: Array
    falls: Array  # of the log likelihood
    slopes: Array  # of those falls
    ends: Array
    top: Array
    status: Array


class _March(NamedTuple):
    rows: Array  # (POINTS, 3): g, fall, slope
    used: Array
    point: Point
    step: Array
    tries: Array
    end: Array


@compiled
def trace_profile(optimum: Optimum, target: Target) -> Trace:
    optimum, target = without_derivatives(
        (optimum, target), "A profile has no derivatives. Use se, or jax.lax.stop_gradient(fit)."
    )
    own, summit = optimum.likelihood.prepared(), optimum.summit
    top, fields = summit.point, (own.joint, own.parameters, own.rule, own.solver, target)
    g = _Penalised(*fields, top.value, top.value).g
    estimate, factor = g(top.t), optimum.parameter_factor()
    se = jnp.sqrt(variances_of(lambda t: g(t)[None], top.t, factor, 1)[0])
    # On a boundary there is no standard error, and the first step is one unit of what is held.
    held_rate = jnp.abs(jax.jvp(g, (top.t,), (1.0 * summit.held,))[1])
    first_step = jnp.maximum(_STRIDE * se, held_rate)

    def advance(state: _March) -> _March:
        last_g, last_fall, last_slope = state.rows[state.used - 1]
        penalised = _Penalised(*fields, last_g + state.step, jnp.abs(state.step) / 10)
        found = find_summit(penalised, state.point.t, state.point.z)
        t = found.point.t
        new_g, fall = g(t), top.value - (found.point.value - penalised.extra(t))
        slope = (penalised.centre - new_g) / penalised.width**2
        stride = _depth(fall) - _depth(last_fall)
        accepted = is_success(found.status) & (stride < 2 * _STRIDE)
        # Out of a plateau the fall grows exponentially, which a cubic follows only in short steps.
        accepted &= slope * (new_g - last_g) < 3 * (fall - last_fall) + 0.02
        outward = jnp.sum(jnp.abs(jnp.arcsinh(t)) - jnp.abs(jnp.arcsinh(state.point.t))) > 0
        fading = (jnp.abs(slope) < jnp.abs(last_slope)) | (jnp.abs(slope * state.step) < 1e-5)
        ends = {
            Status.MULTIMODAL: fall < -0.01,
            End.WALL: (new_g - last_g) / state.step < 0.01,
            End.DEEP: _depth(fall) > DEPTH,
            End.LEVEL: (jnp.abs(slope * state.step) < 1e-3) & outward & fading,
        }
        end = jnp.select(list(ends.values()), list(ends), End.OPEN).astype(jnp.int32)
        step = state.step * jnp.clip(_STRIDE / jnp.maximum(stride, 1e-3), 0.5, 2)
        rows = state.rows.at[state.used].set(jnp.stack([new_g, fall, slope]))
        moved = _March(rows, state.used + 1, found.point, step, state.tries + 1, end)
        lost = ~is_success(found.status) & (state.tries - state.used > 6)
        end = jnp.where(lost, found.status, state.end)
        stayed = state._replace(step=state.step / 3, tries=state.tries + 1, end=end)
        return select(accepted, moved, stayed)

    def running(state: _March) -> Array:
        return (state.end == End.OPEN) & (state.used < POINTS) & (state.tries < 2 * POINTS)

    def march(side: Array) -> tuple[Array, Array]:
        rows = jnp.full((POINTS, 3), jnp.nan).at[0].set(jnp.array([estimate, 0, 0]))
        end = jnp.where(is_success(summit.status), jnp.int32(End.OPEN), summit.status)
        end = jnp.where((end == End.OPEN) & ~(first_step > 0), jnp.int32(Status.NOT_MONOTONE), end)
        first = _March(rows, jnp.int32(1), top, side * first_step, jnp.int32(0), end)
        last = jax.lax.while_loop(running, advance, first)
        return last.rows, jnp.where(
            last.end == End.OPEN, jnp.int32(Status.NO_CONVERGENCE), last.end
        )

    rows, ends = jax.lax.map(march, jnp.array([-1.0, 1.0]))
    # A failure far out spoils only an interval that reaches it.
    grave = (ends > 0) & ((ends == Status.MULTIMODAL) | ~(jnp.nanmax(rows[..., 1], 1) > 2))
    status = jnp.max(jnp.where(grave, ends, Status.OK)).astype(jnp.int32)
    return Trace(rows[..., 0], rows[..., 1], rows[..., 2], ends, top.value, status)


def _depth(fall: Array) -> Array:
    return jnp.sqrt(2 * jnp.maximum(fall, 0))


def fall_between(trace: Trace, side: Any, index: Any, share: Any) -> tuple[Array, Array]:
    """g and the fall, a share of the way from one point to the next, by a cubic."""
    (g0, g1), (f0, f1), (s0, s1) = ((row[side, index], row[side, index + 1]) for row in trace[:3])
    width, rise = g1 - g0, f1 - f0
    bend = (1 - share) * (s0 * width - rise) - share * (s1 * width - rise)
    return g0 + share * width, f0 + share * rise + share * (1 - share) * bend


def crossing(trace: Trace, side: int, fall: Array) -> Array:
    """The g at which one side first falls so far. NaN if it was not followed there."""
    beyond = trace.falls[side] > fall
    index = jnp.maximum(jnp.argmax(beyond) - 1, 0)

    def halve(k: Array, share: Array) -> Array:
        trial = share + 0.5 ** (k + 1)
        return jnp.where(fall_between(trace, side, index, trial)[1] < fall, trial, share)

    inside = fall_between(trace, side, index, jax.lax.fori_loop(0, 40, halve, jnp.zeros(())))[0]
    sign, end = 2 * side - 1, trace.ends[side]
    outside = jnp.where(end == End.WALL, sign * jnp.nanmax(sign * trace.g[side]), jnp.nan)
    return jnp.where(jnp.any(beyond), inside, jnp.where(end == End.LEVEL, sign * jnp.inf, outside))
