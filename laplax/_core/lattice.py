"""A curve of two variables, tabulated on a stretched square lattice.

Nodes are solved outwards from the centre, wherever a neighbour still holds mass. The trapezoid
rule sums them, and the spacing is halved until every other node gives nearly the same sum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import chunked, when_needed
from laplax._core.curve import Anchor, Curve
from laplax._core.derivatives import with_derivatives
from laplax._core.precision import by_precision
from laplax._status import Status

SIDE, _SPACING, _FIRST_STRIDE, _PACK = 129, 0.15, 4, 48
_AGREEMENT, _LARGEST_DISAGREEMENT = 1e-3, 0.1


class Lattice(NamedTuple):
    """Carries no derivatives. Arrays are flat, in row order."""

    stride: Array
    solved: Array
    log_masses: Array  # the log density of the lattice's own coordinates; -inf if there is none
    status: Array
    modes: Array

    @property
    def shares(self) -> Array:
        return jax.nn.softmax(self.log_masses)

    @property
    def holds_mass(self) -> Array:
        return self.log_masses > jnp.max(self.log_masses) + np.log(by_precision(1e-11, 1e-7))

    @property
    def rim(self) -> Array:
        """The outermost nodes that were solved."""
        border = np.any(np.abs(offsets()) == SIDE // 2, 1)
        return self.solved & (border | ~self.holds_mass)

    def disagreement(self) -> Array:
        """Between the sum over all nodes, and that over every other one."""
        parities = 1 - 2 * (offsets() // self.stride % 2)
        waves = jnp.column_stack([parities, parities[:, 0] * parities[:, 1]])
        return jnp.sum(jnp.abs(self.shares @ waves))


def offsets() -> np.ndarray:
    """Each node's steps from the centre, of shape (SIDE², 2)."""
    return np.indices((SIDE, SIDE)).reshape(2, -1).T - SIDE // 2


def place(anchor: Anchor, row: Array, column: Array) -> tuple[Array, Array]:
    """The unconstrained point at some steps from the centre, and the log area of a unit cell."""
    (a, b), (c, d) = anchor.sd
    t, log_area = anchor.centre, jnp.log(jnp.abs(a * d - b * c))
    for steps, axis in zip((row, column), anchor.sd, strict=True):
        u = steps * _SPACING
        exponent = u / 2.5 + (u / 7) ** 7
        t += 2.5 * jnp.sinh(exponent)[..., None] * axis
        log_area += jnp.log(_SPACING * jnp.cosh(exponent) * (1 + 2.5 * (u / 7) ** 6))
    return t, log_area


def _nodes(curve: Curve, index: Array) -> tuple[Array, Array, Array]:
    t, log_area = place(curve.anchor, *jnp.moveaxis(jnp.asarray(offsets(), float)[index], -1, 0))
    points, log_jacobian = curve.slices.support.forward(t)
    return t, points, log_area + log_jacobian


def _neighbours(index: Array, stride: Array) -> Array:
    """Of shape (..., 9), the node itself included."""
    moves = (np.indices((3, 3)).reshape(2, -1) - 1) * stride
    rows, columns = (
        jnp.clip(i[..., None] + m, 0, SIDE - 1)
        for i, m in zip(divmod(index, SIDE), moves, strict=True)
    )
    return rows * SIDE + columns


def _highest_nearby(values: Array, stride: Array) -> Array:
    square = values.reshape(SIDE, SIDE)
    for _ in range(2):
        padded = jnp.pad(square, ((_FIRST_STRIDE,) * 2, (0, 0)), mode="edge")
        for shift in (-stride, stride):
            square = jnp.maximum(
                square, jax.lax.dynamic_slice_in_dim(padded, _FIRST_STRIDE + shift, SIDE)
            )
        square = square.T
    return square.ravel()


def fill(curve: Curve) -> tuple[Lattice, Array, Array]:
    """The lattice, its status, and the failed node that matters most."""
    return chunked(_fill, max(curve.footprint_of(_PACK), 9 * SIDE**2))(curve)


