"""From `hessian=` to a structure over the flat coordinates."""

import dataclasses
from typing import Any

import numpy as np

from laplax._core.constants import NeedsValues
from laplax._core.integrand import Model
from laplax._core.space import Space
from laplax._core.user_function import name_of
from laplax._hessians.base import Leaf, Structure
from laplax._hessians.dense import Dense
from laplax._hessians.rearranged import without
from laplax._hessians.sparse import Sparse
from laplax._hessians.tied import Fields, Tied
from laplax._status import NotScalarError, Status

_FEW_PRODUCTS = 16


def _leaves(space: Space) -> list[Leaf]:
    names = [name_of(path[0]) if path else None for path in space.paths()]
    return list(map(Leaf, space.leaf_names(), names, space.shapes, space.sizes))


def lay_out(hessian: Any, space: Space) -> Structure:
    """A structure describes all the entries of a field that sums to zero, its last included."""
    if not isinstance(hessian, Structure):
        raise TypeError(f"hessian must be a structure such as Dense(), not {hessian!r}.")
    whole = space.untied()
    laid = hessian.laid_over(_leaves(whole))
    if space.size == 1:
        return Dense()
    tied = np.flatnonzero(np.subtract(whole.sizes, space.sizes))
    if laid.is_dense or not tied.size:
        return laid
    lasts, owners = (
        np.cumsum(whole.sizes)[tied] - 1,
        np.repeat(range(len(space.sizes)), space.sizes),
    )
    return Tied(without(laid, whole.size, tuple(lasts)), Fields(owners == tied[:, None]))


def find_structure(model: Model, theta: Any, largest_dense: int, declared: Any = None) -> Structure:
    """Where the indices are traced and show no structure, a small model is taken as dense."""
    from laplax._core.discovery import discover  # it needs SciPy, which is slow to import

    model = dataclasses.replace(model, space=model.space.untied())
    try:
        return discover(model, theta, _leaves(model.space), declared)
    except NeedsValues:
        if declared or model.space.size <= largest_dense:
            return declared or Dense()
        raise ValueError(
            "The structure of the Hessian depends on indices that are traced here, as arguments "
            "are under jit or vmap. Call laplax.structure outside, and pass the result as hessian=."
        ) from None


def with_structure(
    model: Model, theta: Any, hessian: Any, found_above: int, largest_dense: int
) -> Model:
    """The model with its declared structure; or with the one found, if it is large enough."""
    space = model.space
    if hessian is None:
        wanted = space.size > found_above
        hessian = find_structure(model, theta, largest_dense) if wanted else Dense()
    elif isinstance(hessian, Sparse) and hessian.reader is None:
        laid: Any = hessian.laid_over(_leaves(space.untied()))
        if laid.reader.count > _FEW_PRODUCTS:
            hessian = find_structure(model, theta, 0, hessian)
    structure = lay_out(hessian, space)
    (output,) = model.logp.code.output_shapes
    if output and (structure.block_size or 0) * output[0] != space.size > 1:
        got = f"an array of shape {output}"
        if structure.block_size:
            got += f", which is not one term for each block of {structure}"
        raise NotScalarError(Status.NOT_SCALAR.explain("logp", got), Status.NOT_SCALAR)
    return dataclasses.replace(model, hessian=structure)
