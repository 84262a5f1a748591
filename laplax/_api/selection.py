"""What `of=` and `given=` name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from laplax._api.arguments import child_names
from laplax._core.integrand import Model
from laplax._core.space import Part, Space
from laplax._results.base import as_floats, concrete
from laplax._supports import Fixed, Interval, Pinned, Support


def select_parts(choice: Any, x0: Any, space: Space, argument: str) -> tuple[Part, ...]:
    """The parts of x behind an index, a name, or a tuple of those."""
    keys = choice if isinstance(choice, tuple | list) else (choice,)
    parts = tuple(part for key in keys for part in _find(key, x0, argument))
    if not parts:
        raise ValueError(f"{argument} names nothing: it is {choice!r}.")
    for i, part in enumerate(parts):
        support, name = space.supports[part.leaf], space.name(part)
        if part in parts[:i] or _is_given(support, space.shapes[part.leaf], part.entry):
            raise ValueError(f"{name} is named twice in of and given.")
        shared = isinstance(support, Pinned) or any(part.leaf == p.leaf for p in parts[:i])
        if shared and not _has_free_entries(support):
            raise ValueError(
                f"of and given can name only one entry of {space.leaf_names()[part.leaf]}, whose "
                "support ties its entries together. Name the whole leaf, or make this entry a "
                "parameter of its own."
            )
    return parts


def condition(model: Model, x0: Any, given: Any) -> Model:
    """The model of what is left, with the given parts held at their values."""
    if given is None:
        return model
    if not isinstance(given, Mapping):
        raise TypeError(f"given must be a dict from an index or a name to a value, not {given!r}.")
    space = model.space
    for key, value in given.items():
        parts, name = select_parts((key,), x0, space, "given"), f"given[{key!r}]"
        values = jax.tree.leaves(value) if len(parts) > 1 else [value]
        kept = space.isolate(parts)[2]
        if len(values) != len(parts):
            raise ValueError(f"{name} must be shaped like that part of x0.")
        values = [
            _clean(*each, name) for each in zip(values, kept.shapes, kept.supports, strict=True)
        ]
        space = space.pin(parts, values)
    return dataclasses.replace(model, space=space)


def _clean(value: Any, shape: tuple[int, ...], support: Support, name: str) -> Any:
    value = as_floats(value, name)
    if value.shape != shape and (shape or value.size != 1):
        raise ValueError(f"{name} must have shape {shape}, not {value.shape}.")
    known = [concrete(leaf) for leaf in jax.tree.leaves((value, support))]
    if all(leaf is not None for leaf in known) and not support.contains(known[0]):
        raise ValueError(f"{name} = {known[0]} is not strictly inside its support, {support}.")
    return value.reshape(shape)


def _has_free_entries(support: Support) -> bool:
    return (
        _has_free_entries(support.chart)
        if isinstance(support, Pinned)
        else isinstance(support, Interval)
    )


def _is_given(support: Support, shape: tuple[int, ...], entry: int | None) -> bool:
    if not isinstance(support, Pinned) or entry is None:
        return isinstance(support, Fixed)
    held = support.chart.entry_of(support.coordinate, shape)
    return (_has_free_entries(support) and held == entry) or _is_given(support.chart, shape, entry)


def _find(key: Any, x0: Any, argument: str) -> list[Part]:
    leaves, names = jax.tree.leaves(x0), child_names(x0)
    children = jax.tree.leaves(x0, is_leaf=lambda node: node is not x0)
    if isinstance(key, str):
        if key not in names:
            known = f"its names are {names}" if names else "it has no names, so give an index"
            raise ValueError(f"{argument}={key!r} is not in x0: {known}.")
        position = names.index(key)
    elif isinstance(key, int | np.integer) and not isinstance(key, bool):
        is_array = children[0] is x0
        if names and not isinstance(x0, tuple):
            raise ValueError(f"{argument}={key} is an index, but x0 has names. Use one of {names}.")
        count = leaves[0].size if is_array else len(children)
        if not -count <= key < count:
            raise ValueError(f"{argument}={key} is out of range: x0 has {count} entries.")
        position = int(key) % count
        if is_array:
            return [Part(0, position)]
    else:
        kinds = ", a tuple of those, or a function of x" if argument == "of" else ""
        raise TypeError(f"{argument} must be an integer or a name{kinds}, not {key!r}.")
    first, own = len(jax.tree.leaves(children[:position])), jax.tree.leaves(children[position])
    return [Part(first + i, 0 if leaf.size == 1 else None) for i, leaf in enumerate(own)]
