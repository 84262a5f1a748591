"""The user's pytree of parameters as one flat, unconstrained vector."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.held import Fixed, Pinned
from laplax._pytree import pytree, static
from laplax._supports import Interval, Shape, SumToZero, Support, real


class Part(NamedTuple):
    """One flat entry of a leaf of x, or the whole leaf."""

    leaf: int
    entry: int | None


@pytree
class Space:
    """Coordinates follow the order of the leaves, as in `ravel_pytree`."""

    tree: Any = static()
    shapes: tuple[Shape, ...] = static()
    sizes: tuple[int, ...] = static()
    supports: tuple[Support, ...]
    root: str = static(default="x")  # what messages call the whole
    tree_hash: int = static(default=0)  # tells apart dataclasses that JAX takes for equal

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def entries(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def is_one_number(self) -> bool:
        return [math.prod(shape) for shape in self.shapes] == [1]

    @property
    def block_counts(self) -> set[int]:
        """How many independent blocks there could be."""
        return {
            self.size // width
            for width in range(1, min(self.size, 512) + 1)
            if not self.size % width
        }

    @property
    def is_plain(self) -> bool:
        """Whether the coordinates are the entries of x as they stand."""
        return all(support.is_real for support in self.supports)

    @property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate(self.sizes, initial=0))

    def example(self) -> Any:
        """The shapes and dtype of x, for tracing."""
        dtype = jnp.result_type(float)
        return self.tree.unflatten([jax.ShapeDtypeStruct(shape, dtype) for shape in self.shapes])

    def constrain(self, z: Array) -> tuple[Any, Array]:
        """x on its natural scale, and the log of the Jacobian determinant."""
        pieces = jnp.split(z, self._starts[1:-1]) if len(self.sizes) > 1 else [z]

        @functools.cache
        def part(leaf: int) -> tuple[Array, Array]:
            support = self._given(leaf, lambda parent: part(parent)[0])
            return support.constrain(pieces[leaf], self.shapes[leaf])

        leaves, log_jacobians = zip(*map(part, range(len(pieces))), strict=True)
        return self.tree.unflatten(leaves), sum(log_jacobians[1:], log_jacobians[0])

    def unconstrain(self, x: Any) -> Array:
        return jnp.concatenate([support.unconstrain(leaf) for support, leaf in self._pairs(x)])

    def _pairs(self, x: Any) -> list[tuple[Support, Array]]:
        leaves = jax.tree.leaves(x)
        return [(self._given(i, leaves.__getitem__), leaf) for i, leaf in enumerate(leaves)]

    def _given(self, leaf: int, value_of: Callable[[int], Array]) -> Support:
        """The support of a leaf, at the values of any leaves that bound it."""
        support = self.supports[leaf]
        if not support.parents:
            return support
        paths = self.paths()
        places = [(*paths[leaf][:-1], jax.tree_util.DictKey(name)) for name in support.parents]
        return support.given([value_of(paths.index(place)) for place in places])

    def paths(self) -> list[Any]:
        numbered = self.tree.unflatten(range(len(self.shapes)))
        return [path for path, _ in jax.tree.leaves_with_path(numbered)]

    def _with(self, leaf: int, support: Support) -> "Space":
        supports = (*self.supports[:leaf], support, *self.supports[leaf + 1 :])
        sizes = (*self.sizes[:leaf], support.size(self.shapes[leaf]), *self.sizes[leaf + 1 :])
        return dataclasses.replace(self, sizes=sizes, supports=supports)

    def unbounded(self) -> "Space":
        """With the coordinates of each interval in place of its entries."""
        bounded = [isinstance(s, Interval) and not s.is_real for s in self.supports]
        supports = tuple(real if b else s for b, s in zip(bounded, self.supports, strict=True))
        return dataclasses.replace(self, supports=supports) if any(bounded) else self

    def bounded(self, x: Any) -> Any:
        """From a point of `unbounded()`, to the natural scale."""
        pairs = zip(self.supports, jax.tree.leaves(x), strict=True)
        return self.tree.unflatten(
            s.forward(x)[0] if isinstance(s, Interval) else x for s, x in pairs
        )

    def flat(self) -> "Space":
        """The coordinates themselves, as one vector."""
        return Space(jax.tree.structure(0), ((self.size,),), (self.size,), (real,))

    def untied(self) -> "Space":
        """With every field that sums to zero set free."""
        space = self
        for leaf, (support, shape) in enumerate(zip(self.supports, self.shapes, strict=True)):
            if isinstance(support, SumToZero) and len(shape) == 1:
                space = space._with(leaf, real)
        return space

    def with_last_held(self, z: Array) -> "Space":
        pairs = zip(self.supports, jax.tree.leaves(self.constrain(z)[0]), strict=True)
        return dataclasses.replace(self, supports=tuple(s.with_last_held(x) for s, x in pairs))

    def can_isolate(self, part: Part) -> bool:
        support = self.supports[part.leaf]
        return support.entries_stand_alone or (part.entry is None and not support.parents)

    def isolate(self, parts: tuple[Part, ...]) -> tuple["Space", tuple[int, ...], "Space"]:
        """A chart in which some parts have coordinates of their own; those; and their space."""
        coordinates: list[int] = []
        space, shapes, supports = self, [], []
        for leaf, entry in parts:
            shape, support, start = self.shapes[leaf], space.supports[leaf], self._starts[leaf]
            if not self.can_isolate(Part(leaf, entry)):
                raise ValueError(
                    f"{self.name(Part(leaf, entry))} has no coordinate of its own, since its "
                    f"support is {support}. It cannot be held fixed, or be part of a joint density."
                )
            if entry is None:
                coordinates += range(start, start + self.sizes[leaf])
            else:
                chart, coordinate, support = support.isolate(entry, shape)
                space, shape = space._with(leaf, chart), ()
                coordinates += [start + coordinate]
            shapes.append(shape)
            supports.append(support)
        sizes = tuple(support.size(shape) for support, shape in zip(supports, shapes, strict=True))
        kept = Space(jax.tree.structure([0] * len(parts)), tuple(shapes), sizes, tuple(supports))
        return space, tuple(coordinates), kept

    def pin(self, parts: tuple[Part, ...], values: Any) -> "Space":
        """The space of what is left when some parts are held at natural values."""
        space = self
        for (leaf, entry), value in zip(parts, values, strict=True):
            if entry is None:
                space = space._with(leaf, Fixed(value))
            else:
                pinned = Pinned.at(space.supports[leaf], self.shapes[leaf], entry, value)
                space = space._with(leaf, pinned)
        return space

    def contains(self, x: Any) -> Array:
        return jnp.all(jnp.array([support.contains(leaf) for support, leaf in self._pairs(x)]))

    def _locate(self, coordinate: int) -> tuple[int, int]:
        leaf = int(np.searchsorted(self._starts, coordinate, side="right")) - 1
        return leaf, coordinate - self._starts[leaf]

    def limits(self, coordinate: int) -> Array:
        """The range of one coordinate that floating point can represent."""
        leaf, within = self._locate(coordinate)
        return self.supports[leaf].coordinate_range(within, self.shapes[leaf]).limits()

    def leaf_names(self) -> list[str]:
        """Each leaf as the user would write it."""
        return [self.root + jax.tree_util.keystr(path) for path in self.paths()]

    def describe(self, z: Array) -> str:
        """A point, on the natural scale and in the user's terms."""
        pairs = zip(self.leaf_names(), jax.tree.leaves(self.constrain(z)[0]), strict=True)
        show = functools.partial(np.array2string, precision=4, threshold=12)
        return ", ".join(f"{name} = {show(np.asarray(leaf))}" for name, leaf in pairs)

    def is_unbounded(self, coordinate: int) -> bool:
        """Whether a coordinate is an entry of x as it stands."""
        return self.supports[self._locate(coordinate)[0]].is_real

    def name(self, part: Part) -> str:
        leaf, entry = part
        index = () if entry is None else np.unravel_index(entry, self.shapes[leaf])
        return self.leaf_names()[leaf] + (f"[{', '.join(map(str, index))}]" if index else "")

    def coordinate_name(self, coordinate: int) -> str:
        """The entry behind a coordinate, or its whole leaf if the support mixes entries."""
        if not self.size:
            return self.root
        leaf, within = self._locate(coordinate)
        return self.name(Part(leaf, self.supports[leaf].entry_of(within, self.shapes[leaf])))
