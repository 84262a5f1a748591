"""The marginal likelihood: the integral over the latents u, as a function of θ."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core.integrand import Model, Peak, expansion_about, follow_mode
from laplax._core.newton import Newton
from laplax._core.precision import epsilon
from laplax._core.rule import Rule
from laplax._core.space import Space
from laplax._core.warm import solve_warm
from laplax._hessians.dense import Dense
from laplax._pytree import pytree
from laplax._status import Status


def model_at(joint: Model, theta: Any) -> Model:
    """The model of u, from one whose programs take θ too. What depends on θ alone is done here."""
    logp, factor = (program and program.holding(theta) for program in (joint.logp, joint.factor))
    return dataclasses.replace(joint, logp=logp, factor=factor)  # type: ignore[arg-type]


def latent_peak(
    model: Model, start: Array, rule: Rule, solver: Newton, checked: bool = True
) -> Peak:
    if not rule.needs_exact_mode:
        return rule.find_peak(model, start, solver)
    return solve_warm(model, start, solver, checked)


class Point(NamedTuple):
    """One value of t, the unconstrained coordinates of θ. Carries no derivatives."""

    t: Array
    z: Array  # the mode of the latents
    value: Array
    gradient: Array
    status: Array
    noise: Array  # in the value, from a nearly singular Hessian, as at a correlation near one


@pytree
class Likelihood:
    joint: Model  # whose programs take θ as a second argument
    parameters: Space
    rule: Rule
    solver: Newton

    def prepared(self) -> Self:
        return dataclasses.replace(self, joint=self.joint.prepared())

    def model(self, t: Array) -> Model:
        return model_at(self.joint, self.parameters.constrain(t)[0])

    def extra(self, t: Array) -> Any:
        """A term that is maximised along with the likelihood."""
        return 0.0

    @property
    def footprint(self) -> int:
        """Elements in the largest array of one gradient."""
        joint, size = self.joint, self.joint.space.size
        of_latents = joint.logp.code.holding(len(self.parameters.shapes)).footprint
        return joint.footprint + joint.hessian.footprint(size, of_latents) * min(
            self.rule.lanes(size), 16
        )

    def integrate(self, t: Array, peak: Peak) -> tuple[Array, Array]:
        """The log likelihood with its extra term, and the status."""
        take = self.rule.estimate if self.rule.fallback is None else self.rule.integrate
        integral = take(self.model(t), peak, None)
        return integral.log_value + self.extra(t), integral.status

    def evaluate(self, t: Array, start: Array) -> Point:
        """It trusts the structure, which costs a tenth as much again to check."""
        peak = latent_peak(self.model(t), start, self.rule, self.solver, checked=False)
        (value, status), gradient = jax.value_and_grad(self.integrate, has_aux=True)(t, peak)
        spoilt = (status == Status.OK) & ~jnp.isfinite(value + jnp.sum(gradient))
        status = jnp.where(spoilt, jnp.int32(Status.NON_FINITE_START), status)
        pivots = jnp.ones(1) if peak.factor is None else peak.factor.pivots
        noise = epsilon() * jnp.sum(jnp.where((pivots > 0) & (pivots < 1e-2), 1 / pivots, 0))
        return Point(t, peak.z, value, gradient, status, noise)

    def around(self, z: Array) -> "Around":
        return Around(self, z)


class Around(NamedTuple):
    """The likelihood where the latents' mode is known, with derivatives to any order."""

    likelihood: Likelihood
    z: Array

    def __call__(self, t: Array) -> Array:
        z, value, factor = expansion_about(jax.lax.stop_gradient(self.likelihood.model(t)), self.z)
        return self.likelihood.integrate(t, Peak(z, value, factor.log_det, jnp.int32(Status.OK)))[0]

    @property
    def footprint(self) -> int:
        return 16 * self.likelihood.footprint

    @property
    def reverse_only(self) -> bool:
        return self.likelihood.joint.reverse_only

    def information(self, t: Array) -> Array:
        matrix = Dense().evaluate(self, t)[2] if t.size else jnp.zeros((0, 0))
        return (matrix + matrix.T) / 2

    def mode(self, t: Array) -> Array:
        return follow_mode(self.likelihood.model(t), self.z)
