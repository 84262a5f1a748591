"""A curve solved at exactly the points that the user gave.

The modes move smoothly, so a few solves predict them all. One exact Hessian then confirms each
prediction, and only the points that it misses get a search of their own.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import chunked, even_share, in_parts
from laplax._core import chebyshev
from laplax._core.curve import Curve
from laplax._core.derivatives import nan_unless, with_derivatives
from laplax._core.integrand import Peak
from laplax._core.table import NODES, Table
from laplax._devices import on_cpu, over_devices
from laplax._status import Status

_CHEAP_FOOTPRINT = 256
_WIDE_PACK, _FEW_NODES = 384, 6
_MOST_AT_ONCE = 2**17  # on a CPU, where fresh memory for more would cost a third of the time


def solve_at(curve: Curve, at: Array, table: Table | None) -> tuple[Array, Array, Array]:
    """The log integral, status and mode at each point along the first axis of `at`."""
    return over_devices(_solve_at, (curve, table), at)


def _solve_at(shared: tuple[Curve, Table | None], at: Array) -> tuple[Array, Array, Array]:
    curve, table = shared
    support = curve.slices.support
    inside = support.inside(at)
    points = jnp.where(inside, at.T, jax.lax.stop_gradient(curve.centre)[..., None]).T
    fixed_curve, fixed_points = jax.lax.stop_gradient((curve, points))
    solve = chunked(_solve, curve.footprint_of(len(at)))
    peaks, log_values, status = solve(fixed_curve, fixed_points, jax.lax.stop_gradient(table))

    no_mass = ~inside & ~jnp.isnan(at).reshape(len(at), -1).any(1)
    zero = (peaks.status == Status.NON_FINITE_START) & (peaks.value == -jnp.inf)
    if curve.size and table is None:
        zero = jnp.zeros_like(zero)  # -inf may only mean that the search started in the wrong place
    elif curve.size and table is not None:
        lower, upper = table.end_points(support)
        zero &= (points < lower) | (points > upper)
    no_mass |= zero

    log_values = with_derivatives(log_values, _recompute, curve, table, points, peaks, zero)
    status = jnp.where(inside, status, Status.NON_FINITE_START)
    status = jnp.where(no_mass, Status.OK, status).astype(jnp.int32)
    log_values = nan_unless(status == Status.OK, jnp.where(no_mass, -jnp.inf, log_values))
    return log_values, status, peaks.z


def _recompute(curve: Curve, table: Table | None, points: Array, peaks: Peak, zero: Array) -> Array:
    """The centre stands in for points without mass, which would spoil the others' derivatives."""

    def replaced(stand_in: Array, own: Array) -> Array:
        return jnp.where(zero, stand_in.T, own.T).T

    fixed, table = jax.lax.stop_gradient((curve, table))
    centre = fixed.centre[None]
    if curve.size and table is not None:
        peak = fixed.confirm(centre, table.predict(fixed.anchor.centre[None])[0])
        peaks = jax.tree.map(replaced, peak._replace(status=jnp.int32(Status.OK)), peaks)
    return curve.integrate(replaced(centre, points), peaks).log_value


def _solve(curve: Curve, points: Array, table: Table | None) -> tuple[Peak, Array, Array]:
    def solve(points: Array) -> tuple[Peak, Array, Array]:
        peaks = _find_peaks(curve, points, table)
        return peaks, *curve.integrate(points, peaks)[:2]

    size = even_share(len(points), _MOST_AT_ONCE) if on_cpu() else len(points)
    return in_parts(solve, size, points)


def _find_peaks(curve: Curve, points: Array, table: Table | None) -> Peak:
    t = curve.slices.support.inverse(points)
    guided = table is not None and curve.slices.follows_path
    # Below the first count a pilot costs more than it saves. From the second, many short panels
    # pay: they predict in fewer operations, and confine a change of mode to a few points.
    few, many = (1024, 1024) if curve.footprint <= _CHEAP_FOOTPRINT else (25, 8192)
    if curve.size == 0 or points.ndim > 1 or (not guided and points.size < few):
        return curve.search(points, curve.anchor.predict(t), curve.anchor.z)
    # Every search takes a pack of the same size, so it is compiled once.
    pack, count = (_WIDE_PACK, _FEW_NODES) if points.size >= many else (NODES, NODES)
    panels = pack // count * (3 if points.size >= 32_768 else 1)
    if table is not None and guided:
        predictions, interpolated = table.predict(t)
    else:
        predictions, interpolated = _by_pilot(curve, t, panels, count, pack), jnp.array(True)
    peaks = curve.confirm(points, predictions)
    status = jnp.where(interpolated, peaks.status, jnp.int32(Status.NO_CONVERGENCE))
    return _finish(curve, points, peaks._replace(status=status), pack)


