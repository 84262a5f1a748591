"""The pattern of a Hessian, read from the traced program and never from its values.

So an entry that happens to vanish is kept. An operation with no rule here ties together all that
goes into it, which can cost speed but never an entry.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun

from laplax._core import dependence
from laplax._core.dependence import Constant, Interactions, Varying, gathered, summed, union
from laplax._core.fingerprint import bind

CUT = "laplax cut "

_LINEAR = {
    *[
        "add",
        "add_any",
        "sub",
        "neg",
        "convert_element_type",
        "copy",
        "copy_p",
        "select_n",
        "name",
        "real",
    ]
}
_CURVED = {
    *[
        "abs",
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan",
        "atan2",
        "atanh",
        "bessel_i0e",
        "bessel_i1e",
        "cbrt",
        "clamp",
        "cos",
        "cosh",
    ],
    *[
        "digamma",
        "erf",
        "erf_inv",
        "erfc",
        "exp",
        "exp2",
        "expm1",
        "igamma",
        "igammac",
        "integer_pow",
        "lgamma",
        "log",
        "log1p",
    ],
    *[
        "logistic",
        "max",
        "min",
        "polygamma",
        "pow",
        "rem",
        "rsqrt",
        "sin",
        "sinh",
        "sqrt",
        "square",
        "tan",
        "tanh",
        "zeta",
    ],
}
_LEVEL = {"stop_gradient", "sign", "floor", "ceil", "round"}
_MOVES = {
    *[
        "broadcast_in_dim",
        "concatenate",
        "dynamic_slice",
        "dynamic_update_slice",
        "gather",
        "pad",
        "reshape",
    ],
    *["rev", "scatter", "slice", "split", "squeeze", "stack", "tile", "transpose", "unstack"],
}
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_LEAST_MASKED = 64  # a zero in a smaller matrix is more likely a parameter's value than a design
_SCAN_MEMORY = 8

Value = Varying | Constant
UNKNOWN = Constant(lambda: None)


class NeedsValues(Exception):
    """An index is not known until run time."""


def known(value: Any) -> Constant:
    return Constant(lambda: value, lambda: np.asarray(value) != 0)


def _is_float(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jnp.inexact)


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

    def _apply(self, equation: JaxprEqn, inputs: list[Any]) -> Sequence[Value]:
        name, shapes = equation.primitive.name, [v.aval.shape for v in equation.outvars]  # type: ignore[attr-defined]
        varying = [value for value in inputs if isinstance(value, Varying)]
        if name in _CALLS:
            return self.run(equation.params.get("jaxpr") or equation.params["call_jaxpr"], inputs)
        if not varying:
            return _constants(equation, inputs)
        if name in _LEVEL or not any(_is_float(v.aval) for v in equation.outvars):
            return [UNKNOWN] * len(shapes)
        if name == "name" and self._cutting and equation.params["name"].startswith(CUT):
            return [self._cut(int(equation.params["name"].removeprefix(CUT)), varying[0])]
        if name in _LINEAR or name in _CURVED:
            joined = functools.reduce(union, (value.spread_to(shapes[0]) for value in varying))
            return [self.interactions.within(joined) if name in _CURVED else joined]
        if name in _MOVES:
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
            if isinstance(value, Constant) or not _is_float(v.aval)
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

    def _mul(self, equation: JaxprEqn, a: Any, b: Any) -> list[Value]:
        shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
        if isinstance(a, Varying) and isinstance(b, Varying):
            return [self.interactions.between(a.spread_to(shape), b.spread_to(shape))]
        a, b = (a, b) if isinstance(a, Varying) else (b, a)
        return [a.placed(a.ids * _mask(b, shape)) if len(shape) > 1 else a]

    def _div(self, equation: JaxprEqn, a: Any, b: Any) -> list[Value]:
        if isinstance(b, Constant):
            return [a]
        b = self.interactions.within(b)
        return self._mul(equation, a, b)

    def _reduce_sum(self, equation: JaxprEqn, a: Varying) -> list[Value]:
        total = summed(a, tuple(equation.params["axes"]))
        return [total.placed(total.ids.reshape(equation.outvars[0].aval.shape))]  # type: ignore[attr-defined]

    def _reduce_prod(self, equation: JaxprEqn, a: Varying) -> list[Any]:
        return [self.interactions.within(*self._reduce_sum(equation, a))]  # type: ignore[arg-type]

    _reduce_max = _reduce_min = _reduce_prod

    def _cumsum(self, equation: JaxprEqn, a: Varying) -> list[Any]:
        return [summed(a, (equation.params["axis"],))]

    def _cumprod(self, equation: JaxprEqn, a: Varying) -> list[Any]:
        return [self.interactions.within(*self._cumsum(equation, a))]

    _cumlogsumexp = _cumprod

    def _triangular_solve(self, equation: JaxprEqn, a: Any, b: Any) -> list[Any] | None:
        if isinstance(a, Varying):
            return None
        return [summed(b, (b.ids.ndim - 1 - equation.params["left_side"],))]

    def _scatter_add(self, equation: JaxprEqn, base: Any, index: Any, updates: Any) -> list[Any]:
        if isinstance(updates, Constant):
            return [base]
        zeros, _, like = (jnp.zeros(v.aval.shape, v.aval.dtype) for v in equation.invars)  # type: ignore[attr-defined]
        _, pull_back = jax.vjp(lambda u: bind(equation, zeros, _index(index), u)[0], like)
        numbers = 1 + jnp.arange(zeros.size, dtype=zeros.dtype).reshape(zeros.shape)
        targets = np.asarray(pull_back(numbers)[0]).astype(int) - 1
        added = gathered(updates, targets[targets >= 0], updates.ids[targets >= 0], zeros.shape)
        return [union(base, added) if isinstance(base, Varying) else added]

    def _dot_general(self, equation: JaxprEqn, a: Any, b: Any) -> list[Any]:
        (contracted, batched), shapes = (
            equation.params["dimension_numbers"],
            [v.aval.shape for v in equation.invars],
        )  # type: ignore[attr-defined]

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
        return [total.placed(total.ids.reshape(equation.outvars[0].aval.shape))]  # type: ignore[attr-defined]

    def _bcoo_dot_general(self, equation: JaxprEqn, data: Any, index: Any, b: Any) -> Any:
        (contracted, _), _ = equation.params["dimension_numbers"]
        shape = equation.params["lhs_spinfo"].shape
        if isinstance(data, Varying) or (len(shape), len(contracted), b.ids.ndim) != (2, 1, 1):
            return None
        entries = np.asarray(_index(index))
        inner, outer = entries[np.all(entries < shape, 1)].T[[contracted[0], 1 - contracted[0]]]
        return [gathered(b, outer, b.ids[inner], (shape[1 - contracted[0]],))]

    def _cond(self, equation: JaxprEqn, _: Any, *inputs: Any) -> list[Any]:
        results = [self.run(branch, inputs) for branch in equation.params["branches"]]
        found = ([v for v in each if isinstance(v, Varying)] for each in zip(*results, strict=True))
        return [functools.reduce(union, each) if each else UNKNOWN for each in found]

    def _scan(self, equation: JaxprEqn, *inputs: Any) -> list[Any] | None:
        """All the steps at once, fed with their own carries until those stop changing."""
        body, length = equation.params["jaxpr"], equation.params["length"]
        sliced = [
            v.aval.shape != inner.shape
            for v, inner in zip(equation.invars, body.in_avals, strict=True)
        ]  # type: ignore[attr-defined]
        count = sum(
            v.aval.shape == inner.shape
            for v, inner in zip(equation.outvars, body.out_avals, strict=True)
        )  # type: ignore[attr-defined]
        shared, order = sliced.count(False) - count, -1 if equation.params["reverse"] else 1
        carried = slice(shared, shared + count)
        axes = [None] * shared + [0] * (len(inputs) - shared)
        avals = [
            aval if axis is None else jax.ShapeDtypeStruct((length, *aval.shape), aval.dtype)
            for aval, axis in zip(body.in_avals, axes, strict=True)
        ]
        together = jax.make_jaxpr(jax.vmap(jaxpr_as_fun(body), axes, axis_size=length))(*avals)
        carries = _counters(body, inputs, carried, length, order, equation)

        def handed_on(first: Value, after: Value, aval: Any) -> Varying | None:
            parts = [v for v in (first, after) if isinstance(v, Varying)]
            if not parts:
                return None
            parts, ids = dependence.pooled(parts), np.zeros(aval.shape, int)
            if isinstance(first, Varying):
                ids[::order][0] = parts[0].ids
            if isinstance(after, Varying):
                ids[::order][1:] = parts[-1].ids[::order][:-1]
            return Varying(parts[0].rows, ids)

        after: list[Any] = [UNKNOWN] * count
        for rounds in range(3 * _SCAN_MEMORY):
            changed = rounds == 0
            for k, new in enumerate(map(handed_on, inputs[carried], after, avals[carried])):
                old = carries[k]
                if new is None or (
                    isinstance(old, Varying) and dependence.is_same(old, union(old, new))
                ):
                    continue
                if rounds >= _SCAN_MEMORY:  # it remembers everything, as a running total does
                    new = summed(new, (0,)).spread_to(new.ids.shape)
                carries[k], changed = new, True
            if not changed:
                last = [
                    v.placed(v.ids[::order][-1]) if isinstance(v, Varying) else v for v in after
                ]
                return [*last, *outputs[count:]]  # noqa: F821
            outputs = self.run(together, [*inputs[:shared], *carries, *inputs[shared + count :]])
            after = outputs[:count]
        return None


def _counters(
    body: ClosedJaxpr,
    inputs: Sequence[Any],
    carried: slice,
    length: int,
    order: int,
    equation: JaxprEqn,
) -> list[Any]:
    """What a scan carries into each step, where that is a whole number such as a time index."""

    @functools.cache
    def history() -> Any:
        values = [
            jnp.ones(v.aval.shape, v.aval.dtype)
            if _is_float(v.aval)
            else jnp.asarray(_index(value))  # type: ignore[attr-defined]
            for v, value in zip(equation.invars, inputs, strict=True)
        ]

        def step(carry: Any, slices: Any) -> Any:
            return jaxpr_as_fun(body)(*values[: carried.start], *carry, *slices)[
                : len(carry)
            ], carry

        with jax.core.eval_context():
            return jax.lax.scan(step, values[carried], values[carried.stop :], length, order < 0)[1]

    return [
        UNKNOWN if _is_float(aval) else Constant(lambda k=k: history()[k])  # type: ignore[misc]
        for k, aval in enumerate(body.in_avals[carried])
    ]


def _index(index: Any) -> Any:
    if index.value() is None:
        raise NeedsValues
    return index.value()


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


def _moved(equation: JaxprEqn, inputs: list[Any], label: Callable[[Any], Any]) -> list[Any]:
    """Runs an operation that only moves entries, on a number for each entry."""
    operands = [
        jnp.broadcast_to(jnp.asarray(label(value), float), v.aval.shape)
        if _is_float(v.aval)
        else _index(value)  # type: ignore[attr-defined]
        for v, value in zip(equation.invars, inputs, strict=True)
    ]
    return [np.nan_to_num(np.asarray(output)).astype(int) for output in bind(equation, *operands)]


def _move(equation: JaxprEqn, inputs: list[Any]) -> list[Varying]:
    varying = [value for value in inputs if isinstance(value, Varying)]
    pooled = dict(zip(varying, dependence.pooled(varying), strict=True))
    outputs = _moved(equation, inputs, lambda value: pooled[value].ids if value in pooled else 0)
    curved = all(value.curved for value in varying)
    return [Varying(pooled[varying[0]].rows, ids, curved) for ids in outputs]


def _constants(equation: JaxprEqn, inputs: list[Constant]) -> list[Constant]:
    name = equation.primitive.name

    @functools.cache
    def values() -> list[Any]:
        operands = [each.value() for each in inputs]
        missing = any(operand is None for operand in operands)
        return [None] * len(equation.outvars) if missing else bind(equation, *operands)

    def nonzero(k: int) -> Any:
        if not _is_float(equation.outvars[k].aval):
            return True if values()[k] is None else np.asarray(values()[k]) != 0
        masks = (each.nonzero() for each in inputs[name == "select_n" :])
        if name == "select_n" and inputs[0].value() is not None:
            return np.choose(np.asarray(inputs[0].value(), int), list(masks))
        if name in _LINEAR:
            return functools.reduce(np.logical_or, masks)
        if name in ("mul", "div"):
            factors = [next(masks), next(masks) if name == "mul" else True]
            return np.logical_and(*(mask if np.any(mask) else True for mask in factors))
        try:
            moves = name in _MOVES or name == "scatter-add"
            return _moved(equation, inputs, lambda each: each.nonzero())[k] > 0 if moves else True
        except NeedsValues:
            return True

    return [
        Constant(lambda k=k: values()[k], functools.partial(nonzero, k))  # type: ignore[misc]
        for k in range(len(equation.outvars))
    ]
