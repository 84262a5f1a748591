"""`laplax.nested`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER
from laplax._api.densities import Request, build_density
from laplax._api.failure import list_names, raise_on_failure, with_throw
from laplax._api.latent import build_likelihood, describe_summit
from laplax._api.selection import select_target
from laplax._core.curve import Curve, first_failure
from laplax._core.design import MAX_PARAMETERS, Design
from laplax._core.grid import Grid, LogPosterior, lay_grid
from laplax._core.latent_marginals import latent_mixture
from laplax._core.mixture import MixtureSlices
from laplax._core.newton import Newton
from laplax._core.parameter_marginals import parameter_mixture
from laplax._core.rule import Rule
from laplax._core.summit import find_summit
from laplax._core.target import Target
from laplax._core.verdict import Summit
from laplax._devices import compiled
from laplax._hessians.base import Structure, check_memory
from laplax._results.density import Density
from laplax._results.posterior import Posterior
from laplax._rules.laplace import Laplace
from laplax._status import Status


def nested(
    logp: Callable[..., Array],
    u0: Any,
    theta0: Any,
    *,
    theta_support: Any = None,
    rule: Rule | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Posterior:
    """The posterior of theta and the latents u, by the nested scheme of INLA.

    The latents are integrated out at each point of a grid over theta; above four parameters, of
    a central composite design. So keep theta short: put regression coefficients in u.

    The arguments that are not listed here are as for `fit`.

    Args:
        logp: `logp(u, theta, *args)`, the joint log density, with the prior of theta in it.
        theta_support: Where theta lives. The library adds the Jacobian.

    Returns:
        A `Posterior`.

    Raises:
        LaplaxError: If the posterior of theta is improper, or a point that holds mass fails. Under
            `jit` or `vmap`, or with `throw=False`, the values are NaN and `status` says why.

    Examples:
        Three groups about an unknown mean, whose posterior is N(0.8, 0.4):

        >>> y, normal = jnp.array([0.0, 1.0, 3.0]), jax.scipy.stats.norm.logpdf
        >>> def logp(u, mean):
        ...     return jnp.sum(normal(y, u) + normal(u, mean)) + normal(mean)
        >>> theta = lx.nested(logp, jnp.zeros(3), 0.0, rule=lx.Laplace()).theta
        >>> print(f"{theta.mean:.3f} {theta.sd**2:.3f}")
        0.800 0.400
    """
    own, u0, theta0 = build_likelihood(
        logp, u0, theta0, theta_support, None, rule, args, support, hessian, solver
    )
    size = own.parameters.size
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"theta0 has {size:,} coordinates, and nested is limited to {MAX_PARAMETERS}. "
            "Move the regression coefficients into u."
        )
    design = Design.choose(size, own.footprint)
    check_memory(f"A design of {design}", 4 * len(design.nodes) * own.joint.space.size, "Use fit.")
    posterior = LogPosterior(own.joint, own.parameters, own.rule, own.solver)
    grid, status, summit, worst = _solve(posterior, u0, theta0)
    raise_on_failure(status, throw, functools.partial(_describe, grid, summit, worst))
    return Posterior(status, grid, with_throw(_density, throw is not False))


@compiled
def _solve(posterior: LogPosterior, u0: Any, theta0: Any) -> tuple[Grid, Array, Summit, Array]:
    t, z = posterior.parameters.unconstrain(theta0), posterior.joint.space.unconstrain(u0)
    summit = find_summit(posterior.prepared(), t, z)
    grid, status, worst = lay_grid(posterior, summit)
    # With the Jacobian in, a density that levels off towards an edge has no finite mass.
    searched = jnp.where(summit.status == Status.BOUNDARY, Status.DIVERGENT, summit.status)
    return grid, first_failure(searched, status), summit, worst


def _describe(grid: Grid, summit: Summit, worst: Array, status: Status) -> str:
    grid = jax.lax.stop_gradient(grid)
    parameters = grid.posterior.parameters
    if status == summit.status:
        return describe_summit(status, grid.posterior, summit)
    if status in (Status.DIVERGENT, Status.NOT_GAUSSIAN):
        held = np.flatnonzero(summit.held)
        names = list_names(held, parameters.coordinate_name) if held.size else "theta"
        return (
            f"The posterior of {names} is improper, or too far from normal for the grid.\n"
            "Check that logp holds a proper prior for all of theta, and that theta_support= "
            "declares its bounds."
        )
    where = parameters.describe(grid.warp(jnp.asarray(grid.design.nodes)[worst]))
    return (
        f"The integral over u failed at {where}, where the posterior has mass.\n"
        f"{status.explain()}\nIf theta is bounded, declare that with theta_support=."
    )


def _density(code: Array, grid: Grid, of: Any, of_latents: bool, throw: bool) -> Density:
    space = grid.posterior.joint.space if of_latents else grid.posterior.parameters
    target, name = select_target(of, space)
    density = _marginal(code, grid, target, of_latents)
    raise_on_failure(
        density.code,
        None if throw else False,
        lambda status: (
            f"The density of {name} failed ({status}). If it is a function, it may be constant, "
            "not finite, or curved in many directions at once: apply it to the draws of sample."
        ),
    )
    return dataclasses.replace(density, name=name, rule=grid.posterior.rule, _throw=throw)


@compiled(static_argnames="of_latents")
def _marginal(code: Array, grid: Grid, target: Target, of_latents: bool) -> Density:
    space = grid.posterior.joint.space if of_latents else grid.posterior.parameters
    g = functools.partial(target, space)
    if of_latents:
        mixture, missed = latent_mixture(grid, g)
        code = first_failure(code, ~(missed < 0.3) * Status.NOT_MONOTONE)
    else:
        mixture, _ = parameter_mixture(grid, g)
    slices = MixtureSlices(mixture, target.support)
    curve, request = (
        Curve(slices, slices.anchor(), Laplace(), DEFAULT_SOLVER),
        Request(True, "", "logp", True),
    )
    return build_density(curve, None, request, code, fatal=code != Status.OK)[0]
