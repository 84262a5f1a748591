"""The queries that integrate a function against a density."""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core import adaptive
from laplax._core.chebyshev import outward
from laplax._core.distribution import Distribution, at_each
from laplax._core.precision import by_precision
from laplax._core.program import Program
from laplax._core.queries import Query
from laplax._core.table import End, log_underflow
from laplax._core.user_function import flatten
from laplax._pytree import pytree, static


class _Average(Query):
    """An integral of a function with k components against the density."""

    extrapolates = False

    @abc.abstractmethod
    def components(self, distribution: Distribution, x: Array) -> Array:
        """Of shape (points, k)."""

    def reach(self, distribution: Distribution) -> Array:
        """The range of the integral, in u."""
        return outward() * jnp.inf

    def integrand(self, distribution: Distribution, u: Array) -> Array:
        density = jnp.exp(distribution.log_density(u)) * distribution.table.stretch(u)
        # Where the density has underflowed, the function may well overflow.
        x = distribution.natural(jnp.where(density > 0, u, 0))
        return self.components(distribution, x) * density[:, None]

    def on_grid(self, distribution: Distribution) -> tuple[Array, Array]:
        """Nodes in u and their masses, with each tail lumped on its end."""
        u = jnp.concatenate([distribution.grid.ravel(), distribution.table.span])
        tails = jnp.exp(distribution.log_tails)
        return u, jnp.concatenate([distribution.grid_masses.ravel(), tails])

    def short(self, distribution: Distribution) -> Array:
        u, masses = self.on_grid(distribution)
        reach, span = self.reach(distribution), distribution.table.span
        counted = (u >= reach[0]) & (u <= reach[1]) & (masses > 0)
        values = jnp.abs(self.components(distribution, distribution.natural(u)))
        size = jnp.sum(values * masses[:, None], 0, where=counted[:, None])
        step = jnp.minimum(0.02, (span[1] - span[0]) / 8)
        probes = self.integrand(distribution, jnp.concatenate([span, span - outward() * step]))
        last, before = jnp.abs(probes).reshape(2, 2, -1)
        beyond = jnp.where(last > 0, last * step / jnp.maximum(jnp.log(before / last), 0), 0)
        at_limit = distribution.table.ends.state == End.LIMIT
        share = jnp.where(at_limit, by_precision(1e-3, 2e-2), by_precision(1e-8, 1e-5))
        share += distribution.table.noise
        # A function that is zero so far may start further out.
        unseen = jnp.any(size == 0) & (distribution.log_tails > log_underflow()) & ~at_limit
        return (jnp.any(beyond > share[:, None] * size, 1) | unseen) & (
            outward() * (reach - span) > 0
        )


@pytree
class Moment(_Average):
    """The mean if `power` is 1, and the standard deviation if it is 2."""

    power: int = static()

    def components(self, distribution: Distribution, x: Array) -> Array:
        return ((x - distribution.centre) ** self.power)[:, None]

    def answer(self, distribution: Distribution) -> Array:
        u, masses = self.on_grid(distribution)
        centre = distribution.centre
        offsets = distribution.natural(u) - centre
        shift = jnp.sum(masses * offsets)
        if self.power == 1:
            return centre + shift
        return jnp.sqrt(jnp.sum(masses * (offsets - shift) * (offsets - shift)))


@pytree
class Expectation(_Average):
    """Adaptive, since the user's function may have kinks and jumps of its own."""

    function: Program
    bounds: Array

    def components(self, distribution: Distribution, x: Array) -> Array:
        return at_each(lambda x: flatten(self.function(x)), x)

    def reach(self, distribution: Distribution) -> Array:
        past = jnp.where(self.bounds >= distribution.support.bounds[1], jnp.inf, -jnp.inf)
        inside = distribution.support.inside(self.bounds)
        return jnp.where(inside, distribution.coordinate(self.bounds), past)

    def answer(self, distribution: Distribution) -> Array:
        span, reach = distribution.table.span, self.reach(distribution)
        lower, upper = jnp.clip(reach, *span)
        fixed, fixed_distribution, ends = jax.lax.stop_gradient(
            (self, distribution, (lower, upper))
        )
        tolerance = by_precision(1e-9, 1e-5)
        panels = adaptive.refine(
            lambda u: fixed.integrand(fixed_distribution, u),
            jnp.clip(distribution.table.edges, *ends),
            200,
            tolerance,
        )
        # The nodes move with the bounds, which makes the result differentiable in them.
        u, weights = (part.ravel() for part in panels.nodes())
        filled = ends[1] > ends[0]
        ratio = jnp.where(filled, upper - lower, 1) / jnp.where(filled, ends[1] - ends[0], 1)
        values = self.integrand(distribution, lower + (u - ends[0]) * ratio)
        total = jnp.sum(jnp.where(weights[:, None] > 0, values, 0) * weights[:, None], 0) * ratio
        has_tail = (outward() * reach == jnp.inf) & (distribution.log_tails > log_underflow())
        at_ends = self.components(
            distribution, distribution.natural(jnp.where(has_tail, span, u[0]))
        )
        tails = jnp.where(has_tail[:, None], at_ends, 0) * jnp.exp(distribution.log_tails)[:, None]
        resolved = panels.relative_error() < by_precision(1e-5, 1e-3)
        return (total + tails.sum(0)) * jnp.where(resolved, 1, jnp.nan)
