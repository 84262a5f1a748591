"""Reading a sparse Hessian from a few products.

Coordinates that share no neighbour can move in the same product. A hub, which has too many
neighbours for that, gets a product of its own, and its row is read from its column.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.base import Known, add_at, take
from laplax._hessians.panels import Pattern
from laplax._hessians.products import Moved, Objective, products


def find_hubs(graph: Any) -> np.ndarray:
    """The coordinates that cost fewer products alone than they would force on the rest."""
    degrees = np.diff(graph.indptr)
    order = np.argsort(-degrees, kind="stable")
    # Setting hubs aside also lowers their neighbours' degrees, so each drop is tried in full.
    drops = 1 + np.flatnonzero(degrees[order[1:]] <= 0.6 * degrees[order[:-1]])

    def products_needed(count: int) -> int:
        rest = np.ones(degrees.size)
        rest[order[:count]] = 0
        return count + int(np.max((graph @ rest) * rest))

    best = min([0, *drops[degrees[order[drops - 1]] > 8][:8]], key=products_needed)
    return np.isin(np.arange(degrees.size), order[:best])


def colours_of(graph: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's product, and whether it is a hub."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    hubs = find_hubs(graph)
    rest = graph[~hubs][:, ~hubs]
    starts, neighbours = rest.indptr.tolist(), rest.indices.tolist()
    found, nearby = [0] * rest.shape[0], [0] * rest.shape[0]  # the colours next to each, as bits
    for i in reverse_cuthill_mckee(rest, symmetric_mode=True).tolist():
        around, taken = [i, *neighbours[starts[i] : starts[i + 1]]], 0
        for j in around:
            taken |= nearby[j]
        free = ~taken & (taken + 1)
        found[i] = free.bit_length() - 1
        for j in around:
            nearby[j] |= free
    colours = np.zeros(hubs.size, np.int32)
    colours[hubs], colours[~hubs] = max(found) + 1 + np.arange(hubs.sum()), found
    return colours, hubs


class Cut(NamedTuple):
    """A gather such as `u[group]`, whose outputs count as variables of their own."""

    number: int  # among the gathers of the log density
    sources: np.ndarray  # the coordinate behind each output


class Reader(Known):
    """Which products to take, and which stored entry each number in them adds to.

    With crossed effects every level of one factor meets every level of the other, so colouring
    saves little. But each row of data meets only its own two levels: with the gathers cut, two
    products give each row's share, and those are added up.
    """

    def __init__(self, pattern: Pattern, cuts: tuple[Cut, ...] = (), wider: Any = None) -> None:
        """`wider` is the graph over the coordinates and then the outputs of the cuts."""
        graph = wider if cuts else pattern.graph
        self.cuts, (self.colours, hubs) = cuts, colours_of(graph)
        self.count, size = int(self.colours.max()) + 1, self.colours.size
        self.sources = np.concatenate([np.arange(pattern.size), *(c.sources for c in cuts)])
        i, j = (np.append(np.arange(size), index) for index in graph.nonzero())
        targets = pattern.find(self.sources[i], self.sources[j])
        wanted = (self.sources[i] >= self.sources[j]) & (targets >= 0)
        i, j = np.where(hubs[i], [j, i], [i, j])[:, wanted]
        reads, self.targets = self.colours[j].astype(np.int64) * size + i, targets[wanted]
        self.reads = reads[np.argsort(self.targets)] if not cuts else reads
        self.reads, self.targets = self.reads.astype(np.int32), self.targets.astype(np.int32)
        self.sources, self.entries = self.sources.astype(np.int32), pattern.rows.size
        super().__init__(self.colours, self.reads, self.targets, self.sources)

    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Array]:
        seeds = 1.0 * (jnp.asarray(self.colours) == jnp.arange(self.count)[:, None])
        if not self.cuts:
            value, gradient, columns = products(objective, z, seeds)
            return value, gradient, take(columns.ravel(), self.reads)
        start = jnp.concatenate([z, jnp.zeros(self.colours.size - z.size)])
        value, slopes, columns = products(self._with_cuts(objective, z), start, seeds)
        entries = add_at(jnp.zeros(self.entries), self.targets, take(columns.ravel(), self.reads))
        return value, add_at(jnp.zeros(z.size), self.sources, slopes), entries

    def _with_cuts(self, objective: Any, z: Array) -> Objective:
        """Of the coordinates, and then of a move in the source of each output of a cut."""
        numbers, ones = [cut.number for cut in self.cuts], jnp.ones(z.size)

        def gathered(z: Array) -> dict[int, Array]:
            seen: dict[int, Array] = {}
            objective.tapped(seen.setdefault)(z)
            if any(np.size(seen.get(cut.number, ())) != cut.sources.size for cut in self.cuts):
                raise ValueError(
                    "hessian= was found for another logp, or for data of another length. "
                    "Call laplax.structure again."
                )
            return {number: seen[number] for number in numbers}

        # Each output depends on one coordinate, so one direction gives all their derivatives.
        (values, slopes), (_, bends) = jax.jvp(
            lambda z: jax.jvp(gathered, (z,), (ones,)), (z,), (ones,)
        )
        ends = np.cumsum([z.size, *(cut.sources.size for cut in self.cuts)])[:-1]

        def move(wide: Array) -> tuple[Array, Array]:
            own, *parts = jnp.split(wide, ends)
            moves = {
                n: part.reshape(values[n].shape) for n, part in zip(numbers, parts, strict=True)
            }
            moved = {n: values[n] + m * (slopes[n] + m * bends[n] / 2) for n, m in moves.items()}
            return own, objective.tapped(moved.get)(own)

        return Moved(_Nothing(objective.footprint), move)


class _Nothing(NamedTuple):
    footprint: int
    reverse_only: bool = False

    def __call__(self, z: Array) -> Any:
        return 0.0
