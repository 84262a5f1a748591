"""Guarded Newton's method.

One flat loop evaluates a trial point and either moves there or shortens the step, so that in a
batch no lane waits for another's line search. Lengths are measured in nats where possible, which
makes the search indifferent to the units of the parameters.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import repeat, select
from laplax._core.integrand import Integrand, Peak
from laplax._core.lbfgs import approach
from laplax._core.misfit import breaks_structure
from laplax._core.precision import by_precision, epsilon
from laplax._core.vectors import oblique
from laplax._hessians.base import Factor, Structure
from laplax._hessians.products import slope_along
from laplax._status import Status

_RUNNING = -1
_ROUGH_TOLERANCE = 0.1  # in sd
_LBFGS_FROM_SIZE = 33
REUSE_FROM_COST = 12  # from here a Hessian costs enough gradients to be worth reusing
_RUNAWAY_STEPS = 5  # steps that do not shrink, before a failure is blamed on a runaway
_PATIENCE = 12  # steps with no slope left, in which the curvature must settle
_SIDESTEPS = 10  # tries at a node whose start is outside the domain
_KICK_COST = 5  # of that patience, so a saddle or a flat direction gets two kicks


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Newton:
    """Settings of the search for the mode.

    Args:
        max_steps: The most trial points to evaluate.
        tolerance: The distance from the mode, in standard deviations, at which to stop.
            By default it follows the precision.
        lbfgs_steps: The most gradient-only steps to take from `x0` before the first Hessian.
            By default 100 for a dense Hessian of over 32 coordinates, and otherwise none.
    """

    max_steps: int = 200
    tolerance: float | None = None
    lbfgs_steps: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.max_steps, int | np.integer) and self.max_steps >= 1):
            raise ValueError(f"max_steps must be a positive integer, not {self.max_steps!r}.")
        if self.tolerance is not None and not self.tolerance > 0:
            raise ValueError(f"tolerance must be positive, not {self.tolerance!r}.")
        if self.lbfgs_steps is not None and self.lbfgs_steps < 0:
            raise ValueError(f"lbfgs_steps cannot be negative, but is {self.lbfgs_steps!r}.")

    def rough(self) -> "Newton":
        """For a mode that only places nodes."""
        return dataclasses.replace(self, tolerance=_ROUGH_TOLERANCE)

    def node_tolerance(self, size: int) -> float:
        """The tolerance at each of many nodes. Laplace's own error is far larger."""
        return self.tolerance or by_precision(1e-8 if size <= 3 else 3e-5, 3e-3)

    def solve(self, integrand: Integrand, start: Array) -> Peak:
        """The mode and its factorised Hessian, from a start that may be far away."""
        integrand, start = jax.lax.stop_gradient((integrand, start))
        steps = self.lbfgs_steps
        if steps is None:
            steps = 100 if integrand.structure.is_dense and start.size >= _LBFGS_FROM_SIZE else 0
        if steps:
            start = approach(integrand, start, steps)
        tolerance = self.tolerance or by_precision(1e-9, 1e-4)
        return _search(integrand, _first_state(integrand, start, start), tolerance, self.max_steps)

    def solve_node(self, integrand: Integrand, start: Array, fallback: Array) -> Peak:
        """The mode near a predicted start. Retreats to `fallback` if that is out of bounds."""
        integrand, start, fallback = jax.lax.stop_gradient((integrand, start, fallback))
        if start.size == 0:
            return _point_mass(integrand, start)
        state = _first_state(integrand, start, fallback)
        tolerance = self.node_tolerance(start.size)
        peak = _search(integrand, state, tolerance, self.max_steps, is_node=True)
        return peak._replace(factor=None)

    def confirm(self, integrand: Integrand, z: Array) -> Peak:
        """Check a predicted mode with one exact Hessian. A near miss takes one step.

        Only for a prediction between strict maxima, which rules out a fading curvature.
        """
        value, gradient, matrix = integrand.structure.evaluate(integrand, z)
        factor = integrand.structure.factorise(matrix)
        step = factor.solve(gradient)
        decrement = jnp.sum(gradient * step)
        near = is_definite(factor) & (decrement < 1) & jnp.isfinite(value + factor.log_det)
        hit = near & (decrement < (self.node_tolerance(z.size) / 10) ** 2)
        hit &= ~breaks_structure(integrand, z)
        status = jnp.where(hit, Status.OK, Status.NO_CONVERGENCE).astype(jnp.int32)
        return Peak(jnp.where(near, z + step, z), value, factor.log_det, status)


