"""Cheaper forms of what likelihoods are made of. They change no value beyond rounding."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from laplax import _logistic
from laplax._core import fingerprint
from laplax._core.lags import without_loop
from laplax._core.listing import Listing, Slots
from laplax._devices import precise
from laplax._small_matrices import replacement

_LOGISTIC: dict[str, Callable[..., Array]] = {
    "logaddexp": _logistic.logaddexp,
    "softplus": _logistic.softplus,
    "log_sigmoid": _logistic.log_sigmoid,
}
_ENTRYWISE = {"add", "div", "exp", "lgamma", "log", "mul", "sqrt", "sub"}
_MOVES = {"broadcast_in_dim", "convert_element_type", "gather", "reshape", "slice", "squeeze"}


class Simplified(Listing):
    """The same function of the same data, less all that its outputs do not need."""

    def __init__(self, traced: Listing) -> None:
        self.inputs, self.arrays, self.numbers = traced.inputs, traced.arrays, traced.numbers
        self.equations, self.avals, self.literals = [], list(traced.avals), dict(traced.literals)
        self._varying = set(self.inputs)
        self._makers: dict[int, tuple[JaxprEqn, Slots]] = {}
        self._split = functools.cache(self._as_exponential)
        new: dict[int, int] = {}
        for equation, inputs, outputs in traced.equations:
            results = self._emit(equation, tuple(new.get(slot, slot) for slot in inputs))
            new.update(zip(outputs, results, strict=True))
        self.outputs = tuple(new.get(slot, slot) for slot in traced.outputs)
        self._prune()

    def _prune(self) -> None:
        needed, kept = set(self.outputs), []
        for equation, inputs, outputs in reversed(self.equations):
            if equation.effects or not needed.isdisjoint(outputs):
                needed.update(inputs)
                kept.append((equation, inputs, outputs))
        self.equations = kept[::-1]

    def _constant(self, aval: Any, value: Any, place: dict[int, Any]) -> int:
        return super()._constant(aval, value, self.literals)

    def _numbers_of(self, aval: Any) -> dict[int, Any]:
        return self.literals

    def _call(self, function: Callable[..., Any], *operands: int | None) -> Slots:
        """Adds a function's equations. None is passed on as it is."""
        examples = [None if slot is None else self.avals[slot] for slot in operands]
        with jax.core.eval_context():
            closed = precise(jax.make_jaxpr(function))(*examples)
        return self._read(closed, [slot for slot in operands if slot is not None])

    def _emit(self, equation: JaxprEqn, operands: Slots) -> Slots:
        varies = not self._varying.isdisjoint(operands)
        results = self._rewritten(equation, operands, varies)
        if results is None:
            results = super()._emit(equation, operands)
            for slot in (
                slot for slot in results if slot not in self._makers and slot not in operands
            ):
                self._makers[slot] = equation, operands
                self._varying.update([slot] * varies)
        return results

    def _rewritten(self, equation: JaxprEqn, operands: Slots, varies: bool) -> Slots | None:
        called: Any = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
        name, dtypes = equation.primitive.name, {self.avals[slot].dtype for slot in operands}
        if name in ("jit", "custom_jvp_call") and fingerprint.is_from_jax(called):
            name = called.jaxpr.debug_info.func_name.lstrip("_")
        if function := replacement(called if equation.primitive.name == "jit" else equation):
            return self._call(function, *operands)
        if not varies:
            return None
        if name == "scan" and (function := without_loop(equation)):
            return self._call(function, *operands)
        if len(dtypes) > 1 or dtypes.pop() not in (jnp.float32, jnp.float64):
            return None
        numbers = [self._one_number(slot) for slot in operands] if name in _ENTRYWISE else [None]
        if None not in numbers and equation.outvars[0].aval.size > 1:  # type: ignore[attr-defined]
            return self._shaped(equation, lambda *x: fingerprint.bind(equation, *x)[0], *numbers)
        if name in _LOGISTIC:
            return self._call(_LOGISTIC[name], *operands)
        if name in ("log", "xlogy") and self._split(operands[-1])[1] is not None:
            form: Any = _log if name == "log" else _times_log
            return self._shaped(equation, form, *operands[:-1], *self._split(operands[-1]))
        if name == "pow":
            return self._power(equation, *operands)
        return None

    def _shaped(self, equation: Any, function: Callable[..., Any], *operands: int | None) -> Slots:
        shape = equation.outvars[0].aval.shape
        return self._call(lambda *x: jnp.broadcast_to(function(*x), shape), *operands)

    def _one_number(self, slot: int) -> int | None:
        """The scalar that an array only repeats, such as a scale that a `scan` put out."""
        equation, operands = self._makers.get(slot, (None, ()))
        repeats = equation is not None and equation.primitive.name == "broadcast_in_dim"
        source = operands[0] if repeats else slot
        return None if self.avals[source].shape else source

    def _power(self, equation: JaxprEqn, base: int, power: int) -> Slots | None:
        if self.avals[power].size != 1:
            return None
        if power in self.literals and float(self.literals[power]).is_integer():
            return self._shaped(equation, lambda x: x ** int(self.literals[power]), base)
        factor, exponent = self._split(base)
        return (
            None
            if factor in self._varying
            else self._shaped(equation, _power, factor, exponent, power)
        )

    def _as_exponential(self, slot: int) -> tuple[int | None, int | None]:
        """The value as `factor * exp(exponent)`. None stands for a part that it lacks."""
        equation, operands = self._makers.get(slot, (None, ()))
        if equation is None or slot not in self._varying:
            return slot, None
        name, aval = equation.primitive.name, self.avals[slot]
        if name == "exp":
            return None, operands[0]
        if name in ("mul", "div"):
            (a, s), (b, t) = map(self._split, operands)
            if s is not None or t is not None:
                divides = name == "div"
                return self._join(a, b, jnp.multiply, jnp.reciprocal, divides), self._join(
                    s, t, jnp.add, jnp.negative, divides
                )
        if name in _MOVES and (source := self.avals[operands[0]]).dtype == aval.dtype:

            def move(part: Array, *indices: Array) -> list[Array]:
                return fingerprint.bind(equation, jnp.broadcast_to(part, source.shape), *indices)

            factor, exponent = self._split(operands[0])
            if exponent is not None:
                moved = None if factor is None else self._call(move, factor, *operands[1:])[0]
                return moved, self._call(move, exponent, *operands[1:])[0]
        return slot, None

    def _join(
        self, a: int | None, b: int | None, join: Any, invert: Any, inverts: bool
    ) -> int | None:
        b = self._call(invert, b)[0] if inverts and b is not None else b
        return b if a is None else a if b is None else self._call(join, a, b)[0]


