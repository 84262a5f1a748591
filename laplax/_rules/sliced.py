"""The trapezoid rule along one coordinate, and another rule across each slice."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks, select
from laplax._core import chebyshev
from laplax._core.curve import first_failure
from laplax._core.derivatives import with_derivatives
from laplax._core.integrand import Integrand, Peak, Statistic, View
from laplax._core.newton import Newton
from laplax._core.precision import epsilon
from laplax._core.rule import Integral, Means, Rule
from laplax._core.vectors import with_entry, without_entry
from laplax._devices import compiled
from laplax._hessians.dense import Dense
from laplax._pytree import pytree
from laplax._rules.bending import Framed
from laplax._rules.frame import Frame, frame_at
from laplax._rules.nodes import Terms
from laplax._status import Status

_NODES, _SPACING, _ROUNDS = 48, 0.35, 4


@pytree
class Sliced(Rule):
    """Integrate numerically along the coordinate that bends the density most, and by `rule` across.

    Each slice is centred on its own mode, so this follows a curved ridge, or a funnel whose
    width one scale parameter sets. It costs 48 to 192 integrals by `rule`.
    """

    rule: Rule

    def check(self, size: int) -> None:
        if size < 2 or not (isinstance(self.rule, Rule) and self.rule.assesses_itself):
            raise ValueError(
                "Sliced(rule) needs two or more dimensions, and a rule that estimates its own "
                f"error, such as Corrected(). It has {size} and {self.rule!r}."
            )
        self.rule.check(size - 1)

    def tolerance(self, size: int) -> float:
        return 0.02

    def lanes(self, size: int) -> int:
        return _NODES * self.rule.lanes(size - 1)

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        fixed, fixed_statistic, rule = jax.lax.stop_gradient((integrand, statistic, self.rule))
        frame = jax.lax.stop_gradient(frame_at(fixed, peak)[0])
        axis = _most_bending(fixed, frame)
        line = frame.lines[axis]
        mode, drift = (without_entry(v, axis) for v in (peak.z, line / line[axis]))
        footprint = Dense().footprint(mode.size, fixed.footprint)

        def solve(centre: Array, scale: Array) -> _Round:
            offsets, log_spacings = _grid(30 if fixed.may_stall else 2.5)
            t = centre + scale * offsets

            def search(t: Array) -> Peak:
                start = mode + (t - peak.z[axis]) * drift
                return Newton(max_steps=50).solve_node(_Slice(fixed, axis, t), start, mode)

            peaks = map_in_chunks(search, footprint, t)
            slices = _integrate(rule, fixed, fixed_statistic, axis, t, peaks)
            usable = (slices.status == Status.OK) & jnp.isfinite(slices.log_value + slices.error)
            log_weights = jnp.where(usable, log_spacings + jnp.log(scale), -jnp.inf)
            return _Round(t, log_weights, peaks, slices)

        def advance(state: Any) -> Any:
            count, centre, scale, best, least = state
            new = solve(centre, scale)
            shares, error = new.shares, new.error()
            centre = shares @ new.t
            # Unlike the standard deviation, this exists for a heavy tail.
            scale = jnp.maximum(1.25 * shares @ jnp.abs(new.t - centre), scale / 8)
            return count + 1, centre, scale, *select(error < least, (new, error), (best, least))

        solve, start = compiled(solve), (peak.z[axis], line[axis])
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, *start))
        *_, found, error = jax.lax.while_loop(
            lambda state: (state[0] < _ROUNDS) & (state[-1] > 1e-4),
            advance,
            (0, *start, blank, jnp.array(jnp.inf)),
        )
        terms = with_derivatives(found.terms(), _recompute, rule, integrand, statistic, axis, found)
        shares, inner = found.shares, found.slices

        def average(values: Array) -> Array:
            return jnp.sum(jnp.where(shares > 0, shares * values.T, 0), -1)

        log_value, error = terms.normalised()[0], error + average(inner.error)
        status = jnp.where(jnp.isfinite(log_value + error), Status.OK, Status.NOT_GAUSSIAN)
        integral = Integral(log_value, first_failure(peak.status, status), error / 8, error)
        if inner.means is None:
            return integral
        mean, between = terms.moments()
        sd = jnp.sqrt(between**2 + average(inner.means.sd**2))
        centred = jax.lax.stop_gradient(terms.values - mean)
        errors = (
            _fastest_wave(shares[:, None] * centred) + average(inner.means.error) + error * between
        )
        return integral._replace(means=Means(mean, errors, sd))


class _Round(NamedTuple):
    t: Array
    log_weights: Array  # -inf for a slice that failed
    peaks: Peak
    slices: Integral

    def terms(self) -> Terms:
        usable, means = self.log_weights > -jnp.inf, self.slices.means
        values = jnp.zeros((_NODES, 0)) if means is None else means.value
        log_terms = jnp.where(usable, self.slices.log_value + self.log_weights, -jnp.inf)
        return Terms(log_terms, jnp.where(usable[:, None], values, 0))

    @property
    def shares(self) -> Array:
        return self.terms().normalised()[1]

    def error(self) -> Array:
        """Of the sum along the coordinate: from its spacing, and from where its slices end."""
        missing = jnp.pad(self.log_weights == -jnp.inf, 1, constant_values=True)
        return _fastest_wave(self.shares) / 2 + 4 * self.shares @ (missing[2:] | missing[:-2])


def _grid(stretch: float) -> tuple[np.ndarray, np.ndarray]:
    """In sd. It reaches 35 with a stretch of 2.5, and 8.5 with hardly any."""
    steps = (np.arange(_NODES) - _NODES // 2) * _SPACING / stretch
    return stretch * np.sinh(steps), np.log(_SPACING * np.cosh(steps))


def _fastest_wave(terms: Array) -> Array:
    waves = np.exp(1j * np.pi * np.outer([1, 1 - 2 / _NODES], np.arange(_NODES)))
    return jnp.linalg.norm(chebyshev.apply(np.vstack([waves.real, waves.imag]), terms), axis=0)


@pytree
class _Slice(View):
    inner: Any  # an integrand or a statistic
    axis: Array
    t: Array

    def move(self, z: Array) -> tuple[Array, int]:
        return with_entry(z, self.axis, self.t), 0

    @property
    def footprint(self) -> int:
        return self.inner.footprint

    @property
    def structure(self) -> Dense:
        return Dense()


def _most_bending(integrand: Integrand, frame: Frame) -> Array:
    """The coordinate whose move by one sd changes the Hessian most."""
    sds = frame.sds

    def change(move: Array) -> Array:
        framed = Framed(integrand, frame._replace(centre=frame.centre + move))
        return jnp.sum((framed.hessian(framed.origin) - jnp.eye(sds.size)) ** 2)

    footprint = integrand.structure.footprint(sds.size, integrand.footprint)
    changes = map_in_chunks(change, footprint, jnp.concatenate([jnp.diag(sds), -jnp.diag(sds)]))
    return jnp.argmax(jnp.nan_to_num(changes).reshape(2, -1).max(0))


def _integrate(
    rule: Rule, integrand: Integrand, statistic: Any, axis: Array, t: Array, peaks: Peak
) -> Integral:
    def across(t: Array, peak: Peak) -> Integral:
        sliced: Any = statistic and _Slice(statistic, axis, t)
        return rule.integrate(_Slice(integrand, axis, t), peak, sliced)

    return jax.vmap(across)(t, peaks)


def _recompute(
    rule: Rule, integrand: Integrand, statistic: Any, axis: Array, found: _Round
) -> Terms:
    """Far out, a derivative may overflow although the value is negligible."""
    matters = found.shares > epsilon()
    source = jnp.where(matters, jnp.arange(_NODES), jnp.argmax(found.shares))
    t, peaks = jax.tree.map(lambda part: part[source], (found.t, found.peaks))
    again = found._replace(slices=_integrate(rule, integrand, statistic, axis, t, peaks)).terms()
    return jax.tree.map(lambda new, old: jnp.where(matters, new.T, old.T).T, again, found.terms())
