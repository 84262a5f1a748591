"""What an exact Hessian says of a fit: that it is over, and how; or where to go next.

A variance at zero runs off to minus infinity on the log scale, while its slope and its curvature
fade together. Such a parameter is probed on the way back, in case the search had only strayed onto
a plateau, and is then held where it is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import select
from laplax._core.ascent import Ascent, Plan, tolerance
from laplax._core.likelihood import Point
from laplax._core.precision import by_precision
from laplax._hessians.dense import eigenpairs
from laplax._status import Status

RUNNING = -1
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


class Round(NamedTuple):
    summit: Summit
    plan: Plan
    first_sd: Array  # of each parameter given the others, at the start
    weakest: Array
    was_level: Array
    unprobed: Array
    flat: Array
    ever_curved: Array
    rounds: Array
    doubts: Array


class _Curvature(NamedTuple):
    root: Array  # of the inverse information, with negative eigenvalues turned round
    weakest: Array  # eigenvalue, once each parameter is in units of its own curvature
    direction: Array  # its eigenvector


def _curvature(information: Array, scale: Array) -> _Curvature:
    """A parameter with a scale of zero is held."""
    scaled = information * scale * scale[:, None]
    values, vectors = eigenpairs(scaled + jnp.diag(1.0 * (scale == 0)))
    sds = jax.lax.rsqrt(jnp.maximum(jnp.abs(values), _least_curvature() / 10))
    return _Curvature(scale[:, None] * vectors * sds, values[0], vectors[:, 0])


def _least_curvature() -> float:
    return by_precision(1e-11, 3e-5)


class _Parameters(NamedTuple):
    """What the Hessian says of each parameter on its own."""

    first_sd: Array
    size: Array
    curvature: Array  # with a floor, below which rounding must not steer a step
    wide: Array  # its standard error dwarfs it, as on the way to an edge
    apart: Array  # no other makes up for a move, as one would on a ridge
    idle: Array  # it has no effect here, so its slope and curvature are only rounding error


def _parameters(state: Round, point: Point, information: Array) -> _Parameters:
    t = point.t
    diagonal = jnp.diag(information)
    sd = jnp.nan_to_num(jax.lax.rsqrt(jnp.abs(diagonal)), posinf=0)
    # On a plateau the curvature is rounding error, and says nothing of the parameter's units.
    sd = jnp.where(jnp.abs(point.gradient) * sd > 1e-2, sd, jnp.minimum(sd, 1))
    first_sd = jnp.where(state.rounds == 0, sd, state.first_sd)
    size = jnp.abs(t) + jnp.where(first_sd > 0, jnp.minimum(first_sd, 1), 1)
    units = 1 + first_sd + jnp.abs(t)
    curvature = jnp.maximum(jnp.abs(diagonal), tolerance() / units**2)
    wide = diagonal * (2 * size) ** 2 < 1
    apart = jnp.all(wide | (information**2 < 0.5 * curvature * curvature[:, None]), 1)
    effects = jnp.max(jnp.abs(information) * units * wide, 1) + jnp.abs(point.gradient)
    return _Parameters(
        first_sd, size, curvature, wide, apart, wide & (effects * units < 10 * tolerance())
    )


def judge(state: Round, ascent: Ascent, information: Array) -> Round:
    """Decide whether the fit is over, and plan the next ascent."""
    old, last, point = state.summit, state.plan, ascent.point
    first_sd, size, curvatures, wide, apart, idle = _parameters(state, point, information)
    diagonal, moved = jnp.diag(information), (ascent.steps > 0) | (state.rounds == 0)
    stalled = ~moved & ~last.is_probe
    ever_curved = state.ever_curved | (~old.held & (diagonal != 0))
    failure = jnp.where(ascent.failure == Status.OK, old.inner_failure, ascent.failure)

    # A leap that found higher ground undoes every hold.
    probed = last.is_probe & (jnp.arange(point.t.size) == jnp.argmax(state.unprobed))
    kept = ~(moved & last.is_leap)
    flat = kept & (state.flat | (probed & (~ascent.felt | ascent.regained)))
    ever_curved &= ~(probed & ascent.felt & ascent.regained)
    held, unprobed = kept & old.held, kept & state.unprobed & ~probed
    # Rounding may swamp what one has left to gain before the others have settled.
    very_wide = curvatures * (20 * size) ** 2 < 1
    swamped = idle | (
        very_wide & apart & kept & (point.gradient**2 < 30 * point.noise * curvatures)
    )
    swamped &= ~held
    held, unprobed = held | swamped, unprobed | swamped

    curvature = _curvature(information, ~held * jax.lax.rsqrt(curvatures))
    slope = point.gradient @ curvature.root
    decrement, weakest = slope @ slope, curvature.weakest
    level = decrement < tolerance(jnp.where(moved, point.noise, jnp.inf))
    # On a curved ridge, a slope that is left over gives this much false curvature.
    doubtful = 100 * jnp.sqrt(decrement)
    saddle = level & moved & (weakest < -jnp.clip(doubtful, 1e-4, 0.5))

    # Next to an undeclared edge at zero, rounding swamps the curvature.
    at_zero = (failure != Status.OK) & (jnp.abs(point.t) < 1e-4 * size)
    at_zero &= ~(jnp.abs(jnp.log(diagonal * first_sd**2)) < 12)
    changed = ~(jnp.abs(diagonal - jnp.diag(old.information)) < 0.05 * diagonal)
    twice_level = level & (state.was_level | stalled) & ~saddle & ~last.is_probe
    faded = (wide & apart & (changed | (stalled & very_wide))) | at_zero
    faded &= twice_level & ~held
    held, unprobed = held | faded, unprobed | faded

    settled = twice_level & (jnp.abs(weakest - state.weakest) < 0.05 * weakest)
    clear = level & (weakest > doubtful) & jnp.all(held | ~(wide | at_zero))
    # The wider a parameter is, the less slope that takes.
    width = jnp.max(~held / (jnp.sqrt(curvatures) * size))
    least = jnp.maximum(_least_curvature(), (width > 2) * doubtful * width)
    found = (settled | clear) & (weakest > jnp.minimum(least, 1e-2)) & ~jnp.any(unprobed)
    doubts = state.doubts * jnp.all(held == old.held) + (level & ~last.is_leap & ~jnp.any(unprobed))
    unused = flat & ~(ever_curved & jnp.any(held & ~flat))
    stuck = (stalled & ~level) | (state.rounds >= _MOST_ROUNDS)
    runs_off = ~(diagonal * size**2 > 1e3) & (point.gradient * point.t > 100)
    verdicts = {
        Status.UNIDENTIFIED: jnp.where(found, jnp.any(unused), doubts > _PATIENCE),
        Status.BOUNDARY: found & jnp.any(held),
        Status.OK: found,
        Status.WRONG_STRUCTURE: failure == Status.WRONG_STRUCTURE,
        Status.NO_MAXIMUM: stuck & jnp.any(runs_off),
        Status.NO_CONVERGENCE: stuck,
    }
    status = jnp.select(list(verdicts.values()), list(verdicts), RUNNING).astype(jnp.int32)
    gains = jnp.abs(point.gradient * (curvature.root @ slope))
    suspects = jnp.select(
        [found, status == Status.UNIDENTIFIED, jnp.any(runs_off)],
        [unused, jnp.abs(curvature.direction), runs_off],
        gains,
    )
    plan = _next_plan(curvature.root, slope, saddle)
    probe = _probe(plan, point, diagonal, size, at_zero, jnp.argmax(unprobed))
    plan = select(level & jnp.any(unprobed), probe, plan)
    summit = Summit(point, information, held, status, suspects, failure, ascent.evaluations)
    count = state.rounds + 1
    return Round(summit, plan, first_sd, weakest, level, unprobed, flat, ever_curved, count, doubts)


def _next_plan(root: Array, slope: Array, saddle: Array) -> Plan:
    """Newton's step, or off a saddle along the direction that curves upwards."""
    aside = (jnp.arange(slope.size) == 0) * jnp.where(slope[0] < 0, -1.0, 1)
    most_steps = jnp.int32(12 + 2 * slope.size)
    return Plan(root, jnp.where(saddle, aside, slope), most_steps, root, saddle, jnp.array(False))


def _probe(
    plan: Plan, point: Point, diagonal: Array, size: Array, at_zero: Array, index: Array
) -> Plan:
    """Along one parameter: up a slope that grows exponentially, or else back from the edge."""
    t, slope = point.t, point.gradient
    rises = (jnp.abs(slope) < -4 * diagonal) & (-diagonal < 4 * jnp.abs(slope))
    upwards = jnp.where(rises & ~at_zero, slope > 0, (t < 0) ^ at_zero)
    stride = jnp.where(at_zero, size / 8, jnp.maximum(jnp.abs(t) / 16, 1))
    step = (jnp.arange(size.size) == index) * jnp.where(upwards, stride, -stride)
    return Plan(
        jnp.eye(size.size), step, plan.most_steps, plan.root, jnp.array(True), jnp.array(True)
    )
