"""The arguments that `marginalize`, `fit` and `nested` share, and the wording of their failures."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from laplax._api.arguments import build_space, check_solver, trace_model
from laplax._api.failure import describe_search, list_names
from laplax._api.hessians import with_structure
from laplax._api.selection import held_parts
from laplax._core.integrand import Model, Peak
from laplax._core.likelihood import Likelihood, latent_peak
from laplax._core.space import Space
from laplax._core.verdict import Summit
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._rules.default import choose_smooth_rule
from laplax._status import Status

MAX_PARAMETERS = 2000
_LARGEST_DENSE = 500


def build_joint(
    logp: Callable[..., Any],
    factor: Callable[..., Any] | None,
    space: Space,
    theta: Any,
    args: Any,
    hessian: Structure | None,
) -> Model:
    """A model whose programs take u and θ. The default rule needs its structure at any size."""
    joint = trace_model(logp, factor, space, (theta,), args, hessian)
    return with_structure(joint, (theta,), hessian, 1, _LARGEST_DENSE)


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
    joint = build_joint(logp, None, space, parameters.example(), args, hessian)
    rule = choose_smooth_rule(rule, joint.hessian, space.size, has_factor=False)
    return Likelihood(joint, parameters, rule, check_solver(solver)), u0, theta0


def describe_summit(status: Status, likelihood: Likelihood, summit: Summit) -> str:
    likelihood, point = jax.lax.stop_gradient(likelihood), summit.point
    parameters, inner = likelihood.parameters, Status(int(summit.inner_failure))
    where = parameters.describe(point.t)
    if point.status != Status.OK or status == Status.WRONG_STRUCTURE:
        model = likelihood.prepared().model(point.t)
        peak: Peak = compiled(latent_peak)(model, point.z, likelihood.rule, likelihood.solver)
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
