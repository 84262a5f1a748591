"""The arguments that `marginalize`, `fit` and `nested` share, and the wording of their failures."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from laplax._api.arguments import block_count, build_space, check_solver, clean_args, lay_out
from laplax._api.failure import describe_search, list_names
from laplax._api.selection import held_parts
from laplax._core.integrand import Model, Peak
from laplax._core.likelihood import Likelihood, latent_peak
from laplax._core.space import Space
from laplax._core.summit import Summit
from laplax._core.user_function import Pair, trace_scalar
from laplax._hessians.base import Structure
from laplax._hessians.dense import Dense
from laplax._rules.default import choose_smooth_rule
from laplax._status import Status

MAX_PARAMETERS = 2000


def build_joint(
    logp: Callable[..., Any],
    factor: Callable[..., Any] | None,
    space: Space,
    theta: Any,
    args: Any,
    hessian: Structure | None,
) -> Model:
    """A model whose programs take u and θ. `hessian` is laid out already."""
    args, example = clean_args(args), Pair(space.example(), theta)
    hessian = Dense() if hessian is None else hessian
    traced = trace_scalar(logp, "logp", example, args, block_count(hessian, space))
    traced_factor = None if factor is None else trace_scalar(factor, "factor", example, args)
    return Model(traced, traced_factor, space, hessian)


def build_likelihood(
    logp: Callable[..., Any],
    u0: Any,
    theta0: Any,
    theta_support: Any,
    fixed: Any,
    rule: Any,
    args: Any,
    support: Any,
    hessian: Structure | None,
    solver: Any,
) -> tuple[Likelihood, Any, Any]:
    """The likelihood, and both starts as pytrees of float arrays."""
    space, u0 = build_space(u0, support, "u")
    parameters, theta0 = build_space(theta0, theta_support, "theta")
    for parts, values in list(held_parts(parameters, theta0, fixed, "fixed")):
        parameters = parameters.pin(parts, values)
    if parameters.size > MAX_PARAMETERS:
        raise ValueError(
            f"theta0 has {parameters.size:,} coordinates, and the limit is {MAX_PARAMETERS:,}. "
            "Move the many into u, and check that u0 comes before theta0."
        )
    hessian = None if hessian is None else lay_out(hessian, space)
    joint = build_joint(logp, None, space, parameters.example(), args, hessian)
    rule = choose_smooth_rule(rule, joint.hessian, space.size, has_factor=False)
    return Likelihood(joint, parameters, rule, check_solver(solver)), u0, theta0


def describe_summit(status: Status, likelihood: Likelihood, summit: Summit) -> str:
    likelihood, point = jax.lax.stop_gradient(likelihood), summit.point
    parameters, inner = likelihood.parameters, Status(int(summit.inner_failure))
    where = parameters.describe(point.t)
    if point.status != Status.OK or status == Status.WRONG_STRUCTURE:
        model = likelihood.prepared().model(point.t)
        peak: Peak = jax.jit(latent_peak)(model, point.z, likelihood.rule, likelihood.solver)
        return f"The integral over u failed at {where}.\n{describe_search(status, peak, model)}"
    weights = np.nan_to_num(np.asarray(summit.suspects))
    names = list_names(np.flatnonzero(weights >= weights.max() / 5), parameters.coordinate_name)
    if status != Status.NO_CONVERGENCE:
        return f"{status.explain('The likelihood', names)}\nThe fit ended at {where}."
    message = (
        f"The fit did not converge: it could gain no more, but {names} still had a slope.\n"
        "Declare the bounds of θ with theta_support=, or start theta0 nearer the maximum.\n"
        f"It ended at {where}."
    )
    if inner != Status.OK:
        message += f"\nBeyond that, the integral over u failed with {inner}."
    return message
