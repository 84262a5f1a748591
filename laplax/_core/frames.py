"""A pandas table in `args`, which a function may use as a matrix or by its columns' names."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from laplax._pytree import pytree, static

T = TypeVar("T")


@pytree
class Frame:
    """None stands for what does not hold numbers."""

    matrix: Any
    columns: tuple[Any, ...]
    names: tuple[Any, ...] = static()


class _Columns:
    def __init__(self, frame: Frame) -> None:
        self._columns = dict(zip(frame.names, frame.columns, strict=True))

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list):
            return jax.numpy.column_stack([self[each] for each in name])
        if name not in self._columns:
            raise KeyError(f"The table has no column {name!r}, only {list(self._columns)}.")
        if self._columns[name] is None:
            raise TypeError(
                f"The column {name!r} must hold real numbers. Turn labels into indices with "
                f"table[{name!r}] = pandas.factorize(table[{name!r}])[0]."
            )
        return self._columns[name]

    def __getattr__(self, name: str) -> Any:
        if name not in self._columns:
            raise AttributeError(f"The table has no column {name!r}, only {list(self._columns)}.")
        return self[name]


def with_frames(use: Callable[[Any], T], args: Any) -> T:
    """`use(args)` with each table as a matrix; or, if a name is looked up in one, as columns."""
    tree: Any
    leaves, tree = jax.tree.flatten(args, is_leaf=lambda node: isinstance(node, Frame))
    frames = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Frame)}
    if not frames:
        return use(args)
    leaves = [frames[i].matrix if i in frames else leaf for i, leaf in enumerate(leaves)]
    by_name = {i for i, frame in frames.items() if frame.matrix is None}
    while True:
        try:
            return use(
                tree.unflatten(
                    _Columns(frames[i]) if i in by_name else x for i, x in enumerate(leaves)
                )
            )
        except (TypeError, AttributeError) as error:
            # JAX and Python both quote the name that an array does not have.
            named = {i for i, f in frames.items() if any(f"'{n}'" in str(error) for n in f.names)}
            if named <= by_name:
                raise
            by_name |= named
