"""The maximum of a likelihood over θ, and what kind of maximum it is.

Each round is an ascent and then an exact Hessian, which gives the next ascent its coordinates and
its first step. Near the top an ascent is that one Newton step.

A variance at zero runs off to minus infinity on the log scale, while its slope and its curvature
fade together. Such a parameter is probed on the way back, in case the search had only strayed onto
a plateau, and is then held where it is.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import chunked, select, when_needed
from laplax._core.ascent import Ascent, Plan, ascend, tolerance
from laplax._core.likelihood import Likelihood, Point
from laplax._core.misfit import breaks_structure
from laplax._core.precision import by_precision
from laplax._status import Status

_RUNNING = -1
_MOST_ROUNDS = 60
_PATIENCE = 6  # level rounds, in which the weakest curvature must settle


class Summit(NamedTuple):
    """Carries no derivatives."""

    point: Point
    information: Array
    held: Array  # at the edge of their range, or of no effect because another is
    status: Array
    suspects: Array  # each coordinate's part in a failure
    inner_failure: Array  # the last that a trial met
    evaluations: Array


class _Round(NamedTuple):
    summit: Summit
    plan: Plan
    first_sd: Array  # of each parameter given the others, at the start
    weakest: Array
    was_level: Array
    unprobed: Array
    flat: Array
    ever_curved: Array
    count: Array
    doubts: Array


def find_summit(likelihood: Likelihood, t: Array, z: Array, progress: bool = False) -> Summit:
    """From a start for θ and one for the latents, both unconstrained."""
    inputs = jax.lax.stop_gradient((likelihood, t, z))
    if progress:
        return _climb(*inputs, progress=True)
    return chunked(functools.partial(_climb, progress=False), 4 * likelihood.footprint)(*inputs)


def _climb(likelihood: Likelihood, t: Array, z: Array, progress: bool) -> Summit:
    zeros, no, none = jnp.zeros_like(t), jnp.zeros(t.size, bool), jnp.int32(0)
    if not t.size:
        point = likelihood.evaluate(t, z)
        wrong = breaks_structure(likelihood.model(t), point.z)
        status = jnp.where(wrong, jnp.int32(Status.WRONG_STRUCTURE), point.status)
        return Summit(point, jnp.zeros((0, 0)), no, status, zeros, none, none + 1)

    def advance(state: _Round) -> _Round:
        old, running = state.summit, state.summit.status == _RUNNING
        plan = state.plan._replace(most_steps=running * state.plan.most_steps)
        ascent = ascend(likelihood, old.point, plan, 1 + state.first_sd, old.evaluations, progress)
        point = ascent.point

        def examine() -> tuple[Array, Array]:
            wrong = breaks_structure(likelihood.model(point.t), point.z)
            return likelihood.around(point.z).information(point.t), wrong

        is_new = running & (point.status == Status.OK) & ((ascent.steps > 0) | (state.count == 0))
        information, wrong = when_needed(is_new, examine, (old.information, jnp.array(False)))
        state = _judge(state, ascent, information)
        status = jnp.where(point.status == Status.OK, state.summit.status, point.status)
        status = jnp.where(wrong, jnp.int32(Status.WRONG_STRUCTURE), status)
        return state._replace(summit=state.summit._replace(status=status))

    blank, off = jnp.zeros((t.size, t.size)), jnp.array(False)
    point = Point(t, z, jnp.full((), -jnp.inf, t.dtype), zeros, none)
    summit = Summit(point, blank, no, none + _RUNNING, zeros, none, none)
    plan = Plan(blank, zeros, none + 1, off, off)
    first = _Round(summit, plan, zeros, jnp.zeros(()), off, no, no, no, none, none)
    return jax.lax.while_loop(lambda state: state.summit.status == _RUNNING, advance, first).summit


class _Curvature(NamedTuple):
    root: Array  # of the inverse information, with negative eigenvalues turned round
    weakest: Array  # eigenvalue, once each parameter is in units of its own curvature
    direction: Array  # its eigenvector


def _curvature(information: Array, free: Array, units: Array) -> _Curvature:
    # Below this floor a curvature is rounding error, and must not steer a step.
    diagonal = jnp.maximum(jnp.abs(jnp.diag(information)), tolerance() / 100 / units**2)
    scale = free * jax.lax.rsqrt(diagonal)
    scaled = jnp.nan_to_num(information * scale * scale[:, None], posinf=0, neginf=0) + jnp.diag(
        1.0 * ~free
    )
    # Batched LAPACK calls can deadlock a small thread pool.
    values, vectors = jax.custom_batching.sequential_vmap(lambda m: jnp.linalg.eigh(m))(scaled)
    root = (
        scale[:, None]
        * vectors
        * jax.lax.rsqrt(jnp.maximum(jnp.abs(values), _least_curvature() / 10))
    )
    return _Curvature(root, values[0], vectors[:, 0])


def _least_curvature() -> float:
    return by_precision(1e-11, 3e-5)


def _judge(state: _Round, ascent: Ascent, information: Array) -> _Round:
    """Decide whether the fit is over, and plan the next ascent."""
    old, last, point = state.summit, state.plan, ascent.point
    diagonal, moved = jnp.diag(information), (ascent.steps > 0) | (state.count == 0)
    sd = jnp.nan_to_num(jax.lax.rsqrt(jnp.abs(diagonal)), posinf=0)
    first_sd = jnp.where(state.count == 0, sd, state.first_sd)
    size = jnp.abs(point.t) + jnp.where(first_sd > 0, jnp.minimum(first_sd, 1), 1)
    stalled, ever_curved = ~moved & ~last.is_probe, state.ever_curved | (diagonal != 0)

    # A probe that found higher ground undoes every hold.
    probed = last.is_probe & (jnp.arange(point.t.size) == jnp.argmax(state.unprobed))
    kept = ~(moved & last.is_leap)
    flat = kept & (state.flat | (probed & (ascent.change < 10)))
    held, unprobed = kept & old.held, kept & state.unprobed & ~probed

    curvature = _curvature(information, ~held, 1 + first_sd + jnp.abs(point.t))
    slope = jnp.matmul(point.gradient, curvature.root, precision="highest")
    decrement, weakest = slope @ slope, curvature.weakest
    level = decrement < jnp.where(stalled | ~moved, by_precision(1e-3, 3e-2), tolerance())
    # On a curved ridge, a slope that is left over gives this much false curvature.
    doubtful = 100 * jnp.sqrt(decrement)
    saddle = level & moved & (weakest < -jnp.clip(doubtful, 1e-4, 0.5))

    wide = ~held & (diagonal * (2 * size) ** 2 < 1)
    changed = ~(jnp.abs(diagonal - jnp.diag(old.information)) < 0.05 * diagonal)
    changed |= stalled & (diagonal * (20 * size) ** 2 < 1)
    twice_level = level & (state.was_level | stalled) & ~saddle
    faded = twice_level & wide & changed
    held, unprobed = held | faded, unprobed | faded

    settled = twice_level & (jnp.abs(weakest - state.weakest) < 0.05 * weakest)
    clear = level & (weakest > doubtful) & ~jnp.any(wide)
    found = (settled | clear) & (weakest > _least_curvature()) & ~jnp.any(unprobed)
    doubts = state.doubts + (level & ~last.is_leap & ~jnp.any(unprobed))
    unused = flat & ~(ever_curved & jnp.any(held & ~flat))

    stuck = (stalled & ~level) | (state.count >= _MOST_ROUNDS)
    runs_off = (diagonal * size**2 < 1) & (point.gradient * point.t > 10)
    failure = jnp.where(ascent.failure == Status.OK, old.inner_failure, ascent.failure)
    verdicts = {
        Status.UNIDENTIFIED: jnp.where(found, jnp.any(unused), doubts > _PATIENCE),
        Status.BOUNDARY: found & jnp.any(held),
        Status.OK: found,
        Status.WRONG_STRUCTURE: failure == Status.WRONG_STRUCTURE,
        Status.NO_MAXIMUM: stuck & jnp.any(runs_off),
        Status.NO_CONVERGENCE: stuck,
    }
    status = jnp.select(list(verdicts.values()), list(verdicts), _RUNNING).astype(jnp.int32)
    gains = jnp.where(
        jnp.any(runs_off), runs_off, jnp.abs(point.gradient * (curvature.root @ slope))
    )
    suspects = jnp.where(status == Status.UNIDENTIFIED, jnp.abs(curvature.direction), gains)
    suspects = jnp.where(found, unused, suspects)

    first_axis, target = jnp.arange(slope.size) == 0, jnp.arange(slope.size) == jnp.argmax(unprobed)
    yes, most = jnp.array(True), jnp.int32(12 + 2 * slope.size)
    plan = Plan(curvature.root, slope, most, ~yes, ~yes)
    plan = select(
        saddle, plan._replace(step=first_axis * jnp.where(slope[0] < 0, -1.0, 1), is_leap=yes), plan
    )
    inward = target * jnp.where(point.t < 0, size, -size)
    plan = select(jnp.any(unprobed), Plan(jnp.eye(slope.size), inward, most, yes, yes), plan)
    summit = Summit(point, information, held, status, suspects, failure, ascent.evaluations)
    count = state.count + 1
    return _Round(
        summit, plan, first_sd, weakest, level, unprobed, flat, ever_curved, count, doubts
    )
