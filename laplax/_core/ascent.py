"""The steps of a fit between two exact Hessians: Optax's L-BFGS, with backtracking."""

import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import select
from laplax._core.likelihood import Likelihood, Point
from laplax._core.precision import by_precision, epsilon
from laplax._status import Status

_MEMORY = 10
_MOST_RETREATS = 30
_MOST_LEAPS, _PROBES = 8, 50


def tolerance(noise: Any = 0.0) -> Array:
    """The squared distance from the maximum, in standard errors, at which to stop."""
    return jnp.clip(30 * noise, by_precision(1e-8, 1e-4), by_precision(1e-3, 3e-2))


class Plan(NamedTuple):
    root: Array  # of a covariance. L-BFGS works in the coordinates that it whitens.
    step: Array  # the first to try, in those coordinates
    most_steps: Array
    rest: Array  # for a probe, the root of the parameters that are free
    is_leap: Array  # the slope promises nothing, so only a clear gain counts
    is_probe: Array  # on by whole steps until the value changes, and failing that the other way


class Ascent(NamedTuple):
    point: Point
    evaluations: Array
    steps: Array
    failure: Array  # of the inner solve, at the last trial that had one
    felt: Array  # whether a trial was clearly lower
    regained: Array  # and whether the free parameters could make that up, as on a ridge


class _State(NamedTuple):
    ascent: Ascent
    position: Array
    step: Array
    length: Array
    radius: Array
    memory: Any
    retreats: Array
    finished: Array


def ascend(
    likelihood: Likelihood, start: Point, plan: Plan, units: Array, spent: Array, progress: bool
) -> Ascent:
    """Up from a point. No step is at first longer than `units` plus the parameter's own size."""
    import optax  # slow to import, and most functions never need it

    lbfgs = optax.scale_by_lbfgs(min(_MEMORY, 2 + start.t.size))

    def loss_gradient(point: Point) -> Array:
        return -point.gradient @ plan.root

    def move(step: Array) -> Array:
        return plan.root @ step

    def reach(point: Point, step: Array) -> Array:
        return jnp.max(jnp.abs(move(step)) / (units + jnp.abs(point.t)), initial=0)

    def advance(state: _State) -> _State:
        old, step, length = state.ascent.point, state.step, state.length
        # A finished member of a batch stays put, where it asks no work of the inner solver.
        new = likelihood.evaluate(old.t + jnp.where(state.finished, 0, length * move(step)), old.z)
        # Rounding must not pass for a gain, so the noise may only creep up.
        quiet = (new.noise < tolerance()) | (new.noise < 8 * old.noise)
        sound, gain = new.status == Status.OK, new.value - old.value
        promised, slope = (-length * loss_gradient(point) @ step for point in (old, new))
        noise = by_precision(1e-5, 1e-4) + 16 * epsilon() * jnp.abs(new.value) + 4 * new.noise
        # Where rounding hides the gain, the slopes at both ends still show it.
        seen = jnp.where(jnp.abs(gain) > noise, gain, (promised + slope) / 2)
        accepted = sound & quiet & jnp.where(plan.is_leap, gain > noise, seen > 1e-3 * promised)
        is_first, falls = old.value == -jnp.inf, sound & (gain < -10 * noise)
        regain = jnp.sum((new.gradient @ plan.rest) ** 2) / 2
        ascent = Ascent(
            select(accepted | is_first, new, old),
            state.ascent.evaluations + 1,
            state.ascent.steps + accepted,
            jnp.where(sound, state.ascent.failure, new.status),
            state.ascent.felt | falls,
            state.ascent.regained | (falls & (jnp.abs(regain + gain) < -0.1 * gain)),
        )
        if progress:
            jax.debug.callback(
                _report, ascent.evaluations, new.value, new.status, accepted | is_first
            )

        position = state.position + length * step
        direction, memory = lbfgs.update(loss_gradient(new), state.memory, position)
        radius = jnp.where(length * reach(old, step) > 0.99 * state.radius, 2 * state.radius, 1)
        # A step that left much of its slope was too timid, as on an exponential wall.
        timid = (slope > promised / 4) & (promised > 10)
        bold = jnp.minimum(
            jnp.where(timid, 2 * jnp.maximum(length, 1), 1), radius / reach(new, direction)
        )
        ahead = loss_gradient(new) @ direction
        done = (
            ~(ahead > tolerance(new.noise) / 10) | (ascent.steps >= plan.most_steps) | plan.is_leap
        )
        done |= tolerance(new.noise) > 2 * tolerance(start.noise)
        moved = _State(ascent, position, -direction, bold, radius, memory, 0 * state.retreats, done)

        parabola = jnp.clip(promised / (2 * (promised - seen)), 0.1, 0.5)
        shorter = length * jnp.where(
            sound & quiet & ~plan.is_leap, jnp.nan_to_num(parabola, nan=0.25), 0.3
        )
        retreats = state.retreats + 1
        most = jnp.where(plan.is_leap, _MOST_LEAPS, jnp.where(ascent.steps > 0, 3, _MOST_RETREATS))
        done = (retreats >= most) | (~plan.is_leap & (promised < tolerance() / 100)) | is_first
        # A probe turns round at a failure, and at a fall so far out that it may be an underflow.
        # Its steps grow in the end, to suit any units.
        turned = _PROBES * (1 + state.retreats // _PROBES)
        retreats = jnp.where(plan.is_probe & (falls | ~sound), turned, retreats)
        ends = (falls & (state.retreats < _PROBES // 3)) | (retreats >= 2 * _PROBES)
        done = jnp.where(plan.is_probe, ends, done)
        count = 1 + retreats % _PROBES
        further = jnp.where(retreats < _PROBES, 1, -1) * (count + 2.0 ** (count - _PROBES / 2))
        length = jnp.where(plan.is_probe, further, shorter)
        stayed = state._replace(ascent=ascent, length=length, retreats=retreats, finished=done)
        return select(accepted & ~is_first, moved, stayed)

    origin, none = jnp.zeros_like(start.t), jnp.int32(0)
    memory = lbfgs.update(loss_gradient(start), lbfgs.init(origin), origin)[1]
    length = jnp.where(plan.is_probe, 1, jnp.minimum(1, 1 / reach(start, plan.step)))
    ascent = Ascent(start, spent, none, none, jnp.array(False), jnp.array(False))
    first = _State(
        ascent, origin, plan.step, length, jnp.ones(()), memory, none, plan.most_steps < 1
    )
    return jax.lax.while_loop(lambda state: ~state.finished, advance, first).ascent


def _report(evaluation: Any, value: Any, status: Any, accepted: Any) -> None:
    outcome = f"log likelihood {float(value):.6f}" if status == Status.OK else Status(int(status))
    print(
        f"{int(evaluation):4d}  {outcome}{'' if accepted else ', stepping back'}", file=sys.stderr
    )
