"""The trapezoid rule on a grid that is fitted to the integrand, and halved until it settles.

A ladder of probes finds how far the mass reaches on each side of the mode. The grid is even
across the bulk, and stretches exponentially to reach those ends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import any_lane
from laplax._core.chebyshev import outward
from laplax._rules.line import Line, Sums
from laplax._status import Status

NODES, PASSES = 48, 16
_RUNGS = (0.3, 1.2, 2.5, 3.5, 5, 7.2, 11, 17, 24, 32, 42, 100, 1.5e3, 2e4, 3e5)  # in sd
_BULK, _NEAR = 7.2, 100
_GROWTHS = (10.0, 15.0)  # of the stretch to an end that is near, and to one that is not


def _steps() -> np.ndarray:
    return np.arange(NODES) * 2 / NODES - 1


def _shift(index: Array) -> Array:
    """Each pass fills the gaps of those before it."""
    shifts = [0] + [odd / 2**level for level in range(1, 5) for odd in range(1, 2**level, 2)]
    return jnp.array(shifts)[index] * 2 / NODES


class Grid(NamedTuple):
    """Distances from the mode in sd, to the left and to the right."""

    bulk: Array
    reach: Array

    def nodes(self, index: Array) -> tuple[Array, Array]:
        """The offsets and the weights of one pass."""
        t, shift, half = _steps(), _shift(index), (self.bulk[0] + self.bulk[1]) / 2
        offsets, slopes = self.bulk[1] + half * (shift - 1) + half * t, half
        beyond = self.reach - self.bulk
        for side, sign in enumerate(outward()):
            parts = jnp.minimum(beyond[side], _NEAR), jnp.maximum(beyond[side] - _NEAR, 0)
            for part, growth in zip(parts, _GROWTHS, strict=True):
                stretch = part * jnp.exp(sign * growth * shift) * np.exp(growth * (sign * t - 1))
                offsets, slopes = offsets + sign * stretch, slopes + growth * stretch
        return offsets, slopes * (2 / NODES)


class Trapezoid(NamedTuple):
    line: Line  # with its top
    grid: Grid
    sums: Sums
    passes: Array
    settled: Array


class _State(NamedTuple):
    done: Array  # the same in every lane of a batch
    passes: Array
    waves: Array  # (components, 3): the plain sums, and two slow waves
    earlier: Array  # the same, when the last halving began
    size: Array
    error: Array
    beside: Array  # the highest density next to each landmark
    negative: Array
    open: Array


def integrate(line: Line, wanted: Array) -> Trapezoid:
    landmarks = jnp.nan_to_num((line.integrand.landmarks() - line.centre) / line.scale)
    line, grid, heights, contained = _fit(line, landmarks)
    slow = np.stack([np.ones(NODES), np.cos(np.pi * _steps()), np.sin(np.pi * _steps())], 1)
    probes = np.concatenate([slow, slow * (-1.0) ** np.arange(NODES)[:, None]], 1)

    def advance(state: _State) -> _State:
        offsets, weights = grid.nodes(state.done)
        points = line.centre + line.scale * offsets
        log_values, under_negative = line.log_values(points)
        density = jnp.exp(log_values - line.top)
        terms = line.components(points, density) * weights[:, None]
        own, fast = jnp.split(terms.T @ probes, 2, 1)
        cos, sin = jnp.cos(np.pi * _shift(state.done)), jnp.sin(np.pi * _shift(state.done))
        own = jnp.stack(
            [own[:, 0], cos * own[:, 1] - sin * own[:, 2], sin * own[:, 1] + cos * own[:, 2]], 1
        )
        waves, done = state.waves + own, state.done + 1
        size = state.size + (own[:, 0] if line.statistic is None else jnp.sum(jnp.abs(terms), 0))
        close = jnp.abs(offsets - landmarks[:, None]) <= weights
        beside = jnp.maximum(state.beside, jnp.max(jnp.where(close, density, 0), 1))
        negative = state.negative
        if line.integrand.has_factor:
            negative |= jnp.max(under_negative) > line.top + jnp.log(line.tolerance)

        # A resolved integrand lacks the fastest waves that its nodes can carry.
        fastest = jnp.where(done == 1, fast, waves - 2 * state.earlier)
        # A landmark that towers over the nodes beside it is a spike that the grid has missed.
        missed = jnp.sum(jnp.where(heights > 2 * beside, heights, 0)) * _BULK
        # If they fade slowly, there is a kink, and they are hardly larger than the error.
        error = jnp.max(jnp.abs(fastest), 1) / (jnp.where(done <= 2, 30, 4) * done) + missed
        halved = done & (done - 1) == 0
        settled = halved & jnp.all(error * done < line.tolerance * size)
        new = _State(
            done,
            done,
            waves,
            jnp.where(halved, waves, state.earlier),
            size,
            error,
            beside,
            negative,
            ~settled & ~negative,
        )
        kept = jax.tree.map(lambda a, b: jnp.where(state.open, a, b), new, state)
        return kept._replace(done=done)

    count = jax.eval_shape(line.components, line.centre[None], line.centre[None]).shape[1]
    none, zeros = jnp.int32(0), jnp.zeros((count, 3))
    first = _State(
        none,
        none + 1,
        zeros,
        zeros,
        zeros[:, 0],
        zeros[:, 0],
        0 * heights,
        jnp.array(False),
        wanted & contained,
    )
    end = jax.lax.while_loop(lambda s: any_lane(s.open) & (s.done < PASSES), advance, first)
    status = jnp.where(end.negative, Status.FACTOR_NOT_POSITIVE, Status.OK).astype(jnp.int32)
    sums = Sums(end.waves[:, 0] / end.passes, end.size / end.passes, end.error, status)
    return Trapezoid(line, grid, sums, end.passes, contained & ~end.open)


def _fit(line: Line, landmarks: Array) -> tuple[Line, Grid, Array, Array]:
    """The line with its top, a grid, the density at each landmark, and if the grid holds all."""
    rungs = np.array(_RUNGS)
    offsets = jnp.concatenate([np.outer(outward(), rungs).ravel(), landmarks])
    # Mass at the limit of floating point shows on every rung beyond it.
    points = jnp.clip(line.centre + line.scale * offsets, *line.integrand.limits())
    if line.integrand.may_stall:
        points = _until_negligible(line, points)
    log_values = line.log_values(points)[0]
    line = line._replace(top=jnp.fmax(line.top, jnp.max(log_values)))
    density = jnp.exp(log_values - line.top)
    distances = jnp.abs(points - line.centre) / line.scale
    masses = jnp.abs(line.components(points, density)) * distances[:, None]
    largest = 1 if line.statistic is None else jnp.max(masses, 0)
    matters = jnp.any(~(masses <= line.tolerance / 30 * largest), 1)

    on_ladder, ladder = (part[: 2 * rungs.size].reshape(2, -1) for part in (matters, density))
    reach = jnp.max(jnp.where(on_ladder[:, :-1], rungs[1:], rungs[0]), 1)
    # A second mode needs even nodes, like the first.
    rises = on_ladder[:, 1:-1] & (ladder[:, 1:-1] > ladder[:, :-2])
    bulk = jnp.minimum(reach, jnp.max(jnp.where(rises, np.maximum(rungs[2:], _BULK), _BULK), 1))
    if landmarks.size:
        distances = outward()[:, None] * offsets[2 * rungs.size :]
        furthest = jnp.max(jnp.where(matters[2 * rungs.size :], distances, -jnp.inf), 1)
        reach = jnp.where(furthest < reach, reach, furthest + jnp.max(reach))
        bulk = jnp.minimum(jnp.maximum(bulk, furthest + _BULK / 2), reach)
    contained = ~jnp.any(on_ladder[:, -1]) & jnp.isfinite(line.top)
    return line, Grid(bulk, reach), density[2 * rungs.size :], contained


def _until_negligible(line: Line, points: Array) -> Array:
    """Climb the ladder one rung at a time. On each side, stay on the first that has no mass."""

    def climb(state: tuple[Array, Array], rung: Array) -> tuple[tuple[Array, Array], Array]:
        rung = jnp.where(state[1], rung, state[0])
        return (rung, line.log_values(rung)[0] > line.top + jnp.log(line.tolerance) - 8), rung

    ladder, rest = jnp.split(points, [2 * len(_RUNGS)])
    first = ladder[:: len(_RUNGS)], jnp.ones(2, bool)
    return jnp.concatenate([jax.lax.scan(climb, first, ladder.reshape(2, -1).T)[1].T.ravel(), rest])
