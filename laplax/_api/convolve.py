"""`laplax.convolve`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.densities import Blame, Request, build_density, clean_points, describe_node
from laplax._api.distributions import interval_of, is_distribution, typical_value
from laplax._api.failure import raise_on_failure
from laplax._core.curve import first_failure_in
from laplax._core.distribution import normalise
from laplax._core.integrand import Model
from laplax._core.marching import grow, lacks_far_tails
from laplax._core.newton import Newton
from laplax._core.partial_sums import curve_of_sum
from laplax._core.rule import Rule
from laplax._core.summands import Summand, bounds_of, locate, member, stack_alike, tabulated
from laplax._core.table import differentiable_values
from laplax._core.window import Window
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._hessians.dense import Dense
from laplax._results.density import Density
from laplax._results.joint import JointDensity
from laplax._rules.default import choose_rule
from laplax._status import Status
from laplax._supports import Interval, real


def convolve(
    logf: Any,
    logg: Any,
    *more: Any,
    x0: Any = None,
    at: Any = None,
    normalize: bool = True,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Density:
    """The density of a sum of independent variables: for two, `∫ f(y) g(z - y) dy` at each z.

    The arguments that are not listed here are as for `marginal`.

    Args:
        logf: `logf(y, *args)`, the log of a non-negative function of one number; or a `Density`;
            or a NumPyro distribution.
        logg: Another.
        *more: Any others. They are added one at a time.
        x0: A typical value of all summands, or a tuple with one for each. By default it is
            searched for.
        support: The support of all summands, or a tuple with one for each. They bound the
            integral at each z, which is taken on the unconstrained scale of those bounds.
            A `Density` or a distribution brings its own, and needs no x0.
        rule: `Quadrature()` by default. `Laplace()` uses the highest mode only, and has a pole
            where that splits in two, as it does in a heavy tail.

    Returns:
        A `Density`.

    Raises:
        LaplaxError: As for `marginal`.

    Examples:
        Two unit exponentials sum to a gamma, whose tail beyond 5 is exactly 6 exp(-5):

        >>> total = lx.convolve(lambda y: -y, lambda y: -y, support=lx.positive)
        >>> print(f"{total.sf(5.0):.4f}")
        0.0404
    """
    summands = (logf, logg, *more)
    names = ("logf", "logg", *(f"summand {i + 3}" for i in range(len(more))))
    starts, supports = _for_each(x0, "x0", len(names)), _for_each(support, "support", len(names))
    sources = tuple(
        _build_summand(*parts, args, hessian)
        for parts in zip(summands, names, starts, supports, strict=True)
    )
    rule = choose_rule(rule, Dense(), 1, has_factor=False)
    function_name = "the convolution" if more else "logf(y) + logg(z - y)"
    request = Request(bool(normalize), "z", function_name, throw is not False)
    at = clean_points(at, normalize)
    density, blame, statuses = _convolve(sources, at, rule, check_solver(solver), request)

    def describe(status: Status) -> str:
        for own, name in zip(statuses, (*names, "a partial sum"), strict=True):
            if own != Status.OK:
                return status.explain(name, "y")
        return describe_node(status, blame, request, "y")

    raise_on_failure(density.code, throw, describe)
    return density


@compiled(static_argnames="request")
def _convolve(
    sources: tuple[Any, ...], at: Array | None, rule: Rule, solver: Newton, request: Request
) -> tuple[Density, Blame, Array]:
    stacks, places = stack_alike(sources)
    located = [
        jax.vmap(_prepare, axis_size=n)(s)
        for s, n in zip(stacks, np.bincount(places[:, 0]).tolist(), strict=True)
    ]
    summands, own = zip(*(member(located[i], j) for i, j in places), strict=True)
    curve, of_partial_sums = curve_of_sum(summands, Dense(), rule, solver)
    statuses = jnp.stack([*own, of_partial_sums]).astype(jnp.int32)
    status = first_failure_in(statuses)
    density, blame = build_density(curve, at, request, status, fatal=status != Status.OK)
    if density._normalised is not None:
        inherited = tuple(source for source in sources if isinstance(source, Density))
        whole = dataclasses.replace(density._whole, integrals=len(sources) - 1, sources=inherited)
        density = dataclasses.replace(density, _normalised=whole)
    return density, blame, statuses


def _prepare(source: Density | tuple[Model, Any]) -> tuple[Summand, Array]:
    if not isinstance(source, Density):
        return locate(source[0].prepared(), source[1])
    curve, ok = source._whole.curve, source._whole.ok
    fixed = jax.lax.stop_gradient(curve)
    table = grow(lacks_far_tails, fixed, source._whole.table, ok)
    support = curve.slices.support
    distribution = normalise(table.without_modes(), support, differentiable_values(curve, table))
    # The range of a function is known only at run time.
    support = real if isinstance(support, Window) else support
    corners = jax.lax.stop_gradient(bounds_of(support))
    return tabulated(distribution, 0, support, corners), jnp.where(ok, Status.OK, source.code)


def _for_each(value: Any, name: str, count: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list) and not np.ndim(value):
        return (value,) * count
    if len(value) != count:
        raise ValueError(
            f"{name} must be one for all summands or one for each of the {count}, "
            f"but has {len(value)}."
        )
    return tuple(value)


def _build_summand(
    logp: Any, name: str, x0: Any, support: Any, args: Any, hessian: Any
) -> Density | tuple[Model, Any]:
    if isinstance(logp, Density):
        if isinstance(logp, JointDensity) or logp.code.ndim or logp._normalised is None:
            raise ValueError(
                f"{name} must be a normalised Density of one variable. For a batch, use jax.vmap."
            )
        # Its points and its label would only compile the same sum again.
        whole = dataclasses.replace(logp._whole, values=None)
        blank: Any = {"at": None, "log_values": None, "at_status": None, "name": ""}
        return dataclasses.replace(logp, _normalised=whole, **blank)
    if is_distribution(logp):
        support, args = interval_of(logp.support), ()
        if support is None or logp.shape():
            raise ValueError(
                f"{name} must be a continuous distribution of one number, but it has shape "
                f"{logp.shape()} and lives on {logp.support}. For a batch, use jax.vmap."
            )
        logp, x0 = logp.log_prob, typical_value(logp, support, ())
    if support is not None and not isinstance(support, Interval):
        raise TypeError(
            f"The support of {name} must be real, positive, unit or an interval, not {support!r}."
        )
    if x0 is not None and np.ndim(x0):
        raise ValueError(f"x0 for {name} must be one number, but has shape {np.shape(x0)}.")
    # NaN passes for any support, and stands in only for the shape.
    model, start = build_model(
        logp, np.nan if x0 is None else x0, None, args, support, hessian, name
    )
    return model, None if x0 is None else start
