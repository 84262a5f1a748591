"""The symbolic step of a sparse Cholesky factorisation, done once on the host.

Nested dissection orders the coordinates. Columns of the factor with nearly the same rows are
merged into supernodes, which are dense, and supernodes that do not depend on each other are padded
to one shape and batched. So the numeric step is a few dozen dense operations.
"""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from laplax._hessians.base import MAX_ELEMENTS

_BATCH_COST = 5e5  # of one more batch, in the nanoseconds of `_cost`. It is mostly compilation.


class TooMuchFill(ValueError):
    def __init__(self, size: int) -> None:
        super().__init__(
            f"The Cholesky factor of this pattern of {size:,} coordinates fills in: it needs over "
            f"{MAX_ELEMENTS:,} numbers, or {8e-9 * MAX_ELEMENTS:.1f} GB a copy. Use fewer "
            "long-range links, a coarser mesh, or fewer levels in all but one crossed factor."
        )


class Batch(NamedTuple):
    """Supernodes of one padded shape. Each has a square block, and below it a panel."""

    members: int
    width: int
    height: int  # of the panel
    first_place: int  # of its columns, among the padded coordinates
    first_slot: int  # of its blocks in the flat buffer. The panels follow.
    rows: np.ndarray  # (members, height): the place of each row. Padding has the spare last one.
    sources: np.ndarray  # the lower triangles within the flat (members, height, height) updates
    targets: np.ndarray  # and the slots that they go to

    @property
    def block_slots(self) -> slice:
        return slice(self.first_slot, self.first_slot + self.members * self.width**2)

    @property
    def panel_slots(self) -> slice:
        start = self.block_slots.stop
        return slice(start, start + self.members * self.height * self.width)

    @property
    def places(self) -> slice:
        return slice(self.first_place, self.first_place + self.members * self.width)


class Layout(NamedTuple):
    batches: list[Batch]
    places: np.ndarray  # of each coordinate
    entry_slots: np.ndarray  # of each stored entry of the matrix
    padding_slots: np.ndarray  # on the diagonal, where no coordinate is

    @property
    def slot_count(self) -> int:
        return self.batches[-1].panel_slots.stop

    @property
    def place_count(self) -> int:
        return self.batches[-1].places.stop


@dataclasses.dataclass
class _Supernode:
    columns: list[int]
    rows: Any  # a set while it grows, then an array
    children: list["_Supernode"]
    level: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), len(self.rows)


def _cost(width: Any, height: Any) -> Any:
    """Of a supernode, in rough nanoseconds: the products, the passes over it, and its update."""
    return 0.15 * width * (width + height) ** 2 + 8 * width * (width + height) + 1.5 * height**2


def analyse(graph: Any, rows: np.ndarray, columns: np.ndarray) -> Layout:
    """For a symmetric CSR graph with no diagonal, and the entries of one triangle of the matrix."""
    order = _dissection(graph)
    nodes = _merged(_supernodes(graph[order][:, order]))
    for node in nodes:
        node.columns, node.rows = order[node.columns].tolist(), order[node.rows]
    # A large factor can afford more padding, and its compilation could not afford more batches.
    price = max(_BATCH_COST, sum(_cost(*node.shape) for node in nodes) / 20)
    groups = [
        group
        for _, level in itertools.groupby(sorted(nodes, key=lambda n: n.level), lambda n: n.level)
        for group in _alike(list(level), price)
    ]
    shapes = [(len(group), *np.max([node.shape for node in group], 0).tolist()) for group in groups]
    if sum(count * (width + height) ** 2 for count, width, height in shapes) > MAX_ELEMENTS:
        raise TooMuchFill(graph.shape[0])
    return _lay_out(groups, shapes, graph.shape[0], rows, columns)


def _dissection(graph: Any) -> np.ndarray:
    import pymetis  # slow to import, and most models never need it

    if not graph.nnz:
        return np.arange(graph.shape[0])
    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    return np.asarray(pymetis.nested_dissection(adjacency)[0])


def _supernodes(graph: Any) -> list[_Supernode]:
    """Runs of columns of the factor with the same rows below them. Children come first."""
    size, starts, neighbours = graph.shape[0], graph.indptr.tolist(), graph.indices.tolist()
    waiting: list[list[_Supernode]] = [[] for _ in range(size)]
    finished, fill = [], 0
    for j in range(size):
        children = waiting[j]
        own = {i for i in neighbours[starts[j] : starts[j + 1]] if i > j}
        widest = max(children, key=lambda child: len(child.rows), default=None)
        others = [child for child in children if child is not widest]
        if widest and own <= widest.rows and all(c.rows <= widest.rows for c in others):
            node, children = widest, others
            node.columns.append(j)
        else:
            node = _Supernode([j], own.union(*(child.rows for child in children)), [])
        node.rows.discard(j)
        for child in children:
            child.rows = np.fromiter(child.rows, int, len(child.rows))
        node.children += children
        finished += children
        fill += len(node.rows)
        if fill > MAX_ELEMENTS / 2:
            raise TooMuchFill(size)
        if node.rows:
            waiting[min(node.rows)].append(node)
        else:
            node.rows = np.zeros(0, int)
            finished.append(node)
    return sorted(finished, key=lambda node: node.columns[-1])


