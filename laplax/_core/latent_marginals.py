"""Marginals of the latents in the nested scheme: a skewed normal at each point of the design.

Its variance is that of the Gaussian at the mode. The log density's third derivatives give the
first correction to its mean, and its skewness (the simplified Laplace approximation of INLA).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.delta import mean_shift, natural_variances
from laplax._core.grid import Grid
from laplax._core.integrand import Model, expand
from laplax._core.mixture import SMOOTHING, Mixture, along_lines, skewed
from laplax._core.space import Space
from laplax._core.user_function import flatten
from laplax._core.vectors import scattered
from laplax._hessians.base import Factor

_STEP, _REACH = 0.25, 8  # in sd
_PACK = 64


class _Conditional(NamedTuple):
    """The latents given θ."""

    model: Model
    mode: Array
    mean: Array
    factor: Factor
    drifts: Array  # of the mode, with each coordinate of the design

    @classmethod
    def at(cls, grid: Grid, s: Array, mode: Array) -> "_Conditional":
        def slope(s: Array) -> Array:
            return jax.grad(grid.posterior.model(grid.warp(s)).__call__)(z)

        model = grid.posterior.model(grid.warp(s))
        z, _, factor = expand(model, mode)
        drifts = jax.vmap(factor.solve, 1)(jax.jacfwd(slope)(s))
        return cls(model, z, z + mean_shift(model, z, factor)[0], factor, drifts)

    def third(self, a: Array, b: Array) -> Array:
        """The third derivative along two directions."""

        def along_a(z: Array) -> Array:
            return jax.jvp(jax.grad(self.model.__call__), (z,), (a,))[1]

        return jax.jvp(along_a, (self.mode,), (b,))[1]

    def draws(self, seeds: Array) -> Array:
        signs = jax.vmap(lambda seed: jnp.sign(scattered(self.mode.size, seed)))(seeds)
        return jax.vmap(self.factor.colour)(signs)

    def moments(self, space: Space, seeds: Array) -> tuple[Array, ...]:
        """The mean, variance, third cumulant and drifts of every entry of `space`.

        An exact cumulant would take a solve for each entry. But for independent draws a and b, the
        mean of a b H⁻¹f'''(a, b) is every entry's at once.
        """
        variances = flatten(natural_variances(space, self.mode, self.factor))
        _, response = jax.linearize(lambda z: flatten(space.constrain(z)[0]), self.mode)

        def cumulant(a: Array, b: Array) -> Array:
            return response(a) * response(b) * response(self.factor.solve(self.third(a, b)))

        draws = self.draws(seeds)
        cumulants = jnp.mean(jax.vmap(cumulant)(draws, jnp.roll(draws, 1, 0)), 0)
        means = flatten(space.constrain(self.mean)[0])
        return means, variances, cumulants, jax.vmap(response)(self.drifts)


def _seeds(grid: Grid, count: int) -> Array:
    """Each point has its own, so that their noise averages out over the design."""
    return jnp.arange(len(grid.design.nodes) * count).reshape(-1, count)


def _blended(grid: Grid, means: Array, variances: Array, drifts: Array) -> tuple[Array, Array]:
    """A move for each mean and an addition to each variance, which merge the points' normals.

    Where a latent follows θ more tightly than the points are spaced, the mixture would be a comb.
    Each tooth is widened, and drawn in so that the whole keeps its mean and variance.
    """
    shares = jax.nn.softmax(grid.log_masses)[:, None]
    widths = jnp.maximum((0.7 * grid.design.spacing * drifts) ** 2 - variances[:, None], 0)
    within = widths / jnp.where(widths > 0, drifts**2, 1)
    offsets = (grid.points - jnp.sum(shares * grid.points, 0))[..., None]
    added, moved = widths.sum(1), means + jnp.sum((jnp.sqrt(1 - within) - 1) * offsets * drifts, 1)
    old, new = (m - jnp.sum(shares * m, 0) for m in (means, moved))
    wanted, got = (jnp.sum(shares * squares, 0) for squares in (old**2 - added, new**2))
    shrink = jnp.sqrt(jnp.clip(wanted / jnp.where(got > 0, got, 1), 0.25, 4))
    return shrink * new - old, added


def _moments(grid: Grid, space: Space) -> tuple[Array, ...]:
    def at(s: Array, mode: Array, seeds: Array) -> tuple[Array, ...]:
        return _Conditional.at(grid, s, mode).moments(space, seeds)

    return grid.map(at, _seeds(grid, 4 if grid.design.size > 1 else 8))


def _skews(grid: Grid, cumulants: Array, variances: Array) -> Array:
    """One point's skewness is mostly noise, so each takes the average."""
    shares = jax.nn.softmax(grid.log_masses)[:, None]
    return jnp.sum(shares * cumulants, 0) / jnp.sum(shares * variances**1.5, 0)


def latent_mixtures(grid: Grid, space: Space) -> Mixture:
    """For every entry of `space`, along the first axis."""
    means, variances, cumulants, drifts = _moments(grid.prepared(), space)
    moves, added = _blended(grid, means, variances, drifts)
    skews = _skews(grid, cumulants, variances + added)
    return Mixture(grid.log_masses, (means + moves).T, jnp.sqrt(variances + added).T, skews)


def latent_mixture(grid: Grid, g: Callable[[Array], Array]) -> tuple[Mixture, Array]:
    """Of g(z), along the line on which it moves; and the share of its variance that this misses."""
    grid, fine = grid.prepared(), np.arange(-_REACH, _REACH + _STEP, _STEP)

    def at(s: Array, mode: Array, seeds: Array) -> tuple[Array, ...]:
        given = _Conditional.at(grid, s, mode)
        slope = jax.grad(g)(given.mean)
        line = given.factor.solve(slope)
        sd = jnp.sqrt(slope @ line)
        line /= sd
        steps = skewed(fine, line @ given.third(line, line))
        values = jax.lax.map(lambda step: g(given.mean + step * line), steps, batch_size=13)
        across = given.draws(seeds)
        across -= (across @ slope / sd)[:, None] * line
        bends = (jax.vmap(g)(given.mean + across) + jax.vmap(g)(given.mean - across)) / 2
        values += jnp.mean(bends) - g(given.mean)
        return values, jnp.var(bends, ddof=1), sd**2, given.drifts @ slope

    values, missed, variances, drifts = grid.map(at, _seeds(grid, 8))
    columns = (part[..., None] for part in (values[:, fine.size // 2], variances, drifts))
    moves, added = _blended(grid, *columns)
    # The points are spread by less than one, to leave room for the width of each.
    heights = jax.nn.log_softmax(-(fine**2) / 2 / (1 - (SMOOTHING * _STEP) ** 2))
    log_masses, shares = grid.log_masses, jax.nn.softmax(grid.log_masses)
    mixture = along_lines(log_masses[:, None] + heights, values + moves, missed[:, None] + added)
    return mixture, (shares @ missed) / (shares @ variances)


def draw_latents(grid: Grid, index: Array, s: Array, centres: Array, key: Array) -> Array:
    """A z for each s, from its point of the design. Those are in order, and factorised in turn."""
    grid, space = grid.prepared(), grid.posterior.joint.space
    points, modes, count = grid.points, grid.modes, index.size
    _, variances, cumulants, drifts = _moments(grid, space.flat())
    skews, shares = _skews(grid, cumulants, variances), jax.nn.softmax(grid.log_masses)
    # The latents follow s along a tangent, which would bias their means where the path curves.
    bias = jnp.einsum("n,np,npd->d", shares, centres - points, drifts)
    offsets = jnp.pad(s - points[index], ((0, _PACK), (0, 0)))

    def next_pack(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, draws = state
        given = _Conditional.at(grid, points[index[done]], modes[index[done]])
        noise = jax.random.normal(jax.random.fold_in(key, done), (_PACK, space.size))
        sds = jnp.sqrt(given.factor.variances())
        pack = given.mean + sds * skewed(jax.vmap(given.factor.colour)(noise) / sds, skews)
        pack += jax.lax.dynamic_slice_in_dim(offsets, done, _PACK) @ given.drifts - bias
        # Draws past this point's own are overwritten by the next pack.
        draws = jax.lax.dynamic_update_slice_in_dim(draws, pack, done, 0)
        following = jnp.searchsorted(index, index[done], side="right").astype(done.dtype)
        return jnp.minimum(following, done + _PACK), draws

    first: Any = jnp.int32(0), jnp.zeros((count + _PACK, space.size))
    return jax.lax.while_loop(lambda state: state[0] < count, next_pack, first)[1][:count]
