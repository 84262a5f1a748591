"""`laplax.laplace`."""

from collections.abc import Callable
from typing import Any

from jax import Array

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.failure import describe_search, raise_on_failure
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Model, Peak, expansion_at
from laplax._core.newton import Newton, check_smooth
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._results.gaussian import Gaussian
from laplax._rules.laplace import log_integral
from laplax._status import Status


def laplace(
    logp: Callable[..., Array],
    x0: Any,
    *,
    factor: Callable[..., Array] | None = None,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Gaussian:
    """The Gaussian at the mode of `logp`, and Laplace's approximation to its integral.

    Args:
        logp: `logp(x, *args)`, a scalar log density. Need not be normalised.
        x0: Where the search for the mode starts: a number, an array or a pytree of them.
            Fixes the shape of x.
        factor: `q(x, *args)`, for the standard form. It multiplies the integrand, but is only
            evaluated at the mode of `logp`, where it must be positive.
        args: Further arguments of `logp` and `factor`, such as data.
        support: Where x lives: one support, or a pytree prefix of `x0`. The Gaussian is fitted
            on the unconstrained scale, with the Jacobian.
        hessian: The structure of the Hessian. By default it is found from `logp` above 200
            coordinates, and is otherwise `Dense()`.
        solver: Settings of the search for the mode.
        throw: False returns a failure as NaN with a status, as under `jit`.

    Returns:
        A `Gaussian`.

    Raises:
        LaplaxError: If no strict maximum is found. Under `jit` or `vmap`, or with
            `throw=False`, the values are NaN and `status` says why instead.

    Examples:
        Stirling's formula for log 4!, which is exactly 3.178:

        >>> gaussian = lx.laplace(lambda x: 4 * jnp.log(x) - x, 1.0)
        >>> print(f"{gaussian.log_integral:.3f} {gaussian.mode:.1f} {gaussian.sd:.1f}")
        3.157 4.0 2.0
    """
    model, x0 = build_model(logp, x0, factor, args, support, hessian)
    gaussian, peak = _fit(model, x0, check_solver(solver))
    raise_on_failure(gaussian.code, throw, lambda status: describe_search(status, peak, model))
    return gaussian


@compiled
def _fit(model: Model, x0: Any, solver: Newton) -> tuple[Gaussian, Peak]:
    model = model.prepared()
    peak = check_smooth(model, solver.solve(model, model.space.unconstrain(x0)))
    z, value, factor = expansion_at(model, peak)
    log_value = log_integral(model, z, value, factor.log_det)
    status = peak.status_given(log_value)
    log_value, z, factor = nan_unless(status == Status.OK, (log_value, z, factor))
    return Gaussian(log_value, status, model.space, z, factor), peak
