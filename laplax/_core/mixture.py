"""Mixtures of skewed normals, which is the form that every marginal of the nested scheme takes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.hermite_e import hermegauss

from laplax._core.curve import Anchor, Slices
from laplax._core.integrand import Integrand
from laplax._core.program import Program
from laplax._hessians.dense import Dense
from laplax._pytree import pytree
from laplax._supports import Interval

LEVELS = (0.025, 0.5, 0.975)
SMOOTHING = 0.8  # the sd of the normal about each point of a line, in spacings


def _bend(s: Any) -> Any:
    """Like s² / 4 near zero and |s| far out, so that adding a little of it keeps s rising."""
    return (4 + s**2) ** 0.5 - 2


_NODES, _WEIGHTS = hermegauss(40)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_MEAN_BEND = float(_WEIGHTS @ _bend(_NODES))
_BEND_VARIANCE = float(_WEIGHTS @ _bend(_NODES) ** 2 - _MEAN_BEND**2)
_SKEW_PER_LEAN = float(3 * _WEIGHTS @ ((_NODES**2 - 1) * _bend(_NODES)))


def _lean(skew: Any) -> tuple[Array, Array]:
    lean = jnp.clip(skew / _SKEW_PER_LEAN, -0.9, 0.9)
    return lean, jnp.sqrt(1 + _BEND_VARIANCE * lean**2)


def skewed(s: Any, skew: Any) -> Array:
    """A standard normal, made into a variable with no mean, unit variance and that skewness."""
    lean, scale = _lean(skew)
    return (s + lean * (_bend(s) - _MEAN_BEND)) / scale


def _unskewed(x: Array, skew: Any) -> Array:
    lean, scale = _lean(skew)
    level, room = x * scale + lean * (2 + _MEAN_BEND), 1 - lean**2
    return (level - lean * jnp.sqrt(level**2 + 4 * room)) / room


class Mixture(NamedTuple):
    """Each array has one entry for each component."""

    log_masses: Array
    means: Array
    sds: Array
    skews: Any = 0.0

    def moments(self) -> tuple[Array, Array]:
        shares = jax.nn.softmax(self.log_masses)
        mean = jnp.sum(shares * self.means)
        return mean, jnp.sqrt(jnp.sum(shares * (self.sds**2 + (self.means - mean) ** 2)))

    def quantiles(self) -> Array:
        """At `LEVELS`, by Newton's method on the normal score, which is nearly linear."""
        shares, (mean, sd) = jax.nn.softmax(self.log_masses), self.moments()
        wanted = jax.scipy.special.ndtri(jnp.array(LEVELS))

        def scores(x: Array) -> Array:
            own = _unskewed((x[:, None] - self.means) / self.sds, self.skews)
            below = jnp.sum(shares * (1 + jax.lax.erf(own / math.sqrt(2))), 1) / 2
            return jax.scipy.special.ndtri(jnp.clip(below, 1e-6, 1 - 1e-6))

        def improve(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, lower, upper = state
            score, slope = jax.jvp(scores, (x,), (jnp.ones_like(x),))
            lower, upper = jnp.where(score < wanted, x, lower), jnp.where(score < wanted, upper, x)
            x += (wanted - score) / jnp.maximum(slope, 1e-3 / sd)
            return jnp.where((lower <= x) & (x <= upper), x, (lower + upper) / 2), lower, upper

        # By Cantelli's inequality, they are within seven sd.
        first = mean + sd * wanted, jnp.full(3, mean - 7 * sd), jnp.full(3, mean + 7 * sd)
        return jax.lax.fori_loop(0, 6, improve, first)[0]


def along_lines(log_masses: Array, values: Array, more_variance: Any = 0.0) -> Mixture:
    """From finely spaced points along each row: normals just wide enough to merge smoothly."""
    usable = jnp.isfinite(values) & (log_masses > jnp.max(log_masses) - 45)
    values = jnp.where(jnp.isfinite(values), values, 0)
    variances = (SMOOTHING * jnp.gradient(values, axis=1)) ** 2 + more_variance  # type: ignore[operator]
    log_masses = jnp.where(usable, log_masses, -jnp.inf).ravel()
    values, variances = (jnp.where(usable, part, 0).ravel() for part in (values, variances))
    # Where a function levels off along a line, its points would otherwise be spikes.
    least = jnp.sum(jax.nn.softmax(log_masses) * jnp.sqrt(jax.lax.stop_gradient(variances))) / 30
    return Mixture(log_masses, values, jnp.sqrt(variances + least**2))


@pytree
class MixtureSlices(Slices):
    """A mixture of plain normals in the coordinate of an interval, as the curve of a `Density`."""

    mixture: Mixture
    interval: Interval

    @property
    def support(self) -> Interval:
        return self.interval

    def integrand(self, point: Array) -> Integrand:
        return _Height(self.mixture, self.interval, point)

    def anchor(self) -> Anchor:
        return Anchor(*jax.lax.stop_gradient(self.mixture).moments(), jnp.zeros(0), jnp.zeros(0))


@pytree
class _Height(Integrand):
    mixture: Mixture
    interval: Interval
    point: Array

    def __call__(self, z: Array) -> Array:
        t, (log_masses, means, sds, _) = self.interval.inverse(self.point), self.mixture
        heights = log_masses + jax.scipy.stats.norm.logpdf(t, means, sds)
        return jax.nn.logsumexp(heights) - self.interval.forward(t)[1]

    @property
    def programs(self) -> tuple[Program, ...]:
        return ()

    @property
    def footprint(self) -> int:
        return int(np.size(self.mixture.means))

    @property
    def structure(self) -> Dense:
        return Dense()

    @property
    def noise(self) -> float:
        return 1e-4

    @property
    def error(self) -> float:
        return math.nan

    def limits(self) -> Array:
        return self.interval.limits()
