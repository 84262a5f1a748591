"""What the solver and the rules need from a Hessian, whatever its shape."""

import abc
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._hessians.products import Objective

MAX_ELEMENTS = 3 * 10**8  # 2.4 GB a copy in float64, and a gradient holds several


class Leaf(NamedTuple):
    """One array of x, as a structure sees it."""

    label: str
    name: Any  # of the top-level entry of x that holds it
    shape: tuple[int, ...]
    size: int  # in coordinates


class Factor(abc.ABC):
    """A factorised matrix H."""

    log_det: Array
    # Each coordinate's curvature given those eliminated before it, as a share of its own
    # curvature. Positive throughout if and only if H is positive definite.
    pivots: Array

    @abc.abstractmethod
    def solve(self, vector: Array) -> Array:
        """H⁻¹ times a vector."""

    @abc.abstractmethod
    def colour(self, noise: Array) -> Array:
        """Maps standard normal noise to a draw with covariance H⁻¹."""

    @abc.abstractmethod
    def whiten(self, offset: Array) -> Array:
        """The inverse of `colour`."""

    @abc.abstractmethod
    def variances(self) -> Array:
        """The diagonal of H⁻¹."""


class Structure(abc.ABC):
    """The shape of H, the Hessian of minus the log density."""

    @abc.abstractmethod
    def laid_over(self, leaves: list[Leaf]) -> "Structure":
        """In terms of the flat coordinates of these leaves. Raises if it cannot serve them."""

    @abc.abstractmethod
    def cost(self, size: int) -> int:
        """Of evaluating and factorising H, roughly, in gradients."""

    def footprint(self, size: int, per_gradient: int) -> int:
        """Elements in the largest array that `evaluate` or `factorise` makes."""
        return max(1, self.cost(size)) * max(2 * size, per_gradient)

    @abc.abstractmethod
    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Any]:
        """The value, the gradient and H."""

    @abc.abstractmethod
    def multiply(self, matrix: Any, vector: Array) -> Array:
        """H times a vector."""

    @abc.abstractmethod
    def diagonal(self, matrix: Any) -> Array:
        """The diagonal of H."""

    @abc.abstractmethod
    def with_diagonal(self, matrix: Any, diagonal: Array) -> Any:
        """H with its diagonal replaced."""

    @abc.abstractmethod
    def blank_factor(self, size: int) -> Factor:
        """A factor of zeros, to start a loop with."""

    @abc.abstractmethod
    def factorise(self, matrix: Any) -> Factor:
        """The factor of H, differentiable to any order."""

    @property
    def is_dense(self) -> bool:
        return False

    @property
    def block_size(self) -> int | None:
        """If the coordinates fall into independent blocks: how many each has."""
        return None

    def spread(self, vector: Array) -> Array:
        """A vector with a row for each block. Short blocks are padded with zeros."""
        return vector.reshape(-1, self.block_size)

    def collect(self, rows: Array) -> Array:
        """The inverse of `spread`."""
        return rows.ravel()


def size_of(leaves: list[Leaf]) -> int:
    return sum(leaf.size for leaf in leaves)


def check_count(value: Any, least: int, name: str) -> None:
    if isinstance(value, bool) or not (isinstance(value, int | np.integer) and value >= least):
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def check_memory(structure: object, elements: int, advice: str) -> None:
    if elements > MAX_ELEMENTS:
        raise ValueError(
            f"{structure} needs {elements:,} numbers for this x0, or {8e-9 * elements:,.1f} GB a "
            f"copy, and the limit is {MAX_ELEMENTS:,}. {advice}"
        )


class Known:
    """Something worked out from NumPy arrays before tracing, and compared by those arrays."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self._digest = tuple((a.shape, hashlib.sha256(a.tobytes()).digest()) for a in arrays)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._digest == other._digest


def take(vector: Array, index: np.ndarray) -> Array:
    return jnp.asarray(vector).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(vector: Array, index: np.ndarray, values: Any) -> Array:
    return vector.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def log_det_by_inverse(
    pivots: Array, slope: Callable[[Any], Array], factored: Any, matrix: Array
) -> Array:
    """The log determinant, whose derivative in each stored entry is `slope(factored)`.

    That is the selected inverse, which is far cheaper than differentiating the factorisation.
    """

    def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return log_det(*primals), jnp.sum(slope(primals[1]) * tangents[2])

    log_det = jax.custom_jvp(lambda pivots, factored, matrix: jnp.sum(jnp.log(pivots)))
    log_det.defjvp(rule)
    return log_det(jax.lax.stop_gradient(pivots), factored, matrix)
