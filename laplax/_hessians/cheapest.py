"""The cheapest structure that holds a pattern, whatever the order of its coordinates."""

from typing import Any

import numpy as np
from scipy.sparse import csgraph

from laplax._hessians.banded import Banded
from laplax._hessians.base import Leaf, Structure
from laplax._hessians.blocks import Blocks, Diagonal
from laplax._hessians.bordered import Bordered
from laplax._hessians.colouring import find_hubs
from laplax._hessians.dense import MAX_SIZE, Dense
from laplax._hessians.panels import LARGEST_DENSE, Pattern
from laplax._hessians.rearranged import rearranged
from laplax._hessians.sparse import Sparse

_WIDEST_BAND, _WIDEST_BORDER = 6, 32


def cheapest(pattern: Pattern, leaves: list[Leaf]) -> Structure:
    graph, size = pattern.graph, pattern.size
    simple = _simple(graph, leaves) or _bordered(graph, leaves)
    if simple is not None:
        return simple
    if size <= LARGEST_DENSE or graph.nnz > size**2 / 4:
        return Dense()
    filled = pattern.layout.slot_count > size**2 / 2
    return Dense() if filled and size <= MAX_SIZE else Sparse(pattern)


def is_regular(structure: Structure) -> bool:
    """Whether it is one that a user could declare without listing any coordinates."""
    if isinstance(structure, Bordered):
        return not isinstance(structure.border, int) and is_regular(structure.inner)
    return isinstance(structure, Blocks | Banded)


def _simple(graph: Any, leaves: list[Leaf]) -> Structure | None:
    """Blocks or a band."""
    size = graph.shape[0]
    if not graph.nnz:
        return Diagonal()
    rows, columns = graph.nonzero()
    count, labels = csgraph.connected_components(graph, directed=False)
    width = int(np.bincount(labels).max())
    blocks = None if count == 1 else _blocks(labels, width, rows, columns, leaves)
    if blocks is not None and (width <= 3 or graph.nnz + size >= size * width / 2):
        return blocks
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    places = np.argsort(order)
    own, least = (int(np.max(at[rows] - at[columns])) for at in (np.arange(size), places))
    if min(own, least) <= _WIDEST_BAND and 2 * min(own, least) + 1 < size:
        return Banded(own) if own <= least + 1 else rearranged(Banded(least), order)
    return blocks if width <= 2 * _WIDEST_BAND else None


def _blocks(
    labels: Any, width: int, rows: Any, columns: Any, leaves: list[Leaf]
) -> Structure | None:
    size, groups = labels.size, (*leaves[0].shape, 0)[0] if leaves else 0
    if (
        groups
        and size <= groups * width
        and all(leaf.shape[:1] == (groups,) and not leaf.size % groups for leaf in leaves)
    ):
        group = np.concatenate(
            [np.repeat(np.arange(groups), leaf.size // groups) for leaf in leaves]
        )
        if np.all(group[rows] == group[columns]):
            return Blocks()
    if not size % width and np.all(rows // width == columns // width):
        return Blocks(width)
    count, order = labels.max() + 1, np.argsort(labels, kind="stable")
    if count * width > 3 * size:  # mostly padding
        return None
    sources, firsts = np.full((count, width), -1), np.searchsorted(labels[order], labels[order])
    sources[labels[order], np.arange(size) - firsts] = order
    return rearranged(Blocks(width), sources.ravel())


def _bordered(graph: Any, leaves: list[Leaf]) -> Structure | None:
    size, sizes = graph.shape[0], [leaf.size for leaf in leaves]
    hubs, degrees = find_hubs(graph), np.diff(graph.indptr)
    hubs |= (degrees > size / 2) & (degrees > 2 * np.median(degrees))
    names = {
        leaf.name
        for leaf, own in zip(leaves, np.split(hubs, np.cumsum(sizes)), strict=False)
        if own.any()
    }
    named = np.repeat([leaf.name in names for leaf in leaves], sizes)
    by_name = all(isinstance(name, str) for name in names) and named.sum() <= min(
        _WIDEST_BORDER, size / 2
    )
    border = named if by_name else hubs
    if not 0 < border.sum() <= min(_WIDEST_BORDER, size / 2):
        return None
    rest = [leaf for leaf in leaves if leaf.name not in names] if by_name else []
    inner = _simple(graph[~border][:, ~border], rest)
    if inner is None:
        return None
    if by_name:
        return Bordered(inner, tuple(sorted(names)) if len(names) > 1 else names.pop())
    return rearranged(Bordered(inner, int(border.sum())), np.argsort(border, kind="stable"))
