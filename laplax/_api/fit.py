"""`laplax.fit`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, child_names
from laplax._api.failure import raise_on_failure, with_throw
from laplax._api.latent import build_likelihood, describe_summit
from laplax._api.selection import select_target
from laplax._core.likelihood import Likelihood
from laplax._core.newton import Newton
from laplax._core.optimum import Optimum
from laplax._core.profile import trace_profile
from laplax._core.rule import Rule
from laplax._core.summit import find_summit
from laplax._core.verdict import Summit
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._results.fit import Fit
from laplax._results.profile import Profile


def fit(
    logp: Callable[..., Array],
    u0: Any,
    theta0: Any,
    *,
    theta_support: Any = None,
    fixed: Any = None,
    rule: Rule | None = None,
    progress: bool = False,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Fit:
    """Maximise over theta the likelihood that is left when the latents u are integrated out.

    The arguments that are not listed here are as for `marginalize`.

    Args:
        theta0: Where the search starts: a number, an array or a pytree of them.
        theta_support: Where theta lives, as `support` says for u. No Jacobian is added, so it
            changes neither the estimate nor the likelihood.
        fixed: A dict from names or indices to values at which those parts of theta are held; or
            just names, to hold them at `theta0`. `("beta", 2)` names one entry of an array.
        progress: True prints each evaluation to standard error.

    Returns:
        A `Fit`. At a variance of zero or a correlation of one, `ok` is true and the status is
        `BOUNDARY`.

    Raises:
        LaplaxError: If there is no maximum, or the data do not identify theta. Under `jit` or
            `vmap`, or with `throw=False`, the values are NaN and `status` says why instead.

    Examples:
        Latents seen through unit noise. Their variance is the mean square of y, less one:

        >>> y, normal = jnp.array([-2.0, 1.0, 3.0, 1.0]), jax.scipy.stats.norm.logpdf
        >>> def logp(u, variance):
        ...     return jnp.sum(normal(y, u, 1.0) + normal(u, 0.0, jnp.sqrt(variance)))
        >>> fit = lx.fit(logp, jnp.zeros(4), 1.0, theta_support=lx.positive, rule=lx.Laplace())
        >>> print(f"{fit.theta:.2f} {fit.se:.2f}")
        2.75 2.65
    """
    fixed = _with_values(fixed, theta0)
    likelihood, u0, theta0 = build_likelihood(
        logp, u0, theta0, theta_support, fixed, rule, args, support, hessian, solver
    )
    summit = _maximise(likelihood, u0, theta0, bool(progress))
    raise_on_failure(
        summit.status, throw, lambda status: describe_summit(status, likelihood, summit)
    )
    return Fit(summit.status, Optimum(likelihood, summit), with_throw(_profile, throw is not False))


def _with_values(fixed: Any, theta0: Any) -> Any:
    """A dict, from one that is a name or a collection of names."""
    if fixed is None or isinstance(fixed, Mapping):
        return fixed
    names = list(fixed) if isinstance(fixed, tuple | list | set) else [fixed]
    children = jax.tree.leaves(theta0, is_leaf=lambda node: node is not theta0)
    values = dict(zip(child_names(theta0), children, strict=False))
    for name in names:
        if not isinstance(name, str) or name not in values:
            raise ValueError(
                f"fixed must be a dict of values, or names out of {list(values)}, not {name!r}."
            )
    return {name: values[name] for name in names}


@compiled(static_argnames="progress")
def _maximise(likelihood: Likelihood, u0: Any, theta0: Any, progress: bool) -> Summit:
    t, z = likelihood.parameters.unconstrain(theta0), likelihood.joint.space.unconstrain(u0)
    return find_summit(likelihood.prepared(), t, z, progress)


def _profile(optimum: Optimum, of: Any, throw: bool) -> Profile:
    target, name = select_target(of, optimum.likelihood.parameters)
    trace = trace_profile(optimum, target)
    raise_on_failure(
        trace.status,
        None if throw else False,
        lambda status: f"The profile of {name} failed.\n{status.explain('The likelihood')}",
    )
    return Profile(trace.status, name, trace, target.support, throw)
