"""The next term of Laplace's expansion, from a few Hessians at typical points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.rule import Integral, Means, Rule
from laplax._pytree import pytree, static
from laplax._rules.bending import Framed
from laplax._rules.frame import Frame, frame_at
from laplax._rules.importance import LARGEST_SAMPLED
from laplax._rules.nodes import statistic_at
from laplax._rules.roughness import with_roughness
from laplax._status import Status

_BLOCKS, _LEAST_PAIRS, _MOST_PAIRS = 4, 64, 256


@pytree
class Corrected(Rule):
    """`Laplace()` plus an estimate of the term that `SecondOrder()` adds, at a few Hessians' cost.

    It compares the Hessian at the mode with that at a few pairs of opposite points, each about
    one standard deviation out along every axis. How they differ also gives the error.

    Args:
        pairs: How many: 2, 4, 8, 16 and so on.
    """

    pairs: int = static(default=4)

    def __post_init__(self) -> None:
        if self.pairs not in (2**k for k in range(1, 11)):
            raise ValueError(f"pairs must be a power of two from 2 to 1,024, not {self.pairs!r}.")

    def tolerance(self, size: int) -> float:
        # Small errors add up over many dimensions, and no fallback helps with those.
        return 0.1 if size <= LARGEST_SAMPLED else 3.0

    def lanes(self, size: int) -> int:
        return 2 * self.pairs * size

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        integral, frame = self._expand(integrand, peak, statistic)
        return with_roughness(integral, integrand, frame)

    def screen(self, integrand: Integrand, peak: Peak) -> Integral:
        return self._expand(integrand, peak, None)[0]

    def _expand(
        self, integrand: Integrand, peak: Peak, statistic: Statistic | None
    ) -> tuple[Integral, Frame]:
        frame, value = frame_at(integrand, peak)
        framed, size = Framed(integrand, frame), peak.z.size
        shift, probes = framed.shift(), _probes(self.pairs, size)
        reach = reach_for(shift @ shift, size)

        def probe(direction: Array) -> Probe:
            after, before = jax.vmap(framed.hessian)(reach * jnp.stack([direction, -direction]))
            odd = (after - before) / (2 * reach)
            even = ((after + before) / 2 - jnp.eye(size)) / reach**2
            twice = odd @ odd
            return Probe(
                -2 * jnp.trace(even),
                jnp.trace(twice),
                jnp.sum(even**2),
                jnp.sum(twice**2),
                jnp.abs(shift @ even @ shift) + shift @ twice @ shift,
            )

        footprint = 2 * integrand.structure.footprint(size, integrand.footprint)
        each = map_in_chunks(probe, footprint, jnp.asarray(probes))
        log_value = framed.log_integral(value, shift, each.quartic.mean(), each.cubic.mean())
        # Probes that span every axis leave no sampling error.
        unseen = max(0, 1 - len(probes) / size) / max(1, len(probes) - 1)
        integral, mean = assessed(log_value, each, unseen, peak)
        means = None if statistic is None else _means(statistic, frame, shift, mean)
        return integral._replace(means=means), frame


class Probe(NamedTuple):
    """Estimates of the second-order term's parts, and of the size of the third-order term's."""

    quartic: Array
    cubic: Array
    even_squared: Array
    odd_fourth: Array
    with_shift: Array


def reach_for(shift_squared: Array, size: int) -> Array:
    """Strong skew calls for shorter probes, or they would measure a wall and not the mode."""
    return jax.lax.rsqrt(1 + 4 * shift_squared / size)


def assessed(log_value: Array, each: Probe, unseen: float, peak: Peak) -> tuple[Integral, Probe]:
    """With its error, and the mean probe. `unseen` is the share of their variance in that mean."""
    each = jax.lax.stop_gradient(each)
    mean = jax.tree.map(jnp.mean, each)
    sampling = jnp.sqrt(jnp.var(each.quartic / 8 + each.cubic / 12) * unseen)
    error = sampling + mean.even_squared / 4 + mean.odd_fourth / 30 + mean.with_shift / 8
    status = jnp.where(jnp.isfinite(error), peak.status_given(log_value), Status.NOT_GAUSSIAN)
    status = jnp.where(peak.status == Status.OK, status, peak.status).astype(jnp.int32)
    return Integral(log_value, status, error=error), mean


def spread_errors(probe: Probe, shift_squared: Array, size: int) -> tuple[Array, Array]:
    """A typical coordinate's skewness, and the relative error of its variance."""
    skew = jnp.sqrt((probe.cubic + 4 * shift_squared) / size)
    return skew, jnp.sqrt(probe.even_squared / size) + skew**2 / 2


def _orthonormal(rows: int, columns: int, seed: int) -> np.ndarray:
    """Columns of unit length, which are orthogonal if there is room."""
    draws = np.random.default_rng(seed).normal(size=(rows, columns))
    return np.linalg.qr(draws)[0] if rows >= columns else draws / np.linalg.norm(draws, axis=0)


def _probes(count: int, size: int) -> np.ndarray:
    """Rows of signs. Two axes that are near in order meet with both signs equally often."""
    hadamard = (-1.0) ** np.bitwise_count(np.arange(count)[:, None] & np.arange(size))
    return hadamard * np.random.default_rng(0).choice([-1, 1], size)


def _means(statistic: Statistic, frame: Frame, shift: Array, probe: Probe) -> Means:
    """Over the Gaussian moved to the mean, by blocks of points that are exact for a quadratic."""
    size = shift.size
    pairs = int(np.clip(size, _LEAST_PAIRS, _MOST_PAIRS))
    basis = np.stack([_orthonormal(pairs, size, seed) for seed in range(_BLOCKS)])
    u = np.sqrt(pairs) * basis.reshape(-1, size)
    offsets = jnp.asarray(np.concatenate([np.zeros((1, size)), u, -u]))
    values = statistic_at(statistic, frame.place(shift + offsets))
    after, before = (values[1:] - values[0]).reshape(2, _BLOCKS, pairs, -1)
    bias = jnp.mean(after + before, 1) / 2
    mean = values[0] + jnp.mean(bias, 0)

    after, before, bias, shift = jax.lax.stop_gradient((after, before, bias, shift))
    odd, even = (after - before) / 2, (after + before) / 2
    linear = jnp.einsum("bpi,bpk->bik", basis, odd)
    bent = (odd - jnp.einsum("bpi,bik->bpk", basis, linear)) * (pairs > size)
    odd_sd, even_sd, bent_sd = (jnp.sqrt(jnp.mean(part**2, (0, 1))) for part in (odd, even, bent))
    skew, variance_error = spread_errors(probe, shift @ shift, size)
    error = jnp.std(bias, 0) / np.sqrt(_BLOCKS - 1) + skew * bent_sd / 8
    error += variance_error * (odd_sd * skew / 4 + even_sd / 2)
    return Means(mean, error, jnp.hypot(odd_sd, even_sd))
