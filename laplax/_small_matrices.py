"""Linear algebra on tiny matrices, such as the covariance of a pair of random effects, unrolled.

LAPACK is slow on a batch of them, and two batched calls at once can deadlock a small thread pool.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

_LARGEST = 4


def replacement(call: Any) -> Callable[..., list[Array]] | None:
    """For an equation, or the program of a function in `jax.numpy.linalg`, if it is small."""
    if isinstance(call, JaxprEqn):
        name, avals = call.primitive.name, [v.aval for v in call.invars]
    else:
        source, avals = call.jaxpr.debug_info, call.in_avals
        name = f"jnp.{source.func_name}" if "numpy/linalg" in source.func_src_info else ""
    if name not in _UNROLLED or not avals:
        return None
    shapes: Any = avals
    small = shapes[0].ndim >= 2 and 0 < shapes[0].shape[-1] <= _LARGEST
    if not (small and all(aval.dtype in (jnp.float32, jnp.float64) for aval in shapes)):
        return None
    options = call.params if name == "triangular_solve" else {}
    return lambda *inputs: _UNROLLED[name](*inputs, **options)


def _cholesky(matrix: Array) -> list[Array]:
    size, columns = matrix.shape[-1], []
    for j in range(size):
        column = jnp.where(jnp.arange(size) >= j, matrix[..., j], 0) / jnp.sqrt(
            matrix[..., j, j, None]
        )
        matrix = matrix - column[..., None] * column[..., None, :]
        columns.append(column)
    return [jnp.stack(columns, -1)]


def _triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> list[Array]:
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    b = b if left_side else b.mT
    solved: dict[int, Array] = {}
    for i in range(a.shape[-1]) if lower else reversed(range(a.shape[-1])):
        row = b[..., i, :] - sum(a[..., i, j, None] * x for j, x in solved.items())
        solved[i] = row if unit_diagonal else row / a[..., i, i, None]
    return [jnp.stack([solved[i] for i in sorted(solved)], -2 if left_side else -1)]


def eliminate(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Gauss-Jordan with row swaps: a⁻¹b, the sign of the determinant, and the log of its size."""
    size, batch = a.shape[-1], jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    both = jnp.concatenate([jnp.broadcast_to(m, batch + m.shape[-2:]) for m in (a, b)], -1)
    rows = [both[..., i, :] for i in range(size)]
    sign, log_size = jnp.ones(batch, a.dtype), jnp.zeros(batch, a.dtype)
    for j in range(size):
        for i in range(j + 1, size):
            swap = jnp.abs(rows[i][..., j, None]) > jnp.abs(rows[j][..., j, None])
            rows[j], rows[i] = jnp.where(swap, rows[i], rows[j]), jnp.where(swap, rows[j], rows[i])
            sign = jnp.where(swap[..., 0], -sign, sign)
        pivot = rows[j][..., j]
        sign, log_size = sign * jnp.sign(pivot), log_size + jnp.log(jnp.abs(pivot))
        unit = rows[j] / pivot[..., None]
        rows = [unit if i == j else row - row[..., j, None] * unit for i, row in enumerate(rows)]
    return jnp.stack(rows, -2)[..., size:], sign, log_size


def _solve(a: Array, b: Array) -> list[Array]:
    return [eliminate(a, b[:, None])[0][..., 0] if b.ndim == 1 else eliminate(a, b)[0]]


_UNROLLED: dict[str, Callable[..., list[Array]]] = {
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "jnp.solve": _solve,
    "jnp.inv": lambda a: _solve(a, jnp.eye(a.shape[-1], dtype=a.dtype)),
    "jnp.slogdet": lambda a: list(eliminate(a, a[..., :0])[1:]),
}