def _merged(nodes: list[_Supernode]) -> list[_Supernode]:
    """A child joins its parent where the zeros that this stores cost less than its own update."""
    absorbed = set()
    for node in nodes:
        kept = []
        for child in sorted(node.children, key=lambda child: (-child.level, -len(child.rows))):
            width, height = node.shape
            own = _cost(*child.shape)
            added = _cost(width + len(child.columns), height) - _cost(width, height) - own
            if added < 0.3 * own + 100:
                node.columns = child.columns + node.columns
                kept += child.children
                absorbed.add(id(child))
            else:
                kept.append(child)
        node.children, node.level = kept, max((child.level + 1 for child in kept), default=0)
    return [node for node in nodes if id(node) not in absorbed]


def _alike(nodes: list[_Supernode], price: float) -> list[list[_Supernode]]:
    """Split supernodes by size, for as long as the padding saved is worth another batch."""
    best, halves = price, None
    for axis in range(2) if len(nodes) > 1 else ():
        nodes = sorted(nodes, key=lambda node: node.shape[axis])
        shapes, counts = np.array([node.shape for node in nodes]), np.arange(1, len(nodes) + 1)
        small, large = (counts * _cost(*np.maximum.accumulate(s).T) for s in (shapes, shapes[::-1]))
        savings = small[-1] - small[:-1] - large[-2::-1]
        if savings.max() > best:
            best, cut = savings.max(), savings.argmax() + 1
            halves = nodes[:cut], nodes[cut:]
    return [nodes] if halves is None else _alike(halves[0], price) + _alike(halves[1], price)


def _lay_out(
    groups: list[list[_Supernode]], shapes: list[Any], size: int, rows: Any, columns: Any
) -> Layout:
    counts, widths, heights = np.array(shapes).T
    first_places = np.cumsum([0, *(counts * widths)])
    first_slots = np.cumsum([0, *(counts * widths * (widths + heights))])
    places, spare = np.zeros(size, int), first_places[-1]
    for group, start, width in zip(groups, first_places, widths, strict=False):
        for k, node in enumerate(group):
            places[node.columns] = start + k * width + np.arange(len(node.columns))

    # Every row of every supernode, its own columns included, as a sorted key and a first slot.
    keys, row_slots, owners, row_places = [], [], [], []
    for i, (group, (count, width, height)) in enumerate(zip(groups, shapes, strict=True)):
        below = np.full((count, height), spare)
        for k, node in enumerate(group):
            below[k, : node.rows.size] = np.sort(places[node.rows])
        own = np.arange(first_places[i], first_places[i + 1]).reshape(count, width)
        starts = first_slots[i] + width * np.arange(count * (width + height))
        blocks, panels = np.split(starts, [count * width])
        keys.append((own[:, :1] * (spare + 1) + np.hstack([own, below])).ravel())
        row_slots.append(
            np.hstack([blocks.reshape(own.shape), panels.reshape(below.shape)]).ravel()
        )
        owners.append(np.repeat(own[:, 0], width))
        row_places.append(below)
    all_keys, all_slots, owner = map(np.concatenate, (keys, row_slots, owners))

    def slot(row: np.ndarray, column: np.ndarray) -> np.ndarray:
        found = np.searchsorted(all_keys, owner[column] * (spare + 1) + row)
        return (all_slots[found] + column - owner[column]).astype(np.int32)

    batches = []
    for i, below in enumerate(row_places):
        lower = np.tri(below.shape[1], dtype=bool) & (below < spare)[:, :, None]
        m, a, b = np.nonzero(lower)
        indices: Any = below, np.flatnonzero(lower), slot(below[m, a], below[m, b])
        firsts = int(first_places[i]), int(first_slots[i])
        batches.append(Batch._make([*shapes[i], *firsts, *(x.astype(np.int32) for x in indices)]))
    ends, padding = (places[rows], places[columns]), np.setdiff1d(np.arange(spare), places)
    entry_slots = slot(np.maximum(*ends), np.minimum(*ends))
    return Layout(batches, places.astype(np.int32), entry_slots, slot(padding, padding))
