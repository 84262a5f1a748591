"""Parameters and data as users hand them over, made into arrays of the working precision."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from laplax._core.frames import Frame
from laplax._core.modules import without_settings
from laplax._results.base import as_floats


def clean_parameters(x: Any, name: str, by_entry: bool = False) -> Any:
    """With `by_entry`, a list of numbers at the top is a pytree and not one array."""
    x = without_settings(x)
    return jax.tree.map_with_path(
        lambda path, leaf: as_floats(leaf, name + jax.tree_util.keystr(path)),
        x,
        is_leaf=lambda node: not (by_entry and node is x) and _is_list_of_numbers(node),
    )


def clean_args(args: Any) -> tuple[Any, ...]:
    """Data become JAX arrays of the working precision. Anything else passes untouched."""
    if not isinstance(args, tuple | list):
        raise TypeError(
            f"args must be a tuple, not a {type(args).__name__}. For one argument, write args=(y,)."
        )

    def clean(path: Any, leaf: Any) -> Any:
        if not _is_data(leaf):
            return leaf
        name = "args" + jax.tree_util.keystr(path)
        return _frame(leaf) if _is_table(leaf) else _on_device(_widened(leaf, name))

    with jax.ensure_compile_time_eval():  # under jit, indices must stay known
        return jax.tree.map_with_path(clean, tuple(args), is_leaf=_is_list_of_numbers)


def clean_model_arguments(arguments: Any) -> Any:
    """For a NumPyro model, which may take a plate's size from NumPy or a column from a table."""

    def clean(leaf: Any) -> Any:
        if not _is_data(leaf) or _is_table(leaf):
            return leaf
        try:
            return _widened(leaf, "")
        except TypeError:  # labels
            return leaf

    with jax.ensure_compile_time_eval():
        return jax.tree.map(clean, arguments, is_leaf=_is_list_of_numbers)


def _frame(table: Any) -> Frame:
    def numbers_in(data: Any) -> Any:
        try:
            return _on_device(_widened(data, ""))
        except TypeError:
            return None

    names = tuple(table.columns)
    return Frame(numbers_in(table), tuple(numbers_in(table[name]) for name in names), names)


def _on_device(array: Any) -> Any:
    return jax.device_put(array, may_alias=False) if isinstance(array, np.ndarray) else array


def _is_table(leaf: Any) -> bool:
    return hasattr(leaf, "columns")


def _is_data(leaf: Any) -> bool:
    has_array = hasattr(leaf, "__array__") and not isinstance(leaf, str | type)
    return has_array or isinstance(leaf, jax.Array) or _is_list_of_numbers(leaf)


def _is_list_of_numbers(node: Any) -> bool:
    """Nested or not. None may stand for a missing number."""
    if not isinstance(node, list | range):
        return False
    items = [item for item in node if item is not None]
    return bool(items) and all(
        isinstance(item, numbers.Number | np.bool_) or _is_list_of_numbers(item) for item in items
    )


def _widened(leaf: Any, name: str) -> Any:
    """A NumPy or JAX array in the working precision."""
    if not isinstance(leaf, jax.Array):
        if np.ma.is_masked(leaf):
            leaf = np.ma.filled(leaf.astype(float), np.nan)
        leaf = np.asarray(leaf)
        if leaf.dtype.kind not in "biufc":
            leaf = as_floats(leaf, name)
    for kind, widest in ((jnp.floating, float), (jnp.integer, int)):
        # An old-style random key is a pair of uint32, and must stay one.
        if jnp.issubdtype(leaf.dtype, kind) and (leaf.dtype, leaf.shape) != ("uint32", (2,)):
            leaf = leaf.astype(jnp.result_type(_fits(leaf, widest)))
    return leaf


def _fits(leaf: Any, kind: type) -> type:
    """Integers too large for the working precision become floats, where JAX would wrap them."""
    if kind is int and isinstance(leaf, np.ndarray) and leaf.size:
        info = np.iinfo(jnp.result_type(int))
        return int if info.min <= leaf.min() and leaf.max() <= info.max else float
    return kind
