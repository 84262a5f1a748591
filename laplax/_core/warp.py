"""The map from the design's coordinates s to t, fitted to the posterior by a few probes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_FURTHEST, _MOST_PROBES = 60.0, 8  # in sd
_STATION = 2.0  # the s at which one axis is held while the others are measured


class Warp(NamedTuple):
    """Each axis is stretched to follow the skew and the tails along it. Then it is moved and
    scaled according to the axes before it, which follows a funnel or a curved ridge."""

    centre: Array
    axes: Array  # one in each row, a standard deviation long
    reach: Array
    extents: Array  # (2, size): how many of those lie behind and ahead, at s = ±reach
    couplings: Array  # (move or log scale, odd or even, cause, effect)

    def stretch(self, s: Array) -> Array:
        behind, ahead = self.extents
        middle, lean = jnp.sqrt(behind * ahead), jnp.log(ahead / behind) / 2
        # At least as fast a growth as the lean keeps the map rising everywhere.
        growth = jnp.maximum(1.5 * jnp.arccosh(jnp.maximum(middle / self.reach, 1.0001)), abs(lean))
        s = s / self.reach
        return middle * jnp.exp(lean * s) * jnp.sinh(growth * s) / jnp.sinh(growth)

    def _effects(self, x: Array) -> tuple[Array, Array]:
        moves, logs = jnp.einsum("f...k,efkj->e...j", _features(x), self.couplings)
        return moves, 4 * jnp.tanh(logs / 4)

    def offsets(self, s: Array) -> Array:
        """Along the axes."""
        x = self.stretch(s)
        moves, log_scales = self._effects(x)
        return moves + jnp.exp(log_scales) * x

    def __call__(self, s: Array) -> Array:
        return self.centre + self.offsets(s) @ self.axes

    def log_slopes(self, s: Array) -> Array:
        x, slopes = jax.jvp(self.stretch, (s,), (jnp.ones_like(s),))
        return jnp.sum(jnp.log(slopes) + self._effects(x)[1], -1)


def _features(x: Array) -> Array:
    return jnp.stack([x, jnp.sqrt(1 + x**2) - 1])


def fit_warp(
    falls: Callable[[Array], Array], centre: Array, axes: Array, reach: float
) -> tuple[Warp, Array]:
    """And whether the density dies away. `falls` are of its log, at rows of offsets on the axes."""
    size, depth = centre.size, reach**2 / 2
    extents, is_proper = _extents(falls, size, reach)
    warp = Warp(centre, axes, jnp.asarray(reach), extents, jnp.zeros((2, 2, size, size)))
    if size == 1:
        return warp, is_proper
    stations = warp.stretch(jnp.array([[-_STATION], [_STATION]]))
    warp = warp._replace(couplings=_couplings(falls, stations))
    # Where the other axes widen, there is more mass than the height along this one shows.
    ends = (extents * np.array([[-1], [1]]))[:, None] * np.eye(size)
    volumes = jnp.sum(warp._effects(ends)[1], -1)
    return warp._replace(extents=extents * jnp.clip(1 + volumes / depth, 0.8, 1.6)), is_proper


def _extents(falls: Callable[[Array], Array], size: int, reach: float) -> tuple[Array, Array]:
    """Where on each axis the density has fallen as a normal has at `reach`; and if it does."""
    rays, depth = np.vstack([-np.eye(size), np.eye(size)]), reach**2 / 2

    def probe(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, radii, _ = state
        found = jnp.maximum(falls(radii[:, None] * rays), 0.6)
        # The fall is taken as a power of the radius: 2 for a normal tail, 1 for an exponential one.
        powers = jnp.clip(jnp.log(2 * found) / jnp.log(radii), 0.7, 6)
        ratios = jnp.clip((depth / found) ** (1 / powers), 0.6, 3)
        return count + 1, jnp.clip(radii * ratios, 1.1, _FURTHEST), found

    def is_off(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < _MOST_PROBES) & jnp.any(jnp.abs(jnp.log(state[2] / depth)) > 0.5)

    first = jnp.int32(0), jnp.full(2 * size, reach), jnp.zeros(2 * size)
    _, radii, found = jax.lax.while_loop(is_off, probe, first)
    return radii.reshape(2, size), jnp.all((radii < _FURTHEST) | (found > 0.75 * depth))


def _couplings(falls: Callable[[Array], Array], stations: Array) -> Array:
    """From a parabola along each axis: at the mode, and with each other axis at its stations."""
    size = stations.shape[1]
    identity = np.eye(size)
    bases = jnp.vstack([np.zeros(size), *(row * identity for row in stations)])
    steps = np.vstack([np.zeros(size), identity, -identity])
    found = falls((bases[:, None] + steps).reshape(-1, size)).reshape(len(bases), -1)
    middle, after, before = jnp.split(found, [1, 1 + size], 1)
    curvatures = jnp.maximum(after + before - 2 * middle, 0.01)
    parabolas = jnp.stack(
        [jnp.clip((before - after) / (2 * curvatures), -4, 4), -jnp.log(curvatures) / 2]
    )
    effects = jnp.nan_to_num(parabolas[:, 1:] - parabolas[:, :1], posinf=0, neginf=0)
    behind, ahead = (effects.reshape(2, 2, size, size) * (1 - identity)).swapaxes(0, 1)

    (x0, x1), (q0, q1) = _features(stations)[..., None]
    odd, even = (behind * q1 - ahead * q0), (ahead * x0 - behind * x1)
    couplings = jnp.stack([odd, even], 1) / (x0 * q1 - x1 * q0)
    # A scale widens the others on one side and narrows them on the other. It must come first.
    rank = jnp.argsort(jnp.argsort(-jnp.sum((ahead[1] - behind[1]) ** 2, 1)))
    return couplings * (rank[:, None] < rank)
