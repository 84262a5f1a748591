"""The slices of a model along the level surfaces of a smooth function g.

A surface is charted by parallel lines that each cross it once. The integral over it, with
1 / |slope of g along the lines| as a factor, is the density of g (Tierney, Kass and Kadane).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.curve import Anchor, Slices
from laplax._core.integrand import Integrand, Model, Peak, Statistic, View
from laplax._core.precision import by_precision, epsilon
from laplax._core.roots import follow_root
from laplax._core.vectors import with_entry, without_entry
from laplax._core.window import Window
from laplax._pytree import pytree
from laplax._status import Status
from laplax._supports import largest

_LINES, _AXES = 24, 6
_STEPS = (0, -5, -3, -1.5, 1.5, 3, 5)  # in sd along a line


class Lines(NamedTuple):
    """Parallel lines. A line is named by where it meets the plane `z[pivot] = origin[pivot]`."""

    origin: Array
    direction: Array  # about one sd long
    pivot: Array

    def name(self, z: Array) -> Array:
        """Of the line through z, or of a change in that line if z is a change."""
        moved = z - self.direction * (z / self.direction)[self.pivot]
        return without_entry(moved, self.pivot)

    def base(self, name: Array) -> Array:
        """A point on a line. Names are measured from the origin."""
        return self.origin + with_entry(name, self.pivot, 0)


@pytree
class Surface(View):
    inner: Model
    g: Statistic
    window: Window
    lines: Lines
    tilt: Array  # how far along a line the surface moves with the line's name, to first order
    level: Array  # in the window's coordinate
    guess: Array
    rate: Array

    def _cross(self, name: Array) -> tuple[Array, Array]:
        """Where a line crosses the surface, and whether it does."""
        base = self.lines.base(name) + (self.guess + self.tilt @ name) * self.lines.direction
        inputs = self.g, self.window, base, self.lines.direction, self.level
        step, crosses = _search(jax.lax.stop_gradient(inputs), self.rate)
        return base + follow_root(_gap, inputs, step) * self.lines.direction, crosses

    def parts(self, name: Array) -> tuple[Array, Array]:
        z, crosses = self._cross(name)
        log_density, log_factor = self.inner.parts(z)
        slope = _slope(self.g, z, self.lines.direction)[1]
        log_factor += jnp.log(jnp.abs(self.lines.direction[self.lines.pivot] / slope))
        return jnp.where(crosses, log_density, -jnp.inf), jnp.where(crosses, log_factor, 0)

    def __call__(self, name: Array) -> Array:
        return self.parts(name)[0]

    def log_factor(self, name: Array) -> Array:
        return self.parts(name)[1]

    @property
    def has_factor(self) -> bool:
        return True

    def limits(self) -> Array:
        return Window.between(-jnp.inf, jnp.inf, jnp.ones(())).limits()

    @property
    def programs(self) -> Any:
        return (*self.inner.programs, self.g.function)


def _slope(g: Statistic, z: Array, direction: Array) -> tuple[Array, Array]:
    if g.function.code.reverse_only:
        value, gradient = jax.value_and_grad(lambda z: g(z)[0])(z)
        return value, gradient @ direction
    return jax.jvp(lambda z: g(z)[0], (z,), (direction,))


def _gap(inputs: Any, step: Array) -> Array:
    """In the window's coordinate, where a function that grows exponentially is nearly linear."""
    g, window, base, direction, level = inputs
    return window.inverse(g(base + step * direction)[0]) - level


class _Search(NamedTuple):
    step: Array
    gap: Array
    move: Array
    limit: Array
    tries: Array
    converged: Array


