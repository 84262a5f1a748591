"""Integrals between two bounds, in one dimension."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr

from laplax._core.integrand import Model, Peak, expansion_at
from laplax._core.newton import Newton
from laplax._core.precision import epsilon
from laplax._core.rule import Integral, Rule
from laplax._core.window import Bounded, Window
from laplax._results.base import as_floats, concrete
from laplax._status import Status


def clean_bounds(lower: Any, upper: Any) -> tuple[Array, Array]:
    """None is no bound."""
    pair = []
    for bound, name, default in ((lower, "lower", -math.inf), (upper, "upper", math.inf)):
        bound = as_floats(default if bound is None else bound, name)
        if bound.size != 1:
            raise ValueError(
                f"{name} must be one number, but has shape {bound.shape}. "
                "For several intervals, use jax.vmap."
            )
        pair.append(bound.reshape(()))
    known = [concrete(bound) for bound in pair]
    if known[0] is not None and known[1] is not None and not known[0] <= known[1]:
        raise ValueError(f"The bounds need lower <= upper, but lower={lower} and upper={upper}.")
    return pair[0], pair[1]


def check_order(bounds: tuple[Array, Array], status: Array) -> Array:
    return jnp.where(bounds[0] <= bounds[1], status, Status.BAD_BOUNDS).astype(jnp.int32)


def _unconstrained(model: Model, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
    """The bounds in the model's coordinate, and whether they hold nothing between them."""
    support = model.space.supports[0].isolate(0, model.space.shapes[0])[2]
    both = jnp.stack(bounds)
    inside = support.inside(both)
    safe = jnp.where(inside, both, support.forward(jnp.zeros(()))[0])
    beyond = jnp.where(both >= support.bounds[1], jnp.inf, -jnp.inf)
    z = jnp.where(inside, support.inverse(safe), beyond)
    empty = ~(z[0] < z[1])
    return jnp.where(empty, np.array([-np.inf, np.inf]), z), empty


def log_normal_share(model: Model, peak: Peak, bounds: tuple[Array, Array]) -> Array:
    """The log of the mass that the Gaussian at the mode has between the bounds."""
    (mode, _, factor), (z, empty) = expansion_at(model, peak), _unconstrained(model, bounds)
    finite = jnp.isfinite(z)
    scores = (jnp.where(finite, z, 0) - mode) * jnp.exp(factor.log_det / 2)
    # From the nearer tail, where nothing cancels.
    flip = jnp.where(finite, scores, z)[0] > 0
    scores, finite = (jnp.where(flip, part[::-1], part) for part in (scores, finite))
    low, high = jnp.where(
        finite, log_ndtr(jnp.where(flip, -scores, scores)), np.array([-np.inf, 0])
    )
    return jnp.where(empty, -jnp.inf, high + jnp.log(-jnp.expm1(low - high)))


def integrate_between(
    model: Model, start: Array, bounds: tuple[Array, Array], rule: Rule, solver: Newton
) -> tuple[Integral, Peak]:
    """The peak is in the model's coordinate. No mode is needed outside the bounds."""
    z, empty = _unconstrained(model, bounds)
    fixed, start, (lower, upper) = jax.lax.stop_gradient((model, start[0], z))
    nearest = jnp.clip(start, lower, upper)
    # So wide that near the mass the coordinate is a plain log, which suits any scale.
    softness = jnp.minimum(1e3 * (1 + jnp.abs(nearest)), upper - lower)
    window = Window.between(z[0], z[1], softness)

    # On a bound, start as far inside as it takes the density to change by a nat, if there is room.
    slope = jnp.nan_to_num(jax.grad(fixed.__call__)(nearest[None])[0], posinf=0, neginf=0)
    margin = jnp.minimum(jnp.minimum(1 / jnp.abs(slope), 1 + jnp.abs(nearest)), softness / 2)
    margins = jnp.maximum(margin * np.array([1, 1e-2, 1e-4, 1e-8]), 16 * epsilon() * abs(nearest))
    tries = jnp.append(jnp.clip(nearest, lower + margins, upper - margins), start)
    finite = jnp.isfinite(jax.vmap(fixed.__call__)(tries[:, None]))
    inside = window.inside(nearest)
    # The domain of logp ends between the start and the nearer bound.
    empty |= ~inside & finite[-1] & ~finite[:-1].any()

    integrand, first = (
        Bounded(model, window),
        jnp.where(inside, nearest, tries[jnp.argmax(finite[:-1])]),
    )
    peak = rule.find_peak(integrand, window.inverse(first)[None], solver)
    integral = rule.integrate(integrand, peak)
    integral = integral._replace(
        log_value=jnp.where(empty, -jnp.inf, integral.log_value),
        error=jnp.where(empty, 0, integral.error),
        status=jnp.where(empty, Status.OK, integral.status),
    )
    return integral, peak._replace(z=jax.lax.stop_gradient(window.forward(peak.z)[0]))
