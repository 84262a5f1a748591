"""The questions that a `Density` answers.

Each knows how to answer from a distribution, and at which ends the table is too short for that.
"""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.chebyshev import outward
from laplax._core.derivatives import with_derivatives
from laplax._core.distribution import Distribution, at_each
from laplax._core.precision import by_precision, epsilon
from laplax._core.roots import find_root, follow_root
from laplax._core.table import log_underflow
from laplax._pytree import pytree, static


class Query(abc.ABC):
    # Whether the extrapolation beyond the limits of floating point serves this query.
    extrapolates = True

    @abc.abstractmethod
    def answer(self, distribution: Distribution) -> Any: ...

    def short(self, distribution: Distribution) -> Array:
        """For each entry of the answer, on a last axis: whether each end falls short."""
        return jnp.zeros(2, bool)

    def extremes(self, distribution: Distribution) -> "Query":
        """A cheaper query that falls short at the same ends."""
        return self


def _tail_matters(distribution: Distribution, log_mass: Array) -> Array:
    """Whether the extrapolated tails are too large a share of a mass."""
    log_tails = distribution.log_tails
    share = jnp.log(by_precision(1e-6, 1e-3) + 10 * distribution.table.noise)
    return (log_tails > log_mass + share) & (log_tails > log_underflow())


def _outermost(distribution: Distribution, x: Array) -> Array:
    inside, centre = distribution.support.inside(x), distribution.centre
    x = jnp.append(jnp.where(inside, x, centre), centre)
    return jnp.stack([jnp.min(x), jnp.max(x)])


@pytree
class DensityAt(Query):
    x: Array
    log: bool = static()

    def answer(self, distribution: Distribution) -> Array:
        log_density = distribution.natural_log_density(distribution.coordinate(self.x))
        log_density = jnp.where(distribution.support.inside(self.x), log_density, -jnp.inf)
        log_density = jnp.where(jnp.isnan(self.x), jnp.nan, log_density)
        return log_density if self.log else jnp.exp(log_density)

    def short(self, distribution: Distribution) -> Array:
        u, span = distribution.coordinate(self.x)[..., None], distribution.table.span
        visible = distribution.natural_log_density(span) > log_underflow()
        return (outward() * (u - span) > 0) & (visible | self.log)

    def extremes(self, distribution: Distribution) -> Query:
        return DensityAt(_outermost(distribution, self.x), self.log)


@pytree
class TailMass(Query):
    x: Array
    upper: bool = static()

    def answer(self, distribution: Distribution) -> Array:
        upper = jnp.array(self.upper)
        mass = at_each(lambda u: distribution.tail(u, upper), distribution.coordinate(self.x))
        past = self.x >= distribution.support.bounds[1]
        mass = jnp.where(distribution.support.inside(self.x), mass, past != self.upper)
        return jnp.where(jnp.isnan(self.x), jnp.nan, jnp.minimum(mass, 1))

    def short(self, distribution: Distribution) -> Array:
        matters = _tail_matters(distribution, jnp.log(self.answer(distribution))[..., None])
        this_side = np.array([not self.upper, self.upper])
        return matters & this_side & distribution.support.inside(self.x)[..., None]

    def extremes(self, distribution: Distribution) -> Query:
        return TailMass(_outermost(distribution, self.x)[int(self.upper)], self.upper)


@pytree
class MassBetween(Query):
    lower: Array
    upper: Array

    def answer(self, distribution: Distribution) -> Array:
        bounds = jnp.stack([self.lower, self.upper])
        below, above = (TailMass(bounds, upper).answer(distribution) for upper in (False, True))
        # From the nearer tail, where nothing cancels.
        return jnp.maximum(jnp.where(below[0] < 0.5, below[1] - below[0], above[0] - above[1]), 0)

    def short(self, distribution: Distribution) -> Array:
        support = distribution.support
        possible = (jnp.maximum(self.lower, support.bounds[0]) < self.upper) & (
            self.lower < support.bounds[1]
        )
        beyond = (
            outward()
            * (jnp.stack([self.lower, self.upper]) - distribution.table.end_points(support))
            > 0
        )
        return _tail_matters(distribution, jnp.log(self.answer(distribution))) & beyond & possible


@pytree
class Quantile(Query):
    """The point with `mass` above it where `upper`, and below it elsewhere."""

    mass: Array
    upper: Any

    def _nearer_tail(self) -> tuple[Array, Array]:
        flip = self.mass > 0.5
        return jnp.where(flip, 1 - self.mass, self.mass), flip != self.upper

    def answer(self, distribution: Distribution) -> Array:
        mass, upper = self._nearer_tail()
        u = at_each(distribution.quantile, jnp.where(mass > 0, mass, 0.5), upper)
        bound = distribution.bounds[upper.astype(int)]
        return jnp.where(mass > 0, distribution.natural(u), jnp.where(mass == 0, bound, jnp.nan))

    def short(self, distribution: Distribution) -> Array:
        mass, upper = self._nearer_tail()
        matters = _tail_matters(distribution, jnp.log(mass)[..., None]) & (mass > 0)[..., None]
        return matters & jnp.stack([~upper, upper], -1)