def _search(inputs: Any, rate: Array) -> tuple[Array, Array]:
    """Newton's method along one line, with moves that are halved until they narrow the gap."""
    g, window, base, direction, level = inputs

    def advance(state: _Search) -> _Search:
        trial = state.step + state.move
        value, slope = _slope(g, base + trial * direction, direction)
        t, stretch = jax.jvp(window.inverse, (value,), (slope,))
        gap, move = t - level, (level - t) / stretch
        # From far up an exponential wall, plain steps would descend one nat at a time.
        move *= jnp.where(gap / state.gap > 0.1, jnp.maximum(jnp.log(jnp.abs(gap / rate)), 1), 1)
        better = (jnp.abs(gap) <= jnp.abs(state.gap)) & jnp.isfinite(move)
        # A Newton move squares the error, so a small one is the last.
        rounding = 8 * epsilon() * (jnp.abs(trial) + jnp.abs(level / stretch))
        small = jnp.abs(move) <= epsilon() ** 0.55 + rounding
        converged = small & jnp.isfinite(stretch * move)
        move = jnp.clip(move, -state.limit, state.limit)
        moved = _Search(trial, gap, move, 4 * state.limit, state.tries + 1, converged)
        stayed = state._replace(move=state.move / 4, tries=state.tries + 1)
        return jax.tree.map(lambda a, b: jnp.where(better | converged, a, b), moved, stayed)

    zero = jnp.zeros(())
    end = jax.lax.while_loop(
        lambda state: (
            ~state.converged & (state.tries < 30) & ((state.move != 0) | (state.tries < 1))
        ),
        advance,
        _Search(zero, zero + jnp.inf, zero, zero + 16, jnp.int32(0), jnp.array(False)),
    )
    return jnp.where(end.converged, end.step + end.move, 0), end.converged


@pytree
class SurfaceSlices(Slices):
    model: Model
    g: Statistic
    window: Window
    lines: Lines
    tilt: Array
    centre: Array
    rate: Array  # of the window's coordinate along the central line

    @property
    def support(self) -> Window:
        return self.window

    def integrand(self, point: Array) -> Integrand:
        level = self.window.inverse(point)
        # The search starts at most a few sd out, where g is sure to be finite.
        guess = jax.lax.stop_gradient(jnp.clip((level - self.centre) / self.rate, -5, 5))
        return Surface(
            self.model, self.g, self.window, self.lines, self.tilt, level, guess, self.rate
        )


