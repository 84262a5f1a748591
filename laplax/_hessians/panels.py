"""The numeric step of a sparse Cholesky factorisation, and its solves and selected inverse.

H = L D Lᵀ, where D has a dense block for each supernode and L a panel below it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import Factor, Known, add_at, log_det_by_inverse, take
from laplax._hessians.dense import Dense, DenseFactor, product
from laplax._hessians.supernodes import Batch, Layout, analyse
from laplax._pytree import pytree, static

LARGEST_DENSE = 150  # up to here a sparse factorisation gains less than it costs to compile


class Pattern(Known):
    """Which entries of a symmetric matrix are stored: the diagonal, then one triangle."""

    def __init__(self, graph: Any) -> None:
        super().__init__(graph.indptr, graph.indices)
        self.graph, self.size = graph, graph.shape[0]
        rows, columns = graph.nonzero()
        diagonal = np.arange(self.size)
        self.rows = np.append(diagonal, rows[rows > columns]).astype(np.int32)
        self.columns = np.append(diagonal, columns[rows > columns]).astype(np.int32)

    @staticmethod
    def of(matrix: Any) -> "Pattern":
        """Every entry that a SciPy matrix stores, zero or not, and its mirror image."""
        from scipy import sparse

        entries = sparse.coo_array(matrix)
        i, j = (index[entries.row != entries.col] for index in (entries.row, entries.col))
        graph = sparse.csr_array(
            (np.ones(2 * i.size, bool), (np.r_[i, j], np.r_[j, i])), entries.shape
        )
        return _first_seen(Pattern(graph))

    @functools.cached_property
    def layout(self) -> Layout:
        return analyse(self.graph, self.rows, self.columns)

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The position of each among the stored entries, or -1."""
        keys = self.rows[self.size :].astype(np.int64) * self.size + self.columns[self.size :]
        wanted = np.maximum(rows, columns).astype(np.int64) * self.size + np.minimum(rows, columns)
        found = np.searchsorted(keys, wanted)
        stored = np.append(keys, -1)[found] == wanted
        return np.where(rows == columns, rows, np.where(stored, self.size + found, -1))


@functools.lru_cache(maxsize=16)
def _first_seen(pattern: Pattern) -> Pattern:
    """So that equal patterns share one analysis."""
    return pattern


@pytree
class SparseFactor(Factor):
    pattern: Pattern = static()
    roots: list[Array]  # for each batch, lower triangular W with WᵀW the inverse of D's blocks
    panels: list[Array]
    log_det: Array
    pivots: Array

    @classmethod
    def blank(cls, pattern: Pattern) -> "SparseFactor":
        batches = pattern.layout.batches
        roots = [jnp.zeros((b.members, b.width, b.width)) for b in batches]
        panels = [jnp.zeros((b.members, b.height, b.width)) for b in batches]
        return cls(pattern, roots, panels, jnp.zeros(()), jnp.zeros(pattern.size))

    def _each(self) -> list[tuple[Batch, Array, Array]]:
        return list(zip(self.pattern.layout.batches, self.roots, self.panels, strict=True))

    def _padded(self, vector: Array) -> Array:
        layout = self.pattern.layout
        return add_at(jnp.zeros(layout.place_count + 1), layout.places, vector)

    def _back_substitute(self, parts: list[Array]) -> Array:
        x = jnp.zeros(self.pattern.layout.place_count + 1)
        for (batch, root, panel), part in zip(self._each()[::-1], parts[::-1], strict=True):
            own = _apply(root.mT, part) - _apply(panel.mT, take(x, batch.rows))
            x = jax.lax.dynamic_update_slice(x, own.ravel(), [batch.first_place])
        return take(x, self.pattern.layout.places)

    @jax.jit
    def solve(self, vector: Array) -> Array:
        x, parts = self._padded(vector), []
        for batch, root, panel in self._each():
            own = x[batch.places].reshape(batch.members, -1)
            x = add_at(x, batch.rows, -_apply(panel, own))
            parts.append(_apply(root, own))
        return self._back_substitute(parts)

    @jax.jit
    def colour(self, noise: Array) -> Array:
        x = self._padded(noise)
        return self._back_substitute([x[b.places].reshape(b.members, -1) for b, *_ in self._each()])

    def whiten(self, offset: Array) -> Array:
        x, parts = self._padded(offset), []
        for batch, root, panel in self._each():
            own = x[batch.places].reshape(batch.members, -1) + _apply(panel.mT, take(x, batch.rows))
            whiten = jax.vmap(lambda root, own: DenseFactor(root, own, own).whiten(own))
            parts.append(whiten(root, own).ravel())
        return take(jnp.concatenate(parts), self.pattern.layout.places)

    def variances(self) -> Array:
        return _selected_inverse(self)[: self.pattern.size]


