"""`laplax.convolve`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.densities import Blame, Request, build_density, clean_points, describe_node
from laplax._api.failure import raise_on_failure
from laplax._core.convolution import SumSlices, locate
from laplax._core.curve import Curve, first_failure
from laplax._core.integrand import Model
from laplax._core.newton import Newton
from laplax._core.rule import Rule
from laplax._hessians.base import Structure
from laplax._results.density import Density
from laplax._rules.default import choose_rule
from laplax._status import Status
from laplax._supports import Interval

_NAMES = ("logf", "logg")


def convolve(
    logf: Callable[..., Array],
    logg: Callable[..., Array],
    *,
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
    """The density of the sum of two independent variables: `∫ f(y) g(z - y) dy` at each z.

    Args:
        logf, logg: `logf(y, *args)`, the log of a non-negative function of one number.
        x0: A typical value of both summands, or a pair of them. By default it is searched for.
        support: The support of both summands, or a pair of them. They bound the integral at
            each z, which is taken on the unconstrained scale of those bounds.
        rule: `Quadrature()` by default. `Laplace()` uses the highest mode only, and has a pole
            where that splits in two, as it does in a heavy tail.
        at, normalize, args, hessian, solver, throw: As for `marginal`.

    Returns:
        A `Density`.

    Raises:
        LaplaxError: As for `marginal`.

    Example:
        Two unit exponentials sum to a gamma, whose tail beyond 5 is exactly 6 exp(-5):

        >>> total = lx.convolve(lambda y: -y, lambda y: -y, support=lx.positive)
        >>> print(f"{total.sf(5.0):.4f}")
        0.0404
    """
    starts, supports = _pair(x0, "x0"), _pair(support, "support")
    built = [
        _build_summand(*parts, args, hessian)
        for parts in zip((logf, logg), _NAMES, starts, supports, strict=True)
    ]
    models, starts = zip(*built, strict=True)
    rule = choose_rule(rule, 1, has_factor=False)
    request = Request(bool(normalize), "z", "logf(y) + logg(z - y)", throw is not False)
    at = clean_points(at, normalize)
    density, blame, statuses = _convolve(models, starts, at, rule, check_solver(solver), request)

    def describe(status: Status) -> str:
        for summand_status, name in zip(statuses, _NAMES, strict=True):
            if summand_status != Status.OK:
                return status.explain(name)
        return describe_node(status, blame, request, "y")

    raise_on_failure(density.code, throw, describe)
    return density


@functools.partial(jax.jit, static_argnames="request")
def _convolve(
    models: tuple[Model, ...],
    starts: tuple[Any, ...],
    at: Array | None,
    rule: Rule,
    solver: Newton,
    request: Request,
) -> tuple[Density, Blame, tuple[Array, ...]]:
    located = [locate(model.prepared(), x0) for model, x0 in zip(models, starts, strict=True)]
    (first, second), statuses = zip(*located, strict=True)
    slices = SumSlices(first, second, models[0].hessian)
    curve = Curve(slices, slices.anchor(), rule, solver)
    return *build_density(curve, at, request, first_failure(*statuses)), statuses


def _pair(value: Any, name: str) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list) and not np.ndim(value):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one for both summands or a pair, but has {len(value)}.")
    return tuple(value)


def _build_summand(
    logp: Callable[..., Array], name: str, x0: Any, support: Any, args: Any, hessian: Any
) -> tuple[Model, Any]:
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
