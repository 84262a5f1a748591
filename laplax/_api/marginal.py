"""`laplax.marginal`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver, child_names
from laplax._api.densities import Blame, Request, build_density, clean_points, describe_node
from laplax._api.failure import describe_search, name_suspects, raise_on_failure
from laplax._core.curve import Curve
from laplax._core.integrand import Model, Peak
from laplax._core.marginal import CoordinateSlices
from laplax._core.newton import Newton
from laplax._core.rule import Rule
from laplax._hessians.base import Structure
from laplax._results.density import Density
from laplax._rules.default import choose_rule
from laplax._status import Status

_ANCHOR_TOLERANCE = 0.1  # in sd: the joint mode only places the nodes


def marginal(
    logp: Callable[..., Array],
    x0: Any,
    *,
    of: int | str,
    at: Any = None,
    normalize: bool = True,
    factor: Callable[..., Array] | None = None,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Density:
    """The density of one entry of x, with all the others integrated out.

    Args:
        logp, x0, args, support, hessian, solver, throw: As for `laplace`.
        of: The entry to keep: an index into an array `x0`, or the name of a scalar in a dict.
        at: Points to solve at, of any shape and in any order. They give `log_values` and
            `values`, and never affect the normalisation.
        normalize: False skips the library's own nodes, and leaves only `log_values`.
        factor: `q(x, *args)`, for the standard form, in which q is only evaluated at each
            conditional mode of `logp`. For the exponential form, add log q to `logp` instead.
        rule: How to integrate the other entries. By default `Quadrature()` if there is one,
            and `Laplace()` if there are more, or with a `factor`.

    Returns:
        A `Density`.

    Raises:
        LaplaxError: If a point of `at`, or a node that the normalisation needs, fails. Under
            `jit` or `vmap`, or with `throw=False`, what depends on it is NaN instead.

    Example:
        The mean of a normal sample with unknown variance has a t posterior:

        >>> y = jnp.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
        >>> def logp(x):
        ...     return -jnp.sum((y - x["mean"]) ** 2) / (2 * x["var"]) - 6 * jnp.log(x["var"])
        >>> x0, support = {"mean": 0.0, "var": 1.0}, {"var": lx.positive}
        >>> lower, upper = lx.marginal(logp, x0, of="mean", support=support).interval(0.95)
        >>> print(f"{lower:.3f} {upper:.3f}")
        0.700 2.460
    """
    model, x0 = build_model(logp, x0, factor, args, support, hessian)
    leaf, entry = _find_entry(of, x0)
    rule = choose_rule(rule, model.space.size - 1, factor is not None)
    name = of if isinstance(of, str) else model.space.entry_name(leaf, entry)
    request = Request(bool(normalize), name, "logp", throw is not False)
    at = clean_points(at, normalize)
    density, blame, joint = _marginal(
        model, x0, at, rule, check_solver(solver), request, leaf, entry
    )

    def describe(status: Status) -> str:
        slices = jax.lax.stop_gradient(_slices(model, leaf, entry))
        if status == joint.status:
            return describe_search(status, joint, slices.model)

        def name_other(i: int) -> str:
            space, kept = slices.model.space, slices.coordinate
            return space.coordinate_name(min(i + (i >= kept), space.size - 1))

        suspects = name_suspects(status, slices.integrand(blame.point), blame.z, name_other)
        return describe_node(status, blame, request, suspects)

    raise_on_failure(density.code, throw, describe)
    return density


@functools.partial(jax.jit, static_argnames=("request", "leaf", "entry"))
def _marginal(
    model: Model,
    x0: Any,
    at: Array | None,
    rule: Rule,
    solver: Newton,
    request: Request,
    leaf: int,
    entry: int,
) -> tuple[Density, Blame, Peak]:
    slices = _slices(model.prepared(), leaf, entry)
    start = slices.model.space.unconstrain(x0)
    joint, factor = dataclasses.replace(solver, tolerance=_ANCHOR_TOLERANCE).solve(
        slices.model, start
    )
    curve = Curve(slices, slices.anchor(start, joint, factor), rule, solver)
    return *build_density(curve, at, request, joint.status), joint


def _slices(model: Model, leaf: int, entry: int) -> CoordinateSlices:
    space, coordinate, interval = model.space.isolate(leaf, entry)
    return CoordinateSlices(dataclasses.replace(model, space=space), coordinate, interval)


def _find_entry(of: Any, x0: Any) -> tuple[int, int]:
    """The leaf that `of` means, and the flat entry within it."""
    leaves, names = jax.tree.leaves(x0), child_names(x0)
    children = jax.tree.leaves(x0, is_leaf=lambda node: node is not x0)
    if isinstance(of, str):
        if of not in names:
            known = f"its names are {names}" if names else "it has no names, so give an index"
            raise ValueError(f"of={of!r} is not in x0: {known}.")
        position = names.index(of)
    elif isinstance(of, int | np.integer) and not isinstance(of, bool):
        is_array = children[0] is x0
        if names and not isinstance(x0, tuple):
            raise ValueError(f"of={of} is an index, but x0 has names. Use one of {names}.")
        count = leaves[0].size if is_array else len(children)
        if not -count <= of < count:
            raise ValueError(f"of={of} is out of range: x0 has {count} entries.")
        position = int(of) % count
        if is_array:
            return 0, position
    else:
        raise TypeError(f"of must be an integer or a name, not {of!r}.")
    size = sum(leaf.size for leaf in jax.tree.leaves(children[position]))
    if size != 1:
        raise ValueError(
            f"of={of!r} has {size} entries, but a marginal is of one. "
            "Give that entry a name of its own in x0."
        )
    return len(jax.tree.leaves(children[:position])), 0
