"""The user's pytree of parameters as one flat, unconstrained vector."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._pytree import pytree, static
from laplax._supports import Interval, Shape, Support


@pytree
class Space:
    """Coordinates follow the order of the leaves, as in `ravel_pytree`."""

    tree: Any = static()
    shapes: tuple[Shape, ...] = static()
    sizes: tuple[int, ...] = static()
    supports: tuple[Support, ...]

    @property
    def size(self) -> int:
        return sum(self.sizes)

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
        parts = [
            support.constrain(piece, shape)
            for support, piece, shape in zip(self.supports, pieces, self.shapes, strict=True)
        ]
        leaves, log_jacobians = zip(*parts, strict=True)
        return self.tree.unflatten(leaves), sum(log_jacobians[1:], log_jacobians[0])

    def unconstrain(self, x: Any) -> Array:
        pairs = zip(self.supports, jax.tree.leaves(x), strict=True)
        return jnp.concatenate([support.unconstrain(leaf) for support, leaf in pairs])

    def isolate(self, leaf: int, entry: int) -> tuple["Space", int, Interval]:
        """A chart in which one entry of one leaf is a function of a single coordinate."""
        support, coordinate, interval = self.supports[leaf].isolate(entry, self.shapes[leaf])
        supports = (*self.supports[:leaf], support, *self.supports[leaf + 1 :])
        space = dataclasses.replace(self, supports=supports)
        return space, self._starts[leaf] + coordinate, interval

    def _locate(self, coordinate: int) -> tuple[int, int]:
        leaf = int(np.searchsorted(self._starts, coordinate, side="right")) - 1
        return leaf, coordinate - self._starts[leaf]

    def limits(self, coordinate: int) -> Array:
        """The range of one coordinate that floating point can represent."""
        leaf, within = self._locate(coordinate)
        return self.supports[leaf].coordinate_range(within, self.shapes[leaf]).limits()

    def leaf_names(self, root: str = "x") -> list[str]:
        """Each leaf as the user would write it."""
        paths = jax.tree.leaves_with_path(self.tree.unflatten(range(len(self.shapes))))
        return [root + jax.tree_util.keystr(path) for path, _ in paths]

    def entry_name(self, leaf: int, entry: int) -> str:
        index = ", ".join(map(str, np.unravel_index(entry, self.shapes[leaf])))
        return self.leaf_names()[leaf] + (f"[{index}]" if index else "")

    def coordinate_name(self, coordinate: int) -> str:
        """The entry behind a coordinate, or its whole leaf if the support mixes entries."""
        leaf, within = self._locate(coordinate)
        if self.sizes[leaf] != math.prod(self.shapes[leaf]):
            return self.leaf_names()[leaf]
        return self.entry_name(leaf, within)
