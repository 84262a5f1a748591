"""A curve solved at exactly the points that the user gave.

The modes move smoothly, so a few solves predict them all. One exact Hessian then confirms each
prediction, and only the points that it misses get a search of their own.
"""

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import chunk_size, when_needed
from laplax._core import chebyshev
from laplax._core.curve import Curve
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Peak
from laplax._core.table import Table
from laplax._status import Status

_FEW_POINTS = 24  # up to here, predicting costs more than it saves


def solve_at(curve: Curve, at: Array, table: Table | None) -> tuple[Array, Array, Array]:
    """The log integral, status and suspect coordinate at each of a vector of points."""
    support = curve.slices.support
    inside = support.inside(at)
    points = jnp.where(inside, at, jax.lax.stop_gradient(curve.centre))
    fixed_curve, fixed_points = jax.lax.stop_gradient((curve, points))
    peaks = _find_peaks(fixed_curve, fixed_points, table)

    no_mass = ~inside & ~jnp.isnan(at)
    if table is not None or curve.size == 0:
        # Elsewhere, -inf may only mean that the search started in the wrong place.
        zero = (peaks.status == Status.NON_FINITE_START) & (peaks.value == -jnp.inf)
        if table is not None and curve.size:
            lower, upper = support.forward(table.to_t(table.span))[0]
            zero &= (points < lower) | (points > upper)
        no_mass |= zero
        # A stand-in keeps such points from spoiling the derivatives of the others.
        sound = jnp.argmax(peaks.status == Status.OK)
        points, peaks = when_needed(
            zero.any(),
            lambda: jax.tree.map(
                lambda part: jnp.where(zero, part[sound][..., None], part.T).T, (points, peaks)
            ),
            (points, peaks),
        )

    log_values, status, _ = curve.integrate(points, peaks)
    status = jnp.where(inside, status, Status.NON_FINITE_START)
    status = jnp.where(no_mass, Status.OK, status).astype(jnp.int32)
    log_values = nan_unless(status == Status.OK, jnp.where(no_mass, -jnp.inf, log_values))
    return log_values, status, peaks.suspect


def _find_peaks(curve: Curve, points: Array, table: Table | None) -> Peak:
    t = curve.slices.support.inverse(points)
    guided = table is not None and curve.slices.follows_path
    if points.size <= _FEW_POINTS or curve.size == 0:
        hints = table.predict(t) if table is not None and guided else jnp.nan
        return _search(curve, points, hints * jnp.ones((points.size, curve.size)))
    predictions = table.predict(t) if table is not None and guided else _by_pilot(curve, t)
    return _finish(curve, points, curve.confirm(points, predictions))


def _search(curve: Curve, points: Array, hints: Array) -> Peak:
    """A full search, from the anchor's prediction where there is no hint."""
    linear = curve.anchor.predict(curve.slices.support.inverse(points))
    return curve.search(points, jnp.where(jnp.isfinite(hints), hints, linear), curve.anchor.z)


def _by_pilot(curve: Curve, t: Array) -> Array:
    """Predicted modes from equal panels across the points; NaN where they are not smooth."""
    panels = min(max(t.size // 512, 1), 192)
    count = 16 if panels < 64 else 6
    lowest, highest = jnp.min(t), jnp.max(t)
    width = (highest - lowest) / panels
    edges = lowest + width * jnp.arange(panels + 1)
    nodes = chebyshev.place(edges[:-1], edges[1:], chebyshev.nodes(count)).T.ravel()
    points = curve.slices.support.forward(nodes)[0]
    peaks = curve.search(points, curve.anchor.predict(nodes), curve.anchor.z)
    peaks = jax.tree.map(lambda part: part.reshape((count, panels, *part.shape[1:])), peaks)

    coefficients = chebyshev.apply(chebyshev.to_coefficients(count), peaks.z)
    sizes = jnp.abs(coefficients)
    sd = jnp.exp(-peaks.log_det[0] / (2 * curve.size))[:, None]
    smooth = jnp.max(sizes[-2:], 0) < 1e-3 * (jnp.max(sizes[1:], 0) + sd)
    usable = jnp.all(smooth, 1) & jnp.all(peaks.status == Status.OK, 0)
    coefficients = jnp.where(usable[:, None], coefficients, jnp.nan)

    position = (t - lowest) * jnp.where(width > 0, 1 / width, 0)
    panel = jnp.minimum(jnp.floor(position), panels - 1)
    x = 2 * (position - panel) - 1
    return chebyshev.evaluate(coefficients, x[:, None], panel.astype(jnp.int32))


def _finish(curve: Curve, points: Array, peaks: Peak) -> Peak:
    """Search at the points whose prediction missed, packed into chunks of their own."""
    missed = peaks.status != Status.OK
    size = chunk_size(max(16, min(points.size // 16, 512)), curve.footprint)

    def work() -> Peak:
        (queue,) = jnp.nonzero(missed, size=points.size + size, fill_value=points.size)

        def next_chunk(state: tuple[Array, Peak]) -> tuple[Array, Peak]:
            done, peaks = state
            chosen = jax.lax.dynamic_slice_in_dim(queue, done, size)
            source = jnp.where(chosen < points.size, chosen, chosen[0])
            found = _search(curve, points[source], peaks.z[source])
            peaks = jax.tree.map(
                lambda old, new: old.at[chosen].set(new, mode="drop"), peaks, found
            )
            return done + size, peaks

        return jax.lax.while_loop(
            lambda state: queue[state[0]] < points.size, next_chunk, (jnp.int32(0), peaks)
        )[1]

    return when_needed(missed.any(), work, peaks)
