"""What a rule of integration must do. The rules themselves are in `laplax._rules`."""

import abc
from typing import NamedTuple

from jax import Array

from laplax._core.integrand import Integrand, Peak


class Integral(NamedTuple):
    log_value: Array  # meaningless unless the status is OK
    status: Array
    noise: Array  # how far `log_value` may stray from a smooth function of the parameters


class Rule(abc.ABC):
    """How the integral is taken around the mode."""

    def check(self, size: int) -> None:  # noqa: B027
        """Raise `ValueError` if the rule cannot serve that many dimensions."""

    @abc.abstractmethod
    def lanes(self, size: int) -> int:
        """How many evaluations of the integrand it runs at once."""

    @abc.abstractmethod
    def integrate(self, integrand: Integrand, peak: Peak) -> Integral:
        """The log integral, differentiable in the integrand's data to any order."""
