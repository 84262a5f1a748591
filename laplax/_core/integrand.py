"""What is integrated: a log density of a flat, unconstrained vector."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core.derivatives import implicit_root, with_derivatives
from laplax._core.program import Program, Tap
from laplax._core.space import Part, Space
from laplax._core.user_function import flatten
from laplax._hessians.base import Factor, Structure
from laplax._hessians.rearranged import without
from laplax._pytree import pytree
from laplax._status import Status


class Integrand(abc.ABC):
    """`exp(self(z) + self.log_factor(z))`. The mode is that of `self(z)` alone."""

    @abc.abstractmethod
    def __call__(self, z: Array) -> Array: ...

    @property
    @abc.abstractmethod
    def programs(self) -> tuple[Program, ...]:
        """The user's functions that one call runs."""

    @property
    @abc.abstractmethod
    def structure(self) -> Structure: ...

    @abc.abstractmethod
    def limits(self) -> Array:
        """In one dimension: the range of the coordinate that floating point can represent."""

    def log_factor(self, z: Array) -> Array:
        """Log of the standard form's q."""
        return jnp.zeros(())

    @property
    def has_factor(self) -> bool:
        return False

    def parts(self, z: Array) -> tuple[Array, Array]:
        """The log density and the log factor together."""
        return self(z), self.log_factor(z)

    @property
    def is_gaussian(self) -> bool:
        """Whether its code alone shows that it is."""
        return False

    def block_terms(self, z: Array) -> Array | None:
        """The log density as one term for each block, if it is known in that form."""
        return None

    @property
    def noise(self) -> float:
        """How far the log density may stray from a smooth function, beyond rounding."""
        return 0.0

    @property
    def error(self) -> float:
        """Of the log density itself. NaN if it is an approximation whose error is not known."""
        return 0.0

    def landmarks(self) -> Array:
        """In one dimension: places that may hold mass away from the mode. NaN for none."""
        return jnp.zeros(0)

    @property
    def footprint(self) -> int:
        return max(program.code.footprint for program in self.programs)

    @property
    def reverse_only(self) -> bool:
        return any(program.code.reverse_only for program in self.programs)

    @property
    def may_stall(self) -> bool:
        """If so, nothing may probe far beyond the mass."""
        return any(program.code.may_stall for program in self.programs)


@pytree
class Model(Integrand):
    """The user's log density over the whole of x, with the Jacobian of its supports."""

    logp: Program
    factor: Program | None
    space: Space
    hessian: Structure

    def __call__(self, z: Array) -> Array:
        x, log_jacobian = self.space.constrain(z)
        return jnp.sum(self.logp(x)) + log_jacobian

    def block_terms(self, z: Array) -> Array | None:
        x = self.space.constrain(z)[0]
        by_block = self.logp.code.output_shapes != [()]
        return self.logp(x) if by_block and self.space.is_plain else None

    @property
    def is_gaussian(self) -> bool:
        return self.logp.code.is_quadratic and self.space.is_plain and self.factor is None

    def tapped(self, tap: Tap) -> "Model":
        return dataclasses.replace(self, logp=dataclasses.replace(self.logp, tap=tap))

    def with_last_held(self, z: Array) -> "Model":
        return dataclasses.replace(self, space=self.space.with_last_held(z))

    def pin(self, parts: tuple[Part, ...], values: Any) -> "Model":
        """The model of what is left when some parts are held at natural values."""
        hessian = without(self.hessian, self.space.size, self.space.isolate(parts)[1])
        return dataclasses.replace(self, space=self.space.pin(parts, values), hessian=hessian)

    def log_factor(self, z: Array) -> Array:
        if self.factor is None:
            return super().log_factor(z)
        return jnp.log(self.factor(self.space.constrain(z)[0]))

    @property
    def has_factor(self) -> bool:
        return self.factor is not None

    def limits(self) -> Array:
        return self.space.limits(0)

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.logp,) if self.factor is None else (self.logp, self.factor)

    @property
    def structure(self) -> Structure:
        return self.hessian

    def prepared(self) -> "Model":
        factor = None if self.factor is None else self.factor.prepared()
        return dataclasses.replace(self, logp=self.logp.prepared(), factor=factor)


class View(Integrand):
    """Another integrand, in other coordinates or with a term added."""

    inner: Integrand

    def move(self, z: Array) -> tuple[Array, Any]:
        """The other's coordinates, and the term."""
        return z, 0

    def __call__(self, z: Array) -> Array:
        z, term = self.move(z)
        return self.inner(z) + term

    def log_factor(self, z: Array) -> Array:
        return self.inner.log_factor(self.move(z)[0])

    @property
    def has_factor(self) -> bool:
        return self.inner.has_factor

    def limits(self) -> Array:
        return self.inner.limits()

    def tapped(self: Any, tap: Tap) -> "View":
        return dataclasses.replace(self, inner=self.inner.tapped(tap))

    def with_last_held(self: Any, z: Array) -> "View":
        return dataclasses.replace(self, inner=self.inner.with_last_held(self.move(z)[0]))

    @property
    def programs(self) -> tuple[Program, ...]:
        return self.inner.programs

    @property
    def structure(self) -> Structure:
        return self.inner.structure


@pytree
class Statistic:
    """A function of x, as one from the unconstrained coordinates to a flat vector."""

    function: Program
    space: Space

    def __call__(self, z: Array) -> Array:
        return flatten(self.function(self.space.constrain(z)[0]))

    @property
    def footprint(self) -> int:
        return max(self.function.code.footprint, self.space.size)

    def prepared(self) -> "Statistic":
        return Statistic(self.function.prepared(), self.space)


class Peak(NamedTuple):
    """Where a search for the mode ended. Carries no derivatives."""

    z: Array
    value: Array
    log_det: Array  # of the Hessian
    status: Array
    factor: Factor | None = None  # too large to keep at each of many nodes

    def status_given(self, log_value: Array) -> Array:
        """The status of a formula at this peak: at a sound mode only the factor can spoil it."""
        spoilt = (self.status == Status.OK) & ~jnp.isfinite(log_value)
        return jnp.where(spoilt, Status.FACTOR_NOT_POSITIVE, self.status).astype(jnp.int32)


class Expansion(NamedTuple):
    """The quadratic that touches the log density at its mode."""

    z: Array
    value: Array
    factor: Factor


def expand(integrand: Integrand, mode: Array) -> Expansion:
    """The expansion at a known mode, with derivatives that follow the mode as it moves."""

    return expansion_about(integrand, follow_mode(integrand, mode))


def expansion_about(integrand: Integrand, z: Array) -> Expansion:
    value, _, matrix = integrand.structure.evaluate(integrand, z)
    return Expansion(z, value, integrand.structure.factorise(matrix))


def follow_mode(integrand: Integrand, mode: Array) -> Array:
    """A known mode, with its derivatives in the integrand's data."""

    def correction(integrand: Integrand, z: Array, change: Array) -> Array:
        return expansion_about(integrand, z).factor.solve(change)

    def gradient(integrand: Integrand, z: Array) -> Array:
        return jax.grad(integrand.__call__)(z)

    return implicit_root(mode, gradient, correction, integrand)


def expansion_at(integrand: Integrand, peak: Peak) -> Expansion:
    """As `expand`, with no new Hessian if the search left its own."""
    if peak.factor is None:
        return expand(integrand, peak.z)
    return with_derivatives(Expansion(peak.z, peak.value, peak.factor), expand, integrand, peak.z)