@pytree
class Draws(Query):
    key: Array
    count: int = static()

    def answer(self, distribution: Distribution) -> Array:
        # Each half from its own tail, where floating point is fine-grained.
        side_key, mass_key = jax.random.split(self.key)
        upper = jax.random.bernoulli(side_key, shape=(self.count,))
        mass = jax.random.uniform(mass_key, (self.count,), minval=epsilon() / 4, maxval=0.5)
        return Quantile(mass, upper).answer(distribution)


@pytree
class Mode(Query):
    def answer(self, distribution: Distribution) -> Array:
        def downhill(distribution: Distribution, u: Array) -> Array:
            return -jax.jvp(distribution.natural_log_density, (u,), (jnp.ones_like(u),))[1]

        span = distribution.table.span
        grid = jnp.concatenate([span[:1], distribution.grid.ravel(), span[1:]])
        heights = distribution.natural_log_density(grid)
        best = jnp.clip(jnp.argmax(heights), 1, grid.size - 2)
        u = find_root(downhill, distribution, grid[best - 1], grid[best + 1])
        # A density that rises all the way to an end has its mode on the bound.
        at_end = heights[:: grid.size - 1] > jnp.max(heights) - by_precision(1e-6, 1e-3)
        return jnp.select(list(at_end), list(distribution.bounds), distribution.natural(u))


@pytree
class ShortestInterval(Query):
    confidence: Array

    def answer(self, distribution: Distribution) -> Array:
        proper = (self.confidence > 0) & (self.confidence < 1)
        outside = 1 - jnp.where(proper, self.confidence, 0.5)
        ends = at_each(lambda outside: _shortest(distribution, outside), outside)
        whole = jnp.where(self.confidence[..., None] == 1, distribution.bounds, jnp.nan)
        return jnp.where(proper[..., None], ends, whole)

    def short(self, distribution: Distribution) -> Array:
        log_mass = jnp.log((1 - self.confidence) / 8)[..., None, None]
        return _tail_matters(distribution, log_mass) & (self.confidence < 1)[..., None, None]


def _shortest(distribution: Distribution, outside: Array) -> Array:
    """Share `outside` between the tails, by a logit, so that the ends have equal density."""
    inputs = (distribution, outside)
    fixed, grid = jax.lax.stop_gradient(inputs), jnp.linspace(-1, 1, 33)

    def zoom(round: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        logits, *_, on_bound = state
        u = jax.vmap(lambda logit: _ends(fixed, logit))(logits)
        widths = jnp.diff(fixed[0].natural(u))[:, 0]
        imbalances = jnp.abs(jnp.diff(fixed[0].natural_log_density(u))[:, 0])
        # The widths pick the right minimum, but are too flat to pin it down.
        best = jnp.argmin(jnp.where(round == 0, widths, imbalances))
        lower, upper = logits[jnp.clip(best + np.array([-1, 1]), 0, grid.size - 1)]
        # If the density is highest at a bound, the interval starts there.
        as_short = widths[:: grid.size - 1] <= jnp.min(widths) * (1 + by_precision(1e-9, 1e-5))
        as_short &= jnp.array([True, ~as_short[0]])
        on_bound = jnp.where(round == 0, as_short, on_bound)
        closer = (lower + upper + (upper - lower) * grid) / 2
        closer = jnp.where(on_bound.any(), widest * (2.0 * on_bound[1] - 1), closer)
        return closer, logits[best], u[best], on_bound

    def recompute(inputs: tuple[Distribution, Array], logit: Array, on_bound: Array) -> Array:
        def imbalance(inputs: tuple[Distribution, Array], logit: Array) -> Array:
            left, right = inputs[0].natural_log_density(_ends(inputs, logit))
            return left - right

        return _ends(
            inputs, jnp.where(on_bound.any(), logit, follow_root(imbalance, inputs, logit))
        )

    widest = by_precision(33, 16)
    first: Any = (
        widest / 2 * jnp.sinh(3.5 * grid) / np.sinh(3.5),
        0.0,
        jnp.zeros(2),
        jnp.zeros(2, bool),
    )
    _, logit, u, on_bound = jax.lax.fori_loop(0, 8, zoom, first)
    u = with_derivatives(u, recompute, inputs, logit, on_bound)
    return jnp.where(on_bound, distribution.bounds, distribution.natural(u))


def _ends(inputs: tuple[Distribution, Array], logit: Array) -> Array:
    distribution, outside = inputs
    masses = outside * jax.nn.sigmoid(-outward() * logit)
    return jax.vmap(distribution.quantile)(masses, jnp.array([False, True]))
