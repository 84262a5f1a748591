"""Growing a table outwards from its centre, one panel at a time.

As in an ODE solver, a panel that misses its tolerance is tried again narrower. So is one in which
a node failed. That node is solved again from close by, and if it still fails the table ends there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import any_lane, chunked
from laplax._core import chebyshev
from laplax._core.chebyshev import outward
from laplax._core.curve import Curve
from laplax._core.integrand import Peak
from laplax._core.precision import by_precision, epsilon
from laplax._core.table import NODES, PANELS, End, Ends, Table, log_underflow
from laplax._devices import compiled
from laplax._status import Status

_MAX_ATTEMPTS = 320
_SCALE = 8.0  # in sd: u is nearly linear over the bulk
_FIRST_WIDTH = 2 * np.arcsinh(7.5 / _SCALE)
_MAX_WIDTH = 10.0


def tabulate(curve: Curve, whole: bool = False) -> tuple[Table, Array, Array]:
    """A table of all but a negligible share of the mass, its status, and the end to blame.

    A `whole` one goes on until its tails can be extrapolated.
    """
    table = grow(lacks_far_tails if whole else _lacks_mass, curve, _empty(curve))
    ends, support = table.ends, curve.slices.support
    # Against a bound, the tail in t is exponential, which is just how it is extrapolated.
    bounded = support.lower is not None or support.upper is not None
    extrapolated = bounded & (ends.state == End.LIMIT)
    allowed = jnp.where(extrapolated, np.log(by_precision(1e-3, 2e-2)), _log_negligible(table) + 5)
    cause = jnp.where(table.log_tails < allowed, Status.OK, ends.cause)
    side = (cause[0] == Status.OK).astype(int)
    swamped = (table.used > 0) & (epsilon() * jnp.abs(table.top) > 0.05)
    return table, jnp.where(swamped, Status.ROUNDING, cause[side]).astype(jnp.int32), side


def _lacks_mass(curve: Curve, table: Table) -> Array:
    seen_further = table.ends.furthest > outward() * table.span
    return seen_further | ~(table.log_tails < _log_negligible(table))


def lacks_far_tails(curve: Curve, table: Table) -> Array:
    """Whether each tail has yet to underflow, or to go so far that it must be a power."""
    near = outward() * table.span < by_precision(14, 7)
    # Close to a bound, rounding is worse than extrapolating.
    near &= outward() * (curve.slices.support.limits() - table.to_t(table.span)) > by_precision(
        20, 8
    )
    return _lacks_mass(curve, table) | (near & (table.log_tails > log_underflow()))


def grow(
    wanted: Callable[..., Array], curve: Curve, table: Table, ok: Any = True, *more: Any
) -> Table:
    """Add panels until `wanted(curve, table, *more)` is false at both ends, or those are closed."""

    def loop(curve: Curve, table: Table, ok: Any, more: Any) -> Table:
        def advance(state: tuple[Table, Array]) -> tuple[Table, Array]:
            table, _ = state
            sides = wanted(curve, table, *more) & ok & (table.ends.state == End.OPEN)
            return extend(curve, table, sides), sides.any()

        return jax.lax.while_loop(lambda state: state[1], advance, (table, jnp.array(True)))[0]

    return chunked(loop, curve.footprint_of(NODES))(
        *jax.lax.stop_gradient((curve, table, ok, more))
    )


def _log_negligible(table: Table) -> Array:
    return jnp.log(by_precision(1e-10, 1e-7) + table.noise / 1e4)


def _empty(curve: Curve) -> Table:
    anchor = curve.anchor
    ends = Ends(
        state=jnp.zeros(2, jnp.int32),
        width=jnp.full(2, _FIRST_WIDTH, float),
        cautious=jnp.zeros(2, bool),
        z=jnp.broadcast_to(anchor.z, (2, curve.size)),
        drift=jnp.broadcast_to(anchor.drift, (2, curve.size)),
        decay=jnp.zeros(2),
        furthest=jnp.zeros(2),
        hurdle=jnp.full(2, jnp.inf, float),
    )
    return Table(
        centre=anchor.centre,
        scale=anchor.sd * _SCALE,
        edges=jnp.zeros(PANELS + 1),
        used=jnp.int32(0),
        log_values=jnp.zeros((PANELS, NODES)),
        modes=jnp.zeros((PANELS, NODES, curve.size)),
        top=jnp.zeros(()) - jnp.inf,
        rough_log_mass=jnp.zeros(()) - jnp.inf,
        ends=ends,
        attempts=jnp.int32(0),
        noise=jnp.zeros(()),
    )


class _Panel(NamedTuple):
    """A panel on trial."""

    span: Array
    u: Array
    t: Array
    points: Array
    log_slopes: Array
    log_values: Array
    status: Array
    noise: Array
    peaks: Peak


@compiled
def extend(curve: Curve, table: Table, sides: Array) -> Table:
    """Try one panel, on the left if that side is wanted. The first panel serves both ends."""
    left = sides[0]
    end = jax.tree.map(lambda part: jnp.where(left, part[0], part[1]), table.ends)
    limits = jnp.clip(table.to_u(curve.slices.support.limits()), -_reach(), _reach())
    span = _next_span(curve, table, end, left, limits)

    def work() -> Table:
        return _judge(curve, table, end, _solve(curve, table, end, span), sides, limits)

    return jax.lax.cond(any_lane(sides), work, lambda: table)


def _judge(
    curve: Curve, table: Table, end: Ends, panel: _Panel, sides: Array, limits: Array
) -> Table:
    """Add the panel to the table, or narrow the next one. With no side wanted, do neither."""
    first, left, wanted = table.used == 0, sides[0], sides[0] | sides[1]
    width = panel.span[1] - panel.span[0]
    narrowest = width < by_precision(2e-9, 2e-5) + jnp.where(table.noise > 1e-4, table.noise, 0)
    excess, room = _misfit(curve, table, panel)
    # A jump is stepped over once the panel is too narrow to matter. A pole is not, and it gives
    # warning by rising steeply.
    rise = -end.decay * (panel.t[-1] - panel.t[0])
    jump = narrowest & ~first & (rise < 1e-3) & (room > 1)
    accepted = jnp.all((panel.status == Status.OK) & (((excess < 1) & (room > 1)) | jump) & wanted)
    order = excess ** (-1 / 10)

    def with_ends(table: Table, new: Ends) -> Table:
        touched = wanted & (first | (left == np.array([True, False])))
        ends = jax.tree.map(
            lambda old, new: jnp.where(
                touched.reshape((2,) + (1,) * (old.ndim - 1)), new, old
            ).astype(old.dtype),
            table.ends,
            new,
        )
        spent = (table.used == PANELS) | (table.attempts >= _MAX_ATTEMPTS)
        state = jnp.where(
            spent & (ends.state == End.OPEN), jnp.int32(Status.UNRESOLVED), ends.state
        )
        return table._replace(ends=ends._replace(state=state), attempts=table.attempts + wanted)

    def accept() -> Table:
        growth = jnp.clip(0.8 * order, 0.7, jnp.where(width < 0.01, 16, 3))
        growth = jnp.where(jump, 8, jnp.minimum(jnp.where(end.cautious, 1, growth), room))
        next_width = jnp.minimum(width * growth * jnp.where(first, 0.35, 1), _MAX_WIDTH)
        reached = _ends_of(curve, table, panel, limits, next_width)
        return with_ends(_with_panel(table, panel, left & ~first), reached)

    def reject() -> Table:
        shrink = jnp.clip(0.7 * jnp.minimum(order, room), 0.25, 0.6)
        return with_ends(table, _retry(table, end, panel, left, shrink, narrowest))

    return jax.lax.cond(accepted, accept, reject)


def _reach() -> float:
    return by_precision(68, 26)


def _next_span(curve: Curve, table: Table, end: Ends, left: Array, limits: Array) -> Array:
    """From the end outwards, but not across a known kink or a node that has failed."""
    first = table.used == 0
    edge = jnp.where(left, table.edges[0], table.edges[-1])
    reach = jnp.where(first, 0.5, jnp.stack([left, ~left])) * end.width
    span = outward() * jnp.minimum(outward() * edge + reach, table.ends.hurdle)
    span = jnp.clip(span, *limits)
    kinks = table.to_u(curve.slices.support.inverse(curve.slices.kinks()))
    margin = 64 * epsilon()
    behind = kinks < edge + jnp.where(first, margin, -margin)
    lower = jnp.max(kinks, where=behind, initial=-jnp.inf)
    upper = jnp.min(kinks, where=kinks > edge + margin, initial=jnp.inf)
    return jnp.clip(span, lower, upper)


def _solve(curve: Curve, table: Table, end: Ends, span: Array) -> _Panel:
    u = chebyshev.place(span[0], span[1], chebyshev.nodes(NODES))
    t = table.to_t(u)
    points, log_slopes = curve.slices.support.forward(t)
    origin = table.to_t(jnp.clip(span.mean(), *table.span))
    peaks = curve.search(points, end.z + (t - origin)[:, None] * end.drift, end.z)
    log_values, status, noise, *_ = curve.integrate(points, peaks)
    return _Panel(span, u, t, points, log_slopes, log_values + log_slopes, status, noise, peaks)


def _misfit(curve: Curve, table: Table, panel: _Panel) -> tuple[Array, Array]:
    """The interpolation error over its tolerance, and the allowed fall over the actual one."""
    high, low = jnp.max(panel.log_values), jnp.min(panel.log_values)
    depth, fall = jnp.maximum(table.top - high, 0), high - low
    tail = chebyshev.apply(chebyshev.to_coefficients(NODES)[-2:], panel.log_values - high)
    length = panel.t[-1] - panel.t[0]
    tolerance = by_precision(1e-7, 1e-5) * (1 + (depth + fall) / 100)
    blur = jnp.min(jnp.abs(panel.t) + 4 * jnp.abs(panel.points) * jnp.exp(-panel.log_slopes))
    rounding = epsilon() * (4 * jnp.maximum(-low, high) + 16 * blur * fall / length)
    # A sampled node far down the tail does not excuse an error where the mass is.
    of_rule = jnp.minimum(jnp.max(panel.noise), 1e-3 + panel.noise[jnp.argmax(panel.log_values)])
    noise = rounding + of_rule + curve.solver.node_tolerance(curve.size) / 100
    # The quadrature of a panel copes with only so much of a fall.
    allowed = jnp.where(-depth < log_underflow(), jnp.inf, jnp.minimum(70 + 2 * depth, 300))
    return jnp.maximum(jnp.max(jnp.abs(tail)) - noise, 0) / tolerance, allowed / fall


def _ends_of(curve: Curve, table: Table, panel: _Panel, limits: Array, width: Array) -> Ends:
    """Both ends of an accepted panel."""
    to_slopes, half = chebyshev.to_end_slopes(NODES), (panel.span[1] - panel.span[0]) / 2
    log_values, stretch = panel.log_values[:: NODES - 1], table.stretch(panel.span)
    slopes = chebyshev.apply(to_slopes, panel.log_values - log_values[0]) / half
    at_limit = outward() * (panel.span - limits) >= 0
    decay = -outward() * (slopes + (panel.t[:: NODES - 1] - table.centre) / stretch) / stretch
    # At a limit the last nodes are noisy, and a secant is safer.
    secant = (log_values[::-1] - log_values) / (panel.t[-1] - panel.t[0])
    decay = jnp.where(at_limit & (jnp.abs(limits) < _reach()), secant, decay)
    # The slivers that creep up to a failed node have a slope that is all noise.
    creeping = (half < 1e-3) & (table.ends.hurdle < outward() * panel.span + 1e-2)
    level = jnp.abs(log_values[1] - log_values[0]) < 1e-2
    decay = jnp.where(creeping & level & (table.used > 0), table.ends.decay, decay)
    return table.ends._replace(
        state=jnp.where(at_limit, End.LIMIT, End.OPEN),
        width=jnp.full(2, width),
        cautious=jnp.zeros(2, bool),
        z=panel.peaks.z[:: NODES - 1],
        drift=chebyshev.apply(to_slopes, panel.peaks.z) / (half * stretch[:, None]),
        decay=decay,
        hurdle=jnp.where(outward() * panel.span < table.ends.hurdle, table.ends.hurdle, jnp.inf),
    )


def _retry(
    table: Table, end: Ends, panel: _Panel, left: Array, shrink: Array, narrowest: Array
) -> Ends:
    """An end after a rejection: narrower, or closed if it cannot be."""
    first, width = table.used == 0, panel.span[1] - panel.span[0]
    origin = jnp.clip(panel.span.mean(), *table.span)
    distance = jnp.abs(panel.u - origin)
    failed = panel.status != Status.OK
    nearest = jnp.argmin(jnp.where(failed, distance, jnp.inf))
    clear = jnp.max(distance, where=distance < distance[nearest], initial=0) * (1 + first)
    next_width = jnp.where(failed.any(), jnp.clip(clear, width / 200, 0.9 * width), shrink * width)

    # Where logp stops being finite, the domain may simply end. That is so only if nothing was
    # seen further out; and NaN, which could be a bug, only where the density has died away.
    cause = jnp.where(failed.any(), panel.status[nearest], Status.UNRESOLVED)
    top = jnp.maximum(table.top, jnp.max(jnp.where(failed, -jnp.inf, panel.log_values)))
    holds_mass = ~failed & (panel.log_values > top + _log_negligible(table))
    distances = outward()[:, None] * panel.u
    furthest = jnp.maximum(table.ends.furthest, jnp.max(distances, 1, where=holds_mass, initial=0))
    ahead = failed & (distances > outward()[:, None] * origin)
    hurdle = jnp.minimum(table.ends.hurdle, jnp.min(distances, 1, where=ahead, initial=jnp.inf))
    log_value = table.at_ends(table.log_values)[1 - left]
    log_share = log_value + jnp.log(table.stretch(origin)) - table.rough_log_mass
    faded = log_value < table.top + np.log(by_precision(1e-3, 3e-2))
    wall = (cause == Status.NON_FINITE_START) & ~first & (furthest <= outward() * origin + width)
    wall &= faded | (panel.peaks.value[nearest] == -jnp.inf)
    wall &= log_share + jnp.log(width) < np.log(by_precision(1e-6, 1e-3))
    wall &= narrowest
    return end._replace(
        state=jnp.where(narrowest, jnp.where(wall, End.WALL, cause), End.OPEN),
        width=next_width,
        cautious=jnp.array(True),
        z=jnp.where((narrowest & ~wall)[:, None], panel.peaks.z[nearest], end.z),
        decay=jnp.where(wall, jnp.inf, end.decay),
        furthest=furthest,
        hurdle=hurdle,
    )


def _with_panel(table: Table, panel: _Panel, on_left: Array) -> Table:
    def insert(old: Array, new: Array) -> Array:
        slots = np.arange(PANELS).reshape((-1,) + (1,) * new.ndim)
        shifted = jnp.concatenate([new[None], old[:-1]])
        return jnp.where(on_left, shifted, jnp.where(slots == table.used, new, old))

    edges = jnp.where(table.used == 0, panel.span[0], table.edges)
    edges = jnp.where(
        on_left,
        jnp.concatenate([panel.span[:1], edges[:-1]]),
        jnp.where(jnp.arange(PANELS + 1) > table.used, panel.span[1], edges),
    )
    weights = (
        chebyshev.weights(NODES) * table.stretch(panel.u) * (panel.span[1] - panel.span[0]) / 2
    )
    high = jnp.max(panel.log_values)
    at_top = panel.noise[jnp.argmax(panel.log_values)]
    log_mass = high + jnp.log(jnp.sum(weights * jnp.exp(panel.log_values - high)))
    return table._replace(
        edges=edges,
        used=table.used + 1,
        log_values=insert(table.log_values, panel.log_values),
        modes=insert(table.modes, panel.peaks.z),
        top=jnp.maximum(table.top, high),
        noise=jnp.where(table.used == 0, jnp.minimum(panel.noise.mean(), 20 * at_top), table.noise),
        rough_log_mass=jnp.logaddexp(table.rough_log_mass, log_mass),
    )
