"""`laplax.integrate`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.bounds import check_order, clean_bounds, integrate_between, log_normal_share
from laplax._api.estimates import Outcome, Problem, estimate
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Model
from laplax._core.newton import Newton
from laplax._core.precision import epsilon
from laplax._core.rule import Rule
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._pytree import pytree
from laplax._results.estimate import Estimate
from laplax._rules.default import choose_rule
from laplax._rules.laplace import Laplace
from laplax._rules.lookout import with_lookout
from laplax._status import Status


def integrate(
    logp: Callable[..., Array],
    x0: Any,
    *,
    lower: Any = None,
    upper: Any = None,
    factor: Callable[..., Array] | None = None,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Estimate:
    """The integral of `exp(logp(x))`, times `factor(x)` if there is one.

    The arguments that are not listed here are as for `laplace`.

    Args:
        lower: In one dimension, a bound on the natural scale. It may be infinite.
        upper: The other. `Laplace()` takes the share of the Gaussian at the mode that lies between
            them, which can miss a far tail by orders of magnitude. The other rules do not.
        rule: How to integrate around the mode. By default `Quadrature()` in one dimension,
            `GaussHermite` in two or three and `Corrected` in more; or `Laplace()` with a `factor`.
            Independent blocks count one by one.

    Returns:
        An `Estimate`; `error` estimates the absolute error of `log_value`.

    Raises:
        LaplaxError: If no mode is found or the rule's checks fail. Under `jit` or `vmap`, or
            with `throw=False`, the value is NaN and `status` says why instead.

    Examples:
        >>> logp = lambda x: 4 * jnp.log(x) - x
        >>> print(f"{lx.integrate(logp, 1.0, support=lx.positive).value:.3f}")
        24.000
    """
    model, x0 = build_model(logp, x0, factor, args, support, hessian)
    bounds = None if lower is None and upper is None else clean_bounds(lower, upper)
    if bounds is not None and not model.space.is_one_number:
        raise ValueError(
            "lower and upper need an x0 of one number. For a box, use support=interval(a, b), "
            "and for the mass of one entry between bounds, probability(..., of=...)."
        )
    rule = choose_rule(rule, model.hessian, model.space.size, factor is not None)
    return estimate(_Integral(model, x0, bounds, check_solver(solver)), rule, throw)


@pytree
class _Integral(Problem):
    model: Model
    x0: Any
    bounds: tuple[Array, Array] | None
    solver: Newton

    def assessed(self, outcome: Outcome) -> Array:
        return outcome.log_value

    @compiled
    def solve(self, rule: Rule) -> Outcome:
        model, bounds = self.model.prepared(), self.bounds
        start = model.space.unconstrain(self.x0)
        if bounds is None or isinstance(rule, Laplace):
            peak = rule.find_peak(model, start, self.solver)
            integral = rule.integrate(model, peak)
            log_share = 0 if bounds is None else log_normal_share(model, peak, bounds)
        else:
            (integral, peak), log_share = (
                integrate_between(model, start, bounds, rule, self.solver),
                0,
            )
        doubtful = rule.is_doubtful(integral, peak.z.size)
        if rule.assesses_itself:
            integral = with_lookout(integral, model, peak, start)
        status = integral.status if bounds is None else check_order(bounds, integral.status)
        log_value = integral.log_value + log_share
        rounding = epsilon() * jnp.nan_to_num(jnp.abs(jax.lax.stop_gradient(log_value)), posinf=0)
        log_value, error = nan_unless(status == Status.OK, (log_value, integral.error + rounding))
        return Outcome(
            jnp.exp(log_value), log_value, error, integral.pareto_k, status, doubtful, peak
        )
