"""The arguments that all functions share: checked, cleaned, and made into a model."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from laplax._api.hessians import lay_out, with_structure
from laplax._api.inputs import clean_args, clean_parameters
from laplax._core.integrand import Model
from laplax._core.newton import Newton
from laplax._core.space import Space
from laplax._core.user_function import Pair, name_of, trace_scalar
from laplax._hessians.base import Structure
from laplax._hessians.blocks import Blocks
from laplax._hessians.dense import MAX_SIZE, Dense
from laplax._rules.frame import LARGEST_FRAMED
from laplax._supports import Support, real

DEFAULT_SOLVER = Newton()


def build_model(
    logp: Callable[..., Any],
    x0: Any,
    factor: Callable[..., Any] | None,
    args: Any,
    support: Any,
    hessian: Structure | None,
    name: str = "logp",
) -> tuple[Model, Any]:
    """The traced model, and `x0` as a pytree of float arrays."""
    space, x0 = build_space(x0, support)
    model = trace_model(logp, factor, space, (), args, hessian, name)
    return with_structure(model, (), hessian, LARGEST_FRAMED, MAX_SIZE), x0


def trace_model(
    logp: Callable[..., Any],
    factor: Callable[..., Any] | None,
    space: Space,
    theta: Any,
    args: Any,
    hessian: Any,
    name: str = "logp",
) -> Model:
    """`theta` is an example of a second argument, in a tuple, or else empty."""
    if hessian is not None:
        lay_out(hessian, space)  # a bad one is refused before logp is touched
    args, example = clean_args(args), Pair(space.example(), *theta) if theta else space.example()
    by_block = isinstance(hessian, Blocks) or (hessian is None and theta)
    traced = trace_scalar(logp, name, example, args, space.block_counts if by_block else ())
    traced_factor = None if factor is None else trace_scalar(factor, "factor", example, args)
    return Model(traced, traced_factor, space, Dense())


def build_space(x0: Any, support: Any, root: str = "x") -> tuple[Space, Any]:
    """Where the parameters live, and their start as a pytree of float arrays."""
    # With a list of supports, a list of numbers is a pytree and not one array.
    x0 = clean_parameters(x0, f"{root}0", by_entry=isinstance(support, list | tuple))
    return _space_of(x0, support, root), x0


def check_solver(solver: Any) -> Newton:
    if not isinstance(solver, Newton):
        raise TypeError(f"solver must be a Newton(...), not {solver!r}.")
    return solver


def _space_of(x0: Any, support: Any, root: str) -> Space:
    named, tree = jax.tree.flatten_with_path(x0)
    supports = _supports_of(x0, support, root, "")
    sizes = []
    for (path, leaf), leaf_support in zip(named, supports, strict=True):
        name = f"{root}0" + jax.tree_util.keystr(path)
        if leaf.size == 0:
            raise ValueError(f"{name} is empty. Leave it out, or give it at least one entry.")
        try:
            sizes.append(leaf_support.size(leaf.shape))
        except ValueError as error:
            raise ValueError(f"support {leaf_support} does not suit {name}: {error}.") from None
        parts = jax.tree.leaves((leaf, leaf_support))
        siblings = (
            [name_of(other[-1]) for other, _ in named if other and other[:-1] == path[:-1]]
            if leaf_support.parents
            else []
        )
        if missing := [parent for parent in leaf_support.parents if parent not in siblings]:
            raise ValueError(
                f"The bounds of {name} depend on {missing[0]!r}, which is not in {root}0. "
                "Keep them together, or sample on a fixed range and rescale in the model."
            )
        if not leaf_support.parents and not any(isinstance(p, jax.core.Tracer) for p in parts):
            start = np.asarray(leaf)
            if np.isfinite(start).all() and not leaf_support.contains(start):
                raise ValueError(
                    f"{name} = {start} is not strictly inside its support, {leaf_support}. "
                    f"{root}0 is on the natural scale."
                )
    if not named:
        raise ValueError(
            f"{root}0 holds no parameters. It must be a number, an array or a pytree of them."
        )
    shapes = tuple(leaf.shape for _, leaf in named)
    return Space(tree, shapes, tuple(sizes), tuple(supports), root, hash(tree))


def _supports_of(x0: Any, support: Any, root: str, path: str) -> list[Support]:
    """One support for each leaf, from a pytree prefix in which dicts may leave names out."""
    if support is None or isinstance(support, Support):
        return [support or real] * len(jax.tree.leaves(x0))
    tree: Any
    given_as, start = ("theta_support" if root == "theta" else "support") + path, f"{root}0{path}"
    children, tree = jax.tree.flatten_with_path(x0, is_leaf=lambda node: node is not x0)
    keys = [key for path, _ in children for key in path]
    if isinstance(support, Mapping) and (names := child_names(x0)):
        unknown = [name for name in support if name not in names]
        if unknown:
            raise ValueError(f"{given_as} names {unknown[0]!r}, but {start} has only {names}.")
        given = [support.get(name) for name in names]
    else:
        given, support_tree = jax.tree.flatten(support, is_leaf=lambda node: node is not support)
        sequences = isinstance(x0, tuple | list) and isinstance(support, tuple | list)
        if not keys or not (tree == support_tree or (sequences and len(given) == len(keys))):
            raise TypeError(
                f"{given_as} must be a support such as laplax.positive, or mirror the "
                f"structure of {start}, but it is {support!r}. To give the entries of an array "
                f"different supports, make {root}0 a dict or a tuple."
            )
    return [
        leaf_support
        for key, (_, child), child_support in zip(keys, children, given, strict=True)
        for leaf_support in _supports_of(child, child_support, root, f"{path}{key}")
    ]


def child_names(x0: Any) -> list[Any]:
    """The keys of a dict, or the fields of a named tuple or dataclass, in the order of leaves."""
    children = jax.tree.leaves_with_path(x0, is_leaf=lambda node: node is not x0)
    names = [name_of(key) for path, _ in children for key in path]
    return [name for name in names if name is not None]
