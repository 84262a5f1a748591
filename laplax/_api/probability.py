"""`laplax.probability`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.bounds import check_order, clean_bounds, integrate_between, log_normal_share
from laplax._api.estimates import Outcome, Problem, estimate
from laplax._api.failure import raise_on_failure
from laplax._api.marginal import marginal_of_model
from laplax._api.selection import derived_or_same, select_parts
from laplax._core.assessment import error_of_mass
from laplax._core.curve import Curve, first_failure
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Model
from laplax._core.newton import Newton
from laplax._core.queries import MassBetween
from laplax._core.rule import Rule
from laplax._core.table import Table
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._pytree import pytree
from laplax._results.density import Density
from laplax._results.estimate import Estimate
from laplax._rules.default import best_cheap_rule, choose_rule
from laplax._rules.laplace import Laplace
from laplax._status import Status


def probability(
    logp: Callable[..., Array],
    x0: Any,
    lower: Any,
    upper: Any,
    *,
    of: Any = None,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Estimate:
    """The probability that x, or `of(x)`, lies between two bounds.

    For one parameter, `rule=Laplace()` takes it from the Gaussian at the mode, which can miss a
    far tail by orders of magnitude. The default integrates the tail itself. For more parameters,
    any rule gives the mass of its `marginal`.

    The arguments that are not listed here are as for `laplace`.

    Args:
        lower: A bound on the natural scale. It may be infinite, or None.
        upper: The other.
        of: One number, named as for `marginal`. Needed if x has more than one entry.
        rule: As for `integrate` with one parameter, and as for `marginal` with more.

    Returns:
        An `Estimate`; `error` estimates the absolute error of `value`.

    Raises:
        LaplaxError: If no mode is found or the rule's checks fail. Under `jit` or `vmap`, or
            with `throw=False`, the value is NaN and `status` says why instead.

    Examples:
        A gamma with shape 3 exceeds 5 with probability 18.5 exp(-5):

        >>> logp = lambda x: 2 * jnp.log(x) - x
        >>> print(f"{lx.probability(logp, 1.0, 5.0, None, support=lx.positive).value:.4f}")
        0.1247
    """
    model, x0 = build_model(logp, x0, None, args, support, hessian)
    bounds, solver = clean_bounds(lower, upper), check_solver(solver)
    of = derived_or_same(of, logp)
    if of is not None and not callable(of):
        parts = select_parts(of, x0, model.space, "of")
        if len(parts) > 1 or parts[0].entry is None:
            raise ValueError(
                f"probability needs of= to be one number, but of={of!r} is several. "
                "Pick one, as in of=('beta', 0), or pass a function."
            )
    if model.space.is_one_number and not callable(of):
        return estimate(
            _Share(model, x0, bounds, solver), choose_rule(rule, model.hessian, 1, False), throw
        )
    if of is None:
        raise ValueError(
            "x0 has more than one entry, so say which the bounds are for: "
            "of= takes an index, a name, or a function of x."
        )
    density = marginal_of_model(model, x0, of, None, True, rule, solver, throw)
    return _mass_between(density, bounds, throw)


@pytree
class _Share(Problem):
    model: Model
    x0: Any
    bounds: tuple[Array, Array]
    solver: Newton

    @compiled
    def solve(self, rule: Rule) -> Outcome:
        model = self.model.prepared()
        peak = rule.find_peak(model, model.space.unconstrain(self.x0), self.solver)
        part = whole = rule.integrate(model, peak)
        if isinstance(rule, Laplace):
            log_value = log_normal_share(model, peak, self.bounds)
        else:
            part, _ = integrate_between(model, peak.z, self.bounds, rule, self.solver)
            log_value = part.log_value - whole.log_value
            log_value -= jax.lax.stop_gradient(jnp.maximum(log_value, 0))
        status = check_order(self.bounds, first_failure(whole.status, part.status))
        log_value = nan_unless(status == Status.OK, log_value)
        value = jnp.exp(log_value)
        error = jax.lax.stop_gradient(value) * (whole.error + part.error)
        doubtful = rule.is_doubtful(whole, peak.z.size) | rule.is_doubtful(part, peak.z.size)
        pareto_k = jnp.maximum(whole.pareto_k, part.pareto_k)
        return Outcome(value, log_value, error, pareto_k, status, doubtful, peak)


def _mass_between(density: Density, bounds: tuple[Array, Array], throw: bool | None) -> Estimate:
    value, ends, table = density._answer(MassBetween(*bounds))
    value, log_value, status = _settle(value, density.code, ends, bounds)
    raise_on_failure(status, throw, lambda status: status.explain())
    error = Partial(_error, density._whole.curve, table, bounds, value)
    return Estimate(value, log_value, density.rule, jnp.array(jnp.nan), status, error)


@compiled
def _settle(value: Array, code: Array, ends: Array, bounds: Any) -> tuple[Array, Array, Array]:
    status = check_order(bounds, first_failure(code, first_failure(*ends)))
    value = nan_unless(status == Status.OK, value)
    return value, jnp.log(value), status


def _error(curve: Curve, table: Table, bounds: tuple[Array, Array], value: Array) -> Array:
    inputs = curve, table, best_cheap_rule(*curve.kind), jnp.stack(bounds), value
    return error_of_mass(*jax.lax.stop_gradient(inputs))
