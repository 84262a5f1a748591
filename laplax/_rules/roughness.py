"""The error from kinks, walls and nearby modes, which a rule for smooth densities overlooks."""

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand
from laplax._core.rule import Integral
from laplax._hessians.dense import Dense
from laplax._rules.bending import Framed
from laplax._rules.frame import Frame

_FAR = 2.5  # in sd


def with_roughness(integral: Integral, integrand: Integrand, frame: Frame) -> Integral:
    """The integral, with that added to its error.

    Along the line on which each parameter moves, Simpson's rule on the curvature must give the
    change in slope. A smooth density misses that only by as much as its curvature varies.
    """
    integrand, frame = jax.lax.stop_gradient((integrand, frame))

    def at(line: Array) -> tuple[Array, Array]:
        along = Framed(integrand, frame._replace(axes=line[None]))
        value, slope, curvature = Dense().evaluate(along, jnp.array([_FAR]))
        return jnp.where(jnp.isfinite(value), slope[0], jnp.nan), curvature[0, 0] - 1

    found = map_in_chunks(at, 3 * integrand.footprint, jnp.concatenate([frame.lines, -frame.lines]))
    slopes, changes = (part.reshape(2, -1) for part in found)
    miss = jnp.abs(slopes.sum(0) + 2 * _FAR + _FAR / 3 * changes.sum(0))
    smooth = (changes.sum(0) / 2) ** 2 + ((changes[0] - changes[1]) / 2) ** 4 / 4
    # No heavy tail turns up as sharply as the valley before another mode.
    valley = jnp.maximum(-1.3 - jnp.min(changes, 0), 0)
    # Steep walls on both sides mean that a ridge has curved away from the line.
    ridge = jnp.maximum(jnp.min(changes, 0) - 4, 0) / 20
    excess = jnp.minimum(jnp.maximum(miss - jnp.minimum(smooth, 0.5), 0) + 3 * valley + ridge, 3)
    return integral.widened(0.08 * jnp.linalg.norm(jnp.nan_to_num(excess, nan=3.0)), 2)
