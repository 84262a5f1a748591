"""A user's function as a pytree: traced code, and the data that it closes over.

The function is traced on every call, and `jit` keys its cache on the traced code. So new data
of the same shape compile nothing, and a closure that changed can never give a stale answer.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from laplax._core import fingerprint
from laplax._core.degree import degrees_after
from laplax._core.listing import Listing
from laplax._core.simplify import Simplified
from laplax._devices import precise
from laplax._pytree import pytree, static

# Sees the output of each gather, by its number, and returns what is to stand in its place.
Tap = Callable[[int, Array], Array]


class _Step(NamedTuple):
    run: Callable[..., Sequence[Any]]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    equation: JaxprEqn | None = None  # None if the step was rewritten to suit the layout


class Code(fingerprint.Hashed):
    """A listing, simplified and split into the steps that depend on the arguments and the rest."""

    def __init__(self, listing: Listing, output_tree: Any) -> None:
        super().__init__((listing.key(), output_tree))
        self._traced, self._output_tree, self.arguments = listing, output_tree, listing.inputs

    @functools.cached_property
    def listing(self) -> Listing:
        return Simplified(self._traced)

    def _steps(self) -> list[_Step]:
        return [
            _Step(functools.partial(fingerprint.bind, e), inputs, outputs, e)
            for e, inputs, outputs in self.listing.equations
        ]

    def data(self, arrays: list[Array], numbers: list[Array]) -> dict[int, Any]:
        """What the program closes over, by slot."""
        values = dict(zip(self.listing.arrays, arrays, strict=True))
        for slots, packed in zip(self.listing.numbers.values(), numbers, strict=True):
            values |= {slot: packed[i] for i, slot in enumerate(slots)}
        return self.listing.literals | values

    @functools.cached_property
    def _stages(self) -> tuple[list[_Step], list[_Step], list[int]]:
        varying = set(self.arguments)
        once: list[_Step] = []
        each_call: list[_Step] = []
        for step in self._steps():
            _, inputs, outputs, equation = step
            if varying.isdisjoint(inputs) and not (equation and equation.effects):
                once.append(step)
                continue
            if equation and _is_matrix_times_vector(equation) and inputs[0] not in varying:
                # With the matrix transposed, a batch of linear predictors needs no shuffling.
                transposed = -1 - outputs[0]
                once.append(_Step(lambda matrix: [matrix.T], inputs[:1], (transposed,)))
                run = functools.partial(_vector_times_matrix, equation.params)
                step = _Step(run, (inputs[1], transposed), outputs)
            varying.update(outputs)
            each_call.append(step)
        used = {slot for step in each_call for slot in step.inputs}.union(self.listing.outputs)
        return once, each_call, sorted(used - varying - set(self.listing.literals))

    def holding(self, count: int) -> "Code":
        return _canonical(_Held(self, count))

    def prepare(self, arrays: list[Array], numbers: list[Array]) -> list[Array]:
        once, _, handed_on = self._stages
        return _run(once, self.data(arrays, numbers), handed_on)

    def run(self, prepared: list[Array], arguments: list[Array], tap: Tap | None) -> Any:
        listing, (_, each_call, handed_on) = self.listing, self._stages
        slots, inputs = [*handed_on, *self.arguments], [*prepared, *arguments]
        values = listing.literals | dict(zip(slots, inputs, strict=True))
        each_call = each_call if tap is None else _tapped(each_call, tap)
        return self._output_tree.unflatten(_run(each_call, values, listing.outputs))

    @functools.cached_property
    def _all_equations(self) -> list[JaxprEqn]:
        varying = {slot for step in self._stages[1] for slot in step.outputs}
        return [
            inner
            for equation, _, outputs in self.listing.equations
            if not varying.isdisjoint(outputs)
            for inner in fingerprint.nested_equations(equation)
        ]

    @functools.cached_property
    def footprint(self) -> int:
        """Elements in the largest array that one call makes."""
        avals = (v.aval for equation in self._all_equations for v in equation.outvars)
        return max([1, *(math.prod(getattr(aval, "shape", ())) for aval in avals)])

    @functools.cached_property
    def primitives(self) -> set[str]:
        """Those that the arguments pass through."""
        return {equation.primitive.name for equation in self._all_equations}

    @functools.cached_property
    def is_quadratic(self) -> bool:
        degrees: dict[int, float] = dict.fromkeys(self.arguments, 1)
        for equation, inputs, outputs in self.listing.equations:
            found = degrees_after(equation, [degrees.get(slot, 0) for slot in inputs])
            degrees.update(zip(outputs, found, strict=True))
        return all(degrees.get(slot, 0) <= 2 for slot in self.listing.outputs)

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        return [self.listing.avals[slot].shape for slot in self.listing.outputs]

    @property
    def uses_arguments(self) -> bool:
        return set(self.listing.outputs).isdisjoint([*self._stages[2], *self.listing.literals])

    @property
    def reverse_only(self) -> bool:
        """Whether some part has a reverse-mode rule and no forward one, as ODE solvers do."""
        return "custom_vjp_call" in self.primitives

    @property
    def may_stall(self) -> bool:
        """Whether it loops until it converges, as an ODE solver does: at absurd x, for ever."""
        return "while" in self.primitives


class _Held(Code):
    """Prepared code whose last few arguments have become data too."""

    def __init__(self, whole: Code, count: int) -> None:
        fingerprint.Hashed.__init__(self, (whole, count))
        self._output_tree, self._whole = whole._output_tree, whole
        self.arguments = whole.arguments[: len(whole.arguments) - count]

    @functools.cached_property
    def listing(self) -> Listing:
        return self._whole.listing

    def _steps(self) -> list[_Step]:
        return self._whole._stages[1]

    def data(self, arrays: list[Array], numbers: list[Array]) -> dict[int, Any]:
        slots = [*self._whole._stages[2], *self._whole.arguments[len(self.arguments) :]]
        return self.listing.literals | dict(zip(slots, arrays, strict=True))


def _tapped(steps: list[_Step], tap: Tap) -> list[_Step]:
    def with_tap(number: int, step: _Step) -> _Step:
        return step._replace(run=lambda *inputs: [tap(number, *step.run(*inputs))])

    numbers = itertools.count()
    return [with_tap(next(numbers), step) if _is_gather(step.equation) else step for step in steps]


def _is_gather(equation: Any) -> bool:
    if equation is None:
        return False
    name = equation.params.get("name", equation.primitive.name).lstrip("_")
    gathers = name in ("gather", "take", "take_along_axis")
    return gathers and jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating)


def _run(steps: list[_Step], values: dict[int, Any], wanted: Sequence[int]) -> list[Array]:
    for step in steps:
        results = step.run(*(values[slot] for slot in step.inputs))
        values.update(zip(step.outputs, results, strict=True))
    return [values[slot] for slot in wanted]


def _is_matrix_times_vector(equation: JaxprEqn) -> bool:
    return (
        equation.primitive.name == "dot_general"
        and [v.aval.ndim for v in equation.invars] == [2, 1]  # type: ignore[attr-defined]
        and equation.params["dimension_numbers"] == (((1,), (0,)), ((), ()))
    )


def _vector_times_matrix(parameters: dict[str, Any], vector: Array, matrix: Array) -> list[Array]:
    options = {name: parameters[name] for name in ("precision", "preferred_element_type")}
    return [jnp.matmul(vector, matrix, **options)]


@pytree
class Program:
    """A traced function. Its leaves are the data that the function closed over."""

    code: Code = static()
    arrays: list[Array]
    numbers: list[Any] | None  # scalars, packed by dtype; None once prepared
    tap: Tap | None = static(default=None)

    def prepared(self) -> "Program":
        """The same function, with all that does not depend on its arguments worked out."""
        if self.numbers is None:
            return self
        arrays = self.code.prepare(self.arrays, self.numbers)
        return dataclasses.replace(self, arrays=arrays, numbers=None)

    def holding(self, last: Any) -> "Program":
        """The prepared function of its other arguments, with the last held at a value."""
        leaves = jax.tree.leaves(last)
        return Program(
            self.code.holding(len(leaves)), [*self.prepared().arrays, *leaves], []
        ).prepared()

    def __call__(self, *arguments: Any) -> Any:
        return self.code.run(self.prepared().arrays, jax.tree.leaves(arguments), self.tap)


def trace(function: Callable[..., Any], *examples: Any) -> tuple[Program, Any]:
    """Trace a function of arguments like `examples`. Also returns the shape of its output."""
    # JAX caches traces by the function's identity, so it gets a new function each time.
    closed, output = precise(jax.make_jaxpr(lambda *x: function(*x), return_shape=True))(*examples)
    listing = Listing(closed)
    arrays, numbers = listing.take_data()
    return Program(_canonical(Code(listing, jax.tree.structure(output))), arrays, numbers), output


@functools.lru_cache(maxsize=256)
def _canonical(code: Code) -> Code:
    """The first equal code seen, so that `jit` compares by identity and analyses are reused."""
    return code
