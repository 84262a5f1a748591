"""`laplax.expectation`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.estimates import Outcome, Problem, estimate
from laplax._batching import map_in_chunks
from laplax._core.curve import first_failure, first_failure_in
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Integrand, Model, Peak, Statistic, View
from laplax._core.misfit import breaks_structure
from laplax._core.newton import Newton
from laplax._core.precision import epsilon
from laplax._core.program import Program
from laplax._core.rule import Integral, Means, Rule
from laplax._core.user_function import trace_user, unflatten
from laplax._core.vectors import scattered
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._hessians.dense import Dense
from laplax._pytree import pytree, static
from laplax._results.estimate import Estimate
from laplax._rules.by_block import BlockGaussHermite
from laplax._rules.default import choose_rule
from laplax._rules.lookout import with_lookout
from laplax._status import Status

_LARGEST_DENSE = 1000


def expectation(
    g: Callable[[Any], Any],
    logp: Callable[..., Array],
    x0: Any,
    *,
    positive: bool = False,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Estimate:
    """The mean of `g(x)` under the density that is proportional to `exp(logp(x))`.

    The arguments that are not listed here are as for `laplace`.

    Args:
        g: A function of x alone. It may return a number, an array or any pytree of them.
        positive: Chooses between Tierney and Kadane's two forms, for `Laplace()`, `SecondOrder()`
            and `Sequential()`. False differentiates the log integral of `logp + s * g` at s = 0.
            True divides the integral of `logp + log(g)` by that of `logp`, which needs g > 0 and
            one search for each entry of g. The other rules average g itself, and ignore this.
        rule: As for `integrate`.

    Returns:
        An `Estimate`, whose `value` and `error` are shaped like the output of g.

    Raises:
        LaplaxError: If no mode is found, g is not finite, or the rule's checks fail. Under `jit`
            or `vmap`, or with `throw=False`, the value is NaN and `status` says why instead.

    Examples:
        The mean of a Beta(4, 10) is 2 / 7:

        >>> logp = lambda p: 3 * jnp.log(p) + 9 * jnp.log1p(-p)
        >>> print(f"{lx.expectation(lambda p: p, logp, 0.5, support=lx.unit).value:.6f}")
        0.285714
    """
    model, x0 = build_model(logp, x0, None, args, support, hessian)
    function, output = trace_user(g, "g", model.space.example())
    leaves = jax.tree.leaves(output)
    if not sum(leaf.size for leaf in leaves) or any(map(jnp.iscomplexobj, leaves)):
        raise TypeError(f"g must return real numbers, but it returned {output}.")
    size = model.space.size
    rule = choose_rule(rule, model.hessian, size, has_factor=False)
    if (
        not rule.assesses_itself
        and size <= _LARGEST_DENSE
        and not isinstance(rule, BlockGaussHermite)
    ):
        model = dataclasses.replace(model, hessian=Dense())  # g may tie what logp does not
    return estimate(_Mean(model, x0, function, bool(positive), check_solver(solver)), rule, throw)


@pytree
class _Mean(Problem):
    model: Model
    x0: Any
    g: Program
    positive: bool = static()
    solver: Newton

    @compiled
    def solve(self, rule: Rule) -> Outcome:
        model = self.model.prepared()
        statistic = Statistic(self.g.prepared(), model.space)
        start = model.space.unconstrain(self.x0)
        peak = rule.find_peak(model, start, self.solver)
        if rule.assesses_itself:
            integral = rule.integrate(model, peak, statistic)
        else:
            form = self._by_ratio if self.positive else _by_derivative
            integral = form(rule, model, peak, statistic)
        doubtful = rule.is_doubtful(integral, peak.z.size)
        if rule.assesses_itself:
            integral = with_lookout(integral, model, peak, start)
        assert integral.means is not None
        value, error, sd = integral.means
        spoilt = (peak.status == Status.OK) & ~jnp.all(jnp.isfinite(value))
        status = first_failure(integral.status, spoilt * Status.BAD_FUNCTION)
        # NaN in g looks like divergence to a rule.
        status = jnp.where(jnp.isnan(statistic(peak.z)).any() & spoilt, Status.BAD_FUNCTION, status)
        error += epsilon() * (jnp.abs(jax.lax.stop_gradient(value)) + jnp.abs(peak.value) * sd / 16)
        output = jax.eval_shape(self.g, model.space.example())
        flat = nan_unless(status == Status.OK, (value, jnp.log(value), error))
        value, log_value, error = (unflatten(part, output) for part in flat)
        return Outcome(value, log_value, error, integral.pareto_k, status, doubtful, peak)

    def _by_ratio(self, rule: Rule, model: Model, peak: Peak, statistic: Statistic) -> Integral:
        def numerator(index: Array) -> Integral:
            weighted = _Weighted(model, statistic, index)
            return rule.integrate(weighted, rule.find_peak(weighted, peak.z, self.solver))

        whole, count = rule.integrate(model, peak), jax.eval_shape(statistic, peak.z).size
        footprint = model.structure.footprint(
            peak.z.size, max(model.footprint, statistic.footprint)
        )
        parts = map_in_chunks(numerator, footprint, jnp.arange(count))
        failure = first_failure_in(parts.status)
        failure = jnp.where(failure == Status.NON_FINITE_START, Status.BAD_FUNCTION, failure)
        whole = whole._replace(status=first_failure(whole.status, failure))
        return _with_mean(whole, jnp.exp(parts.log_value - whole.log_value))


def _by_derivative(rule: Rule, model: Model, peak: Peak, statistic: Statistic) -> Integral:
    def log_integral(tilt: Array) -> tuple[Array, Array]:
        return rule.integrate(_Tilted(model, statistic, tilt), peak)[:2]

    tilt = jnp.zeros(jax.eval_shape(statistic, peak.z).shape)
    mean, status = jax.grad(log_integral, has_aux=True)(tilt)
    tilted = jax.lax.stop_gradient(_Tilted(model, statistic, scattered(tilt.size)))
    status = jnp.where(breaks_structure(tilted, peak.z), Status.WRONG_STRUCTURE, status)
    return _with_mean(Integral(jnp.zeros(()), first_failure(peak.status, status)), mean)


def _with_mean(integral: Integral, mean: Array) -> Integral:
    unknown = jnp.full(mean.shape, jnp.nan)
    return integral._replace(means=Means(mean, unknown, unknown))


@pytree
class _WithStatistic(View):
    inner: Integrand
    statistic: Statistic

    @property
    def programs(self) -> tuple[Program, ...]:
        return *self.inner.programs, self.statistic.function


@pytree
class _Tilted(_WithStatistic):
    tilt: Array

    def move(self, z: Array) -> tuple[Array, Array]:
        return z, jnp.sum(self.tilt * self.statistic(z))


@pytree
class _Weighted(_WithStatistic):
    index: Array

    def move(self, z: Array) -> tuple[Array, Array]:
        return z, jnp.log(self.statistic(z)[self.index])
