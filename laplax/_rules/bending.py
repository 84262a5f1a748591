"""How the Hessian changes around the mode, which is all that the second-order term needs.

In a frame, with f the log density and repeated indices summed, that term is
f_iijj / 8 + f_iij f_jkk / 8 + f_ijk f_ijk / 12.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand
from laplax._hessians.dense import Dense
from laplax._rules.frame import Frame
from laplax._rules.laplace import log_gaussian_volume

_STEP = 0.2  # in sd


def second_order_term(shift_squared: Array, quartic: Array, cubic: Array) -> Array:
    return quartic / 8 + shift_squared / 2 + cubic / 12


class Framed(NamedTuple):
    """A log density in the coordinates of a frame, where its Hessian at zero is the identity."""

    integrand: Integrand
    frame: Frame

    def __call__(self, u: Array) -> Array:
        return self.integrand(self.frame.place(u))

    @property
    def footprint(self) -> int:
        return self.integrand.footprint

    @property
    def reverse_only(self) -> bool:
        return self.integrand.reverse_only

    @property
    def origin(self) -> Array:
        return jnp.zeros_like(self.frame.centre)

    def hessian(self, u: Array) -> Array:
        return Dense().evaluate(self, u)[2]

    def shift(self) -> Array:
        """From the mode to the mean, to first order: f_iij / 2."""
        if self.reverse_only:  # an ODE solver has two derivatives at most
            steps = _STEP * jnp.eye(self.origin.size)
            slopes = map_in_chunks(
                jax.grad(self.__call__), self.footprint, jnp.vstack([steps, -steps, 0 * steps[:1]])
            )
            return jnp.sum(slopes - slopes[-1], 0) / (2 * _STEP**2)
        return -jax.grad(lambda u: jnp.trace(self.hessian(u)))(self.origin) / 2

    def log_integral(self, value: Array, shift: Array, quartic: Array, cubic: Array) -> Array:
        """To second order, given the value at the mode, f_iijj and f_ijk f_ijk."""
        gaussian = value + log_gaussian_volume(shift.size, -2 * self.frame.log_volume)
        return gaussian + second_order_term(shift @ shift, quartic, cubic) + self._of_factor(shift)

    def _of_factor(self, shift: Array) -> Array:
        """The log of the factor's mean."""
        if not self.integrand.has_factor:
            return jnp.zeros(())
        log_factor = _LogFactor(*self)
        value, slope, matrix = Dense().evaluate(log_factor, self.origin)
        return value + slope @ (shift + slope / 2) - jnp.trace(matrix) / 2


class _LogFactor(Framed):
    def __call__(self, u: Array) -> Array:
        return self.integrand.log_factor(self.frame.place(u))
