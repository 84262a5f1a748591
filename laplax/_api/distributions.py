"""What laplax reads from a NumPyro distribution. It needs no import of NumPyro."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._supports import Interval, Shape, Support, interval


def is_distribution(value: Any) -> bool:
    return hasattr(value, "log_prob") and hasattr(value, "support")


def interval_of(constraint: Any) -> Interval | None:
    """None unless the constraint holds entry by entry, on a range of the reals."""
    if constraint.is_discrete or constraint.event_dim:
        return None
    return interval(
        getattr(constraint, "lower_bound", -jnp.inf), getattr(constraint, "upper_bound", jnp.inf)
    )


def typical_value(distribution: Any, support: Support, shape: Shape) -> Array:
    """The mean on the real line. A vague prior on a scale has one that is far too large."""
    origin = support.constrain(jnp.zeros(support.size(shape)), shape)[0]
    try:
        mean = distribution.mean if support.is_real else origin
    except NotImplementedError:
        mean = origin
    return jax.lax.stop_gradient(jnp.where(jnp.isfinite(mean), mean, origin))
