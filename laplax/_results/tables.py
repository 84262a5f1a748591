"""Summaries as plain-text tables."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from laplax._core.space import Space


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """The first column is set left and the others right. Numbers get five significant figures."""
    cells = [
        [c if isinstance(c, str) else f"{float(c):.5g}" for c in row] for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def leaf_labels(space: Space) -> list[str]:
    """Each leaf by its own name, as in `beta`, or by that of the whole if it has none."""

    def label(path: Any) -> str:
        text = jax.tree_util.keystr(path, simple=True, separator=".")
        named = path and not isinstance(path[0], jax.tree_util.SequenceKey)
        return text if named else space.root + jax.tree_util.keystr(path)

    return [label(path) for path, _ in jax.tree.leaves_with_path(space.example())]


def entry_labels(space: Space) -> list[str]:
    return [
        label + (f"[{', '.join(map(str, index))}]" if index else "")
        for label, shape in zip(leaf_labels(space), space.shapes, strict=True)
        for index in np.ndindex(shape)
    ]
