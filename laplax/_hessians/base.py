"""What the solver and the rules need from a Hessian, whatever its shape."""

import abc
from typing import Any, Protocol

from jax import Array


class Objective(Protocol):
    """A scalar function of a flat vector, with what is known of its cost."""

    def __call__(self, z: Array, /) -> Array: ...

    @property
    def footprint(self) -> int: ...

    @property
    def reverse_only(self) -> bool: ...


class Factor(abc.ABC):
    """A factorised matrix H."""

    log_det: Array
    # Each coordinate's curvature given the earlier ones, as a share of its own curvature.
    # Positive throughout if and only if H is positive definite.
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


class Structure(abc.ABC):
    """The shape of H, the Hessian of minus the log density."""

    @abc.abstractmethod
    def check(self, size: int) -> None:
        """Raise `ValueError` if this structure cannot serve that many coordinates."""

    @abc.abstractmethod
    def footprint(self, size: int, per_gradient: int) -> int:
        """Elements in the largest array that `evaluate` or `factorise` makes."""

    @abc.abstractmethod
    def evaluate(self, objective: Objective, z: Array) -> tuple[Array, Array, Any]:
        """The value, the gradient and H."""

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
