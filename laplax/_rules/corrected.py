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
        return 0.1 if size <= 20 else 3.0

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
        # Strong skew calls for shorter probes, or they would measure a wall and not the mode.
        reach = jax.lax.rsqrt(1 + 4 * shift @ shift / size)

        def probe(direction: Array) -> _Probe:
            after, before = jax.vmap(framed.hessian)(reach * jnp.stack([direction, -direction]))
            odd = (after - before) / (2 * reach)
            even = ((after + before) / 2 - jnp.eye(size)) / reach**2
            twice = jnp.matmul(odd, odd, precision="highest")
            return _Probe(
                -2 * jnp.trace(even),
                jnp.trace(twice),
                jnp.sum(even**2),
                jnp.sum(twice**2),
                jnp.abs(shift @ even @ shift) + shift @ twice @ shift,
            )

        footprint = 2 * integrand.structure.footprint(size, integrand.footprint)
        each = map_in_chunks(probe, footprint, jnp.asarray(probes))
        mean = jax.tree.map(jnp.mean, each)
        log_value = framed.log_integral(value, shift, mean.quartic, mean.cubic)
        each, mean = jax.lax.stop_gradient((each, mean))

        # Probes that span every axis leave no sampling error.
        unseen = max(0, 1 - len(probes) / size) / max(1, len(probes) - 1)
        sampling = jnp.sqrt(jnp.var(each.quartic / 8 + each.cubic / 12) * unseen)
        error = sampling + mean.even_squared / 4 + mean.odd_fourth / 30 + mean.with_shift / 8
        status = jnp.where(jnp.isfinite(error), peak.status_given(log_value), Status.NOT_GAUSSIAN)
        status = jnp.where(peak.status == Status.OK, status, peak.status).astype(jnp.int32)
        means = None if statistic is None else _means(statistic, frame, shift, mean)
        return Integral(log_value, status, error=error, means=means), frame


class _Probe(NamedTuple):
    """Estimates of the second-order term's parts, and of the size of the third-order term's."""

    quartic: Array
    cubic: Array
    even_squared: Array
    odd_fourth: Array
    with_shift: Array


def _orthonormal(rows: int, columns: int, seed: int) -> np.ndarray:
    """Columns of unit length, which are orthogonal if there is room."""
    draws = np.random.default_rng(seed).normal(size=(rows, columns))
    return np.linalg.qr(draws)[0] if rows >= columns else draws / np.linalg.norm(draws, axis=0)


def _probes(count: int, size: int) -> np.ndarray:
    """Rows of signs. Two axes that are near in order meet with both signs equally often."""
    hadamard = (-1.0) ** np.bitwise_count(np.arange(count)[:, None] & np.arange(size))
    return hadamard * np.random.default_rng(0).choice([-1, 1], size)


def _means(statistic: Statistic, frame: Frame, shift: Array, probe: _Probe) -> Means:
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
    linear = jnp.einsum("bpi,bpk->bik", basis, odd, precision="highest")
    bent = (odd - jnp.einsum("bpi,bik->bpk", basis, linear, precision="highest")) * (pairs > size)
    odd_sd, even_sd, bent_sd = (jnp.sqrt(jnp.mean(part**2, (0, 1))) for part in (odd, even, bent))
    skew = jnp.sqrt((probe.cubic + 4 * shift @ shift) / size)
    variance_error = jnp.sqrt(probe.even_squared / size) + skew**2 / 2
    error = jnp.std(bias, 0) / np.sqrt(_BLOCKS - 1) + skew * bent_sd / 8
    error += variance_error * (odd_sd * skew / 4 + even_sd / 2)
    return Means(mean, error, jnp.hypot(odd_sd, even_sd))
