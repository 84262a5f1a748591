"""The sequential conditionals of Ruli, Sartori and Ventura."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core.curve import Anchor, Curve, Slices, first_failure, first_failure_in
from laplax._core.distribution import normalise
from laplax._core.integrand import Integrand, Peak, Statistic, View, expansion_at
from laplax._core.marching import tabulate
from laplax._core.newton import Newton
from laplax._core.rule import Integral, Rule
from laplax._core.table import NODES, differentiable_values
from laplax._hessians.dense import Dense
from laplax._pytree import pytree
from laplax._rules.laplace import Laplace
from laplax._supports import Interval, real

MAX_SIZE = 500


@pytree
class Sequential(Rule):
    """Write the density as `p(x₁) p(x₂|x₁) …`, and normalise each factor numerically.

    Each factor is a Laplace marginal, given the earlier coordinates at the mode. The integral is
    the integrand at the mode over their product. It follows skew and heavy tails along every
    coordinate, and costs as much as d marginals. The result depends on the coordinates' order.
    """

    assesses_itself = False

    def check(self, size: int) -> None:
        if size > MAX_SIZE:
            raise ValueError(
                f"rule=Sequential() serves up to {MAX_SIZE} dimensions, but this integral has "
                f"{size:,}. Leave rule out."
            )

    def lanes(self, size: int) -> int:
        return NODES * size

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        mode, value, _ = expansion_at(integrand, peak)

        def log_factor(index: Array) -> tuple[Array, Array]:
            slices = _Factor(integrand, mode, index)
            curve = Curve(slices, jax.lax.stop_gradient(slices).anchor(), Laplace(), Newton())
            table, status, _ = tabulate(jax.lax.stop_gradient(curve))
            log_mass = normalise(table, real, differentiable_values(curve, table)).log_mass
            at_mode = curve.integrate_again(mode[index, None], curve.anchor.z[None])[0]
            return at_mode - log_mass, status

        log_factors, statuses = jax.lax.map(log_factor, jnp.arange(mode.size))
        log_value = value + integrand.log_factor(mode) - jnp.sum(log_factors)
        status = first_failure(peak.status, first_failure_in(statuses))
        return Integral(log_value, status, noise=1e-7 * mode.size)


@pytree
class _Later(View):
    """The coordinates from `first` on. The others become standard normals, so shapes are fixed."""

    inner: Integrand
    fixed: Array
    first: Array

    @property
    def structure(self) -> Dense:
        return Dense()

    def _free(self) -> Array:
        return jnp.arange(self.fixed.size) >= self.first

    def move(self, z: Array) -> tuple[Array, Array]:
        padding = jnp.where(self._free(), 0, z**2 + math.log(2 * math.pi))
        return jnp.where(self._free(), z, self.fixed), -jnp.sum(padding) / 2


@pytree
class _Factor(Slices):
    """One coordinate, given the earlier ones at the mode."""

    whole: Integrand
    mode: Array
    index: Array

    @property
    def support(self) -> Interval:
        return real

    def integrand(self, point: Array) -> Integrand:
        kept = jnp.arange(self.mode.size) == self.index
        return _Later(self.whole, jnp.where(kept, point, self.mode), self.index + 1)

    def anchor(self) -> Anchor:
        order, structure = jnp.arange(self.mode.size), Dense()
        matrix = structure.evaluate(_Later(self.whole, self.mode, self.index), self.mode)[2]
        covariance = structure.factorise(matrix).solve(1.0 * (order == self.index))
        variance, later = covariance[self.index], order > self.index
        drift = later * covariance / variance
        return Anchor(self.mode[self.index], jnp.sqrt(variance), later * self.mode, drift)
