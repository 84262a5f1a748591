"""The next term of Laplace's expansion, exactly."""

import jax
import jax.numpy as jnp
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.rule import Integral, Rule
from laplax._pytree import pytree
from laplax._rules.bending import Framed
from laplax._rules.frame import frame_at

MAX_SIZE = 1000


@pytree
class SecondOrder(Rule):
    """`Laplace()` plus the next term of its expansion, from third and fourth derivatives.

    The term is added to the log: for a gamma integral it is the 1 / (12 n) of Stirling's series.
    With n observations the error falls from order 1 / n to 1 / n². It costs about 3d Hessians.
    """

    assesses_itself = False

    def check(self, size: int) -> None:
        if size > MAX_SIZE:
            raise ValueError(
                f"rule=SecondOrder() serves up to {MAX_SIZE:,} dimensions, but this integral has "
                f"{size:,}. Corrected() estimates the same term at the cost of a few Hessians."
            )

    def lanes(self, size: int) -> int:
        return 3 * size**2

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        frame, value = frame_at(integrand, peak)
        framed, size = Framed(integrand, frame), peak.z.size

        def along(axis: Array) -> tuple[Array, Array, Array]:
            def trace_slope(u: Array) -> tuple[Array, Array]:
                if integrand.reverse_only:
                    slope = jax.jacrev(lambda s: framed.hessian(u + s * axis))(0.0)
                else:
                    slope = jax.jvp(framed.hessian, (u,), (axis,))[1]
                return jnp.trace(slope), jnp.sum(slope**2)

            if integrand.reverse_only:
                (first, squares), second = jax.value_and_grad(trace_slope, has_aux=True)(origin)
                return first, second @ axis, squares
            return jax.jvp(trace_slope, (origin,), (axis,), has_aux=True)

        origin, footprint = framed.origin, 3 * integrand.structure.footprint(size, framed.footprint)
        first, second, squares = map_in_chunks(along, footprint, jnp.eye(size))
        log_value = framed.log_integral(value, -first / 2, -jnp.sum(second), jnp.sum(squares))
        return Integral(log_value, peak.status_given(log_value))
