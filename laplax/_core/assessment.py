"""The error of a density, from the errors of its integrals at a few quantiles."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.hermite_e import hermegauss

from laplax._core.curve import Curve
from laplax._core.distribution import Distribution, normalise
from laplax._core.precision import by_precision, epsilon
from laplax._core.queries import Quantile, TailMass
from laplax._core.rule import Rule
from laplax._core.table import Table
from laplax._devices import compiled
from laplax._status import Status

_POINTS = 5


def errors_at(curve: Curve, reference: Rule, points: Array, hints: Array) -> tuple[Array, Array]:
    """What is known of the error in each log value, with its sign; and the size of the rest."""
    peaks = curve.search(points, hints, curve.anchor.z)
    own = curve.integrate(points, peaks)
    if curve.rule.assesses_itself or not curve.size:
        return jnp.zeros_like(own.error), jnp.where(own.status == Status.OK, own.error, jnp.inf)
    better = curve.integrate_by(reference, points, peaks)
    known = (own.status == Status.OK) & (better.status == Status.OK)
    gaps = jnp.where(known, own.log_value - better.log_value, 0)
    return gaps, jnp.where(known, better.error, jnp.inf)


def strata() -> tuple[np.ndarray, np.ndarray]:
    """Normal scores and their weights."""
    scores, weights = hermegauss(_POINTS)
    return scores, weights / weights.sum()


def _at_masses(
    curve: Curve, reference: Rule, distribution: Distribution, query: Quantile
) -> tuple[Array, Array]:
    points = query.answer(distribution)
    hints = distribution.table.predict(curve.slices.support.inverse(points))[0]
    return errors_at(curve, reference, points, hints)


def _interpolation_error(table: Table) -> Array:
    return by_precision(1e-9, 1e-6) + epsilon() * jnp.abs(table.top)


@compiled
def error_of_density(curve: Curve, table: Table, reference: Rule) -> Array:
    """The absolute error of the unnormalised log density, averaged over the density."""
    distribution, (scores, weights) = (
        normalise(table, curve.slices.support, table.log_values),
        strata(),
    )
    query = Quantile(jax.scipy.special.ndtr(scores), np.zeros(_POINTS, bool))
    gaps, errors = _at_masses(curve, reference, distribution, query)
    return weights @ (jnp.abs(gaps) + errors) + _interpolation_error(table)


@compiled
def error_of_mass(curve: Curve, table: Table, reference: Rule, bounds: Array, mass: Array) -> Array:
    """Of the mass between two bounds: it is wrong only if the errors inside and outside differ."""
    distribution, (scores, weights) = (
        normalise(table, curve.slices.support, table.log_values),
        strata(),
    )
    below, above = (TailMass(bounds[i], bool(i)).answer(distribution) for i in range(2))
    shares = jax.scipy.special.ndtr(scores)
    inside = jnp.minimum(below, above) + shares * mass
    outside = shares * (below + above)
    masses = jnp.concatenate([inside, jnp.where(outside < below, outside, below + above - outside)])
    upper = jnp.concatenate([jnp.full(_POINTS, above < below), outside >= below])
    query = Quantile(jnp.where((masses > 0) & (masses < 1), masses, 0.5), upper)
    gaps, errors = (
        part.reshape(2, -1) @ weights for part in _at_masses(curve, reference, distribution, query)
    )
    relative = jnp.abs(gaps[0] - gaps[1]) + jnp.abs(errors[0] - errors[1]) + jnp.min(errors) / 2
    return mass * ((below + above) * (relative + 10 * _interpolation_error(table)) + epsilon())
