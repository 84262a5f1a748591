"""The result of `marginal` for more than one variable."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import map_in_chunks
from laplax._core import lattice as lattices
from laplax._core.assessment import errors_at, strata
from laplax._core.curve import Curve
from laplax._core.derivatives import nan_unless
from laplax._core.lattice import SIDE, Lattice
from laplax._core.points import solve_at
from laplax._core.program import Program
from laplax._core.rule import Rule
from laplax._core.user_function import flatten, trace_user, unflatten
from laplax._devices import compiled
from laplax._pytree import pytree
from laplax._results.base import as_floats, concrete, per_member, per_member_with_key
from laplax._results.density import Density, Normalised
from laplax._results.plots import plot_contours
from laplax._status import LaplaxError, Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FINE = 640  # cells along each side, for what the nodes are too coarse for


@pytree
class JointDensity(Density):
    """A `Density` of several variables. Points have them along their last axis.

    It has no `cdf`, `sf`, `ppf`, `interval` or `hdi`.
    """

    def _ask(self, query: Any) -> NoReturn:
        raise ValueError(
            f"That is a question about one variable, but this is the joint density of {self.name}. "
            "Take the marginal of one of them, or use expect."
        )

    def _checked(self, value: Any, status: Array, problem: str) -> Any:
        known = concrete(status) if self._throw else None
        if known is not None and known.any():
            cause = Status(known.max())
            raise LaplaxError(f"{problem}\n{cause.explain(self._function_name)}", cause)
        return nan_unless(self._whole.ok, value)

    def _error(self, reference: Rule) -> Array:
        return _error(jax.lax.stop_gradient(self._whole), reference)

    @per_member
    def _padded_nodes(self) -> tuple[Array, Array]:
        lattice = self._whole.table
        order = jnp.argsort(~lattice.solved)
        points = lattices.points_of(self._whole.curve, order)
        return jnp.where(lattice.solved[order, None], points, jnp.nan), lattice.status[order]

    @per_member
    def logpdf(self, x: Any) -> Array:
        """The log density at x, from a solve at that very point; -inf outside the support."""
        x, entries = as_floats(x, "x"), self._whole.curve.slices.support.entries
        if x.shape[-1:] != (entries,):
            raise ValueError(f"x must have shape (..., {entries}), not {x.shape}.")
        log_values, status, _ = _solve_at(self._whole.curve, x.reshape(-1, entries), None)
        log_density = log_values.reshape(x.shape[:-1]) - self.log_mass
        return self._checked(log_density, status, "The density failed at one of the points.")

    def pdf(self, x: Any) -> Array:
        """The density at x."""
        return jnp.exp(self.logpdf(x))

    @per_member
    def mean(self) -> Array:
        """The mean of each variable."""
        value, status = _moment(self._whole, 1)
        return self._checked(value, status, "The mean was not found.")

    @per_member
    def std(self) -> Array:
        """The standard deviation of each variable."""
        value, status = _moment(self._whole, 2)
        return self._checked(value, status, "The standard deviation was not found.")

    @per_member
    def mode(self) -> Array:
        """Where the density is highest, on the natural scale."""
        return nan_unless(self._whole.ok, _mode(self._whole))

    @per_member
    def expect(
        self, g: Callable[[Array], Any] | None = None, lb: Any = None, ub: Any = None
    ) -> Any:
        """The integral of `g(x) pdf(x)` over the box from `lb` to `ub`.

        It is a sum over a fine grid, good to about 1e-2 where g jumps or the box cuts the mass.
        """
        example = jax.ShapeDtypeStruct(self._whole.curve.centre.shape, jnp.result_type(float))
        function, output = trace_user(g or (lambda x: x), "g", example)
        lower = -np.inf if lb is None else as_floats(lb, "lb")
        upper = np.inf if ub is None else as_floats(ub, "ub")
        flat, status = _expect(self._whole, function, lower, upper)
        return unflatten(self._checked(flat, status, "The mean of g was not found."), output)

    @per_member_with_key
    def sample(self, key: Array, n: int) -> Array:
        """`n` independent draws, one in each row."""
        return nan_unless(self._whole.ok, _sample(self._whole, key, n))

    def _plot(self, ax: "Axes", confidence: Any, gaussian: bool, style: dict[str, Any]) -> "Axes":
        entries = self._whole.curve.slices.support.entries
        if entries != 2:
            raise ValueError(f"A plot needs two variables, but {self.name} has {entries}.")
        points, log_density, shares = _on_fine_grid(self._whole)
        return plot_contours(points, log_density, shares, self._names(2), ax, style)

    def _statistics(self) -> dict[str, Any]:
        return {"mean": self.mean(), "sd": self.std()}

    def _centre(self) -> dict[str, Any]:
        return {"mean": _moment(self._whole, 1)[0]}


_solve_at = compiled(solve_at)


def _rim_status(whole: Normalised, values: Array) -> Array:
    """A failure if the outermost nodes hold much of a mean."""
    lattice = whole.table
    sizes = jnp.where(lattice.shares[:, None] > 0, jnp.abs(values) * lattice.shares[:, None], 0)
    settled = jnp.all(lattice.rim @ sizes <= 1e-3 * jnp.sum(sizes, 0)) | ~whole.ok
    return jnp.where(settled, Status.OK, Status.DIVERGENT)


def _solved_points(whole: Normalised) -> Array:
    lattice = whole.table
    index = jnp.where(lattice.shares > 0, jnp.arange(SIDE**2), jnp.argmax(lattice.shares))
    return lattices.points_of(whole.curve, index)


def _log_masses(whole: Normalised) -> Array:
    return lattices.differentiable_masses(whole.curve, whole.table)


@compiled(static_argnums=1)
def _moment(whole: Normalised, power: int) -> tuple[Array, Array]:
    shares, centre = jax.nn.softmax(_log_masses(whole))[:, None], whole.curve.centre
    offsets = _solved_points(whole) - centre
    shift = jnp.sum(shares * offsets, 0)
    value = centre + shift if power == 1 else jnp.sqrt(jnp.sum(shares * (offsets - shift) ** 2, 0))
    status = _rim_status(whole, offsets**power)
    return nan_unless(status == Status.OK, value), status


def _fine_grid(whole: Normalised) -> tuple[Array, Array, Array]:
    """The steps to the centres of small cells, along each side; and the cells' shares."""
    lattice, nodes = whole.table, lattices.offsets()
    lowest, highest = (
        sign * jnp.max(sign * nodes, 0, where=lattice.holds_mass[:, None], initial=-SIDE)
        for sign in (-1, 1)
    )
    rows, columns = jnp.linspace(lowest, highest, _FINE, axis=1)
    density = lattices.interpolate(lattice, _log_masses(whole), rows, columns)
    # Beyond the solved nodes, the interpolant only ripples.
    i, j = (
        (jnp.round(steps / lattice.stride) * lattice.stride).astype(int) + SIDE // 2
        for steps in (rows, columns)
    )
    density *= lattice.holds_mass.reshape(SIDE, SIDE)[i][:, j]
    return rows, columns, density / jnp.sum(density)


