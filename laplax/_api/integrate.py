"""`laplax.integrate`."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.failure import describe_search, raise_on_failure
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Model, Peak
from laplax._core.newton import Newton, check_smooth
from laplax._core.rule import Rule
from laplax._hessians.base import Structure
from laplax._results.estimate import Estimate
from laplax._rules.default import choose_rule
from laplax._status import Status


def integrate(
    logp: Callable[..., Array],
    x0: Any,
    *,
    factor: Callable[..., Array] | None = None,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Estimate:
    """The integral of `exp(logp(x))`, times `factor(x)` if there is one.

    Args:
        logp, x0, factor, args, support, hessian, solver, throw: As for `laplace`.
        rule: How to integrate around the mode. By default `Quadrature()` in one dimension, and
            `Laplace()` in more, or with a `factor`.

    Returns:
        An `Estimate`.

    Raises:
        LaplaxError: If no mode is found or the rule's checks fail. Under `jit` or `vmap`, or
            with `throw=False`, the value is NaN and `status` says why instead.

    Example:
        >>> logp = lambda x: 4 * jnp.log(x) - x
        >>> print(f"{lx.integrate(logp, 1.0, support=lx.positive).value:.3f}")
        24.000
    """
    model, x0 = build_model(logp, x0, factor, args, support, hessian)
    rule = choose_rule(rule, model.space.size, factor is not None)
    estimate, peak = _integrate(model, x0, rule, check_solver(solver))
    raise_on_failure(estimate.code, throw, lambda status: describe_search(status, peak, model))
    return estimate


@jax.jit
def _integrate(model: Model, x0: Any, rule: Rule, solver: Newton) -> tuple[Estimate, Peak]:
    model = model.prepared()
    peak = check_smooth(model, *solver.solve(model, model.space.unconstrain(x0)))
    log_value, status, _ = rule.integrate(model, peak)
    return Estimate(nan_unless(status == Status.OK, log_value), rule, status), peak
