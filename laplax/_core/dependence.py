"""Which coordinates each entry of an array depends on, as rows of a sparse boolean matrix."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

MOST_LINKS = 10**8
_LARGEST_BLOCK = 100


class TooDense(Exception):
    """So much depends on so much that no structure is worth looking for."""


@dataclasses.dataclass(eq=False)
class Varying:
    """An array that depends on the coordinates. Entries that depend alike share a row."""

    rows: Any  # CSR, with a column for each coordinate. Row 0 is empty.
    ids: np.ndarray  # the row of each entry
    curved: bool = False  # each row's coordinates are already known to interact

    def placed(self, ids: Any) -> "Varying":
        return Varying(self.rows, np.asarray(ids), self.curved)

    def spread_to(self, shape: tuple[int, ...]) -> "Varying":
        return self if self.ids.shape == shape else self.placed(np.broadcast_to(self.ids, shape))

    @classmethod
    def of_columns(cls, first: int, shape: tuple[int, ...], width: int) -> "Varying":
        """Each entry is one column, in order."""
        count = int(np.prod(shape))
        parts = np.ones(count, bool), first + np.arange(count), np.r_[0, np.arange(count + 1)]
        return cls(sparse.csr_array(parts, (count + 1, width)), 1 + np.arange(count).reshape(shape))


def _incidence(targets: Any, ids: Any, count: int, rows: Any) -> Any:
    return sparse.csr_array((np.ones(len(ids), bool), (targets, ids)), (count, rows.shape[0]))


def _product(left: Any, right: Any) -> Any:
    if np.sum(np.diff(right.indptr)[left.indices], dtype=float) > MOST_LINKS:
        raise TooDense
    return left @ right


def gathered(source: Varying, targets: Any, ids: Any, shape: tuple[int, ...]) -> Varying:
    """An array in which flat entry `targets[k]` depends on row `ids[k]`, for every k."""
    count = int(np.prod(shape))
    rows = _product(
        _incidence(1 + np.ravel(targets), np.ravel(ids), count + 1, source.rows), source.rows
    )
    return Varying(rows, 1 + np.arange(count).reshape(shape))


def summed(source: Varying, axes: tuple[int, ...]) -> Varying:
    """Keeps the axes, with length one."""
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(source.ids.shape))
    targets = np.broadcast_to(np.arange(np.prod(shape, dtype=int)).reshape(shape), source.ids.shape)
    return gathered(source, targets, source.ids, shape)


def _pairs(a: Varying, b: Varying) -> tuple[Any, Any, Any]:
    """The distinct pairs of rows that meet, and the pair at each entry."""
    keys = a.ids.astype(np.int64) * b.rows.shape[0] + b.ids
    distinct, which = np.unique(np.append(0, keys), return_inverse=True)
    pairs, count = np.divmod(distinct, b.rows.shape[0]), len(distinct)
    left, right = (
        _product(_incidence(np.arange(count), ids, count, v.rows), v.rows)
        for v, ids in zip((a, b), pairs, strict=True)
    )
    return left, right, which[1:].reshape(keys.shape)


def _covers(a: Varying, b: Varying) -> bool:
    """Whether all of `a` has one row that holds all of `b`'s, as a running total does."""
    if not a.ids.size or a.ids.min() != a.ids.max():
        return False
    return bool(np.isin(b.rows.indices, a.rows[[a.ids.flat[0]]].indices).all())


def union(a: Varying, b: Varying) -> Varying:
    if a.rows is b.rows and (a is b or np.array_equal(a.ids, b.ids)):
        return a
    if _covers(a, b) or _covers(b, a):
        return a if _covers(a, b) else b
    left, right, ids = _pairs(a, b)
    return Varying(left + right, ids)


def pooled(arrays: list[Varying]) -> list[Varying]:
    """The same arrays, with their rows in one matrix."""
    if all(array.rows is arrays[0].rows for array in arrays):
        return arrays
    rows = sparse.vstack([array.rows for array in arrays], format="csr")
    starts = np.cumsum([0, *(array.rows.shape[0] for array in arrays)])
    return [Varying(rows, (a.ids + s) * (a.ids > 0)) for a, s in zip(arrays, starts, strict=False)]


def is_same(a: Varying, b: Varying) -> bool:
    left, right, _ = _pairs(a, b)
    return not (left != right).nnz


class Interactions:
    """The pairs of coordinates that meet in something nonlinear."""

    def __init__(self, width: int) -> None:
        self._pairs = sparse.csr_array((width, width), dtype=bool)

    def within(self, array: Varying) -> Varying:
        if not array.curved:
            rows = array.rows[np.unique(array.ids)]
            if np.diff(rows.indptr).max(initial=0) > max(rows.shape[1] / 2, _LARGEST_BLOCK):
                raise TooDense
            self._pairs += _product(rows.T.tocsr(), rows)
        return dataclasses.replace(array, curved=True) if not array.curved else array

    def between(self, a: Varying, b: Varying) -> Varying:
        """As in a product of the two, which it returns."""
        if a.rows is b.rows and np.array_equal(a.ids, b.ids):
            return self.within(b if b.curved else a)
        left, right, ids = _pairs(a, b)
        self._pairs += _product(left.T.tocsr(), right)
        return Varying(left + right, ids)

    @property
    def pairs(self) -> Any:
        return self._pairs + self._pairs.T
