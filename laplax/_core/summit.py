"""The maximum of a likelihood over θ.

Each round is an ascent and then an exact Hessian, which gives the next ascent its coordinates and
its first step. Near the top an ascent is that one Newton step.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import chunked, when_needed
from laplax._core.ascent import Plan, ascend
from laplax._core.likelihood import Likelihood, Point
from laplax._core.misfit import breaks_structure
from laplax._core.verdict import RUNNING, Round, Summit, judge
from laplax._status import Status


def find_summit(likelihood: Likelihood, t: Array, z: Array, progress: bool = False) -> Summit:
    """From a start for θ and one for the latents, both unconstrained."""
    inputs = jax.lax.stop_gradient((likelihood, t, z))
    if progress:
        return _climb(*inputs, progress=True)
    return chunked(functools.partial(_climb, progress=False), 4 * likelihood.footprint)(*inputs)


def _climb(likelihood: Likelihood, t: Array, z: Array, progress: bool) -> Summit:
    zeros, no, none = jnp.zeros_like(t), jnp.zeros(t.size, bool), jnp.int32(0)
    if not t.size:
        point = likelihood.evaluate(t, z)
        wrong = breaks_structure(likelihood.model(t), point.z)
        status = jnp.where(wrong, jnp.int32(Status.WRONG_STRUCTURE), point.status)
        return Summit(point, jnp.zeros((0, 0)), no, status, zeros, none, none + 1)

    def advance(state: Round) -> Round:
        old, running = state.summit, state.summit.status == RUNNING
        plan = state.plan._replace(most_steps=running * state.plan.most_steps)
        ascent = ascend(likelihood, old.point, plan, 1 + state.first_sd, old.evaluations, progress)
        point = ascent.point

        def examine() -> tuple[Array, Array]:
            wrong = breaks_structure(likelihood.model(point.t), point.z)
            information = likelihood.around(point.z).information(point.t)
            return jnp.where(jnp.isfinite(information), information, 0), wrong

        is_new = running & (point.status == Status.OK) & ((ascent.steps > 0) | (state.rounds == 0))
        information, wrong = when_needed(is_new, examine, (old.information, jnp.array(False)))
        state = judge(state, ascent, information)
        status = jnp.where(point.status == Status.OK, state.summit.status, point.status)
        status = jnp.where(wrong, jnp.int32(Status.WRONG_STRUCTURE), status)
        return state._replace(summit=state.summit._replace(status=status))

    blank, off = jnp.zeros((t.size, t.size)), jnp.array(False)
    point = Point(t, z, jnp.full((), -jnp.inf, t.dtype), zeros, none, jnp.zeros(()))
    summit = Summit(point, blank, no, none + RUNNING, zeros, none, none)
    plan = Plan(blank, zeros, none + 1, blank, off, off)
    first = Round(summit, plan, zeros, jnp.zeros(()), off, no, no, no, none, none)
    return jax.lax.while_loop(lambda state: state.summit.status == RUNNING, advance, first).summit
