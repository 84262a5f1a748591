"""The result of `integrate`, `probability` and `expectation`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from laplax._core.rule import Rule
from laplax._pytree import pytree
from laplax._results.base import Result, per_member
from laplax._results.tables import Table, by_entry, column, labels_of


@pytree
class Estimate(Result):
    """An integral, a probability or a mean.

    Attributes:
        value: The estimate. For `expectation` it is shaped like the output of g.
        log_value: Its log. That of an integral is finite even if `value` overflows.
        rule: The rule that was used.
        pareto_k: The tail index of the importance weights, or NaN if nothing was sampled.
    """

    value: Any
    log_value: Any
    rule: Rule
    pareto_k: Array
    code: Array
    _error: Callable[[], Any]

    @property
    @per_member
    def error(self) -> Any:
        """The estimated absolute error: of `log_value` for `integrate`, and otherwise of `value`.

        A rule that is a formula, such as `Laplace()`, is compared with the default rule when this
        is asked for. The error is infinite if that comparison fails.
        """
        return self._error()

    def _table(self) -> Table:
        batch = self.code.shape
        shapes = [leaf.shape[len(batch) :] for leaf in jax.tree.leaves(self.value)]
        columns = {
            name: column(getattr(self, name), batch) for name in ("value", "log_value", "error")
        }
        return Table(by_entry(labels_of(self.value, "estimate"), shapes), columns)

    def _report(self, most: int | None) -> list[str | Table]:
        table = self._table()
        shown = {name: c for name, c in table.columns.items() if not np.isnan(c).any()}
        return [f"Estimate by {self.rule}", table._replace(columns=shown, most=most)]

    def _shown(self) -> dict[str, Any]:
        shown = {"value": self.value}
        if isinstance(self.value, Array) and not self.value.ndim and not self.value < 0:
            shown["log_value"] = self.log_value
        shown |= {"error": self.error, "rule": self.rule}
        return shown | ({"pareto_k": self.pareto_k} if self.pareto_k == self.pareto_k else {})


@pytree
class Solution(Estimate):
    """The integral over the latents at one θ. `log_value` is the marginal log likelihood."""

    _mode: Callable[[], Any]

    @property
    @per_member
    def mode(self) -> Any:
        """The latents at their mode, shaped like `u0`. Pass it back as `u0` to start warm."""
        return self._mode()

    def _shown(self) -> dict[str, Any]:
        return {"log_value": self.log_value, "mode": self.mode, "rule": self.rule}
