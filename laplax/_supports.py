"""Where a parameter lives: a smooth map from unconstrained coordinates, with its Jacobian."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._logistic import split_unit
from laplax._pytree import pytree, static

Shape = tuple[int, ...]


class Support:
    """A bijection from a flat vector of reals onto the set in which one leaf of x lives."""

    entries_stand_alone = True  # whether `isolate` works
    parents: tuple[str, ...] = ()  # the leaves beside its own on which the set depends

    @property
    def is_real(self) -> bool:
        """Whether the coordinates are entries of the leaf as they stand."""
        return False

    def size(self, shape: Shape) -> int:
        """How many unconstrained coordinates a leaf has. Raises if the shape does not suit."""
        return math.prod(shape)

    def given(self, parents: list[Array]) -> "Support":
        """The support at these values of its parents. Only that one has the next three methods."""
        return self

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        """The leaf, and the log of the Jacobian determinant."""
        raise NotImplementedError

    def unconstrain(self, x: Array) -> Array:
        """The flat coordinates of a leaf; not all finite if it lies outside."""
        raise NotImplementedError

    def contains(self, x: Any) -> Any:
        """Whether a whole leaf lies inside. Stays in NumPy for NumPy input."""
        raise NotImplementedError

    def isolate(self, entry: int, shape: Shape) -> tuple["Support", int, "Interval"]:
        """The same set, charted so that a flat entry depends on one coordinate alone.

        Returns the chart, that coordinate, and the interval that maps it to the entry.
        """
        raise NotImplementedError

    def coordinate_range(self, coordinate: int, shape: Shape) -> "Interval":
        """An interval whose coordinate overflows or saturates where this one does."""
        raise NotImplementedError

    def with_last_held(self, x: Array) -> "Support":
        """For a field that sums to zero: the same, but its last entry stays as it is in x."""
        return self

    def entry_of(self, coordinate: int, shape: Shape) -> int | None:
        """The flat entry behind a coordinate, or None if coordinates mix entries."""
        return coordinate if self.size(shape) == math.prod(shape) else None


@pytree
class Interval(Support):
    """Each entry lies strictly between two bounds. None stands for no bound."""

    lower: Any = None
    upper: Any = None

    def __repr__(self) -> str:
        lower, upper = self.bounds
        return f"interval({lower}, {upper})"

    @property
    def is_real(self) -> bool:
        return self.lower is None and self.upper is None

    @property
    def bounds(self) -> tuple[Any, Any]:
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    def size(self, shape: Shape) -> int:
        for bound in jax.tree.leaves(self):
            trailing = zip(np.shape(bound)[::-1], shape[::-1], strict=False)
            if np.ndim(bound) > len(shape) or any(n not in (1, full) for n, full in trailing):
                raise ValueError(f"bounds of shape {np.shape(bound)} do not fit shape {shape}")
        return math.prod(shape)

    def forward(self, z: Array) -> tuple[Array, Array]:
        """Entry by entry: the value, and the log of its slope."""
        if self.lower is None:
            return (z, jnp.zeros_like(z)) if self.upper is None else (self.upper - jnp.exp(-z), -z)
        if self.upper is None:
            return self.lower + jnp.exp(z), z
        width = self.upper - self.lower
        below, above, log_slope = split_unit(z)
        # Measured from the nearer bound, so that a bound at zero keeps its precision.
        x = jnp.where(z < 0, self.lower + width * below, self.upper - width * above)
        return x, jnp.log(width) + log_slope

    def inverse(self, x: Array) -> Array:
        """Entry by entry: the unconstrained coordinate, which rises with x."""
        if self.lower is None:
            return x if self.upper is None else -jnp.log(self.upper - x)
        if self.upper is None:
            return jnp.log(x - self.lower)
        return jnp.log(x - self.lower) - jnp.log(self.upper - x)

    def inside(self, x: Any) -> Any:
        """Entry by entry: whether x lies strictly between the bounds."""
        lower, upper = self.bounds
        return (x > lower) & (x < upper)

    def limits(self) -> Array:
        """The range of the coordinate over which floating point tells x from its bounds."""
        if self.lower is None:
            if self.upper is None:
                return jnp.array([-1.0, 1.0]) * largest()
            return jnp.stack([-jnp.log(largest()), -log_resolution(self.upper)])
        if self.upper is None:
            return jnp.stack([log_resolution(self.lower), jnp.log(largest())])
        return unit_limits(self.lower, self.upper, self.upper - self.lower)

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        x, log_slopes = self.forward(z.reshape(shape))
        return x, jnp.sum(log_slopes)

    def unconstrain(self, x: Array) -> Array:
        return self.inverse(x).ravel()

    def contains(self, x: Any) -> Any:
        return self.inside(x).all()

    def isolate(self, entry: int, shape: Shape) -> tuple[Support, int, "Interval"]:
        def of_entry(bound: Any) -> Any:
            return jnp.broadcast_to(bound, shape).ravel()[entry] if np.ndim(bound) else bound

        return self, entry, jax.tree.map(of_entry, self)

    def coordinate_range(self, coordinate: int, shape: Shape) -> "Interval":
        return self.isolate(coordinate, shape)[2]


def largest() -> float:
    """The largest value explored: its cube is still finite."""
    return float(jnp.finfo(jnp.result_type(float)).max) ** 0.33


def log_resolution(bound: Any) -> Array:
    """Log of the smallest distance from a bound that survives rounding."""
    info = jnp.finfo(jnp.result_type(float))
    return jnp.log(jnp.maximum(4 * info.eps * jnp.abs(bound), info.tiny**0.9))


def unit_limits(lower: Any, upper: Any, width: Any) -> Array:
    """The range of logits that stay clear of two bounds `width` apart."""
    log_width = jnp.log(width)
    floor = log_resolution(0.0)
    near_lower, near_upper = log_resolution(lower) - log_width, log_resolution(upper) - log_width
    return jnp.stack([jnp.maximum(near_lower, floor), -jnp.maximum(near_upper, floor)]).ravel()


def _last_axis(shape: Shape, least: int) -> int:
    if not shape or shape[-1] < least:
        raise ValueError(f"it needs a last axis of length {least} or more, not shape {shape}")
    return shape[-1]


@pytree
class Simplex(Support):
    """Positive entries that sum to one along the last axis, in additive log ratios."""

    pivot: int | None = static(default=None)  # an entry that is charted by its own logit

    def __repr__(self) -> str:
        return "simplex"

    def size(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * (_last_axis(shape, 2) - 1)

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        z = z.reshape((*shape[:-1], shape[-1] - 1))
        logits = jnp.concatenate([z, jnp.zeros_like(z[..., :1])], -1)
        if self.pivot is not None:
            others = jax.nn.log_softmax(logits[..., 1:])
            logits = jnp.roll(jnp.concatenate([z[..., :1], others], -1), self.pivot, -1)
        log_x = jax.nn.log_softmax(logits)
        return jnp.exp(log_x), jnp.sum(log_x)

    def unconstrain(self, x: Array) -> Array:
        x = jnp.roll(x, -(self.pivot or 0), -1)
        z = jnp.log(x[..., :-1] / x[..., -1:])
        if self.pivot is not None:
            z = z.at[..., 0].set(jnp.log(x[..., 0] / jnp.sum(x[..., 1:], -1)))
        return z.ravel()

    def contains(self, x: Any) -> Any:
        return (x > 0).all() & (abs(x.sum(-1) - 1) < 1e-4).all()

    def isolate(self, entry: int, shape: Shape) -> tuple[Support, int, Interval]:
        row, column = divmod(entry, shape[-1])
        return Simplex(column), row * (shape[-1] - 1), unit

    def coordinate_range(self, coordinate: int, shape: Shape) -> Interval:
        return positive  # a ratio of two entries


@pytree
class SumToZero(Support):
    """Entries that sum to zero along the last axis. All but the last are coordinates."""

    backwards: bool = static(default=False)  # so that the last entry is a coordinate
    last: Array | None = None

    def __repr__(self) -> str:
        return "sum_to_zero"

    def size(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * (_last_axis(shape, 2) - 1)

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        z = z.reshape((*shape[:-1], shape[-1] - 1))
        x = jnp.concatenate([z, -z.sum(-1, keepdims=True) if self.last is None else self.last], -1)
        # Volume is measured within the plane, as the pseudo-determinant of a prior assumes.
        log_volume = jnp.asarray(math.prod(shape[:-1]) * math.log(shape[-1]) / 2)
        return jnp.flip(x, -1) if self.backwards else x, log_volume

    def unconstrain(self, x: Array) -> Array:
        return (jnp.flip(x, -1) if self.backwards else x)[..., :-1].ravel()

    def contains(self, x: Any) -> Any:
        return (abs(x.sum(-1)) <= 1e-4 * abs(x).sum(-1)).all()

    def isolate(self, entry: int, shape: Shape) -> tuple[Support, int, Interval]:
        row, column = divmod(entry, shape[-1])
        is_last = column == shape[-1] - 1
        return SumToZero(is_last), row * (shape[-1] - 1) + column * (not is_last), real

    def coordinate_range(self, coordinate: int, shape: Shape) -> Interval:
        return real

    def with_last_held(self, x: Array) -> Support:
        return SumToZero(last=x[-1:]) if x.ndim == 1 else self

    def entry_of(self, coordinate: int, shape: Shape) -> int | None:
        return None if self.backwards else coordinate + coordinate // (shape[-1] - 1)


@pytree
class Ordered(Support):
    """Entries that increase along the last axis: one entry, and the logs of the gaps."""

    pivot: int = static(default=0)

    def __repr__(self) -> str:
        return "ordered"

    def size(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * _last_axis(shape, 1)

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        z = z.reshape(shape)
        first, gaps = z[..., :1], jnp.exp(z[..., 1:])
        below = jnp.cumsum(gaps[..., : self.pivot][..., ::-1], -1)[..., ::-1]
        above = jnp.cumsum(gaps[..., self.pivot :], -1)
        return jnp.concatenate([first - below, first, first + above], -1), jnp.sum(z[..., 1:])

    def unconstrain(self, x: Array) -> Array:
        return jnp.concatenate([x[..., self.pivot, None], jnp.log(jnp.diff(x))], -1).ravel()

    def contains(self, x: Any) -> Any:
        return (x[..., 1:] > x[..., :-1]).all()

    def isolate(self, entry: int, shape: Shape) -> tuple[Support, int, Interval]:
        row, column = divmod(entry, shape[-1])
        return Ordered(column), row * shape[-1], real

    def coordinate_range(self, coordinate: int, shape: Shape) -> Interval:
        return positive if coordinate % shape[-1] else real


@pytree
class PositiveDefinite(Support):
    """Symmetric positive definite matrices, by their Cholesky factor with a log diagonal."""

    # Rows that are factorised first. With two, the entry between them is a coordinate itself.
    pivots: tuple[int, ...] = static(default=())

    def __repr__(self) -> str:
        return "positive_definite"

    def size(self, shape: Shape) -> int:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"it needs square matrices, not shape {shape}")
        return math.prod(shape[:-2]) * math.comb(shape[-1] + 1, 2)

    def _order(self, n: int) -> np.ndarray:
        return np.array([*self.pivots, *(i for i in range(n) if i not in self.pivots)])

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        n = shape[-1]
        rows, columns = np.tril_indices(n)
        z = z.reshape((*shape[:-2], rows.size))
        log_variances = z[..., rows == columns]
        log_jacobian = jnp.sum(log_variances * (n + 1 - np.arange(n)) / 2)
        entries = z.at[..., np.flatnonzero(rows == columns)].set(jnp.exp(log_variances / 2))
        if len(self.pivots) == 2:
            entries = entries.at[..., 1].divide(entries[..., 0], unique_indices=True)
            log_jacobian -= jnp.sum(z[..., 0]) / 2
        root = jnp.zeros(shape).at[..., rows, columns].set(entries)
        root = root[..., np.argsort(self._order(n)), :]
        return jnp.matmul(root, root.mT, precision="highest"), log_jacobian

    def unconstrain(self, x: Array) -> Array:
        order = self._order(x.shape[-1])
        rows, columns = np.tril_indices(order.size)
        x = x[..., order, :][..., order]
        z = jnp.linalg.cholesky(x)[..., rows, columns]
        z = z.at[..., np.flatnonzero(rows == columns)].set(2 * jnp.log(z[..., rows == columns]))
        return (z.at[..., 1].set(x[..., 1, 0]) if len(self.pivots) == 2 else z).ravel()

    def contains(self, x: Any) -> Any:
        xp = x.__array_namespace__()
        return xp.allclose(x, x.mT) & (xp.linalg.eigvalsh(x) > 0).all()

    def isolate(self, entry: int, shape: Shape) -> tuple[Support, int, Interval]:
        n = shape[-1]
        matrix, within = divmod(entry, n * n)
        row, column = divmod(within, n)
        first = matrix * math.comb(n + 1, 2)
        if row == column:
            return PositiveDefinite((row,)), first, positive
        return PositiveDefinite((min(row, column), max(row, column))), first + 1, real

    def coordinate_range(self, coordinate: int, shape: Shape) -> Interval:
        rows, columns = np.tril_indices(shape[-1])
        return positive if (rows == columns)[coordinate % rows.size] else real


def interval(lower: Any, upper: Any) -> Interval:
    """The support `lower < x < upper`, entry by entry.

    Args:
        lower: A number, or an array that broadcasts to the parameter. It may be infinite, for all
            entries or none. A finite one may be traced and differentiated.
        upper: The same.
    """
    lower, upper = (
        bound if isinstance(bound, jax.core.Tracer) else np.array(bound, dtype=float)
        for bound in (lower, upper)
    )
    if (
        isinstance(lower, np.ndarray)
        and isinstance(upper, np.ndarray)
        and not np.all(lower < upper)
    ):
        raise ValueError(f"interval needs lower < upper, but got lower={lower}, upper={upper}.")

    def finite_or_none(bound: Any) -> Any:
        if not isinstance(bound, np.ndarray):
            return bound * 1.0
        if np.isinf(bound).any() != np.isinf(bound).all():
            raise ValueError(
                "A bound of interval must be infinite for all entries or for none. "
                "Make the entries separate leaves of x0, each with its own support."
            )
        if np.isinf(bound).all():
            return None
        return bound if bound.ndim else float(bound)

    return Interval(finite_or_none(lower), finite_or_none(upper))


real = Interval()
positive = interval(0, math.inf)
unit = interval(0, 1)
simplex = Simplex()
sum_to_zero = SumToZero()
ordered = Ordered()
positive_definite = PositiveDefinite()
