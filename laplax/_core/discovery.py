"""The structure of a model that declares none, found once for each code and set of indices."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from scipy import sparse

from laplax._core.constants import UNKNOWN, Constant, NeedsValues
from laplax._core.dependence import TooDense, Varying
from laplax._core.integrand import Model
from laplax._core.likelihood import model_at
from laplax._core.sparsity import CUT, Tracer
from laplax._hessians.base import Leaf, Structure
from laplax._hessians.cheapest import cheapest, is_regular
from laplax._hessians.colouring import Cut, Reader
from laplax._hessians.dense import Dense
from laplax._hessians.panels import Pattern
from laplax._hessians.sparse import Sparse, by_colouring

_REMEMBERED = 64
_found: collections.OrderedDict[Any, tuple[list[tuple[int, bool]], bytes, Structure]]
_found = collections.OrderedDict()


def discover(model: Model, theta: Any, leaves: list[Leaf], declared: Sparse | None) -> Structure:
    """`theta` is an example of the programs' second argument, in a tuple, or else empty.

    For a declared pattern, this only looks for a cheaper way to read it.
    """
    model = dataclasses.replace(model, hessian=Dense())
    data, tree = jax.tree.flatten(model)
    key = tree, declared, tuple(jnp.shape(leaf) for leaf in data), tuple(map(_is_known, data))
    if key in _found and _found[key][1] == _digest(data, _found[key][0]):
        return _found[key][2]
    reading = _Reading(model, theta)
    try:
        pattern = declared.pattern if declared else Pattern.of(reading.pairs(cutting=False)[0])
        structure = declared or cheapest(pattern, leaves)
        if isinstance(structure, Sparse) and not reading.guessed:
            structure = Sparse(pattern, reading.reader(pattern))
    except TooDense:
        structure = declared or Dense()
    # Indices that were made up say something only of a structure that any indices would have.
    if reading.guessed and not (declared or is_regular(structure)):
        raise NeedsValues
    structure = declared if declared and reading.guessed else structure
    _found[key] = reading.consulted, _digest(data, reading.consulted), structure
    _found.move_to_end(key)
    if len(_found) > _REMEMBERED:
        _found.popitem(last=False)
    return structure


def _is_known(leaf: Any) -> bool:
    return not isinstance(leaf, jax.core.Tracer)


def _digest(data: list[Any], consulted: list[tuple[int, bool]]) -> bytes:
    parts = (np.asarray(data[i]) != 0 if zeros else np.asarray(data[i]) for i, zeros in consulted)
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()


class _Reading:
    """Keeps track of the data that the pattern depends on."""

    def __init__(self, model: Model, theta: Any) -> None:
        self.model, self.consulted, self.guessed = model, [], False  # type: ignore[var-annotated]
        self._gathered: dict[int, int] = {}

        def mark(number: int, value: Array) -> Array:
            self._gathered[number] = value.size
            return checkpoint_name(value, f"{CUT}{number}")

        def log_density(model: Model, theta: Any, z: Array) -> Array:
            return (model_at(model, *theta) if theta else model).tapped(mark)(z)

        z = jax.ShapeDtypeStruct((model.space.size,), jnp.result_type(float))
        self._program = jax.make_jaxpr(log_density)(model, theta, z)
        self._inputs = [self._input(i, leaf) for i, leaf in enumerate(jax.tree.leaves(model))]
        self._inputs += [UNKNOWN] * len(jax.tree.leaves(theta))

    def _input(self, index: int, leaf: Any) -> Constant:
        def consult(zeros: bool) -> Callable[[], Any]:
            def read() -> Any:
                self.consulted.append((index, zeros))
                return np.asarray(leaf) != 0 if zeros else np.asarray(leaf)

            return read

        def made_up() -> np.ndarray:
            self.guessed = True
            groups = max([shape[0] for shape in self.model.space.shapes if shape], default=1)
            return np.random.default_rng(index).integers(groups, size=leaf.shape).astype(leaf.dtype)

        if _is_known(leaf):
            return Constant(consult(False), consult(True))
        return Constant(made_up) if jnp.issubdtype(leaf.dtype, jnp.integer) else UNKNOWN

    def pairs(self, cutting: bool) -> tuple[Any, list[tuple[int, np.ndarray]]]:
        size = self.model.space.size
        tracer = Tracer(size, cutting * sum(self._gathered.values()), cutting)
        with jax.core.eval_context():
            tracer.run(self._program, [*self._inputs, Varying.of_columns(0, (size,), tracer.width)])
        used = size + sum(sources.size for _, sources in tracer.cuts)
        return sparse.csr_array(tracer.interactions.pairs[:used, :used]), tracer.cuts

    def reader(self, pattern: Pattern) -> Reader:
        plain = by_colouring(pattern)
        if self.model.reverse_only or not self._gathered:
            return plain
        pairs, cuts = self.pairs(cutting=True)
        if not cuts:
            return plain
        through_cuts = Reader(pattern, tuple(Cut(*cut) for cut in cuts), Pattern.of(pairs).graph)
        return through_cuts if 3 * through_cuts.count <= plain.count else plain
