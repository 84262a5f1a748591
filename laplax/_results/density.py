"""The result of `marginal` and `convolve`."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core import averages, queries
from laplax._core.answering import answer
from laplax._core.assessment import error_of_density
from laplax._core.curve import Curve
from laplax._core.derivatives import nan_unless
from laplax._core.rule import Rule
from laplax._core.table import NODES, PANELS, Table
from laplax._core.user_function import trace_user, unflatten
from laplax._pytree import pytree, static
from laplax._results import tables
from laplax._results.base import Result, as_floats, concrete, per_member, per_member_with_key
from laplax._results.plots import plot_density
from laplax._rules.default import best_cheap_rule
from laplax._status import LaplaxError, Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@pytree
class Normalised:
    """What a `Density` has only if it is normalised."""

    curve: Curve
    table: Any  # a `Table`, or for two variables a `Lattice`
    log_mass: Array
    ok: Array
    values: Array | None
    integrals: int = static(default=1)  # that each value has been through, one after another
    sources: tuple["Density", ...] = ()  # whose errors it inherits


@pytree
class Density(Result):
    """The density of one variable. Names and meanings follow `scipy.stats`.

    Methods interpolate between the library's own nodes. A question about a tail beyond them
    solves at further nodes first. All are differentiable in the model's data.

    Attributes:
        at: The points that were asked for, or None.
        log_values: The unnormalised log density at `at`, each from a solve at that very point.
        at_status: A `Status` code for each of those points.
        rule: The rule behind every value.
        name: The variable, as it appears in plots and messages.
    """

    at: Array | None
    log_values: Array | None
    at_status: Array | None
    rule: Rule
    code: Array
    name: str = static()
    _function_name: str = static()
    _throw: bool = static()
    _normalised: Normalised | None

    @property
    def _whole(self) -> Normalised:
        if self._normalised is None:
            raise ValueError("This Density has only log_values: it was made with normalize=False.")
        return self._normalised

    @property
    def log_mass(self) -> Array:
        """The log of the integral before normalising."""
        return self._whole.log_mass

    @property
    def values(self) -> Array | None:
        """The normalised density at `at`."""
        return self._whole.values

    @property
    @per_member
    def error(self) -> Array:
        """The estimated absolute error of the log density, averaged over the density.

        It is that of the values before normalising, so it holds for `log_mass` too. Normalising
        cancels whatever part is the same at every point. Computed when asked for.
        """
        whole = self._whole
        own = whole.integrals * self._error(best_cheap_rule(*whole.curve.kind))
        return nan_unless(whole.ok, sum((source.error for source in whole.sources), own))

    def _error(self, reference: Rule) -> Array:
        whole = jax.lax.stop_gradient(self._whole)
        return error_of_density(whole.curve, whole.table, reference)

    @property
    def nodes(self) -> Array:
        """The library's own nodes in order, with any that failed. Padded with NaN in a batch."""
        return self._trimmed(self._padded_nodes()[0])

    @property
    def node_status(self) -> Array:
        """A `Status` code for each of `nodes`."""
        return self._trimmed(self._padded_nodes()[1])

    @per_member
    def _padded_nodes(self) -> tuple[Array, Array]:
        table, support = self._whole.table, self._whole.curve.slices.support
        points = support.forward(table.nodes())[0]
        points = jnp.where(jnp.arange(PANELS)[:, None] < table.used, points, jnp.nan)
        blocked, ends = table.ends.blocked, table.end_points(support)
        points = jnp.append(points, jnp.where(blocked, ends, jnp.nan))
        status = jnp.append(jnp.zeros(PANELS * NODES, jnp.int32), table.ends.state * blocked)
        order = jnp.argsort(points)
        return points[order], status[order]

    def _trimmed(self, padded: Array) -> Array:
        points = concrete(self._padded_nodes()[0])
        if points is None or self.code.ndim:
            return padded
        return padded[: np.sum(~np.isnan(points.reshape(len(points), -1)[:, 0]))]

    def _ask(self, query: queries.Query) -> Array:
        return self._answer(query)[0]

    def _answer(self, query: queries.Query) -> tuple[Array, Array, Table]:
        whole = self._whole
        value, status, table = answer(query, whole.curve, whole.table, whole.ok)
        known = concrete(status) if self._throw else None
        if known is not None and known.any():
            side = int(np.argmax(known != Status.OK))
            end = table.end_points(whole.curve.slices.support)[side]
            cause = Status(known[side])
            raise LaplaxError(
                f"This needs the density of {self.name} beyond {concrete(end):.6g}, "
                f"where it could not be followed.\n{cause.explain(self._function_name)}",
                cause,
            )
        return value, status, table

    @per_member
    def pdf(self, x: Any) -> Array:
        """The density at x."""
        return self._ask(queries.DensityAt(as_floats(x, "x"), log=False))

    @per_member
    def logpdf(self, x: Any) -> Array:
        """The log density at x; -inf outside the support."""
        return self._ask(queries.DensityAt(as_floats(x, "x"), log=True))

    @per_member
    def cdf(self, x: Any) -> Array:
        """P(X ≤ x)."""
        return self._ask(queries.TailMass(as_floats(x, "x"), upper=False))

    @per_member
    def sf(self, x: Any) -> Array:
        """P(X > x), accurate where `1 - cdf(x)` would round to zero."""
        return self._ask(queries.TailMass(as_floats(x, "x"), upper=True))

    @per_member
    def ppf(self, q: Any) -> Array:
        """The quantile function, the inverse of `cdf`. NaN for q outside [0, 1]."""
        q = as_floats(q, "q")
        return self._ask(queries.Quantile(q, np.zeros(q.shape, bool)))

    @per_member
    def mean(self) -> Array:
        """The mean. A failure if the tails are too heavy for it to exist."""
        return self._ask(averages.Moment(1))

    @per_member
    def std(self) -> Array:
        """The standard deviation. A failure if the tails are too heavy for it to exist."""
        return self._ask(averages.Moment(2))

    @per_member
    def mode(self) -> Array:
        """Where the density is highest, on the natural scale."""
        return self._ask(queries.Mode())

    @per_member
    def interval(self, confidence: Any = 0.95) -> tuple[Array, Array]:
        """The interval that holds this much of the mass and leaves equal tails."""
        tail = (1 - _probability(confidence)) / 2
        upper = np.broadcast_to([False, True], (*np.shape(tail), 2))
        ends = self._ask(queries.Quantile(tail[..., None] * np.ones(2, tail.dtype), upper))
        return ends[..., 0], ends[..., 1]

    @per_member
    def hdi(self, confidence: Any = 0.95) -> tuple[Array, Array]:
        """The shortest single interval that holds this much of the mass."""
        ends = self._ask(queries.ShortestInterval(_probability(confidence)))
        return ends[..., 0], ends[..., 1]

    @per_member
    def expect(
        self, g: Callable[[Array], Any] | None = None, lb: Any = None, ub: Any = None
    ) -> Any:
        """The integral of `g(x) pdf(x)` from `lb` to `ub`, not divided by their probability.

        `g` takes one number and may return a pytree. By default it is the identity.
        """
        example = jax.ShapeDtypeStruct((), jnp.result_type(float))
        function, output = trace_user(g or (lambda x: x), "g", example)
        bounds = [-math.inf if lb is None else lb, math.inf if ub is None else ub]
        bounds = as_floats(bounds, "lb and ub")
        known = concrete(bounds)
        if known is not None and not known[0] <= known[1]:
            raise ValueError(f"expect needs lb <= ub, but got lb={lb}, ub={ub}.")
        flat = self._ask(averages.Expectation(function, bounds))
        value, ok = concrete(flat), concrete(self._whole.ok)
        if self._throw and value is not None and ok and not np.isfinite(value).all():
            raise LaplaxError(
                "g is not finite everywhere between lb and ub, or has too many jumps to resolve.",
                Status.UNRESOLVED,
            )
        return unflatten(flat, output)

    @per_member_with_key
    def sample(self, key: Array, n: int) -> Array:
        """`n` independent draws."""
        return self._ask(queries.Draws(key, n))

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        confidence: float | None = 0.95,
        gaussian: bool = True,
        **style: Any,
    ) -> "Axes":
        """Draw the density, or the contours of a joint one, and return the matplotlib axes.

        Args:
            ax: By default, the current axes.
            confidence: The mass of the shaded interval, or None for no shading.
            gaussian: Whether to add the normal curve with the same mode and curvature.
            **style: For matplotlib's `plot`, or its `contour`.
        """
        return self._plot(self._axes(ax), confidence, gaussian, style)

    def _plot(self, ax: "Axes", confidence: Any, gaussian: bool, style: dict[str, Any]) -> "Axes":
        return plot_density(self, ax, confidence, gaussian, style)

    def _table(self) -> tables.Table:
        if self._normalised is None:
            assert self.at is not None and self.log_values is not None
            batch = self.code.shape
            values = tables.column(self.log_values, batch)
            points = np.reshape(self.at, (*values.shape, -1))
            columns = dict(
                zip(self._names(points.shape[-1]), np.moveaxis(points, -1, 0), strict=True)
            )
            return tables.Table(
                list(map(str, range(values.shape[-1]))), columns | {"log value": values}
            )
        # A moment that does not exist is NaN here.
        columns = dataclasses.replace(self, _throw=False)._statistics()
        return tables.Table(self._names(columns["mean"].shape[-1]), columns)

    def _names(self, count: int) -> list[str]:
        """Of the variables."""
        names = self.name.split(" and ", count - 1)
        return names if len(names) == count else [f"{self.name}[{i}]" for i in range(count)]

    def _statistics(self) -> dict[str, Any]:
        columns = self.mean(), self.std(), *jnp.moveaxis(self.ppf([0.025, 0.5, 0.975]), -1, 0)
        return {name: c[..., None] for name, c in zip(tables.STATISTICS, columns, strict=True)}

    def _report(self, most: int | None) -> list[str | tables.Table]:
        mass = "" if self._normalised is None else f"\n Log mass: {self.log_mass:.3f}"
        return [f"Density by {self.rule}{mass}", self._table()._replace(most=most)]

    def _centre(self) -> dict[str, Any]:
        lower, median, upper = dataclasses.replace(self, _throw=False).ppf([0.025, 0.5, 0.975])
        return {"median": median, "interval95": (lower, upper)}

    def _shown(self) -> dict[str, Any]:
        shown: dict[str, Any] = {"of": self.name}
        if self._normalised is not None:
            shown |= self._centre() | {"log_mass": self.log_mass}
        elif self.log_values is not None:
            shown["log_values"] = self.log_values
        return shown | {"rule": self.rule}


def _probability(confidence: Any) -> Any:
    confidence = as_floats(confidence, "confidence")
    known = concrete(confidence)
    if known is not None and not np.all((known >= 0) & (known <= 1)):
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95, but is {known}.")
    return confidence
