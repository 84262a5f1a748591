"""A curve tabulated on Chebyshev panels.

The log density of t, the unconstrained coordinate, is interpolated in
u = asinh((t - centre) / scale), so that a few panels span both a normal bulk and a power tail.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import when_needed
from laplax._core import chebyshev
from laplax._core.curve import Curve
from laplax._core.derivatives import with_derivatives
from laplax._core.precision import by_precision
from laplax._status import Status
from laplax._supports import Interval

PANELS, NODES = 64, 16


class End(enum.IntEnum):
    """The state of an end. One that a failure has blocked holds that `Status` instead."""

    OPEN = 0
    WALL = -1  # the density is zero beyond
    LIMIT = -2  # floating point cannot go further


class Ends(NamedTuple):
    """The left and the right end. Each field has a leading axis of two."""

    state: Array
    width: Array  # of the next panel to try
    cautious: Array  # the last try was rejected
    z: Array  # the mode at the end, or where the search that blocked it stopped
    drift: Array
    decay: Array  # the density at the end, divided by the mass beyond; negative while it rises
    furthest: Array  # the outermost point seen to hold mass, as a distance in u
    hurdle: Array  # likewise the nearest node that failed: a panel must end there and try again

    @property
    def blocked(self) -> Array:
        return self.state > 0

    @property
    def cause(self) -> Array:
        """Why the table goes no further, for a tail that has not died away."""
        return jnp.where(self.blocked, self.state, Status.DIVERGENT).astype(jnp.int32)


class Table(NamedTuple):
    """Carries no derivatives. Panels are in order, and those after `used` have no width."""

    centre: Array
    scale: Array
    edges: Array  # (PANELS + 1,), in u
    used: Array
    log_values: Array  # (PANELS, NODES)
    modes: Array  # (PANELS, NODES, size)
    top: Array
    rough_log_mass: Array
    ends: Ends
    attempts: Array
    noise: Array  # of the values near the centre, which no finer work can improve on

    # XLA's own hyperbolic functions take several kernels each, for a relative precision near
    # zero that is of no use here.
    def to_t(self, u: Array) -> Array:
        return self.centre + self.scale * (jnp.exp(u) - jnp.exp(-u)) / 2

    def stretch(self, u: Array) -> Array:
        """dt/du."""
        return self.scale * (jnp.exp(u) + jnp.exp(-u)) / 2

    def to_u(self, t: Array) -> Array:
        sign = jnp.where(t < self.centre, -1.0, 1.0)
        size = jnp.minimum(sign * (t - self.centre) / self.scale, by_precision(1e150, 1e18))
        return sign * jnp.log(size + jnp.sqrt(1 + size * size))

    @property
    def span(self) -> Array:
        return self.edges[::PANELS]

    def end_points(self, support: Interval) -> Array:
        """Where the table ends, on the natural scale."""
        return support.forward(self.to_t(self.span))[0]

    def at_ends(self, values: Array) -> Array:
        """The first and the last of some values at the nodes."""
        return jnp.stack([values[0, 0], values[jnp.maximum(self.used - 1, 0), -1]])

    @property
    def log_tails(self) -> Array:
        """Log of the share of the mass beyond each end."""
        log_decay = jnp.log(jnp.maximum(self.ends.decay, 0))
        return self.at_ends(self.log_values) - log_decay - self.rough_log_mass

    def without_modes(self) -> "Table":
        """The same values, in a shape that does not depend on the model."""
        nothing: Any = None
        return self._replace(modes=nothing, ends=self.ends._replace(z=nothing, drift=nothing))

    def nodes(self) -> Array:
        """In t, of shape (PANELS, NODES)."""
        return self.to_t(chebyshev.place(self.edges[:-1], self.edges[1:], chebyshev.nodes(NODES)))

    def locate(self, u: Array) -> tuple[Array, Array]:
        """The nearest panel, and the position in it from -1 to 1."""
        panel = jnp.searchsorted(self.edges[1:], u, method="compare_all")
        panel = jnp.minimum(panel, self.used - 1)
        lower, upper = self.edges[panel], self.edges[panel + 1]
        return panel, (2 * u - lower - upper) / (upper - lower)

    def predict(self, t: Array) -> tuple[Array, Array]:
        """The modes at a batch of points, and whether each is interpolated or only continued."""
        u = self.to_u(t)
        panel, x = self.locate(u)
        coefficients = chebyshev.apply(chebyshev.to_coefficients(NODES), self.modes, axis=1)
        inside = chebyshev.evaluate(coefficients, x[:, None], panel)
        edge, z, drift = (
            jnp.where(u[:, None] < self.edges[0], pair[0], pair[1])
            for pair in (self.to_t(self.span), self.ends.z, self.ends.drift)
        )
        outside = z + (t[:, None] - edge) * drift
        covered = jnp.abs(x) <= 1
        return jnp.where(covered[:, None], inside, outside), covered


def differentiable_values(curve: Curve, table: Table) -> Array:
    """The table's log values, with their derivatives in the curve's data."""

    def recompute(curve: Curve, table: Table) -> Array:
        last = jnp.maximum(table.used - 1, 0)  # even an empty table has derivatives: NaN

        def of_panel(index: Array) -> Array:
            used = jnp.minimum(index, last)
            t, modes = table.nodes()[used], table.modes[used]

            def work() -> Array:
                points, log_slopes = curve.slices.support.forward(t)
                return curve.integrate_again(points, modes) + log_slopes

            return when_needed(index <= last, work, table.log_values[index])

        return jax.lax.map(jax.checkpoint(of_panel, prevent_cse=False), jnp.arange(PANELS))

    return with_derivatives(table.log_values, recompute, curve, table, keep=True)


def log_underflow() -> float:
    return by_precision(-750, -105)
