"""Cheap first steps from a far start, for models whose Hessian costs many gradients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import repeat, select
from laplax._core.integrand import Integrand

# In nats. Newton takes over here, early enough to see for itself if the mode runs off.
_NEGLIGIBLE_GAIN = 1e-2


class _State(NamedTuple):
    z: Array
    loss: Array
    step: Array
    memory: Any
    evaluations: Array
    finished: Array


def approach(integrand: Integrand, start: Array, max_steps: int) -> Array:
    """A point at least as high as `start`, by L-BFGS with backtracking."""
    import optax  # slow to import, and small models never need it

    preconditioner = optax.scale_by_lbfgs()

    def advance(integrand: Integrand, state: _State) -> _State:
        trial = state.z + state.step
        loss, gradient = jax.value_and_grad(lambda z: -integrand(z))(trial)
        direction, memory = preconditioner.update(gradient, state.memory, trial)
        direction = jnp.where(direction @ gradient > 0, -direction, direction)
        count = state.evaluations + 1
        settled = (state.loss - loss < _NEGLIGIBLE_GAIN) & (count > 2)
        moved = _State(trial, loss, direction, memory, count, settled)
        stayed = state._replace(step=state.step / 4, evaluations=count, finished=count == 1)
        better = (loss < state.loss) & jnp.isfinite(loss) & jnp.all(jnp.isfinite(direction))
        return select(better, moved, stayed)

    memory = preconditioner.init(start)
    first = _State(
        start, jnp.array(jnp.inf), jnp.zeros_like(start), memory, jnp.array(0), jnp.array(False)
    )

    def running(state: _State) -> Array:
        return ~state.finished & (state.evaluations < max_steps)

    return repeat(running, advance, integrand, first, integrand.footprint).z
