"""A traced program as a flat list of equations over numbered slots."""

import collections
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from laplax._core import fingerprint
from laplax._small_matrices import replacement

# These powers have cheaper forms, so they are code and not data.
_CHEAP_POWERS = (-2, -1, -0.5, 0.5, 1, 2, 3)

Slots = tuple[int, ...]


class Listing:
    def __init__(self, closed: ClosedJaxpr) -> None:
        self.equations: list[tuple[JaxprEqn, Slots, Slots]] = []
        self.arrays: dict[int, Any] = {}
        self.numbers: dict[str, dict[int, Any]] = collections.defaultdict(dict)  # by dtype
        self.literals: dict[int, Any] = {}
        self.avals: list[Any] = list(closed.in_avals)
        self.inputs = tuple(range(len(self.avals)))
        self.outputs = self._read(closed, self.inputs)

    def _slot(self, aval: Any) -> int:
        self.avals.append(aval)
        return len(self.avals) - 1

    def _constant(self, aval: Any, value: Any, place: dict[int, Any]) -> int:
        place[self._slot(aval)] = value
        return len(self.avals) - 1

    def _emit(self, equation: JaxprEqn, operands: Slots) -> Slots:
        if equation.primitive.name == "jit" and _is_opened(equation.params["jaxpr"]):
            return self._read(equation.params["jaxpr"], operands)
        results = tuple(self._slot(variable.aval) for variable in equation.outvars)
        self.equations.append((equation, operands, results))
        return results

    def _read(self, closed: ClosedJaxpr, inputs: Sequence[int]) -> Slots:
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            slots[variable] = self._constant(variable.aval, value, self.arrays)

        def operand(variable: Any, is_exponent: bool = False) -> int:
            if not isinstance(variable, Literal):
                return slots[variable]
            is_code = is_exponent and np.asarray(variable.val).item() in _CHEAP_POWERS
            place = self.literals if is_code else self._numbers_of(variable.aval)
            return self._constant(variable.aval, variable.val, place)

        for equation in jaxpr.eqns:
            is_power = equation.primitive.name == "pow"
            operands = tuple(operand(v, is_power and i == 1) for i, v in enumerate(equation.invars))
            slots.update(zip(equation.outvars, self._emit(equation, operands), strict=True))
        return tuple(operand(variable) for variable in jaxpr.outvars)

    def _numbers_of(self, aval: Any) -> dict[int, Any]:
        return self.numbers[aval.dtype.name]

    def take_data(self) -> tuple[list[Any], list[np.ndarray]]:
        """Hand over what the program closes over, so that a cached listing holds none of it."""
        # Copied, so that a result is safe from later changes to the user's NumPy array.
        arrays = [a if isinstance(a, Array) else np.array(a) for a in self.arrays.values()]
        numbers = [np.array(list(n.values()), dtype) for dtype, n in self.numbers.items()]
        self.arrays = dict.fromkeys(self.arrays)
        return arrays, numbers

    def key(self) -> Hashable:
        equations = tuple((fingerprint.of_equation(e), ins) for e, ins, _ in self.equations)
        literals = tuple((slot, float(value)) for slot, value in self.literals.items())
        numbers = tuple(map(tuple, self.numbers.values()))
        return equations, tuple(self.avals), tuple(self.arrays), numbers, literals, self.outputs


def _is_opened(function: ClosedJaxpr) -> bool:
    """A user's jitted function may close over data, and one of JAX's may hide a small matrix."""
    return not fingerprint.is_sealed(function) or _hides_small_matrix(function)


@functools.lru_cache(maxsize=4096)
def _hides_small_matrix(function: ClosedJaxpr) -> bool:
    if not fingerprint.is_from_jax(function) or replacement(function):
        return False
    inner = (e for top in function.jaxpr.eqns for e in fingerprint.nested_equations(top))
    return any(map(replacement, inner))
