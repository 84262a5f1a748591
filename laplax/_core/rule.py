"""What a rule of integration must do. The rules themselves are in `laplax._rules`."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import select, when_needed
from laplax._core.derivatives import in_chunks
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.newton import Newton, check_smooth
from laplax._pytree import pytree
from laplax._status import Status


class Means(NamedTuple):
    """Of each component of a statistic."""

    value: Array
    error: Array
    sd: Array  # rough: only a yardstick for the error


class Integral(NamedTuple):
    """Only `log_value` and `means.value` carry derivatives."""

    log_value: Array  # meaningless unless the status is OK
    status: Array
    noise: Any = 0.0  # how far `log_value` may stray from a smooth function of the parameters
    error: Any = math.nan  # of `log_value`, if the rule assesses itself
    pareto_k: Any = math.nan
    means: Means | None = None

    @property
    def doubt(self) -> Array:
        """The worst error, in nats or in standard deviations. Infinite if it is unknown."""
        doubt = self.error
        if self.means is not None:
            ratios = jnp.where(self.means.error == 0, 0, self.means.error / self.means.sd)
            doubt = jnp.maximum(doubt, jnp.max(ratios))
        return jnp.where((self.status == Status.OK) & (doubt >= 0), doubt, jnp.inf)

    def widened(self, error: Array, distance: float) -> "Integral":
        """With the error from some mass that is miscounted, about `distance` sd from the mean."""
        means = self.means
        if means is not None:
            means = means._replace(error=means.error + jnp.minimum(error, 1) * distance * means.sd)
        return self._replace(error=self.error + error, means=means)

    def or_better(self, other: "Integral") -> "Integral":
        """The one of two estimates that is more to be trusted."""
        gap = jnp.abs(other.log_value - self.log_value)
        # Where they contradict each other, the smaller has missed some of the mass.
        contradict = (gap > 2 * (self.error + other.error)) & (self.doubt < 0.3)
        wins = jnp.where(contradict, other.log_value > self.log_value, other.doubt < self.doubt)
        return select(wins & (other.status == Status.OK), other, self)


@pytree
class Rule(abc.ABC):
    """How the integral is taken around the mode.

    Args:
        fallback: A costlier rule, to try wherever this one's own error is large.
    """

    fallback: "Rule | None" = dataclasses.field(default=None, kw_only=True)

    # Whether `estimate` fills in `error`, and `means` if it is given a statistic. The other
    # rules are formulas: their error is their distance from a rule that does.
    assesses_itself: ClassVar[bool] = True
    # Whether the mode and its Hessian enter the result, and do not just place the nodes.
    needs_exact_mode: ClassVar[bool] = True

    def tolerance(self, size: int) -> float:
        """The doubt above which the fallback is tried."""
        return 0.0

    def check(self, size: int) -> None:  # noqa: B027
        """Raise `ValueError` if the rule cannot serve that many dimensions."""

    @abc.abstractmethod
    def lanes(self, size: int) -> int:
        """How many evaluations of the integrand it runs at once."""

    @abc.abstractmethod
    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        """The log integral, differentiable in the integrand's data to any order."""

    def truncated(self, count: int) -> Self:
        """The first `count` rules of this one's chain of fallbacks."""
        rest = self.fallback.truncated(count - 1) if self.fallback and count > 1 else None
        return dataclasses.replace(self, fallback=rest)

    @property
    def alone(self) -> Self:
        return self.truncated(1)

    def find_peak(self, integrand: Integrand, start: Array, solver: Newton) -> Peak:
        if not self.needs_exact_mode:
            return solver.rough().solve(integrand, start)
        return check_smooth(integrand, solver.solve(integrand, start))

    def is_doubtful(self, integral: Integral, size: int) -> Array:
        """Whether another rule might do better. None helps where there is no maximum."""
        curable = jnp.array([Status.OK, Status.NOT_SMOOTH, Status.NOT_GAUSSIAN])
        return jnp.any(integral.status == curable) & (integral.doubt > self.tolerance(size))

    def integrate(
        self,
        integrand: Integrand,
        peak: Peak,
        statistic: Statistic | None = None,
        overruled: Any = False,
    ) -> Integral:
        """`estimate`, or the fallback's where that is needed and better, or if `overruled`."""
        if self.lanes(peak.z.size) == 1:
            first = self.estimate(integrand, peak, statistic)
        else:
            first = _in_chunks(_estimate, self, integrand, peak, statistic)
        if self.fallback is None:
            return first
        doubtful, fallback = self.is_doubtful(first, peak.z.size) | overruled, self.fallback

        def better() -> Integral:
            blank = jax.lax.stop_gradient(first)
            second = _in_chunks(_if_needed, fallback, integrand, peak, statistic, doubtful, blank)
            return select(overruled, second, first.or_better(second))

        best = when_needed(doubtful, better, first)
        # A curve jumps where one rule takes over from the other.
        return best._replace(noise=(best.error + doubtful * self.tolerance(peak.z.size)) / 8)

    def screen(self, integrand: Integrand, peak: Peak) -> Integral:
        """As `estimate`, for a check of another rule. It may cut corners."""
        return self.estimate(integrand, peak, None)

    def __repr__(self) -> str:
        fields = sorted(dataclasses.fields(self), key=lambda field: field.name == "fallback")
        values = {field.name: getattr(self, field.name) for field in fields if field.repr}
        shown = (f"{name}={value!r}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"


def _estimate(rule: Rule, *problem: Any) -> Integral:
    return rule.estimate(*problem)


def _if_needed(rule: Rule, *arguments: Any) -> Integral:
    *problem, needed, otherwise = arguments
    return when_needed(needed, lambda: rule.integrate(*problem), otherwise)


def _in_chunks(
    work: Any, rule: Rule, integrand: Integrand, peak: Peak, statistic: Any, *rest: Any
) -> Integral:
    """So that a large batch fits in memory, and only a few members wait for a costly one."""

    def split(inputs: Any) -> tuple[Array, Integral]:
        integral = work(*inputs)
        means = [] if integral.means is None else [integral.means.value]
        return jnp.concatenate([integral.log_value[None], *means]), jax.lax.stop_gradient(integral)

    size = peak.z.size
    per_lane = max(size, integrand.footprint, 0 if statistic is None else statistic.footprint)
    inputs = rule, integrand, jax.lax.stop_gradient(peak), statistic, *rest
    values, integral = in_chunks(split, rule.lanes(size) * per_lane, inputs)
    means = integral.means and integral.means._replace(value=values[1:])
    return integral._replace(log_value=values[0], means=means)