def check_smooth(integrand: Integrand, peak: Peak) -> Peak:
    """Fail a peak whose slopes, just either side, belie its Hessian.

    A search that starts exactly on a kink sees no slope, and one that hops across a cusp sees
    the same curvature on both sides.
    """
    integrand, size = jax.lax.stop_gradient(integrand), peak.z.size
    noise = by_precision(1e-3, 1e-1) * oblique(size) / np.linalg.norm(oblique(size))
    assert peak.factor is not None
    offset = peak.factor.colour(jnp.asarray(noise))
    slopes = jax.vmap(lambda side: slope_along(integrand, peak.z + side * offset, offset))
    before, after = slopes(jnp.array([-1.0, 1.0]))
    ratio = (before - after) / (2 * noise @ noise)
    kinked = (peak.status == Status.OK) & ((ratio > 3) | (ratio < by_precision(0.7, 0.3)))
    return peak._replace(status=jnp.where(kinked, jnp.int32(Status.NOT_SMOOTH), peak.status))


class _Point(NamedTuple):
    """The log density around one point."""

    z: Array
    value: Array
    factor: Factor  # of the Hessian, damped unless `definite`
    definite: Array
    step: Array
    decrement: Array  # gradient · step: the squared distance to the mode, in sd


class _State(NamedTuple):
    point: _Point
    length: Array  # of the trial step, as a multiple of the Newton step
    fresh: Array  # the trial is a start or a kick, so it need not be higher
    distance: Array  # of the last step that was taken
    evaluations: Array
    runs: Array  # steps in a row that neither shrank nor overshot
    restarts: Array
    doubts: Array  # spent on steps that had no slope left, and yet did not settle
    status: Array

    @property
    def trial(self) -> Array:
        return self.point.z + self.length * self.point.step


def is_definite(factor: Factor) -> Array:
    # Below this share, a pivot is rounding error and could as well be zero.
    return jnp.all(factor.pivots > 256 * epsilon())


def _point_mass(integrand: Integrand, z: Array) -> Peak:
    value = integrand(z)
    status = jnp.where(jnp.isfinite(value), Status.OK, Status.NON_FINITE_START)
    return Peak(z, value, jnp.zeros(()), status.astype(jnp.int32))


def damped_factor(
    structure: Structure, z: Array, gradient: Array, matrix: Any
) -> tuple[Factor, Array]:
    """A positive definite factor to steer by, and whether it is the Hessian's own."""
    matrix = jax.tree.map(lambda part: jnp.where(jnp.isfinite(part), part, 0), matrix)
    diagonal = structure.diagonal(matrix)
    # Where logp is linear, this keeps the step finite.
    floor = jnp.abs(gradient) / (by_precision(1e10, 1e6) * (1 + jnp.abs(z)))
    curvature = jnp.maximum(jnp.abs(diagonal), floor)
    curvature = jnp.where((curvature > 0) & jnp.isfinite(curvature), curvature, 1)

    def damped(damping: Any) -> Factor:
        return structure.factorise(structure.with_diagonal(matrix, curvature * (1 + damping)))

    def increase(state: tuple[Array, Factor]) -> tuple[Array, Factor]:
        damping, _ = state
        return jnp.maximum(10 * damping, least), damped(damping)

    least, curved = by_precision(1e-6, 1e-3), jnp.all(curvature == diagonal)
    if z.size == 1:
        return damped(0), curved
    # A tiny factor is quick to compile twice, and a batch then seldom enters the loop.
    first = (least, damped(0)) if z.size <= 4 else (0.0, structure.blank_factor(z.size))
    next_damping, factor = jax.lax.while_loop(
        lambda state: ~is_definite(state[1]) & (state[0] < 1e30),
        increase,
        (jnp.full((), first[0], z.dtype), first[1]),
    )
    return factor, curved & (next_damping <= least)


def _examine(integrand: Integrand, z: Array) -> tuple[_Point, Array]:
    value, gradient, matrix = integrand.structure.evaluate(integrand, z)
    factor, definite = damped_factor(integrand.structure, z, gradient, matrix)
    step = factor.solve(gradient)
    return _Point(z, value, factor, definite, step, jnp.sum(gradient * step)), gradient