@compiled
def _on_fine_grid(whole: Normalised) -> tuple[Array, Array, Array]:
    """The cells' centres on the natural scale, the log density there, and their shares."""
    rows, columns, shares = _fine_grid(whole)
    return *_natural(whole.curve, rows[:, None], columns, shares), shares


def _natural(curve: Curve, row: Array, column: Array, density: Array) -> tuple[Array, Array]:
    """Points on the natural scale, and the log of a density moved there."""
    t, log_area = lattices.place(curve.anchor, row, column)
    points, log_jacobian = curve.slices.support.forward(t)
    return points, jnp.log(density) - log_area - log_jacobian


@compiled
def _expect(whole: Normalised, g: Program, lower: Any, upper: Any) -> tuple[Array, Array]:
    def values_at(points: Array) -> Array:
        values = map_in_chunks(lambda x: flatten(g(x)), g.code.footprint, points)
        return jnp.where(jnp.all((points > lower) & (points < upper), 1)[:, None], values, 0)

    points, _, shares = _on_fine_grid(whole)
    shares = shares.reshape(-1, 1)
    points = jnp.where(shares > 0, points.reshape(-1, 2), whole.curve.centre)
    status = _rim_status(whole, values_at(_solved_points(whole)))
    return nan_unless(status == Status.OK, jnp.sum(shares * values_at(points), 0)), status


