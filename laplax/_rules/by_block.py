"""Quadrature over each of many independent blocks, with the same fixed nodes for all."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.hermite_e import hermegauss

from laplax._core.derivatives import with_derivatives
from laplax._core.integrand import Integrand, Peak, Statistic, expansion_at
from laplax._core.misfit import breaks_structure
from laplax._core.precision import by_precision, epsilon
from laplax._core.rule import Integral, Means
from laplax._core.vectors import scattered
from laplax._hessians.base import check_memory
from laplax._pytree import pytree, static
from laplax._rules.block_terms import Grid, Placed, beyond_edges, heights
from laplax._rules.gauss_hermite import GaussHermite, grid_error
from laplax._rules.laplace import Laplace, log_integral
from laplax._rules.probed import sampled_means
from laplax._rules.quadrature import Quadrature
from laplax._status import Status

_SPACING, _HALF_COUNT = 0.125, 77


class _ByBlock:
    needs_exact_mode = True
    width: int

    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes along one axis, and the log of their weights."""
        raise NotImplementedError

    def _judge(self, shares: Array) -> tuple[Array, Array]:
        """The error of one block's sum, from each node's share; and whether it diverges."""
        raise NotImplementedError

    def __repr__(self) -> str:
        text = super().__repr__().replace(type(self).__name__, type(self).__bases__[-1].__name__, 1)
        return f"{text} on each block"

    def lanes(self, size: int) -> int:
        return self._line()[0].size ** self.width

    def check(self, size: int) -> None:
        advice = "Use fewer nodes, or rule=Laplace()."
        check_memory(self, self.lanes(size) * -(-size // self.width), advice)

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        if integrand.is_gaussian and statistic is None:  # as in a linear mixed model
            return Laplace().estimate(integrand, peak, None)._replace(error=jnp.zeros(()))
        z, value, factor = expansion_at(integrand, peak)
        line, log_weights = self._line()
        placed, grid = Placed(integrand, z, factor), Grid(line, self.width)
        nodes = grid.nodes()
        log_weights = Grid(log_weights - math.log(2 * math.pi) / 2, self.width).nodes().sum(1)
        # A short block is padded with standard normals.
        padding = integrand.structure.spread(jnp.ones(z.size)) == 0
        log_weights = log_weights[:, None] - jnp.sum(padding * nodes[:, None] ** 2, -1) / 2

        fixed = jax.lax.stop_gradient(placed)
        found = heights(fixed, grid)
        matters = found + log_weights > jnp.max(found + log_weights, 0) + 2 * np.log(epsilon())

        def again(placed: Placed, found: Array, matters: Array) -> Array:
            return jnp.where(matters, heights(placed, grid, matters), found)

        log_terms = with_derivatives(found, again, placed, found, matters) + log_weights
        log_sums = jax.nn.logsumexp(log_terms, 0)
        log_value = log_integral(integrand, z, value, factor.log_det) + jnp.sum(log_sums)

        shares = jnp.exp(log_terms - log_sums)
        held = jax.lax.stop_gradient(shares)
        errors, diverges = jax.vmap(self._judge, 1)(held)
        walled, missed = _missed_by_paths(fixed, grid, found, held)
        rough = (walled > 1e-3) | (missed > 0.02 * math.sqrt(errors.size))
        faults = {
            Status.WRONG_STRUCTURE: _mixes_blocks(fixed),
            Status.NOT_SMOOTH: rough | ~jnp.isfinite(log_value),
            Status.DIVERGENT: jnp.any(diverges),
        }
        status = jnp.select([peak.status != Status.OK, *faults.values()], [peak.status, *faults])
        means = None if statistic is None else _means(statistic, placed, grid, shares, errors)
        return Integral(
            log_value, status.astype(jnp.int32), error=errors.sum() + walled + missed, means=means
        )


@pytree
class BlockGaussHermite(_ByBlock, GaussHermite):
    width: int = static(repr=False)

    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = hermegauss(self.n)
        return nodes, np.log(weights) + nodes**2 / 2

    def _judge(self, shares: Array) -> tuple[Array, Array]:
        if not self.assesses_itself:
            return jnp.array(jnp.nan), jnp.array(False)
        return grid_error(self.n, self.width, 0, 1.5, shares), jnp.array(False)


@pytree
class BlockQuadrature(_ByBlock, Quadrature):
    """The trapezoid rule after a sinh∘sinh map, which reaches a billion sd."""

    width: int = static(default=1, repr=False)

    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        t = _SPACING * np.arange(-_HALF_COUNT, _HALF_COUNT + 1)
        inner = 4 * np.sinh(t / 4)
        return np.sinh(inner), np.log(_SPACING * np.cosh(inner) * np.cosh(t / 4))

    def _judge(self, shares: Array) -> tuple[Array, Array]:
        # Halving the spacing nearly squares the error of the rule on every other node.
        waves = (-1.0) ** np.arange(shares.size) @ shares
        ends = shares[0] + shares[-1]
        return jnp.abs(waves) ** 1.5 + ends + by_precision(1e-9, 1e-6), ends > 1e-4


def _mixes_blocks(placed: Placed) -> Array:
    """Laplace's formula needs the structure only at the mode, but nodes need it all round."""
    integrand, z, factor = placed.integrand, placed.z, placed.factor
    z, direction = z + factor.colour(scattered(z.size, 1)), factor.colour(scattered(z.size, 2))
    mixed = breaks_structure(integrand, z)
    if integrand.block_terms(z) is None:
        return mixed
    weights = scattered(len(placed.per_block(z)), 3)
    _, pull_back = jax.vjp(integrand.block_terms, z)
    weighted, whole = (pull_back(w)[0] * direction for w in (weights, jnp.ones_like(weights)))
    gap = jnp.abs(weighted - placed.per_coordinate(weights) * whole)
    return mixed | jnp.any(gap > by_precision(1e-6, 1e-2) * (1 + jnp.abs(whole)))


def _missed_by_paths(placed: Placed, grid: Grid, found: Array, shares: Array) -> tuple[Any, Any]:
    """The share of a block beyond a wall of logp; and the error from jumps and kinks.

    The gradient shows neither, so the blocks' terms must add up to logp itself at every node.
    """
    integrand, z = placed.integrand, placed.z
    if integrand.block_terms(z) is not None:
        return 0.0, 0.0
    top = integrand(z)

    def gap(node: Array, heights: Array, has_mass: Array) -> Array:
        moves = placed.per_coordinate(1.0 * has_mass) > 0
        whole = integrand(z + jnp.where(moves, placed.offset(node), 0)) - top
        return jnp.abs(whole - jnp.sum(heights, where=has_mass)) - 16 * epsilon() * jnp.abs(top)

    gaps = placed.map(gap, grid.nodes(), found, shares > 1e-6)
    walled = jnp.sum(jnp.max(shares, 1), where=~jnp.isfinite(gaps))
    return walled, jnp.sum(jnp.mean(shares, 1) * gaps, where=jnp.isfinite(gaps) & (gaps > 0))


def _means(statistic: Statistic, placed: Placed, grid: Grid, shares: Array, errors: Array) -> Means:
    """Exact where g is a smooth sum over the blocks. Otherwise from draws about the exact mean."""
    z, masses = placed.z, beyond_edges(grid, shares)

    def along_paths(function: Any, masses: Array) -> Array:
        def add(total: Array, edge: tuple[Array, ...]) -> tuple[Array, None]:
            weights = placed.per_coordinate(edge[2])

            def slope(point: Array, direction: Array) -> Array:
                return jax.jvp(function, (point,), (weights * direction,))[1]

            return total + placed.along_edge(slope, edge[0], edge[1], weights > 1e-18), None

        return jax.lax.scan(jax.checkpoint(add), function(z), (*grid.edges(), masses))[0]

    centre, exact = jnp.split(along_paths(lambda z: jnp.append(z, statistic(z)), masses), [z.size])
    fixed, g = jax.lax.stop_gradient((placed, statistic))
    skew = 2 * jnp.sqrt(jnp.mean(fixed.factor.whiten(jax.lax.stop_gradient(centre - z)) ** 2))
    sampled = sampled_means(statistic, centre, placed.factor, 0 * skew, skew)
    # A jump is invisible to the paths, and shows as a disagreement with the draws.
    agrees = jnp.abs(exact - sampled.value) <= 8 * sampled.error + 1e3 * epsilon() * jnp.abs(exact)
    usable = _is_additive(g, fixed, sampled.sd) & agrees
    error = jnp.where(usable, 4 * jnp.max(errors) * sampled.sd, sampled.error)
    return Means(jnp.where(usable, exact, sampled.value), error, sampled.sd)


def _is_additive(g: Statistic, placed: Placed, sd: Array) -> Array:
    """For each output. Any two blocks differ in some bit of their index, and so move apart once."""
    z, blocks = placed.z, len(placed.per_block(placed.z))
    offset = 2 * placed.factor.colour(scattered(z.size, 4))

    def interaction(bit: Array) -> Array:
        some = offset * placed.per_coordinate(1.0 * (jnp.arange(blocks) >> bit & 1))
        return jnp.abs(g(z + offset) + g(z) - g(z + some) - g(z + offset - some))

    worst = jnp.max(jax.lax.map(interaction, jnp.arange(blocks.bit_length())), 0)
    slope = functools.partial(jax.jvp, g.__call__, (z + offset,), (offset,))
    return (worst <= by_precision(1e-7, 1e-2) * sd) & ((slope()[1] != 0) | (sd == 0))