def _fill(curve: Curve) -> tuple[Lattice, Array, Array]:
    def wanted(lattice: Lattice) -> Array:
        near_centre = np.max(np.abs(offsets()), 1) <= 3 * _FIRST_STRIDE
        near = near_centre | _highest_nearby(lattice.holds_mass, lattice.stride)
        return near & ~lattice.solved & jnp.all(offsets() % lattice.stride == 0, 1)

    def advance(state: tuple[Lattice, Array]) -> tuple[Lattice, Array]:
        lattice, todo = state
        (index,) = jnp.nonzero(todo, size=_PACK, fill_value=jnp.argmax(todo))
        around = _neighbours(index, lattice.stride)
        best = jnp.take_along_axis(around, jnp.argmax(lattice.log_masses[around], 1)[:, None], 1)[
            :, 0
        ]
        (t, points, log_scales), anchor = _nodes(curve, index), curve.anchor
        misses = lattice.modes[best] - anchor.predict(_nodes(curve, best)[0])
        hints = anchor.predict(t) + jnp.where(lattice.log_masses[best, None] > -jnp.inf, misses, 0)
        peaks = curve.search(points, hints, anchor.z)
        log_values, status, *_ = curve.integrate(points, peaks)
        status = jnp.where(peaks.value == -jnp.inf, Status.OK, status).astype(jnp.int32)
        usable = (status == Status.OK) & jnp.isfinite(log_values + log_scales)
        new = True, jnp.where(usable, log_values + log_scales, -jnp.inf), status, peaks.z
        lattice = Lattice(
            lattice.stride,
            *(old.at[index].set(part) for old, part in zip(lattice[1:], new, strict=True)),
        )
        refine = ~wanted(lattice).any() & (lattice.disagreement() > _AGREEMENT)
        lattice = lattice._replace(
            stride=jnp.maximum(lattice.stride >> refine.astype(jnp.int32), 1)
        )
        return lattice, wanted(lattice)

    nothing = jnp.zeros(SIDE**2)
    empty = Lattice(
        jnp.int32(_FIRST_STRIDE),
        nothing > 0,
        nothing - jnp.inf,
        nothing.astype(jnp.int32),
        jnp.zeros((SIDE**2, curve.size)),
    )
    lattice = jax.lax.while_loop(lambda state: state[1].any(), advance, (empty, wanted(empty)))[0]

    lost = jnp.nan_to_num(_highest_nearby(lattice.shares, lattice.stride), nan=1.0)
    lost = jnp.where(lattice.status == Status.OK, 0, lost)
    worst = jnp.argmax(lost)
    status = jnp.select(
        [
            jnp.sum(lost) > by_precision(1e-6, 1e-4),
            ~(jnp.sum(lattice.shares * lattice.rim) < 1e-4),
            lattice.disagreement() > _LARGEST_DISAGREEMENT,
        ],
        [lattice.status[worst], Status.DIVERGENT, Status.UNRESOLVED],
        Status.OK,
    )
    return lattice, status.astype(jnp.int32), worst


def points_of(curve: Curve, index: Array) -> Array:
    """Some nodes, on the natural scale."""
    return _nodes(curve, index)[1]


def differentiable_masses(curve: Curve, lattice: Lattice) -> Array:
    """The lattice's log masses, with their derivatives in the curve's data."""

    def recompute(curve: Curve, lattice: Lattice) -> Array:
        used, packs = lattice.holds_mass, -(-(SIDE**2) // _PACK)
        (order,) = jnp.nonzero(used, size=packs * _PACK, fill_value=SIDE**2)

        def of_pack(index: Array) -> Array:
            safe = jnp.where(index < SIDE**2, index, jnp.argmax(lattice.log_masses))

            def work() -> Array:
                _, points, log_scales = _nodes(curve, safe)
                return curve.integrate_again(points, lattice.modes[safe]) + log_scales

            return when_needed(index[0] < SIDE**2, work, jnp.zeros(_PACK))

        values = jax.lax.map(jax.checkpoint(of_pack, prevent_cse=False), order.reshape(packs, -1))
        return lattice.log_masses.at[order].set(values.ravel(), mode="drop")

    return with_derivatives(lattice.log_masses, recompute, curve, lattice)


def log_total(lattice: Lattice, log_masses: Array) -> Array:
    return jax.nn.logsumexp(log_masses) + 2 * jnp.log(1.0 * lattice.stride)


def interpolate(lattice: Lattice, log_masses: Array, rows: Array, columns: Array) -> Array:
    """The density of the lattice's coordinates on a grid of steps, up to a constant.

    Its square root is interpolated by sinc functions, so it is smooth and never negative.
    """
    roots = jnp.exp((log_masses - jnp.max(lattice.log_masses)) / 2).reshape(SIDE, SIDE)
    left, right = (
        jnp.sinc((steps[:, None] - offsets()[:SIDE, 1]) / lattice.stride)
        for steps in (rows, columns)
    )
    return jnp.linalg.multi_dot([left, roots, right.T]) ** 2
