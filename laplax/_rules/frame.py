"""Coordinates in which the Gaussian at the mode is a standard one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core.integrand import Integrand, Peak, expansion_at
from laplax._hessians.base import Factor, Structure

LARGEST_FRAMED = 200


def has_frame(structure: Structure, size: int) -> bool:
    """Whether the defaults may form a frame, which is a dense matrix whatever the Hessian is."""
    return structure.is_dense or size <= LARGEST_FRAMED


class Frame(NamedTuple):
    centre: Array
    axes: Array  # one in each row
    log_volume: Array

    @classmethod
    def of(cls, z: Array, factor: Factor) -> "Frame":
        return cls(z, jax.vmap(factor.colour)(jnp.eye(z.size)), -factor.log_det / 2)

    @property
    def sds(self) -> Array:
        return jnp.linalg.norm(self.axes, axis=0)

    @property
    def lines(self) -> Array:
        """Row i moves coordinate i by one sd, and the others as the Gaussian has them follow."""
        return self.axes.T @ self.axes / self.sds[:, None]

    def place(self, u: Any) -> Array:
        """From the frame's coordinates, on the last axis, to the integrand's."""
        if len(self.axes) <= 4:  # this fuses with the integrand, unlike a product
            return sum((u[..., i, None] * axis for i, axis in enumerate(self.axes)), self.centre)
        return self.centre + u @ self.axes


def frame_at(integrand: Integrand, peak: Peak) -> tuple[Frame, Array]:
    """The frame, which moves with the integrand's data, and the log density at its centre."""
    z, value, factor = expansion_at(integrand, peak)
    return Frame.of(z, factor), value
