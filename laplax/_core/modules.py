"""Equinox modules as parameters. Their settings are leaves too, and must not be integrated."""

import dataclasses
import re
import sys
from typing import Any

import jax
from jax.tree_util import Partial, register_static


@register_static
class _Count(int):
    pass


@register_static
class _Text(str):
    pass


def without_settings(x: Any) -> Any:
    """With each function, string, flag and field declared `int` made part of the structure."""
    equinox = sys.modules.get("equinox")
    if equinox is None:
        return x

    def visit(node: Any, inside: bool, is_count: bool) -> Any:
        if isinstance(node, bool | int) and inside and (is_count or isinstance(node, bool)):
            return _Count(node)
        if isinstance(node, str) and inside:
            return _Text(node)
        tree: Any
        children, tree = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
        if children and children[0][1] is node:
            return Partial(node) if inside and callable(node) else node
        if not isinstance(node, equinox.Module):
            return tree.unflatten(visit(child, inside, is_count) for _, child in children)
        counts = {f.name for f in dataclasses.fields(node) if _declares_int(f.type)}
        return tree.unflatten(
            visit(child, True, path[0].name in counts) for path, child in children
        )

    return visit(x, False, False)


def _declares_int(annotation: Any) -> bool:
    """Such as `int`, `int | None` or `tuple[int, ...]`, or the same as a string."""
    return "int" in re.findall(r"\w+", str(annotation))
