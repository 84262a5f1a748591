"""`laplax.marginalize`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from laplax._api.arguments import (
    DEFAULT_SOLVER,
    build_space,
    check_solver,
)
from laplax._api.estimates import Outcome, Problem, solve_problem
from laplax._api.failure import describe_search
from laplax._api.hessians import lay_out
from laplax._api.inputs import clean_args, clean_parameters
from laplax._api.latent import build_joint
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Model, Peak, follow_mode
from laplax._core.likelihood import latent_peak, model_at
from laplax._core.newton import Newton
from laplax._core.rule import Rule
from laplax._core.space import Space
from laplax._core.user_function import check_function
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._pytree import pytree, static
from laplax._results.estimate import Solution
from laplax._rules.default import choose_smooth_rule
from laplax._status import Status


def marginalize(
    logp: Callable[..., Array],
    u0: Any,
    *,
    factor: Callable[..., Array] | None = None,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> "MarginalLikelihood":
    """Integrate the latents out: `m(theta, *args)` is `log ∫ exp(logp(u, theta, *args)) du`.

    The arguments that are not listed here are as for `laplace`.

    Args:
        logp: `logp(u, theta, *args)`, the joint log density of the data and the latents u. With
            `Diagonal()` or `Blocks()` it may return one term for each block.
        u0: Where the search for the mode of u starts. Fixes the shape of u.
        factor: `q(u, theta, *args)`, for the standard form.
        rule: By default `GaussHermite` on each block of up to three latents, and otherwise
            `Laplace()`. All rules give the log likelihood on the same scale.
        args: What `logp` gets after theta, unless a call passes its own.
        hessian: The structure of the Hessian in u. By default it is found, at any size.

    Returns:
        A function of theta that JAX can differentiate to any order, with a method `solve`.

    Examples:
        Three observations, each with a normal latent and normal noise:

        >>> y, normal = jnp.array([-2.0, 0.5, 3.0]), jax.scipy.stats.norm.logpdf
        >>> def logp(u, sd):
        ...     return jnp.sum(normal(y, u, 1.0) + normal(u, 0.0, sd))
        >>> m = lx.marginalize(logp, jnp.zeros(3), hessian=lx.Diagonal())
        >>> print(f"{m(2.0):.5f} {normal(y, 0.0, jnp.sqrt(5.0)).sum():.5f}")
        -6.49597 -6.49597
    """
    check_function(logp, "logp")
    check_function(factor or logp, "factor")
    space, u0 = build_space(u0, support, "u")
    if hessian is not None:
        choose_smooth_rule(rule, lay_out(hessian, space), space.size, factor is not None)
    functions = Partial(logp), factor and Partial(factor)
    settings: Any = hessian, rule, check_solver(solver), throw
    return MarginalLikelihood(*functions, u0, clean_args(args), space, *settings)


@pytree
class MarginalLikelihood:
    """What `marginalize` returns. It is a pytree, and keeps nothing between calls."""

    _logp: Callable[..., Array]
    _factor: Any
    _u0: Any
    _args: tuple[Any, ...]
    _space: Space
    _hessian: Structure | None = static()
    _rule: Rule | None
    _solver: Newton
    _throw: bool | None = static()

    # By identity, like any other function, so that `jax.jit(m)` works.
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __call__(self, theta: Any, *args: Any) -> Array:
        """The marginal log likelihood."""
        return self.solve(theta, *args).log_value

    def solve(self, theta: Any, *args: Any, u0: Any = None) -> Solution:
        """The same as an `Estimate`, with its `status` and the `mode` of the latents.

        Args:
            u0: A start in place of the first, such as the last call's `mode`. Where it is NaN,
                as it is after a failure, the first is used.
        """
        theta, space = clean_parameters(theta, "theta"), self._space
        joint = build_joint(
            self._logp, self._factor, space, theta, args or self._args, self._hessian
        )
        rule = choose_smooth_rule(self._rule, joint.hessian, space.size, joint.has_factor)
        problem = _Latents(joint, theta, self._u0, self._warm(u0), self._solver)
        found, peak = solve_problem(problem, rule, self._throw)
        mode = Partial(_mode, joint, theta, peak.z, found.code)
        return Solution(
            found.value, found.log_value, rule, found.pareto_k, found.code, found._error, mode
        )

    def _warm(self, u0: Any) -> Any:
        if u0 is None:
            return None
        u0 = clean_parameters(u0, "u0", by_entry=isinstance(self._u0, list))
        shapes, wanted = (jax.tree.map(jnp.shape, u) for u in (u0, self._u0))
        if shapes != wanted:
            raise ValueError(f"u0 must have the shape of the first u0, {wanted}, not {shapes}.")
        return u0

    def __repr__(self) -> str:
        return f"MarginalLikelihood(latents={self._space.size}, hessian={self._hessian})"


@pytree
class _Latents(Problem):
    model: Model  # of u and θ
    theta: Any
    x0: Any
    warm: Any
    solver: Newton

    def assessed(self, outcome: Outcome) -> Array:
        return outcome.log_value

    def describe(self, status: Status, peak: Peak) -> str:
        return describe_search(status, peak, model_at(self.model, self.theta))

    @compiled
    def solve(self, rule: Rule) -> Outcome:
        model = model_at(self.model, self.theta)
        start = model.space.unconstrain(self.x0)
        if self.warm is not None:
            warm = model.space.unconstrain(self.warm)
            start = jnp.where(jnp.isfinite(warm), warm, start)
        peak = latent_peak(model, start, rule, self.solver)
        integral = rule.integrate(model, peak)
        status, doubtful = integral.status, rule.is_doubtful(integral, start.size)
        log_value, error = nan_unless(status == Status.OK, (integral.log_value, integral.error))
        peak = peak._replace(factor=None)
        return Outcome(
            jnp.exp(log_value), log_value, error, integral.pareto_k, status, doubtful, peak
        )


@compiled
def _mode(joint: Model, theta: Any, z: Array, status: Array) -> Any:
    model = model_at(joint, theta)
    return nan_unless(status == Status.OK, model.space.constrain(follow_mode(model, z))[0])
