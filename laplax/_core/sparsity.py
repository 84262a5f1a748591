"""The pattern of a Hessian, read from the traced program and never from its values.

So an entry that happens to vanish is kept. An operation with no rule here ties together all that
goes into it, which can cost speed but never an entry.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from laplax._core import dependence
from laplax._core.constants import (
    CALLS,
    LINEAR,
    MOVES,
    UNKNOWN,
    Constant,
    constant_outputs,
    index_value,
    is_float,
    known,
    moved,
)
from laplax._core.dependence import Interactions, Varying, gathered, summed, union
from laplax._core.fingerprint import bind
from laplax._core.scans import through_scan

CUT = "laplax cut "

_CURVED = {
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "bessel_i0e"),
    *("bessel_i1e", "cbrt", "clamp", "cos", "cosh", "digamma", "erf", "erf_inv", "erfc", "exp"),
    *("exp2", "expm1", "igamma", "igammac", "integer_pow", "lgamma", "log", "log1p", "logistic"),
    *("max", "min", "polygamma", "pow", "rem", "rsqrt", "sin", "sinh", "sqrt", "square", "tan"),
    *("tanh", "zeta"),
}
_LEVEL = {"stop_gradient", "sign", "floor", "ceil", "round"}
_LEAST_MASKED = 64  # a zero in a smaller matrix is more likely a parameter's value than a design


Value = Varying | Constant


class Tracer:
    """Runs a program on dependences. With `cutting`, marked gathers get columns of their own."""

    def __init__(self, size: int, spare: int = 0, cutting: bool = False) -> None:
        self.size, self.width, self._cutting = size, size + spare, cutting
        self.interactions = Interactions(self.width)
        self.cuts: list[tuple[int, np.ndarray]] = []

    def run(self, program: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values: dict[Any, Value] = dict(zip(jaxpr.invars, inputs, strict=True))
        values |= {v: known(c) for v, c in zip(jaxpr.constvars, constants, strict=True)}

        def read(variables: Any) -> list[Value]:
            return [known(v.val) if isinstance(v, Literal) else values[v] for v in variables]

        for equation in jaxpr.eqns:
            outputs = self._apply(equation, read(equation.invars))
            values.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    def _apply(self, equation: Any, inputs: list[Any]) -> Sequence[Value]:
        name, shapes = equation.primitive.name, [v.aval.shape for v in equation.outvars]
        varying = [value for value in inputs if isinstance(value, Varying)]
        if name in CALLS:
            return self.run(equation.params.get("jaxpr") or equation.params["call_jaxpr"], inputs)
        if not varying:
            return constant_outputs(equation, inputs)
        if name in _LEVEL or not any(is_float(v.aval) for v in equation.outvars):
            return [UNKNOWN] * len(shapes)
        if name == "name" and self._cutting and equation.params["name"].startswith(CUT):
            return [self._cut(int(equation.params["name"].removeprefix(CUT)), varying[0])]
        if name in LINEAR or name in _CURVED:
            joined = functools.reduce(union, (value.spread_to(shapes[0]) for value in varying))
            return [self.interactions.within(joined) if name in _CURVED else joined]
        if name in MOVES:
            return _move(equation, inputs)
        rule = getattr(self, "_" + name.replace("-", "_"), None)
        outputs = rule(equation, *inputs) if rule else None
        if outputs is None:
            whole = [summed(v.placed(v.ids.ravel()), (0,)) for v in varying]
            tied = self.interactions.within(functools.reduce(union, whole))
            outputs = [tied.placed(tied.ids[0])] * len(shapes)
        each = zip(outputs, equation.outvars, shapes, strict=True)
        return [
            UNKNOWN
            if isinstance(value, Constant) or not is_float(v.aval)
            else value.spread_to(shape)
            for value, v, shape in each
        ]

    def _cut(self, number: int, array: Varying) -> Varying:
        rows = array.rows[array.ids.ravel()]
        if np.any(np.diff(rows.indptr) != 1) or np.any(rows.indices >= self.size):
            return array
        first = self.size + sum(sources.size for _, sources in self.cuts)
        self.cuts.append((number, rows.indices))
        cut = Varying.of_columns(first, array.ids.shape, self.width)
        return self.interactions.within(cut)

    def _mul(self, equation: Any, a: Any, b: Any) -> list[Value]:
        shape = equation.outvars[0].aval.shape
        if isinstance(a, Varying) and isinstance(b, Varying):
            return [self.interactions.between(a.spread_to(shape), b.spread_to(shape))]
        a, b = (a, b) if isinstance(a, Varying) else (b, a)
        return [a.placed(a.ids * _mask(b, shape)) if len(shape) > 1 else a]

    def _div(self, equation: Any, a: Any, b: Any) -> list[Value]:
        if isinstance(b, Constant):
            return [a]
        b = self.interactions.within(b)
        return self._mul(equation, a, b)

    def _reduce_sum(self, equation: Any, a: Varying) -> list[Any]:
        total = summed(a, tuple(equation.params["axes"]))
        return [total.placed(total.ids.reshape(equation.outvars[0].aval.shape))]

    def _reduce_prod(self, equation: Any, a: Varying) -> list[Any]:
        return [self.interactions.within(*self._reduce_sum(equation, a))]

    _reduce_max = _reduce_min = _reduce_prod

    def _cumsum(self, equation: Any, a: Varying) -> list[Any]:
        return [summed(a, (equation.params["axis"],))]

    def _cumprod(self, equation: Any, a: Varying) -> list[Any]:
        return [self.interactions.within(*self._cumsum(equation, a))]

    _cumlogsumexp = _cumprod

    def _triangular_solve(self, equation: Any, a: Any, b: Any) -> list[Any] | None:
        if isinstance(a, Varying):
            return None
        return [summed(b, (b.ids.ndim - 1 - equation.params["left_side"],))]

    def _scatter_add(self, equation: Any, base: Any, index: Any, updates: Any) -> list[Any]:
        if isinstance(updates, Constant):
            return [base]
        zeros, _, like = (jnp.zeros(v.aval.shape, v.aval.dtype) for v in equation.invars)
        _, pull_back = jax.vjp(lambda u: bind(equation, zeros, index_value(index), u)[0], like)
        numbers = 1 + jnp.arange(zeros.size, dtype=zeros.dtype).reshape(zeros.shape)
        targets = np.asarray(pull_back(numbers)[0]).astype(int) - 1
        added = gathered(updates, targets[targets >= 0], updates.ids[targets >= 0], zeros.shape)
        return [union(base, added) if isinstance(base, Varying) else added]

    def _dot_general(self, equation: Any, a: Any, b: Any) -> list[Any]:
        (contracted, batched), shapes = (
            equation.params["dimension_numbers"],
            [v.aval.shape for v in equation.invars],
        )

        def as_matrices(side: int, array: Any) -> np.ndarray:
            """Of shape (batch, free, contracted)."""
            shape, first, last = shapes[side], batched[side], contracted[side]
            free = [axis for axis in range(len(shape)) if axis not in (*first, *last)]
            sizes = [math.prod(shape[axis] for axis in axes) for axes in (first, free, last)]
            return np.broadcast_to(array, shape).transpose(*first, *free, *last).reshape(sizes)

        if isinstance(a, Varying) and isinstance(b, Varying):
            left, right = as_matrices(0, a.ids)[:, :, None], as_matrices(1, b.ids)[:, None]
            if left.size * right.shape[2] > dependence.MOST_LINKS:
                raise dependence.TooDense
            left, right = np.broadcast_arrays(left, right)
            total = summed(self.interactions.between(a.placed(left), b.placed(right)), (3,))
        else:
            side = int(isinstance(b, Varying))
            array, matrix = (b, a) if side else (a, b)
            mask = as_matrices(1 - side, _mask(matrix, shapes[1 - side]))
            total = _masked_sums(array.placed(as_matrices(side, array.ids)), mask)
            total = total if side else total.placed(total.ids.swapaxes(1, 2))
        return [total.placed(total.ids.reshape(equation.outvars[0].aval.shape))]

    def _bcoo_dot_general(self, equation: Any, data: Any, index: Any, b: Any) -> Any:
        (contracted, _), _ = equation.params["dimension_numbers"]
        shape = equation.params["lhs_spinfo"].shape
        if isinstance(data, Varying) or (len(shape), len(contracted), b.ids.ndim) != (2, 1, 1):
            return None
        entries = np.asarray(index_value(index))
        inner, outer = entries[np.all(entries < shape, 1)].T[[contracted[0], 1 - contracted[0]]]
        return [gathered(b, outer, b.ids[inner], (shape[1 - contracted[0]],))]

    def _scan(self, equation: Any, *inputs: Any) -> list[Any] | None:
        return through_scan(self.run, equation, *inputs)

    def _cond(self, equation: Any, _: Any, *inputs: Any) -> list[Any]:
        results = [self.run(branch, inputs) for branch in equation.params["branches"]]
        found = ([v for v in each if isinstance(v, Varying)] for each in zip(*results, strict=True))
        return [functools.reduce(union, each) if each else UNKNOWN for each in found]


def _mask(constant: Constant, shape: tuple[int, ...]) -> Any:
    """Where a matrix may be nonzero. One that is zero throughout is a parameter at its start."""
    mask = constant.nonzero() if math.prod(shape) > _LEAST_MASKED and len(shape) > 1 else True
    return mask if np.any(mask) else True


def _masked_sums(array: Varying, mask: np.ndarray) -> Varying:
    """(batch, m, n) from an array of shape (batch, n, k) and a mask of shape (batch, m, k)."""
    shape = (*mask.shape[:2], array.ids.shape[1])
    if mask.all():
        total = summed(array, (2,))
        return total.placed(np.broadcast_to(total.ids.swapaxes(1, 2), shape))
    batch, row, column = np.nonzero(mask)
    if batch.size * shape[2] > dependence.MOST_LINKS:
        raise dependence.TooDense
    targets = np.arange(math.prod(shape)).reshape(shape)[batch, row]
    return gathered(array, targets, array.ids[batch, :, column], shape)


def _check_numbering(equation: Any, index: Any) -> None:
    """JAX clamps an index that is out of range, so labels that count from 1 would pass unseen."""
    if equation.params["mode"] != jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        return
    shape, axes = (
        equation.invars[0].aval.shape,
        equation.params["dimension_numbers"].start_index_map,
    )
    for axis, labels in zip(axes, np.moveaxis(np.asarray(index_value(index)), -1, 0), strict=True):
        # A shifted range, whose last entry the model may mask, has no label twice.
        grouped = np.unique(labels).size < labels.size
        if grouped and labels.min() > 0 and labels.max() >= shape[axis]:
            raise ValueError(
                f"logp indexes an array of length {shape[axis]} with labels from {labels.min()} to "
                f"{labels.max()}. Indices count from 0: subtract 1, or use pandas.factorize."
            )


def _move(equation: Any, inputs: list[Any]) -> list[Varying]:
    if equation.primitive.name == "gather":
        _check_numbering(equation, inputs[1])
    varying = [value for value in inputs if isinstance(value, Varying)]
    pooled = dict(zip(varying, dependence.pooled(varying), strict=True))
    outputs = moved(equation, inputs, lambda value: pooled[value].ids if value in pooled else 0)
    curved = all(value.curved for value in varying)
    return [Varying(pooled[varying[0]].rows, ids, curved) for ids in outputs]
