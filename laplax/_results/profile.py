"""The result of `Fit.profile`."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.derivatives import nan_unless
from laplax._core.profile import DEPTH, POINTS, Trace, crossing, fall_between
from laplax._devices import compiled
from laplax._pytree import pytree, static
from laplax._results.base import Result, as_floats, concrete, per_member
from laplax._results.plots import plot_profile
from laplax._results.tables import Table, column
from laplax._status import LaplaxError, Status
from laplax._supports import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@pytree
class Profile(Result):
    """The log likelihood along one number, maximised over the rest of theta.

    Attributes:
        name: The number, as it appears in plots and messages.
    """

    code: Array
    name: str = static()
    _trace: Trace
    _support: Interval
    _throw: bool = static()

    @per_member
    def interval(self, confidence: Any = 0.95) -> tuple[Array, Array]:
        """The likelihood-ratio interval.

        Where the likelihood never falls far enough, that end is the edge of the range, such as
        zero for a variance.
        """
        confidence = as_floats(confidence, "confidence")
        known = concrete(confidence)
        if confidence.ndim or (known is not None and not 0 < known <= 0.99999):
            raise ValueError(f"confidence must be one number in (0, 0.99999], not {confidence}.")
        ends = _interval(self, confidence)
        known = concrete(ends)
        if self._throw and known is not None and np.isnan(known).any():
            status = Status(max(int(self._trace.ends.max()), Status.NO_CONVERGENCE))
            raise LaplaxError(
                f"The profile of {self.name} could not be followed that far: a refit ended with "
                f"{status}. Ask for a lower confidence.",
                status,
            )
        return ends[0], ends[1]

    def curve(self) -> tuple[Array, Array]:
        """Values in order, and the profile log likelihood at each, down to 4.5 sd either side."""
        self._check_single("Take")
        side, index, share = np.ogrid[:2, : POINTS - 1, :9]
        g, falls = (np.ravel(part) for part in fall_between(self._trace, side, index, share / 8))
        g, first = np.unique(np.where(falls < DEPTH**2 / 2, g, np.nan), return_index=True)
        shown = ~np.isnan(g)
        return self._support.forward(jnp.asarray(g[shown]))[0], self._trace.top - falls[
            first[shown]
        ]

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the curve with its 95% interval, and return the matplotlib axes."""
        return plot_profile(self, self._axes(ax), style)

    @per_member
    def _row(self) -> dict[str, Array]:
        lower, upper = _interval(self, 0.95)
        estimate = self._support.forward(self._trace.g[0, 0])[0]
        return {"estimate": estimate, "2.5%": lower, "97.5%": upper}

    def _table(self) -> Table:
        row = self._row()
        names = "estimate", "2.5%", "97.5%"
        return Table([self.name], {name: column(row[name], self.code.shape) for name in names})

    def _report(self, most: int | None) -> list[str | Table]:
        return ["Profile likelihood", self._table()]

    def _shown(self) -> dict[str, Any]:
        estimate, *ends = self._row().values()
        return {"name": self.name, "estimate": estimate, "interval95": ends}


@compiled
def _interval(profile: Profile, confidence: Any) -> Array:
    fall = jax.scipy.special.ndtri((1 - confidence) / 2) ** 2 / 2
    ends = jnp.stack([crossing(profile._trace, side, fall) for side in range(2)])
    return nan_unless(profile.ok, profile._support.forward(ends)[0])