def survey(model: Model, g: Statistic, start: Array, joint: Peak) -> tuple[Any, Anchor, Array]:
    """Choose the lines and find the range of g. Returns slices, their anchor and a status."""
    assert joint.factor is not None
    fixed, size = jax.lax.stop_gradient(g), start.size
    found = joint.status == Status.OK
    z = jax.lax.stop_gradient(
        jnp.where(found | (joint.status == Status.NOT_SMOOTH), joint.z, start)
    )
    axes = jnp.where(found, jax.vmap(joint.factor.colour)(jnp.eye(size)), jnp.eye(size))
    draws = np.random.default_rng(0).normal(size=(_LINES // 2, size))
    offsets = 1.5 * jnp.concatenate([draws, -draws]) @ axes

    # The mode may be right on a pole of g, as it is for a ratio of two centred variables.
    nearby = z + jnp.vstack([0 * z, offsets[:4] / 3])
    values, gradients = jax.vmap(jax.value_and_grad(lambda z: fixed(z)[0]))(nearby)
    rates = jnp.nan_to_num(jnp.linalg.norm(gradients @ axes.T, axis=1), nan=jnp.inf)
    best = jnp.where(rates[0] < 30 * jnp.min(rates), 0, jnp.argmin(rates))
    z, value, gradient = nearby[best], values[best], gradients[best]

    covariance = (axes @ gradient) @ axes
    sds = jnp.linalg.norm(axes, axis=0)
    direction, monotone = _choose_direction(fixed, z, offsets, gradient, covariance, sds)
    lines = Lines(z, direction, jnp.argmax(jnp.abs(direction) / sds))
    sd = jnp.sqrt(gradient @ covariance)
    window = _range_of(fixed, z, offsets, direction, value, sd)

    centre, stretch = jax.jvp(window.inverse, (value,), (jnp.ones(()),))
    slope = gradient @ direction
    tilt = -jax.grad(lambda name: gradient @ lines.base(name))(jnp.zeros(size - 1)) / slope
    slices = SurfaceSlices(model, g, window, lines, tilt, centre, slope * stretch)
    drift = lines.name(covariance) / (sd**2 * stretch)
    status = jnp.where(jnp.isfinite(value), Status.NOT_MONOTONE, Status.NON_FINITE_START)
    status = jnp.where(monotone, Status.OK, status).astype(jnp.int32)
    return slices, Anchor(centre, sd * stretch, jnp.zeros(size - 1), drift), status


def _choose_direction(
    g: Statistic, z: Array, offsets: Array, gradient: Array, covariance: Array, sds: Array
) -> tuple[Array, Array]:
    """The candidate along which g is straightest, and whether g keeps to one sense along it."""
    leading = jnp.argsort(-jnp.abs(gradient) * sds)[:_AXES]
    mixed = jnp.stack([covariance, jnp.sign(gradient) * sds, gradient * sds**2])
    candidates = jnp.concatenate([mixed, jax.nn.one_hot(leading, z.size) * sds])
    # A step along a line should change g by as much as its own sd, or by what it can.
    lengths = jnp.max(jnp.abs(candidates) / sds, 1)
    wanted = jnp.abs(candidates @ gradient) / jnp.sqrt(gradient @ covariance)
    candidates /= jnp.maximum(wanted, lengths / 4)[:, None]

    shape = (len(candidates), _LINES, len(_STEPS), z.size)
    directions = jnp.broadcast_to(candidates[:, None, None], shape)
    points = z + offsets[:, None] + np.array(_STEPS)[:, None] * directions
    flat = (part.reshape(-1, z.size) for part in (points, directions))
    slopes = map_in_chunks(lambda *line: _slope(g, *line)[1], g.footprint, *flat)
    slopes = slopes.reshape(shape[:-1])
    # Where g is not defined, or has saturated, a line shows nothing.
    seen = jnp.isfinite(slopes) & (slopes != 0)
    turns = jnp.any(seen & (slopes > 0), 2) & jnp.any(seen & (slopes < 0), 2)
    monotone = ~jnp.any(turns, 1) & (jnp.mean(seen, (1, 2)) > 0.5) & (candidates @ gradient != 0)
    # Lines that level off miss some of the surfaces, as a single term of a sum would.
    logs = jnp.where(seen, jnp.log(jnp.abs(slopes)), jnp.nan)
    bend = jnp.nanmean(jnp.nanmax(logs, 2) - jnp.nanmin(logs, 2), 1)
    best = jnp.argmin(jnp.where(monotone, bend + 0.01 * np.arange(len(candidates)), jnp.inf))
    return candidates[best], monotone[best]


def _range_of(
    g: Statistic, z: Array, offsets: Array, direction: Array, value: Array, sd: Array
) -> Window:
    """Bounds at which g levels off exactly, as exp and the logistic function do."""
    rays = jnp.concatenate([offsets, jnp.stack([direction, -direction])])
    distances = np.array([1, 4, 30, by_precision(1e8, 1e5), by_precision(2e8, 2e5)])
    points = z + distances[:, None, None] * rays
    values = map_in_chunks(g.__call__, g.footprint, points.reshape(-1, z.size))
    values = values.reshape(len(distances), -1)

    def bound(sign: int) -> Array:
        furthest = jnp.nanmax(sign * values, 1)
        level = (furthest[-1] == furthest[-2]) & (furthest[-1] == jnp.nanmax(furthest))
        return sign * jnp.where(level & (furthest[-1] > sign * value), furthest[-1], jnp.inf)

    lower, upper = bound(-1), bound(1)
    nearest = jnp.minimum(value - lower, upper - value)
    softness = jnp.where(
        jnp.isfinite(nearest), jnp.minimum(by_precision(1e60, 1e6) * nearest, largest() / 1e3), sd
    )
    return Window.between(lower, upper, softness)
