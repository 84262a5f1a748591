"""The result of `integrate`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from laplax._core.rule import Rule
from laplax._pytree import pytree
from laplax._results.base import Result


@pytree
class Estimate(Result):
    """An integral.

    Attributes:
        log_value: The log of the integral, which is finite even if `value` overflows.
        rule: The rule that was used.
    """

    log_value: Array
    rule: Rule
    code: Array

    @property
    def value(self) -> Array:
        """The integral."""
        return jnp.exp(self.log_value)

    def _shown(self) -> dict[str, Any]:
        return {"value": self.value, "log_value": self.log_value, "rule": self.rule}