def _reuse_factor(integrand: Integrand, state: _State, tolerance: float) -> Array:
    """Improve the trial by steps on the Hessian in hand, for as long as they contract fast."""

    def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, last, _ = carry
        gradient = jax.grad(integrand.__call__)(z)
        step = state.point.factor.solve(gradient)
        decrement = gradient @ step
        contracts = decrement < last / 8
        # The next decrement would be about decrement² / last.
        more = contracts & (decrement**2 > last * tolerance**2 / 16)
        return jnp.where(contracts, z + step, z), decrement, more

    near = ~state.fresh & state.point.definite & (state.length == 1)
    near &= state.point.decrement > tolerance
    first = (state.trial, state.point.decrement, near)
    return jax.lax.while_loop(lambda carry: carry[2], advance, first)[0]


def _is_higher(state: _State, new: _Point, slope: Array) -> Array:
    old = state.point
    noise = 8 * epsilon() * jnp.abs(old.value)
    gain = new.value - old.value
    # Where rounding hides the gain, the slopes at both ends still show it.
    gain = jnp.where(jnp.abs(gain) > noise, gain, state.length * (old.decrement + slope) / 2)
    basin = by_precision(1e-6, 5e-2)
    trusted = old.definite & (state.length == 1) & (old.decrement < basin)
    # A real share of the promised gain, or the search could hop across the mode for ever.
    return gain >= jnp.where(trusted, -basin, jnp.minimum(state.length, 1) * old.decrement / 20)


def _failure(state: _State, otherwise: Any) -> Array:
    return jnp.where(state.runs >= _RUNAWAY_STEPS, Status.NO_MAXIMUM, otherwise)


def _move(state: _State, new: _Point, slope: Array, tolerance: float) -> _State:
    """Accept the trial, decide whether the search is over, and propose the next one."""
    old = state.point
    distance = jnp.where(state.fresh, 0, jnp.max(jnp.abs(new.z - old.z)))
    onward = (distance > 0.9 * state.distance) & (slope > -1e-3 * old.decrement)
    runs = jnp.where(onward, state.runs + 1, 0)
    runs, distance = select(distance > 0, (runs, distance), (state.runs, state.distance))
    state = state._replace(runs=runs, distance=distance)

    # A slope also fades on a flat top, or as the mode runs off. Then the curvature fades too.
    drift = new.factor.log_det - old.factor.log_det
    settled = ~state.fresh & (jnp.abs(drift) < 0.01 + 16 * epsilon() * jnp.abs(new.factor.log_det))
    level = new.decrement < _noise_floor()
    stagnant = level & (new.decrement > old.decrement / 4)
    # The log determinant must be closer still: near a pole it is far more sensitive than the mode.
    close = new.decrement < tolerance**2
    close &= drift**2 * new.decrement <= (tolerance / 30) ** 2 * old.decrement
    converged = new.definite & settled & (close | stagnant)
    stationary = level & ~new.definite
    doubts = state.doubts + jnp.where(stationary, _KICK_COST, level & ~settled)
    flat = (doubts > _PATIENCE) | (stationary & (runs >= _RUNAWAY_STEPS))
    kick = stationary & ~flat
    escaped = jnp.maximum(distance, new.value) > by_precision(1e60, 1e18)
    status = jnp.where(flat, _failure(state, Status.NOT_POSITIVE_DEFINITE), _RUNNING)
    status = jnp.where(converged, Status.OK, jnp.where(escaped, Status.NO_MAXIMUM, status))

    # Lengthen steps that leave much of the slope, as on an exponential wall. After a step that
    # had to be shortened, trust the next for only a few times as many nats.
    far = (slope > old.decrement / 4) & ((new.decrement > 4) | ~new.definite)
    far |= (state.length > 1) & (slope >= 0) & (new.decrement > 4)
    length = jnp.where(
        state.length < 1,
        jnp.minimum(1, 3 * state.length * old.decrement / new.decrement),
        jnp.where(far, 2 * state.length, 1),
    )
    length = jnp.where(state.fresh | level, 1, length)
    # The pivots keep a nearly singular factor from throwing the kick too far.
    aside = new.factor.colour(0.3 * oblique(new.z.size) * jnp.sqrt(new.factor.pivots))
    new = new._replace(step=jnp.where(kick, aside, new.step))
    return state._replace(point=new, length=length, fresh=kick, doubts=doubts, status=status)


def _noise_floor() -> float:
    """A squared distance from the mode, in sd, at which rounding may stop all progress."""
    return by_precision(1e-9, 1e-3)


