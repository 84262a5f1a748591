"""One term of a sum: a user's function, a tabulated density, or any one of several."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.chebyshev import outward
from laplax._core.distribution import Distribution
from laplax._core.integrand import Model
from laplax._core.precision import by_precision, epsilon
from laplax._core.program import Program
from laplax._core.table import NODES
from laplax._pytree import pytree
from laplax._status import Status
from laplax._supports import Interval

_ZOOM_POINTS = 129


@pytree
class Tabulated:
    distribution: Distribution
    log_mass: Array

    def __call__(self, y: Array) -> Array:
        distribution, table = self.distribution, self.distribution.table
        u, support = distribution.coordinate(y), distribution.support
        if support.lower is None and support.upper is None:
            # A table that stops short of underflow on the real line has a power tail.
            inner = jnp.where(u < table.span[0], table.span[0], jnp.minimum(u, table.span[1]))
            powers = outward() * (1 + table.ends.decay * table.stretch(table.span))
            power = jnp.where(u < inner, powers[0], jnp.where(u > inner, powers[1], 0))
            log_density = distribution.log_density(inner) - power * (u - inner)
        else:
            log_density = distribution.natural_log_density(u)
        return jnp.where(support.inside(y), log_density + self.log_mass, -jnp.inf)


@pytree
class OneOf:
    """Chosen at run time, so that a loop over different summands compiles once."""

    choices: tuple[Any, ...]
    index: Array

    def __call__(self, y: Array) -> Array:
        return jax.lax.switch(self.index, [choice.__call__ for choice in self.choices], y)


@pytree
class Summand:
    logp: Any  # a `Program`, `Tabulated` or `OneOf`
    support: Interval
    mode: Array
    sd: Array
    corners: Array  # where it is known not to be smooth, bounds included; NaN pads

    @property
    def _pieces(self) -> tuple[Any, ...]:
        return self.logp.choices if isinstance(self.logp, OneOf) else (self.logp,)

    @property
    def programs(self) -> tuple[Program, ...]:
        return tuple(piece for piece in self._pieces if isinstance(piece, Program))

    @property
    def footprint(self) -> int:
        return max(p.code.footprint if isinstance(p, Program) else NODES for p in self._pieces)

    @property
    def noise(self) -> float:
        """A table's panels meet only to within its tolerance."""
        return 0.0 if len(self.programs) == len(self._pieces) else by_precision(3e-8, 1e-5)


def bounds_of(support: Interval) -> Array:
    return jnp.array([b for b in (support.lower, support.upper) if b is not None], float)


def tabulated(
    distribution: Distribution, log_mass: Any, support: Interval, corners: Array
) -> Summand:
    fixed = jax.lax.stop_gradient(distribution)
    grid = fixed.grid.ravel()
    heights = fixed.log_density(grid)
    mode, log_slope = fixed.support.forward(fixed.table.to_t(grid[jnp.argmax(heights)]))
    sd = jnp.exp(log_slope - jnp.max(heights)) / np.sqrt(2 * np.pi)
    return Summand(
        Tabulated(distribution, jnp.asarray(log_mass, float)), support, mode, sd, corners
    )


def stack_alike(items: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """Stacks of the pytrees that have the same shapes, and each item's stack and place in it."""
    groups: dict[Any, list[Any]] = collections.defaultdict(list)
    places = []
    for item in items:
        leaves, tree = jax.tree.flatten(item)
        key = tree, tuple((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        groups[key].append(item)
        places.append((list(groups).index(key), len(groups[key]) - 1))
    stacks = [jax.tree.map(lambda *leaves: jnp.stack(leaves), *group) for group in groups.values()]
    return stacks, np.array(places)


def member(stack: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], stack)


def locate(model: Model, x0: Array | None) -> tuple[Summand, Array]:
    """Find roughly where a summand has its mass, and a status.

    A grid zooms in on the highest point until it resolves the top half nat. Unlike Newton's
    method this needs no start, and a kink or a flat top does not trouble it.
    """
    (support,) = model.space.supports
    assert isinstance(support, Interval)
    fixed = jax.lax.stop_gradient(model)
    index = np.arange(_ZOOM_POINTS)

    def zoom(state: _Zoom) -> _Zoom:
        values = map_in_chunks(lambda z: fixed(z[None]), fixed.footprint, state.grid)
        values = jnp.where(jnp.isfinite(values), values, -jnp.inf)
        best, high = jnp.argmax(values), jnp.max(values)
        low = values < high - 0.5 - 4 * epsilon() * jnp.abs(high)
        left = jnp.max(jnp.where(low & (index < best), index, 0))
        right = jnp.min(jnp.where(low & (index > best), index, index[-1]))
        lower, centre, upper = state.grid[jnp.stack([left, best, right])]
        # The best point stays on the grid, in case the peak is narrower than its spacing.
        steps = np.linspace(-1, 1, _ZOOM_POINTS)
        grid = centre + steps * jnp.where(steps < 0, centre - lower, upper - centre)
        finished = ((right - left > 32) & (state.rounds > 0)) | (high == -jnp.inf)
        return _Zoom(grid, high, state.rounds + 1, finished)

    start = jax.lax.stop_gradient(0.0 if x0 is None else model.space.unconstrain(x0)[0])
    wide = np.sinh(np.linspace(-1, 1, _ZOOM_POINTS) * 20) / 100
    grid = jnp.clip(start + wide * (1 + jnp.abs(start)), *fixed.limits())
    end = jax.lax.while_loop(
        lambda state: ~state.finished & (state.rounds < 24),
        zoom,
        _Zoom(grid, jnp.zeros(()), jnp.int32(0), jnp.array(False)),
    )
    centre = end.grid[_ZOOM_POINTS // 2]
    # A summand that never falls may still have a proper convolution.
    runs_off = (end.grid[0] <= grid[0]) | (end.grid[-1] >= grid[-1])
    mode, log_slope = support.forward(jnp.where(runs_off, start, centre))
    sd = jnp.exp(log_slope) * jnp.where(runs_off, 1, (end.grid[-1] - end.grid[0]) / 2)
    status = jnp.where(end.height == -jnp.inf, Status.NON_FINITE_START, Status.OK)
    rough = jax.lax.stop_gradient((mode, sd, bounds_of(support)))
    return Summand(model.logp, support, *rough), status


class _Zoom(NamedTuple):
    grid: Array
    height: Array
    rounds: Array
    finished: Array