def _apply(matrices: Array, vectors: Array) -> Array:
    return jnp.sum(matrices * vectors[:, None, :], -1)


def _times(left: Array, right: Array) -> Array:
    return left * right if left.shape[-1] == 1 else product(left, right)


def _mirrored(lower: Array) -> Array:
    return jnp.where(jnp.tri(lower.shape[-1], dtype=bool), lower, lower.mT)


@functools.partial(jax.jit, static_argnums=0)
def factorise(pattern: Pattern, entries: Array) -> SparseFactor:
    layout = pattern.layout
    work = add_at(jnp.zeros(layout.slot_count), layout.entry_slots, entries)
    work = add_at(work, layout.padding_slots, 1.0)
    roots, panels, pivots = [], [], []
    for batch in layout.batches:
        block = _mirrored(work[batch.block_slots].reshape(batch.members, batch.width, batch.width))
        below = work[batch.panel_slots].reshape(batch.members, batch.height, batch.width)
        factor = jax.vmap(Dense().factorise)(block)
        root = factor.inverse_root
        scaled = _times(below, root.mT)
        if batch.height:
            update = _times(scaled, scaled.mT).ravel()
            work = add_at(work, batch.targets, -take(update, batch.sources))
        roots.append(root)
        panels.append(_times(scaled, root))
        pivots.append(jnp.diagonal(root, axis1=1, axis2=2).ravel() ** -2)
    own = take(jnp.concatenate(pivots), layout.places)
    factored = SparseFactor(pattern, roots, panels, jnp.zeros(()), jnp.zeros(0))
    log_det = log_det_by_inverse(own, _log_det_slope, factored, entries)
    return SparseFactor(pattern, roots, panels, log_det, own / jnp.abs(entries[: pattern.size]))


@functools.partial(jax.jit, static_argnums=0)
def log_determinant(pattern: Pattern, lower: Array, upper: Array) -> Array:
    """From each triangle's entries; `upper` has zeros for the diagonal. NaN unless they agree."""
    (diagonal, below), above = jnp.split(lower, [pattern.size]), upper[pattern.size :]
    tolerance = 1e3 * jnp.finfo(lower.dtype).eps * jnp.max(jnp.abs(lower))
    symmetric = jnp.all(jnp.abs(above - below) <= tolerance)
    entries = jnp.concatenate([diagonal, (above + below) / 2])
    if pattern.size > LARGEST_DENSE:
        log_det = factorise(pattern, entries).log_det
    else:
        triangle = jnp.zeros((pattern.size,) * 2).at[pattern.rows, pattern.columns].set(entries)
        log_det = Dense().factorise(_mirrored(triangle)).log_det
    return log_det * jnp.where(symmetric, 1, jnp.nan)


@jax.jit
def _selected_inverse(factor: SparseFactor) -> Array:
    """H⁻¹ at the stored entries, by Takahashi's recursion from the root down."""
    layout = factor.pattern.layout
    inverse = jnp.zeros(layout.slot_count + 1)
    for batch, root, panel in factor._each()[::-1]:
        slots: Any = np.full(batch.members * batch.height**2, layout.slot_count, np.int32)
        slots[batch.sources] = batch.targets
        slots = slots.reshape(batch.members, batch.height, batch.height)
        across = -_times(take(inverse, np.minimum(slots, slots.mT)), panel)
        own = _times(root.mT, root) - _times(panel.mT, across)
        both = jnp.concatenate([own.ravel(), across.ravel()])
        inverse = jax.lax.dynamic_update_slice(inverse, both, [batch.first_slot])
    return take(inverse, layout.entry_slots)


def _log_det_slope(factor: SparseFactor) -> Array:
    inverse = _selected_inverse(factor)
    return jnp.where(jnp.arange(inverse.size) < factor.pattern.size, inverse, 2 * inverse)
