"""Raising a failure where its status is known."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from laplax._core.integrand import Integrand, Model, Peak
from laplax._core.misfit import misfit
from laplax._core.newton import damped_factor
from laplax._core.precision import by_precision
from laplax._devices import compiled
from laplax._results.base import concrete
from laplax._status import LaplaxError, Status, is_success


def raise_on_failure(code: Any, throw: bool | None, describe: Callable[[Status], str]) -> None:
    if throw is not None and not throw:
        return
    known = concrete(code)
    if known is None and throw:
        raise ValueError(
            "throw=True cannot raise under jit or vmap. Leave it out, and check result.ok."
        )
    if known is not None and not is_success(known):
        status = Status(int(known))
        raise LaplaxError(describe(status) + _precision_hint(status), status)


@functools.cache
def with_throw(function: Callable[..., Any], throw: bool) -> Partial:
    """For a result to call later. The same object each time, so that nothing compiles again."""
    return Partial(functools.partial(function, throw=throw))


def describe_search(status: Status, peak: Peak, model: Model) -> str:
    """The cause and remedy, with where the search ended."""
    peak, model = jax.lax.stop_gradient((peak, model))
    if status == Status.NON_FINITE_START:
        explanation = status.explain().replace("x0", f"{model.space.root}0")
        return f"{explanation}\nThe value there is {float(peak.value):.6g}."
    if status != peak.status:
        return status.explain()
    space = model.space
    message = status.explain(parameter=name_suspects(status, model, peak.z, space.coordinate_name))
    return f"{message}\nThe search ended at {space.describe(peak.z)}."


def name_suspects(
    status: Status, integrand: Integrand, z: Array, name: Callable[[int], str]
) -> str:
    """The parameters to blame for a search that stopped at z."""
    if z.size < 2:
        return name(0)
    if status == Status.WRONG_STRUCTURE:
        return name(int(np.argmax(np.nan_to_num(compiled(misfit)(integrand, z)))))
    flat, step, gain = map(np.nan_to_num, _evidence(integrand, z))
    if status == Status.NOT_POSITIVE_DEFINITE:
        weights = flat
    elif status == Status.NO_MAXIMUM:
        weights = step if step.any() else np.abs(z)  # the slope may have underflowed
    else:
        weights = gain
    return list_names(np.flatnonzero(weights >= weights.max() / 5), name)


def list_names(coordinates: np.ndarray, name: Callable[[int], str]) -> str:
    if len(coordinates) > 1000:
        return f"{name(int(coordinates[0]))} and {len(coordinates) - 1:,} others"
    names = list(dict.fromkeys(name(int(i)) for i in coordinates))
    return " and ".join(names) if len(names) <= 4 else f"{names[0]} and {len(names) - 1} others"


@compiled
def _evidence(integrand: Integrand, z: Array) -> tuple[Array, Array, Array]:
    """Each coordinate's part in the flattest direction, in the next step, and in its gain."""
    _, gradient, matrix = integrand.structure.evaluate(integrand, z)
    factor, _ = damped_factor(integrand.structure, z, gradient, matrix)
    diagonal, step = integrand.structure.diagonal(matrix), factor.solve(gradient)
    weakest = factor.colour(jax.nn.one_hot(jnp.argmin(factor.pivots), z.size, dtype=z.dtype))
    # With no weak pivot it is a flat top, down which the search was still creeping.
    flat = jnp.where(jnp.min(factor.pivots) < 1e-2, weakest * jnp.sqrt(diagonal), step)
    flat = jnp.where(jnp.all(diagonal > 0), flat, ~(diagonal > 0))
    return jnp.abs(flat), jnp.abs(step), jnp.abs(gradient * step)


def _precision_hint(status: Status) -> str:
    prone = (Status.NO_CONVERGENCE, Status.NOT_POSITIVE_DEFINITE, Status.NOT_SMOOTH)
    if by_precision(0, 1) and status in (
        *prone,
        Status.DIVERGENT,
        Status.UNRESOLVED,
        Status.UNIDENTIFIED,
    ):
        return (
            "\nThis ran in float32, whose rounding can also cause it. "
            'Turn on float64 with jax.config.update("jax_enable_x64", True).'
        )
    return ""