@compiled(static_argnums=2)
def _sample(whole: Normalised, key: Array, n: int) -> Array:
    """By inverting a marginal and then a conditional cdf, so that draws move with the density."""
    (rows, columns, shares), (first, second) = _fine_grid(whole), jax.random.uniform(key, (2, n))
    running = jnp.pad(jnp.cumsum(shares, 1), ((0, 0), (1, 0)))
    marginal = jnp.pad(jnp.cumsum(running[:, -1]), (1, 0))
    row = _inverse(lambda edge: marginal[edge], first)
    before = jnp.clip(jnp.floor(row).astype(int), 0, _FINE - 2)
    blend = jnp.clip(row - before, 0, 1)
    column = _inverse(
        lambda edge: (1 - blend) * running[before, edge] + blend * running[before + 1, edge], second
    )
    row, column = (s[0] + at * (s[1] - s[0]) for s, at in ((rows, row), (columns, column)))
    return _natural(whole.curve, row, column, jnp.ones(n))[0]


def _inverse(cdf: Callable[[Array], Array], shares: Array) -> Array:
    """Where a cdf, given at the cells' edges, reaches each share. Cell i is centred on i."""
    cell, bits = jnp.zeros(shares.shape, int), _FINE.bit_length()
    wanted = shares * cdf(cell + _FINE)

    def halve(k: Array, cell: Array) -> Array:
        trial = jnp.minimum(cell + (1 << (bits - 1 - k)), _FINE - 1)
        return jnp.where(cdf(trial) <= wanted, trial, cell)

    cell = jax.lax.fori_loop(0, bits, halve, cell)
    lower, upper = cdf(cell), cdf(cell + 1)
    return cell - 0.5 + (wanted - lower) / jnp.where(upper > lower, upper - lower, 1)


@compiled
def _mode(whole: Normalised) -> Array:
    curve, log_masses = whole.curve, _log_masses(whole)

    def height(steps: Array) -> Array:
        density = lattices.interpolate(whole.table, log_masses, steps[:1], steps[1:])[0, 0]
        return _natural(curve, steps[0], steps[1], density)[1]

    def climb(_: int, steps: Array) -> Array:
        move = -jnp.linalg.solve(jax.hessian(height)(steps), jax.grad(height)(steps))
        return jnp.where(jnp.max(jnp.abs(move)) < 1, steps + move, steps)

    fixed = jax.lax.stop_gradient(whole)
    rows, columns, shares = _fine_grid(fixed)
    i, j = divmod(jnp.argmax(_natural(fixed.curve, rows[:, None], columns, shares)[1]), _FINE)
    top = jax.lax.fori_loop(0, 3, climb, jnp.stack([rows[i], columns[j]]))
    return _natural(curve, top[0], top[1], jnp.ones(()))[0]


@compiled
def _error(whole: Normalised, reference: Rule) -> Array:
    lattice: Lattice = whole.table
    scores, weights = strata()
    index = jnp.searchsorted(jnp.cumsum(lattice.shares), jax.scipy.special.ndtr(scores))
    points = lattices.points_of(whole.curve, index)
    gaps, errors = errors_at(whole.curve, reference, points, lattice.modes[index])
    of_sum = lattice.disagreement() ** 1.5 + jnp.sum(lattice.shares * lattice.rim)
    return weights @ (jnp.abs(gaps) + errors) + of_sum