def _search(curve: Curve, points: Array, hints: Array) -> Peak:
    """A full search, from the anchor's prediction where there is no hint."""
    linear = curve.anchor.predict(curve.slices.support.inverse(points))
    return curve.search(points, jnp.where(jnp.isfinite(hints), hints, linear), curve.anchor.z)


def _by_pilot(curve: Curve, t: Array, panels: int, count: int, pack: int) -> Array:
    """Predicted modes from equal panels across the points; NaN where they are not smooth."""
    lowest, highest = jnp.min(t), jnp.max(t)
    width = (highest - lowest) / panels
    edges = lowest + width * np.arange(panels + 1)
    nodes = chebyshev.place(edges[:-1], edges[1:], chebyshev.nodes(count)).ravel()

    def search(t: Array) -> Peak:
        points = curve.slices.support.forward(t)[0]
        return curve.search(points, curve.anchor.predict(t), curve.anchor.z)

    peaks = jax.lax.map(search, nodes.reshape(-1, pack))
    peaks = jax.tree.map(lambda part: part.reshape((nodes.size, *part.shape[2:])), peaks)
    modes = jnp.where((peaks.status == Status.OK)[:, None], peaks.z, jnp.nan)
    modes = modes.reshape((panels, count, -1))

    coefficients = chebyshev.apply(chebyshev.to_coefficients(count), modes, axis=1)
    sd = jnp.exp(-peaks.log_det[::count, None] / (2 * curve.size))
    first, second, *_, before_last, last = jnp.abs(coefficients).swapaxes(0, 1)[1:]
    smooth = jnp.all(before_last + last < 1e-3 * (first + second + sd), 1)
    coefficients = jnp.where(smooth[:, None, None], coefficients, jnp.nan)

    position = (t - lowest) * jnp.where(width > 0, 1 / width, 0)
    panel = jnp.minimum(jnp.floor(position), panels - 1)
    x = 2 * (position - panel) - 1
    return chebyshev.evaluate(coefficients, x[:, None], panel.astype(jnp.int32))


def _finish(curve: Curve, points: Array, peaks: Peak, size: int) -> Peak:
    """Search at the points whose prediction missed, in packs of `size`."""
    window, hints = min(points.size, 32 * size), peaks.z

    def next_chunk(state: tuple[Array, Peak]) -> tuple[Array, Peak]:
        done, peaks = state
        start = jnp.minimum(done, points.size - window)
        status = jax.lax.dynamic_slice_in_dim(peaks.status, start, window)
        index = start + jnp.arange(window, dtype=jnp.int32)
        missed = (status != Status.OK) & (index >= done)
        slots = jnp.where(missed, jnp.cumsum(missed, dtype=jnp.int32) - 1, size)
        # Spare slots repeat the first miss of all, which is sure to be one.
        chosen = jnp.full(size, first_miss).at[slots].set(index, mode="drop")
        found = _search(curve, points[chosen], hints[chosen])
        peaks = jax.tree.map(lambda old, new: old.at[chosen].set(new), peaks, found)
        return jnp.where(chosen[-1] > first_miss, chosen[-1] + 1, start + window), peaks

    def any_left(state: tuple[Array, Peak]) -> Array:
        return state[0] <= last_miss

    misses, order = peaks.status != Status.OK, jnp.arange(points.size, dtype=jnp.int32)
    first_miss = jnp.min(jnp.where(misses, order, points.size))
    last_miss = jnp.max(jnp.where(misses, order, -1))
    return jax.lax.while_loop(any_left, next_chunk, (first_miss, peaks))[1]
