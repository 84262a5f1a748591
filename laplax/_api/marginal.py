"""`laplax.marginal`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.densities import Blame, Request, build_density, clean_points, describe_node
from laplax._api.estimates import is_eager
from laplax._api.failure import describe_search, name_suspects, raise_on_failure
from laplax._api.selection import (
    as_dense,
    as_function,
    changes_fields,
    condition,
    derived_or_same,
    entry_behind,
    function_label,
    keys_in,
    select_parts,
)
from laplax._core.curve import Curve, first_failure
from laplax._core.integrand import Model, Peak, Statistic
from laplax._core.marginal import EntrySlices
from laplax._core.newton import Newton
from laplax._core.rule import Rule
from laplax._core.space import Part
from laplax._core.surface import survey
from laplax._core.user_function import trace_scalar
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._hessians.rearranged import without
from laplax._results.base import concrete
from laplax._results.density import Density
from laplax._rules.default import choose_rule
from laplax._rules.lookout import look_out
from laplax._status import Status


def marginal(
    logp: Callable[..., Array],
    x0: Any,
    *,
    of: Any,
    given: Mapping[Any, Any] | None = None,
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
    """The density of a part of x, or of a function of x, with all the rest integrated out.

    The arguments that are not listed here are as for `laplace`.

    Args:
        of: What to keep. An index into an array `x0`, a name in a dict, or `(name, index)`. A tuple
            of those, or the name of an array, gives a joint density. A smooth function from x to
            one number gives the density of that number; its gradient may not vanish. For a NumPyro
            model, the name of a deterministic site stands for such a function.
        given: A dict from indices or names to the values at which those parts are held.
        at: Points to solve at, of any shape and in any order; for a joint density, with the
            variables along the last axis. They give `log_values` and `values`, and never affect
            the normalisation.
        normalize: False skips the library's own nodes, and leaves only `log_values`. A joint
            density of more than two variables needs it.
        factor: `q(x, *args)`, for the standard form, in which q is only evaluated at each
            conditional mode of `logp`. For the exponential form, add log q to `logp` instead.
        rule: How to integrate the rest. By default `Quadrature()` in one dimension and
            `GaussHermite` in two or three. In more it is `Laplace()`, with costlier fallbacks if a
            check finds that its error changes across the density. With a `factor`, `Laplace()`.

    Returns:
        A `Density`.

    Raises:
        LaplaxError: If a point of `at`, or a node that the normalisation needs, fails. Under
            `jit` or `vmap`, or with `throw=False`, what depends on it is NaN instead.

    Examples:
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
    model, of = condition(model, x0, given), derived_or_same(of, logp)
    return marginal_of_model(model, x0, of, at, normalize, rule, check_solver(solver), throw)


def marginal_of_model(
    model: Model,
    x0: Any,
    of: Any,
    at: Any,
    normalize: bool,
    rule: Rule | None,
    solver: Newton,
    throw: bool | None,
) -> Density:
    at = clean_points(at, normalize)
    target, name, kept = _target_of(of, model, x0, at, normalize)
    if isinstance(target, _Parts) and not changes_fields(model, target):
        rest = without(model.hessian, model.space.size, model.space.isolate(target)[1])
    else:  # a level surface ties all the coordinates that the function uses
        model = as_dense(model)
        rest = model.hessian
    rule = choose_rule(rule, rest, model.space.size - kept, model.has_factor, many=True)
    request = Request(bool(normalize), name, "logp", throw is not False)
    if rule.fallback is None or rule.assesses_itself or not is_eager((model, x0, target)):
        density, blame, start = _marginal(model, x0, target, at, rule, solver, request)
    else:
        # Outside `jit`, only the rule that the check picks is compiled.
        start = _start(model, x0, target, rule, solver, request.normalize)
        doubt = None if start.curve.doubt is None else concrete(start.curve.doubt)
        curve = start.curve if doubt is None else start.curve.settled(int(doubt))
        density, blame = _build_density(curve, at, request, start.status)
        density = dataclasses.replace(density, rule=rule)
    raise_on_failure(density.code, throw, functools.partial(_describe, start, blame, request))
    return density