def _log(factor: Array | None, exponent: Array) -> Array:
    return exponent if factor is None else jnp.log(factor) + exponent


def _times_log(count: Array, factor: Array | None, exponent: Array) -> Array:
    # An offset of log(0) is no fault where nothing was counted.
    term = count * jnp.where((count == 0) & (exponent == -jnp.inf), 0, exponent)
    return term if factor is None else jax.scipy.special.xlogy(count, factor) + term


def _power(factor: Array | None, exponent: Any, power: Array) -> Array:
    """One exponential serves all the derivatives, each of which would take another `pow`."""
    if factor is None:
        return jnp.exp(power * exponent)
    log_size = jnp.log(jnp.where(factor == 0, 1, jnp.abs(factor)))
    log_size = log_size if exponent is None else log_size + exponent
    of_zero, of_sign = _powers_of_zero_and_minus_one(jax.lax.stop_gradient(power))
    unit = jnp.where(factor == 0, of_zero, jnp.where(factor < 0, of_sign, 1))
    return unit * jnp.exp(power * log_size)


def _powers_of_zero_and_minus_one(power: Array) -> tuple[Array, Array]:
    of_zero = jnp.where(power == 0, 1, jnp.where(power > 0, 0, jnp.inf))
    return of_zero, jnp.where(power % 1 == 0, 1 - 2 * (power % 2), jnp.nan)
