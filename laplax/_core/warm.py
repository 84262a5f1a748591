"""The mode from a start that is probably close, as it is between two steps of an optimiser.

Plain Newton steps need no value, no damping and no determinant, so they cost half as much as
guarded ones. They count only if they contract as they do at a strict maximum.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import repeat, when_needed
from laplax._core.integrand import Integrand, Peak, expansion_about
from laplax._core.misfit import breaks_structure
from laplax._core.newton import Newton, check_smooth, is_definite
from laplax._core.precision import by_precision
from laplax._hessians.base import Factor
from laplax._status import Status

_MOST_STEPS = 12


class _Steps(NamedTuple):
    z: Array
    factor: Factor
    decrement: Array  # before the last step
    contraction: Array  # of the decrement in that step
    count: Array


def solve_warm(integrand: Integrand, start: Array, solver: Newton, checked: bool = True) -> Peak:
    """`checked=False` trusts the structure, for a caller that checks it now and then."""
    integrand, start = jax.lax.stop_gradient((integrand, start))
    z, converged = _plain_steps(integrand, start, solver)

    def guarded() -> tuple[Array, Array]:
        peak = check_smooth(integrand, solver.solve(integrand, z))
        return peak.z, peak.status

    z, status = when_needed(~converged, guarded, (z, jnp.int32(Status.OK)))
    # A derivative needs this same Hessian, and XLA then evaluates it once.
    _, value, factor = expansion_about(integrand, z)
    late = jnp.where(is_definite(factor), Status.OK, Status.NOT_POSITIVE_DEFINITE)
    late = jnp.where(jnp.isfinite(value), late, Status.NON_FINITE_START)
    if checked:
        late = jnp.where(breaks_structure(integrand, z), Status.WRONG_STRUCTURE, late)
    status = jnp.where(status == Status.OK, late, status).astype(jnp.int32)
    return Peak(z, value, factor.log_det, status, factor)


def _plain_steps(integrand: Integrand, start: Array, solver: Newton) -> tuple[Array, Array]:
    """Where they end, or the start if they led nowhere; and whether that is the mode."""
    structure, size = integrand.structure, start.size
    # Every latent's distance from the mode adds to the error in the log determinant.
    tolerance = solver.tolerance or by_precision(
        1e-5 / math.sqrt(100 + size), 1e-5 * math.sqrt(size)
    )

    def advance(integrand: Integrand, state: _Steps) -> _Steps:
        _, gradient, matrix = structure.evaluate(integrand, state.z)
        factor = structure.factorise(matrix)
        step = factor.solve(gradient)
        decrement = jnp.sum(gradient * step)
        return _Steps(
            state.z + step, factor, decrement, decrement / state.decrement, state.count + 1
        )

    def running(state: _Steps) -> Array:
        # Each step squares the contraction. The last step, on an old factor, repeats it.
        contraction = jnp.where(state.count > 1, state.contraction**2, state.decrement / 10)
        more = state.decrement * contraction**2 > tolerance**2 / 16
        steady = (state.contraction < 0.5) & (state.contraction >= 0)
        return (state.count == 0) | (
            more & steady & (state.count < min(_MOST_STEPS, solver.max_steps))
        )

    blank = structure.blank_factor(size)
    first = _Steps(start, blank, jnp.array(jnp.inf), jnp.zeros(()), jnp.int32(0))
    end = repeat(running, advance, integrand, first, structure.footprint(size, integrand.footprint))

    gradient = jax.grad(integrand.__call__)(end.z)
    step = end.factor.solve(gradient)
    decrement = jnp.sum(gradient * step)
    contraction = decrement / end.decrement
    fast = (contraction >= 0) & (contraction < 1e-2) & (decrement >= 0)
    converged = fast & (4 * contraction * decrement < tolerance**2)
    converged |= (decrement >= 0) & (decrement < by_precision(1e-26, 1e-12) * size)
    return jnp.where(fast | converged, end.z + step, start), converged
