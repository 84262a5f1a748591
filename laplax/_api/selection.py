"""What `of=` and `given=` name."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from laplax._api.arguments import child_names
from laplax._core.held import Fixed, Pinned
from laplax._core.integrand import Model
from laplax._core.program import Program
from laplax._core.space import Part, Space
from laplax._core.target import Target
from laplax._core.user_function import trace_scalar
from laplax._hessians.dense import MAX_SIZE, Dense
from laplax._results.base import as_floats, concrete
from laplax._supports import Interval, Support

_PICKING = {"slice", "dynamic_slice", "gather", "squeeze", "reshape", "transpose"}


def select_parts(choice: Any, x0: Any, space: Space, argument: str) -> tuple[Part, ...]:
    """The parts of x behind an index, a name, or a tuple of those."""
    keys = keys_in(choice, x0)
    parts = tuple(part for key in keys for part in _find(key, x0, argument, space.root))
    if not parts:
        raise ValueError(f"{argument} names nothing: it is {choice!r}.")
    held_by = "fixed" if space.root == "theta" else "given"
    for i, part in enumerate(parts):
        support, name = space.supports[part.leaf], space.name(part)
        if part in parts[:i] or _is_given(support, space.shapes[part.leaf], part.entry):
            twice = f"{name} is named twice in of and given."
            raise ValueError(twice if held_by == "given" else f"{name} is already fixed.")
        shared = isinstance(support, Pinned) or any(part.leaf == p.leaf for p in parts[:i])
        if shared and not _has_free_entries(support):
            raise ValueError(
                f"of and {held_by} can name only one entry of {space.leaf_names()[part.leaf]}, "
                "whose support ties its entries together. Name the whole leaf, or make this entry "
                "a parameter of its own."
            )
    return parts


def keys_in(choice: Any, x0: Any) -> tuple[Any, ...]:
    """A name and an index are one entry, unless x0 is a tuple, where they are two of its own."""
    is_one = not isinstance(choice, tuple | list) or (
        _is_entry(choice) and not isinstance(x0, tuple)
    )
    return (choice,) if is_one else tuple(choice)


def _is_entry(key: Any) -> bool:
    is_pair = isinstance(key, tuple) and len(key) == 2
    return is_pair and isinstance(key[0], str) and isinstance(key[1], int | np.integer)


def derived_or_same(of: Any, logp: Any) -> Any:
    """The function behind `of`, if it names a deterministic site or an entry of one."""
    name, index = of if _is_entry(of) else (of, None)
    if not isinstance(name, str) or name not in getattr(logp, "derived_names", ()):
        return of

    def site(x: Any) -> Any:
        values = jnp.ravel(logp.deterministic(x)[name])
        if values.size != 1 if index is None else not -values.size <= index < values.size:
            raise ValueError(
                f"The site {name!r} has {values.size} entries. Pick one, as in of=({name!r}, 0)."
            )
        return values[index or 0]

    return _Labelled(site, name if index is None else f"{name}[{index}]")


class _Labelled(NamedTuple):
    function: Callable[[Any], Any]
    label: str

    def __call__(self, x: Any) -> Any:
        return self.function(x)


def as_function(part: Part, space: Space) -> Program:
    def entry(x: Any) -> Any:
        return jnp.ravel(jax.tree.leaves(x)[part.leaf])[part.entry]

    return trace_scalar(entry, "of", space.example(), ())


def select_target(of: Any, space: Space) -> tuple[Target, str]:
    """The one entry that `of` names or picks, or else its function; and a label."""
    if callable(of):
        function = trace_scalar(of, "of", space.example(), ())
        part = entry_behind(function, space)
        if part is None:
            return Target.of(function, space), function_label(of, space)
    else:
        part, *more = select_parts((of,), space.example(), space, "of")
        if more or part.entry is None:
            raise ValueError(
                f"of={of!r} is several numbers. Pick one, as in of=({of!r}, 0), or pass a function."
            )
    if _is_given(space.supports[part.leaf], space.shapes[part.leaf], part.entry):
        raise ValueError(f"{space.name(part)} is fixed.")
    target = Target.of(part if space.can_isolate(part) else as_function(part, space), space)
    return target, of if isinstance(of, str) else space.name(part)


def function_label(of: Any, space: Space) -> str:
    if isinstance(of, _Labelled):
        return of.label
    name = getattr(of, "__name__", "<lambda>").replace("<lambda>", "of")
    return f"{name}({space.root})"


def entry_behind(function: Program, space: Space) -> Part | None:
    """The entry that a function of x picks, if picking one is all that it does."""
    if not function.code.primitives <= _PICKING or not function.code.uses_arguments:
        return None
    counts = [math.prod(shape) for shape in space.shapes]
    # Evaluated twice, since float32 cannot count all the entries of a large x in one number.
    leaves = [np.full(shape, float(i)) for i, shape in enumerate(space.shapes)]
    entries = [np.arange(float(n)).reshape(s) for n, s in zip(counts, space.shapes, strict=True)]
    with jax.ensure_compile_time_eval():
        leaf, entry = (concrete(function(list(map(jnp.asarray, x)))) for x in (leaves, entries))
    if leaf is None or entry is None or np.isnan(leaf):
        return None
    part = Part(int(leaf), int(entry))
    return part if space.can_isolate(part) else None


def condition(model: Model, x0: Any, given: Any) -> Model:
    """The model of what is left, with the given parts held at their values."""
    for parts, values in held_parts(model.space, x0, given, "given"):
        if changes_fields(model, parts):
            model = as_dense(model)
        model = model.pin(parts, values)
    return model


def changes_fields(model: Model, parts: tuple[Part, ...]) -> bool:
    """Whether one is the last entry of a field that sums to zero, and so a function of the rest."""
    charts = model.space.isolate(parts)[0].supports
    return not model.hessian.is_dense and any(getattr(c, "backwards", False) for c in charts)


def as_dense(model: Model) -> Model:
    if model.space.size > MAX_SIZE:
        raise ValueError(
            f"This of= or given= needs a dense Hessian, which is limited to {MAX_SIZE:,} "
            f"coordinates, and x0 has {model.space.size:,}. A function that only picks an entry "
            "has no limit. Otherwise use expectation, or make the quantity a parameter."
        )
    return dataclasses.replace(model, hessian=Dense())


def held_parts(space: Space, x0: Any, held: Any, argument: str) -> Iterator[tuple[Any, Any]]:
    """The parts and values behind each entry of a dict. `fixed` may hold a part on its bound."""
    if not isinstance(held, Mapping | None):
        raise TypeError(
            f"{argument} must be a dict from an index or a name to a value, not {held!r}."
        )
    for key, value in (held or {}).items():
        parts, name = select_parts((key,), x0, space, argument), f"{argument}[{key!r}]"
        values = jax.tree.leaves(value) if len(parts) > 1 else [value]
        kept = space.isolate(parts)[2]
        if len(values) != len(parts):
            raise ValueError(f"{name} must be shaped like that part of {space.root}0.")
        each = zip(values, kept.shapes, kept.supports, strict=True)
        values = [_clean(*one, name, closed=argument == "fixed") for one in each]
        space = space.pin(parts, values)
        yield parts, values


def _clean(value: Any, shape: tuple[int, ...], support: Support, name: str, closed: bool) -> Any:
    value = as_floats(value, name)
    if value.shape != shape and (shape or value.size != 1):
        raise ValueError(f"{name} must have shape {shape}, not {value.shape}.")
    known = [concrete(leaf) for leaf in jax.tree.leaves((value, support))]
    if any(leaf is None for leaf in known):
        return value.reshape(shape)
    inside = support.contains(known[0])
    if closed and isinstance(support, Interval):
        inside = np.all((support.bounds[0] <= known[0]) & (known[0] <= support.bounds[1]))
    if not inside:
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


def _find(key: Any, x0: Any, argument: str, root: str) -> list[Part]:
    if _is_entry(key):
        leaf = _find(key[0], x0, argument, root)[0].leaf
        (entry,) = _find(key[1], jax.tree.leaves(x0)[leaf], argument, f"{key[0]} in {root}")
        return [entry._replace(leaf=leaf)]
    leaves, names = jax.tree.leaves(x0), child_names(x0)
    children = jax.tree.leaves(x0, is_leaf=lambda node: node is not x0)
    if isinstance(key, str):
        if key not in names:
            known = f"its names are {names}" if names else "it has no names, so give an index"
            raise ValueError(f"{argument}={key!r} is not in {root}0: {known}.")
        position = names.index(key)
    elif isinstance(key, int | np.integer) and not isinstance(key, bool):
        is_array = children[0] is x0
        if names and not isinstance(x0, tuple):
            raise ValueError(
                f"{argument}={key} is an index, but {root}0 has names. Use one of {names}."
            )
        count = leaves[0].size if is_array else len(children)
        if not -count <= key < count:
            raise ValueError(f"{argument}={key} is out of range: {root}0 has {count} entries.")
        position = int(key) % count
        if is_array:
            return [Part(0, position)]
    else:
        kinds = ", a tuple of those, or a function of x" if argument == "of" else ""
        raise TypeError(f"{argument} must be an integer or a name{kinds}, not {key!r}.")
    first, own = len(jax.tree.leaves(children[:position])), jax.tree.leaves(children[position])
    return [Part(first + i, 0 if leaf.size == 1 else None) for i, leaf in enumerate(own)]