def _shorten(state: _State, new: _Point) -> _State:
    """Reject the trial, and propose a shorter step."""
    old = state.point
    promised = state.length * old.decrement
    parabola = promised / (2 * (promised - (new.value - old.value)))
    length = state.length * jnp.where(jnp.isfinite(parabola), jnp.clip(parabola, 0.1, 0.5), 0.25)
    # An overshoot may be by hundreds of orders of magnitude.
    reach = jnp.max(jnp.abs(old.step) / (1 + jnp.abs(old.z)))
    length = jnp.minimum(length, 4 / reach)
    stalled = (length * old.decrement < 16 * epsilon()) | jnp.all(new.z == old.z)
    rounded = epsilon() * jnp.abs(old.value) > 1e-3 * old.decrement
    cause = jnp.where(rounded, Status.ROUNDING, Status.NOT_SMOOTH)
    status = jnp.where(stalled, _failure(state, cause), _RUNNING)
    return state._replace(length=length, status=status)


def _restart(state: _State, new: _Point, sidesteps: int) -> _State:
    """The start or a kick was not finite: retreat to the last good point, then look either side.

    So an undeclared constraint that cuts off the start is not taken for the end of the domain.
    """
    old, tries = state.point, state.restarts
    step_aside = (1 + jnp.abs(old.z)) * oblique(old.z.size)
    # Only the gradient is at fault, as for a norm at zero.
    aside = jnp.isfinite(new.value) & (tries == 0)
    step = jnp.where(tries < 2, old.step + aside * 1e-3 * step_aside, step_aside)
    sideways = [sign * 0.1 ** (k + 0.5) for k in range(sidesteps // 2) for sign in (1, -1)]
    lengths = jnp.array([0.25, 0, *sideways, 0])
    return state._replace(
        point=old._replace(value=new.value, step=step),
        length=jnp.where(aside, 1, lengths[tries]),
        restarts=tries + 1,
        status=jnp.where(tries >= 2 + sidesteps, Status.NON_FINITE_START, _RUNNING),
    )


def _first_state(integrand: Integrand, start: Array, fallback: Array) -> _State:
    zero, no, none = jnp.zeros(()), jnp.array(False), jnp.int32(0)
    factor = integrand.structure.blank_factor(start.size)
    point = _Point(
        fallback, zero, factor, no, jnp.where(jnp.isfinite(start), start - fallback, 0), zero
    )
    return _State(point, zero + 1, ~no, zero, none, none, none, none, none + _RUNNING)


def _search(
    integrand: Integrand, first: _State, tolerance: float, steps: int, is_node: bool = False
) -> Peak:
    reuse = is_node and integrand.structure.cost(first.point.z.size) >= REUSE_FROM_COST
    sidesteps = _SIDESTEPS if is_node else 0

    def advance(integrand: Integrand, state: _State) -> _State:
        trial = _reuse_factor(integrand, state, tolerance) if reuse else state.trial
        new, gradient = _examine(integrand, trial)
        slope = jnp.sum(gradient * state.point.step)
        accepted = jnp.isfinite(new.value) & jnp.isfinite(new.decrement)
        accepted &= state.fresh | _is_higher(state, new, slope)
        accepted = jnp.all(accepted & jnp.isfinite(new.step))
        rejected = select(state.fresh, _restart(state, new, sidesteps), _shorten(state, new))
        state = select(accepted, _move(state, new, slope, tolerance), rejected)
        return state._replace(
            evaluations=state.evaluations + 1, status=state.status.astype(jnp.int32)
        )

    def running(state: _State) -> Array:
        return (state.status == _RUNNING) & (state.evaluations < steps)

    if is_node:  # nodes come in chunks already
        end = jax.lax.while_loop(running, functools.partial(advance, integrand), first)
    else:
        footprint = integrand.structure.footprint(first.point.z.size, integrand.footprint)
        end = repeat(running, advance, integrand, first, footprint)

    point = end.point
    # Along a kink, the search zigzags in ever shorter steps.
    cause = jnp.where(end.length < 1e-4, Status.NOT_SMOOTH, Status.NO_CONVERGENCE)
    status = jnp.where(end.status == _RUNNING, _failure(end, cause), end.status)
    z = jnp.where(status == Status.OK, point.z + point.step, point.z)  # the last step is free
    wrong = breaks_structure(integrand, z, grossly=status != Status.OK)
    status = jnp.where(wrong, Status.WRONG_STRUCTURE, status)
    return Peak(z, point.value, point.factor.log_det, status.astype(jnp.int32), point.factor)
