"""The mode from a start that is probably close, as it is between two steps of an optimiser.

Plain Newton steps need no value, no damping and no determinant, so they cost half as much as
guarded ones. They count only if they contract as they do at a strict maximum.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import any_lane, repeat, when_needed
from laplax._core.integrand import Integrand, Peak, expansion_about
from laplax._core.misfit import breaks_structure
from laplax._core.newton import REUSE_FROM_COST, Newton, check_smooth, is_definite
from laplax._core.precision import by_precision
from laplax._hessians.base import Factor
from laplax._status import Status

_MOST_STEPS = 20


class _Steps(NamedTuple):
    z: Array
    factor: Factor
    decrement: Array  # before the last step
    contraction: Array  # of the decrement, between the last two steps
    expected: Array  # the same for the next step, were it to reuse the factor
    taken: Array


def solve_warm(integrand: Integrand, start: Array, solver: Newton, checked: bool = True) -> Peak:
    """`checked=False` trusts the structure, for a caller that checks it now and then."""
    integrand, start = jax.lax.stop_gradient((integrand, start))
    z, converged = _plain_steps(integrand, start, solver)

    def guarded() -> tuple[Array, Array]:
        newton_only = dataclasses.replace(solver, lbfgs_steps=solver.lbfgs_steps or 0)
        peak = check_smooth(integrand, newton_only.solve(integrand, z))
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

    # A costly factor is kept for as long as it contracts fast, and a cheap one for a last step.
    is_costly = structure.cost(size) >= REUSE_FROM_COST

    def is_at_mode(state: _Steps) -> Array:
        fast = (state.taken > 1) & (state.contraction >= 0) & (state.contraction < 1e-2)
        exact = (state.taken > 0) & (state.decrement < by_precision(1e-26, 1e-12) * size)
        return (state.decrement >= 0) & (
            exact | (fast & (state.decrement * state.expected < tolerance**2))
        )

    def advance(integrand: Integrand, state: _Steps) -> _Steps:
        def with_new_factor() -> tuple[Array, Factor]:
            _, gradient, matrix = structure.evaluate(integrand, state.z)
            return gradient, structure.factorise(matrix)

        suffices = state.decrement * state.expected**2 < tolerance**2
        keeps = (state.taken > 0) & (suffices | (is_costly & (state.expected < 0.02)))
        keeps = ~any_lane(~keeps & running(state))
        gradient, factor = jax.lax.cond(
            keeps, lambda: (jax.grad(integrand.__call__)(state.z), state.factor), with_new_factor
        )
        step = factor.solve(gradient)
        decrement = jnp.sum(gradient * step)
        contraction = decrement / state.decrement
        # A new factor squares the contraction, and an old one repeats it.
        expected = jnp.where(keeps, 4 * contraction, 8 * contraction**2)
        expected = jnp.where(state.taken == 0, decrement / (size if is_costly else 4), expected)
        return _Steps(state.z + step, factor, decrement, contraction, expected, state.taken + 1)

    def running(state: _Steps) -> Array:
        steady = (state.contraction < 0.5) & (state.contraction >= 0)
        return steady & ~is_at_mode(state) & (state.taken < min(_MOST_STEPS, solver.max_steps))

    zero = jnp.zeros(())
    first = _Steps(start, structure.blank_factor(size), zero + jnp.inf, zero, zero, jnp.int32(0))
    end = repeat(running, advance, integrand, first, structure.footprint(size, integrand.footprint))
    converged = is_at_mode(end)
    nearer = converged | ((end.contraction >= 0) & (end.contraction < 0.1))
    return jnp.where(nearer, end.z, start), converged
