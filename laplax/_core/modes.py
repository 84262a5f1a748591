"""The hunt for other modes: many starts, searched as one batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand, Peak
from laplax._core.newton import Newton
from laplax._status import Status

_MOST = 8
_OTHER_MASS = 0.005
_SAME = 0.2  # in sd


class Modes(NamedTuple):
    """The mode found from x0, then the heaviest others. Unused rows have no share."""

    z: Array
    shares: Array  # of the mass, by Laplace's formula at each
    higher: Array  # whether a search that found no mode ended above all of them
    plateau: Array  # whether one ended on level ground that is not far below

    @property
    def are_several(self) -> Array:
        return self.shares[0] < 1 - _OTHER_MASS


def start_count(size: int) -> int:
    return 256 if size <= 3 else 96 if size <= 30 else 32 if size <= 200 else 8


def hunt(integrand: Integrand, peak: Peak, start: Array, key: Array, solver: Newton) -> Modes:
    assert peak.factor is not None
    factor, has_gaussian = peak.factor, peak.status == Status.OK
    size, count = peak.z.size, start_count(peak.z.size) // 8
    noise = jax.random.normal(key, (4 * count - 1, size))
    noise /= jnp.sqrt(jnp.mean(noise**2, 1, keepdims=True))
    # In units of the mode's own width, and in those that the user chose.
    furthest = 12 if integrand.may_stall else 1000
    draws = jnp.where(has_gaussian, jax.vmap(factor.colour)(noise[: 3 * count]), noise[: 3 * count])
    in_sd = np.geomspace(2, furthest, 3 * count)[:, None] * draws
    in_units = (
        np.geomspace(0.3, furthest / 10, count - 1)[:, None]
        * noise[3 * count :]
        * (1 + abs(peak.z))
    )
    offsets = jnp.concatenate([in_sd, in_units])
    mirrors = jnp.stack([-peak.z, 2 * start - peak.z])
    starts = jnp.concatenate([peak.z + offsets, peak.z - offsets, mirrors])

    def search(start: Array) -> Peak:
        return solver.solve(integrand, start)._replace(factor=None)

    others = map_in_chunks(search, integrand.structure.footprint(size, integrand.footprint), starts)
    found = jax.tree.map(
        lambda own, rest: jnp.concatenate([own[None], rest]), peak._replace(factor=None), others
    )
    sds = jnp.where(has_gaussian, jnp.sqrt(factor.variances()), 1)
    sound, scaled = found.status == Status.OK, found.z / sds
    same = jnp.max(jnp.abs(scaled[:, None] - scaled), -1) < _SAME
    new = sound & ~jnp.any(jnp.tril(same, -1) & sound, 1)
    log_masses = jnp.where(new, found.value - found.log_det / 2, -jnp.inf)
    order = jnp.concatenate([jnp.zeros(1, int), 1 + jnp.argsort(-log_masses[1:])[: _MOST - 1]])

    top = jnp.max(found.value, where=sound, initial=-jnp.inf)
    stray = ~sound & ~same[0] & (found.status != Status.NON_FINITE_START)
    level = (found.status == Status.NOT_POSITIVE_DEFINITE) | (found.status == Status.NO_MAXIMUM)
    higher = jnp.any(stray & (found.value > top + 0.1))
    plateau = jnp.any(stray & level & (found.value > top - 15))
    return Modes(found.z[order], jax.nn.softmax(log_masses)[order], higher, plateau)