@jax.tree_util.register_static
class _Parts(tuple[Part, ...]):
    pass


def _target_of(of: Any, model: Model, x0: Any, at: Any, normalize: bool) -> tuple[Any, str, int]:
    """The parts of x or the function, its label, and how many dimensions it takes."""
    space = model.space
    if callable(of):
        if not space.size:
            raise ValueError("given holds all of x fixed, so of has no density.")
        function = trace_scalar(of, "of", space.example(), ())
        entry = None if model.hessian.is_dense else entry_behind(function, space)
        return function if entry is None else _Parts([entry]), function_label(of, space), 1
    parts = select_parts(of, x0, space, "of")
    keys = keys_in(of, x0)
    name = " and ".join(
        keys if all(isinstance(key, str) for key in keys) else map(space.name, parts)
    )
    if len(parts) == 1 and parts[0].entry is not None and not space.can_isolate(parts[0]):
        return as_function(parts[0], space), name, 1
    kept = space.isolate(parts)[2]
    entries = kept.entries
    if kept.size > 2 and normalize:
        raise ValueError(
            f"of={of!r} has {kept.size} dimensions, and a density of more than two cannot be "
            "normalised. Pass at= with normalize=False, or pick one entry, as in of=('beta', 0)."
        )
    if kept.size == 1 < entries:
        raise ValueError(f"of={of!r} has one free entry: pick it with a function of x.")
    if entries > 1 and at is not None and at.shape[-1:] != (entries,):
        raise ValueError(f"at must have shape (..., {entries}) for of={of!r}, not {at.shape}.")
    return _Parts(parts), name, kept.size


class _Start(NamedTuple):
    curve: Curve
    joint: Peak
    status: Array


@compiled(static_argnames="whole")
def _start(model: Model, x0: Any, target: Any, rule: Rule, solver: Newton, whole: bool) -> _Start:
    model, slices = model.prepared(), None
    if isinstance(target, _Parts):
        slices = EntrySlices.of(model, tuple(target))
        model = slices.model
    z = model.space.unconstrain(x0)
    joint = solver.rough().solve(model, z)
    if slices is not None:
        anchor, status = slices.anchor(z, joint), joint.status
    else:
        slices, anchor, status = survey(model, Statistic(target.prepared(), model.space), z, joint)
        hopeless = joint.status == Status.NON_FINITE_START
        status = jnp.where(hopeless, joint.status, first_failure(status, joint.status))
    if whole and anchor.z.size > 1 and (rule.assesses_itself or rule.fallback is not None):
        status = jnp.where(look_out(model, joint, z)[0], Status.DIVERGENT, status)
    curve = Curve(slices, anchor, rule, solver).with_doubt()
    return _Start(curve, joint._replace(factor=None), status)


_build_density = compiled(build_density, static_argnames="request")


@compiled(static_argnames="request")
def _marginal(
    model: Model, x0: Any, target: Any, at: Any, rule: Rule, solver: Newton, request: Request
) -> tuple[Density, Blame, _Start]:
    start = _start(model, x0, target, rule, solver, request.normalize)
    return *build_density(start.curve, at, request, start.status), start


def _describe(start: _Start, blame: Blame, request: Request, status: Status) -> str:
    slices: Any = jax.lax.stop_gradient(start.curve.slices)
    if status == start.joint.status:
        return describe_search(status, start.joint, slices.model)
    if status == start.status:
        return status.explain("of" if status == Status.NON_FINITE_START else "logp")
    suspects = "a parameter"
    if isinstance(slices, EntrySlices):
        rest = slices.integrand(blame.point)
        suspects = name_suspects(status, rest, blame.z, rest.space.coordinate_name)
    return describe_node(status, blame, request, suspects)
