"""Importance sampling from a heavy-tailed proposal, which adapts if the mode misleads it."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import select
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.newton import damped_factor
from laplax._core.rule import Integral, Means, Rule
from laplax._hessians.dense import Dense
from laplax._pytree import pytree, static
from laplax._rules.frame import Frame, frame_at
from laplax._rules.nodes import terms_at, unless_swamped
from laplax._rules.pareto import pareto_k
from laplax._status import Status

MAX_ELEMENTS = 2 * 10**8
_LEAST_DRAWS = 64
_REPLICATES = 16
_SHELLS, _INNER_SHELLS = 24, 6
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19)
_ROUNDS = 12


LARGEST_SAMPLED = 20  # beyond this, a few thousand draws cannot reshape the proposal


@pytree
class Importance(Rule):
    """Importance sampling with `n` draws, rounded up to a multiple of 32.

    The proposal is a mixture of wider and narrower copies of the Gaussian at the mode. Where that
    fits badly, it is first moved and reshaped by pilot draws. So this rule copes with heavy tails,
    kinks, walls, and modes that split. An `Estimate` reports the `pareto_k` of the weights: above
    0.7 they are unreliable, and `error` grows or the integral fails.

    Args:
        n: The number of draws, at least 64. The error falls at least as 1 / sqrt(n).
        key: A JAX random key. None takes the same draws every time.
    """

    n: int = static()
    key: Any = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.n, int | np.integer) and self.n >= _LEAST_DRAWS):
            raise ValueError(
                f"Importance(n, key) needs a whole number of draws, {_LEAST_DRAWS} or more, "
                f"not {self.n!r}."
            )

    def check(self, size: int) -> None:
        if self.key is not None:
            check_key(self.key)
        if self.n * size > MAX_ELEMENTS:
            raise ValueError(
                f"{self} in {size} dimensions needs {self.n * size:,} random numbers, and the "
                f"limit is {MAX_ELEMENTS:,}. Average the values of several keys instead."
            )

    def lanes(self, size: int) -> int:
        return int(self.n)

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        size, fixed = peak.z.size, jax.lax.stop_gradient(integrand)
        usable = (peak.status == Status.OK) | (peak.status == Status.NOT_SMOOTH)
        shells = _SHELLS // 4 if integrand.may_stall else _SHELLS
        pilot = _draw(self.key, 0, min(self.n // 2, 2048 + 256 * size), size, shells)
        adapted, moved = _adapt(fixed, _first_frame(fixed, peak.z), pilot, usable)
        # Unless it had to adapt, the proposal follows the mode, and derivatives are exact.
        follows = ~moved & (peak.status == Status.OK)
        frame = select(follows, frame_at(integrand, peak)[0], adapted)

        draws = _draw(self.key, 1, self.n, size, shells)
        terms = terms_at(integrand, statistic, frame.place(draws.u), -draws.log_density)
        log_sum, shares = terms.normalised()
        # Dividing by the same sum for a Gaussian makes the rule exact for one.
        log_value = log_sum - draws.log_gaussian_sum + frame.log_volume

        shares, values = jax.lax.stop_gradient((shares, terms.values))
        k = pareto_k(shares)
        # Heavy weights are too seldom seen for their spread to show the error.
        inflation = jnp.interp(k, np.array([0.4, 0.7, 1.2]), np.array([1.0, 2, 25]))
        inflation = jnp.minimum(inflation, 1 + 500 * jnp.max(shares))
        error = _standard_error(shares - draws.gaussian_shares) * inflation
        # So is a proposal that fits badly: it passes over the thin parts of the density.
        efficiency = jnp.sum(draws.gaussian_shares**2) / jnp.sum(shares**2)
        error += 0.3 * jnp.maximum(1 - efficiency / 0.08, 0) ** 2 * (size <= 8)
        reliable = jnp.isfinite(log_sum) & ((k < 0.7) | (error < 0.5))
        status = jnp.where(usable, jnp.where(reliable, Status.OK, Status.NOT_GAUSSIAN), peak.status)
        found = Integral(log_value, unless_swamped(status, peak), error / 8, error, k)
        if statistic is None:
            return found
        mean, sd = terms.moments()
        errors = _standard_error(shares[:, None] * (values - jax.lax.stop_gradient(mean)))
        return found._replace(means=Means(mean, errors * inflation, sd))


def check_key(key: Any) -> None:
    if not isinstance(key, Array | np.ndarray):
        raise TypeError(f"key must be a key such as jax.random.key(0), not {key!r}.")


class _Draws(NamedTuple):
    """Independent replicates, one after another, in the coordinates of a frame."""

    u: Any
    log_density: Any
    log_gaussian_weights: Any  # the weights if the integrand were the standard normal density
    gaussian_shares: Any
    log_gaussian_sum: Any


def _draw(key: Any, stream: int, count: int, size: int, shell_count: int) -> _Draws:
    """Antithetic pairs. The scale and the first coordinates come from a shifted lattice."""
    pairs, planes = math.ceil(count / (2 * _REPLICATES)), math.ceil(size / 2)
    shape = (_REPLICATES, pairs, 1 + 2 * planes)
    xp: Any
    uniform: Any
    if key is None and math.prod(shape) < 2**20:  # constants: nothing to compile or to run
        xp, uniform = np, np.random.default_rng(stream).uniform(size=shape)
    else:
        key = jax.random.fold_in(jax.random.key(0) if key is None else key, stream)
        xp, uniform = jnp, jax.random.uniform(key, shape)
    steps = np.array([1 / pairs, *np.sqrt(_PRIMES[: 2 * planes])])
    lattice = (uniform[:, :1, : steps.size] + np.arange(pairs)[:, None] * steps % 1) % 1
    uniform = xp.concatenate([lattice, uniform[..., steps.size :]], -1)

    shells = np.arange(-_INNER_SHELLS, shell_count)
    # The shares fall more slowly than those of a Cauchy distribution, in any dimension.
    log_scales, shares = shells / 4 + shells * abs(shells) / 400, 0.6**shells + 0.85**shells / 8
    # A frame that is wide enough for a heavy tail needs narrow copies too, for the core.
    shares[:_INNER_SHELLS] = 0.08
    shares /= shares.sum()
    log_scale = xp.sum((uniform[..., :1] > np.cumsum(shares)[:-1]) * np.diff(log_scales), -1)
    log_scale += log_scales[0]
    radii = xp.sqrt(-2 * xp.log1p(-uniform[..., 1::2])) * xp.exp(log_scale)[..., None]
    angles = 2 * np.pi * uniform[..., 2::2]
    u = xp.concatenate([radii * xp.cos(angles), radii * xp.sin(angles)], -1)
    u = xp.concatenate([u, -u], 1)[..., :size].reshape(-1, size)

    squares = xp.sum(u**2, 1)[:, None] * np.exp(-2 * log_scales)
    log_normals = -(squares + size * (2 * log_scales + math.log(2 * math.pi))) / 2
    top = xp.max(log_normals, 1)
    log_density = top + xp.log(xp.sum(shares * xp.exp(log_normals - top[:, None]), 1))
    log_weights = log_normals[:, _INNER_SHELLS] - log_density
    total = xp.sum(xp.exp(log_weights))
    return _Draws(u, log_density, log_weights, xp.exp(log_weights) / total, xp.log(total))


def _standard_error(deviations: Array) -> Array:
    """Of a sum of centred terms, from the spread between the replicates."""
    sums = deviations.reshape((_REPLICATES, -1, *deviations.shape[1:])).sum(1)
    return jnp.sqrt(jnp.sum(sums**2, 0) * _REPLICATES / (_REPLICATES - 1))


def _first_frame(integrand: Integrand, z: Array) -> Frame:
    """On a kink the Hessian may be singular, and any finite frame will do for a start."""
    _, gradient, matrix = integrand.structure.evaluate(integrand, z)
    diagonal = jnp.maximum(integrand.structure.diagonal(matrix), gradient**2)
    matrix = integrand.structure.with_diagonal(matrix, diagonal)
    factor, _ = damped_factor(integrand.structure, z, gradient, matrix)
    return Frame.of(z, factor)


def _adapt(integrand: Integrand, first: Frame, pilot: _Draws, wanted: Array) -> tuple[Frame, Array]:
    """Match the frame to the integrand's mean and covariance. Also says whether it moved."""
    u, (count, size) = pilot.u, pilot.u.shape
    reference, identity = pilot.gaussian_shares, np.eye(size)
    # As in fitting a t distribution, so that a heavy tail has moments to match.
    squares = (u**2).sum(1)
    restraint = 1 / (1 + squares / (size + 20))

    unit = (u.T * (reference * restraint)) @ u
    least = min(max(8 * size, count / 40), count / 8)

    def advance(state: tuple[Frame, Array, Array]) -> tuple[Frame, Array, Array]:
        frame, rounds, _ = state
        log_weights = terms_at(integrand, None, frame.place(u), -pilot.log_density).log_terms
        shares, tempered = _temper(pilot.log_gaussian_weights, log_weights, least)
        weights = shares * restraint
        shift = jnp.sum(weights[:, None] * u, 0) / jnp.sum(weights)
        scatter = jnp.matmul((u - shift).T * weights, u - shift)
        change = (scatter - unit) * size / unit.trace()
        # Keep only as much of the change as stands out from the noise of the draws.
        noise = (
            jnp.sum(((shares - reference) * restraint * squares) ** 2) * (size / unit.trace()) ** 2
        )
        trust = jnp.clip(1 - noise / jnp.sum(change**2), 0, 0.9)
        gain = jnp.sum(shift**2) / 2 + trust**2 * jnp.sum(change**2) / 4
        covariance = identity + trust * change
        factor = Dense().factorise(covariance)
        root = factor.root(covariance)
        new = Frame(frame.place(shift), root @ frame.axes, frame.log_volume + factor.log_det / 2)
        moves = (tempered | (gain > 0.05)) & jnp.isfinite(new.log_volume)
        return select(moves, new, frame), rounds + moves, moves

    frame, rounds, _ = jax.lax.while_loop(
        lambda state: state[2] & (state[1] < _ROUNDS), advance, (first, jnp.int32(0), wanted)
    )
    return frame, rounds > 0


def _temper(log_start: Array, log_end: Array, least: float) -> tuple[Array, Array]:
    """Shares of weights, as far from the start to the end as leaves `least` effective draws."""

    def shares_at(power: Array) -> Array:
        return jax.nn.softmax((1 - power) * log_start + power * log_end)

    def too_few(power: Array) -> Array:
        return (jnp.sum(shares_at(power) ** 2) * least > 1) & (power > 1e-12)

    power = jax.lax.while_loop(too_few, lambda power: power**1.2 / 2, jnp.ones(()))
    return shares_at(power), power < 1
