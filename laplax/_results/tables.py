"""Summaries: as text, as HTML and in pandas."""

import html
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from laplax._core.space import Space
from laplax._optional import require

STATISTICS = "mean", "sd", "2.5%", "50%", "97.5%"


class Table(NamedTuple):
    """Each column has a number for each label, after the axes of any batch."""

    labels: Sequence[str]
    columns: Mapping[str, Any]
    title: str = ""
    formats: Mapping[str, Callable[[Any], str]] = {}  # five significant figures by default
    most: int | None = None  # rows to show

    def _cells(self) -> list[list[str]]:
        shown = [
            list(map(self.formats.get(name, "{:.5g}".format), np.asarray(column)[: self.most]))
            for name, column in self.columns.items()
        ]
        rows = zip(self.labels[: self.most], *shown, strict=True)
        return [["", *self.columns], *map(list, rows)]

    @property
    def _footer(self) -> str:
        hidden = len(self.labels) - len(self.labels[: self.most])
        return f"... and {hidden:,} more in summary()" if hidden else ""

    def __str__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rows = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
        lines = [
            self.title and f"{self.title}:",
            *("  ".join(r).rstrip() for r in rows),
            self._footer,
        ]
        return "\n".join(filter(None, lines))

    def to_html(self) -> str:
        header, *rows = self._cells()
        head = "".join(_element("th", cell) for cell in header)
        body = "".join(
            f"<tr>{_element('th', label)}{''.join(_element('td', cell) for cell in cells)}</tr>"
            for label, *cells in rows
        )
        caption = self.title and _element("caption", self.title)
        table = f"<table>{caption}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        return table + (self._footer and _element("p", self._footer))

    def to_pandas(self) -> Any:
        pandas = require("pandas", "pandas")
        columns = {name: np.asarray(column) for name, column in self.columns.items()}
        batch = next(iter(columns.values())).shape[:-1]
        index = pandas.Index(self.labels)
        if batch:
            index = pandas.MultiIndex.from_product([*map(range, batch), index])
        return pandas.DataFrame({name: c.ravel() for name, c in columns.items()}, index=index)


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>".replace("\n", "<br>")


class Summary(str):
    """A report as text. A notebook shows it as HTML."""

    _parts: Sequence[str | Table]
    _table: Callable[[], Table]

    @classmethod
    def _of(cls, parts: Sequence[str | Table], table: Callable[[], Table]) -> "Summary":
        summary = cls("\n\n".join(map(str, parts)))
        summary._parts, summary._table = parts, table
        return summary

    def to_pandas(self) -> Any:
        """The same `DataFrame` as the result's own `to_pandas()`."""
        return self._table().to_pandas()

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # the table holds the whole model

    def _repr_html_(self) -> str:
        parts = (p.to_html() if isinstance(p, Table) else _element("p", p) for p in self._parts)
        # The classes keep a notebook from typesetting a name that has dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def labels_of(tree: Any, root: str) -> list[str]:
    """Each leaf by its own name, as in `beta`, or by that of the whole if it has none."""

    def label(path: Any) -> str:
        text = jax.tree_util.keystr(path, simple=True, separator=".")
        named = path and not isinstance(path[0], jax.tree_util.SequenceKey)
        return text if named else root + jax.tree_util.keystr(path)

    return [label(path) for path, _ in jax.tree.leaves_with_path(tree)]


def leaf_labels(*spaces: Space) -> list[list[str]]:
    """For each space. If u and theta share a name, all get a prefix."""
    each = [labels_of(space.example(), space.root) for space in spaces]
    if len(set().union(*each)) == sum(map(len, each)):
        return each
    return [[f"{s.root}.{label}" for label in own] for s, own in zip(spaces, each, strict=True)]


def by_entry(labels: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> list[str]:
    return [
        label + (f"[{', '.join(map(str, index))}]" if index else "")
        for label, shape in zip(labels, shapes, strict=True)
        for index in np.ndindex(shape)
    ]


def entry_labels(*spaces: Space) -> list[str]:
    labels = [label for own in leaf_labels(*spaces) for label in own]
    return by_entry(labels, [shape for space in spaces for shape in space.shapes])


def column(tree: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """The entries of all the leaves, along a last axis."""
    return np.concatenate(
        [np.reshape(np.asarray(x), (*batch, -1)) for x in jax.tree.leaves(tree)], -1
    )
