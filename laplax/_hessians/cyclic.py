"""Cyclic reduction: the Cholesky factor of a band in log₂ n steps, each of them parallel.

A band of width b is block tridiagonal in blocks of b. Each step eliminates the blocks at even
places, none of which touch, and leaves a system of the same kind among those at odd places.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import Factor
from laplax._hessians.dense import Dense
from laplax._pytree import pytree


class _Step(NamedTuple):
    """With a row for each block that it eliminates."""

    inverse_root: Array  # W
    before: Array  # W times the block's link to the one before it
    after: Array


def _times(matrices: Array, rows: Array) -> Array:
    return jnp.sum(matrices * rows[:, None], -1)


def _cross(a: Array, b: Array) -> Array:
    return jnp.matmul(a.mT, b, precision="highest")


def _fit(rows: Array, count: int, shift: int = 0) -> Array:
    """That many rows, from row `shift` on. Those that do not exist are zero."""
    widths = [(-shift, count + shift - len(rows), 0), *[(0, 0, 0)] * (rows.ndim - 1)]
    return jax.lax.pad(rows, jnp.zeros((), rows.dtype), widths)


def _interleave(even: Array, odd: Array) -> Array:
    pairs = jnp.stack([even, _fit(odd, len(even))], 1)
    return pairs.reshape(-1, *even.shape[1:])[: len(even) + len(odd)]


@pytree
class CyclicFactor(Factor):
    band: Array  # of H itself
    steps: tuple[_Step, ...]
    log_det: Array
    pivots: Array

    def _by_block(self, work: Callable[..., Array], vector: Array) -> Array:
        width = self.band.shape[1] - 1
        rows = _fit(vector, -(-vector.size // width) * width).reshape(-1, width)
        return work(self.steps, rows).ravel()[: vector.size]

    def solve(self, vector: Array) -> Array:
        return self.colour(self._by_block(_forward, vector))

    def colour(self, noise: Array) -> Array:
        return self._by_block(_backward, noise)

    def whiten(self, offset: Array) -> Array:
        return self._by_block(_whiten, offset)

    def variances(self) -> Array:
        return jax.grad(lambda band: reduce_cyclically(band).log_det)(self.band)[:, 0]


def _forward(steps: tuple[_Step, ...], rows: Array) -> Array:
    step, count = steps[0], len(rows) // 2
    even = _times(step.inverse_root, rows[::2])
    if not count:
        return even
    odd = (
        rows[1::2]
        - _times(step.after.mT, even)[:count]
        - _fit(_times(step.before.mT, even), count, 1)
    )
    return _interleave(even, _forward(steps[1:], odd))


def _pull(step: _Step, odd: Array) -> Array:
    count = len(step.before)
    return _times(step.before, _fit(odd, count, -1)) + _times(step.after, _fit(odd, count))


def _backward(steps: tuple[_Step, ...], rows: Array) -> Array:
    odd = _backward(steps[1:], rows[1::2]) if len(rows) > 1 else rows[:0]
    return _interleave(_times(steps[0].inverse_root.mT, rows[::2] - _pull(steps[0], odd)), odd)


def _whiten(steps: tuple[_Step, ...], rows: Array) -> Array:
    roots, odd = steps[0].inverse_root, rows[1::2]
    even = jax.scipy.linalg.solve_triangular(roots, rows[::2, :, None], trans=1, lower=True)[..., 0]
    return _interleave(even + _pull(steps[0], odd), _whiten(steps[1:], odd) if len(odd) else odd)


@jax.jit
def reduce_cyclically(band: Array) -> CyclicFactor:
    """`band` has a row for each coordinate j, which holds H[j, j], …, H[j, j + b]."""
    size, width = len(band), band.shape[1] - 1
    count, (i, j) = -(-size // width), np.indices((width, width))
    rows = _fit(band, count * width).at[size:, 0].set(1).reshape(count, width, width + 1)
    blocks = rows[:, np.minimum(i, j), np.abs(i - j)]
    links = jnp.where(j <= i, rows[:, i, np.minimum(width + j - i, width)], 0)  # to the next block
    steps, pivots = [], []
    while len(blocks):
        roots = jax.vmap(Dense().factorise)(blocks[::2]).inverse_root
        previous, left = _fit(links[1::2], len(roots), -1), len(blocks) // 2
        step = _Step(roots, _cross(roots.mT, previous.mT), _cross(roots.mT, links[::2]))
        blocks = blocks[1::2] - _cross(step.after, step.after)[:left]
        blocks -= _fit(_cross(step.before, step.before), left, 1)
        links = -_fit(_cross(step.before, step.after), left, 1)
        steps.append(step)
        pivots.append(jnp.diagonal(roots, axis1=1, axis2=2) ** -2)
    in_order = pivots.pop()
    for even in reversed(pivots):
        in_order = _interleave(even, in_order)
    in_order = in_order.ravel()[:size]
    return CyclicFactor(
        band, tuple(steps), jnp.sum(jnp.log(in_order)), in_order / jnp.abs(band[:, 0])
    )
