"""The result of `nested`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpy.polynomial.hermite_e import hermegauss

from laplax._batching import map_in_chunks
from laplax._core.derivatives import nan_unless, without_derivatives
from laplax._core.grid import Grid
from laplax._core.latent_marginals import draw_latents, latent_mixtures
from laplax._core.mixture import Mixture, skewed
from laplax._core.parameter_marginals import draw_parameters, parameter_mixture
from laplax._core.rule import Rule
from laplax._core.space import Space
from laplax._core.user_function import flatten, unflatten
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._pytree import pytree
from laplax._results.base import ROWS_SHOWN, Result, computed, per_member, per_member_with_key
from laplax._results.density import Density
from laplax._results.plots import plot_intervals
from laplax._results.tables import STATISTICS, Table, column, entry_labels
from laplax._status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Marginals(NamedTuple):
    """Each is shaped like the start. `lower` and `upper` bound the central 95%."""

    mean: Any
    sd: Any
    lower: Any
    median: Any
    upper: Any


@pytree
class Posterior(Result):
    """The joint posterior of theta and the latents. All is on the natural scale."""

    code: Array
    _grid: Grid
    _density: Callable[[Array, Grid, Any, bool], Density]

    @property
    def rule(self) -> Rule:
        """How the latents were integrated out."""
        return self._grid.posterior.rule

    @property
    def hessian(self) -> Structure:
        """The structure that was used for the latents."""
        return self._grid.posterior.joint.hessian

    @computed
    def log_evidence(self) -> Array:
        """The log of the integral of `exp(logp)` over both."""
        return jax.nn.logsumexp(self._grid.log_masses)

    @computed
    def theta(self) -> Marginals:
        """The `mean`, `sd`, `lower`, `median` and `upper` of every entry of theta."""
        space = self._grid.posterior.parameters
        plain = space.unbounded()

        def of_entry(entry: Array) -> tuple[Array, Array, Array]:
            g = lambda t: flatten(plain.constrain(t)[0])[entry]  # noqa: E731
            mixture, near = parameter_mixture(self._grid, g)
            shares = jax.nn.softmax(mixture.log_masses, where=near)
            return (
                mixture.quantiles(),
                jnp.where(shares > 0, mixture.means, g(self._grid.warp.centre)),
                shares,
            )

        quantiles, values, shares = jax.lax.map(of_entry, jnp.arange(space.entries))
        return _marginals(space, _moments(_bounded(space, values), shares), quantiles)

    @computed
    def latent(self) -> Marginals:
        """The same for every latent, at about the cost of one selected inverse for each point."""
        space = self._grid.posterior.joint.space
        log_masses, means, sds, skews = latent_mixtures(self._grid, space.unbounded())
        # Two nodes give the mean and variance of what no support has bent.
        nodes, weights = hermegauss(2 if space.unbounded() is space else 7)
        steps = skewed(nodes, skews[:, None, None]) if nodes.size > 2 else nodes
        values = (means[..., None] + sds[..., None] * steps).reshape(len(means), -1)
        shares = jnp.outer(jax.nn.softmax(log_masses), weights / weights.sum()).ravel()

        def quantiles(*own: Array) -> Array:
            return Mixture(log_masses, *own).quantiles()

        found = map_in_chunks(quantiles, 8 * log_masses.size, means, sds, skews)
        return _marginals(space, _moments(_bounded(space, values), shares), found)

    @per_member
    def marginal(self, of: Any) -> Density:
        """The density of one number: an index, a name, or a smooth function of theta."""
        return self._density(self.code, self._grid, of, False)

    @per_member
    def latent_marginal(self, of: Any) -> Density:
        """The same for the latents. A function should depend mainly on one linear combination."""
        return self._density(self.code, self._grid, of, True)

    @per_member_with_key
    @compiled(static_argnums=2)
    def sample(self, key: Array, n: int) -> tuple[Any, Any]:
        """`n` independent joint draws `(u, theta)`. They have no derivatives."""
        reason = (
            "The draws of a Posterior have no derivatives, since each picks a point of the grid. "
            "Use its theta, latent or marginals, or jax.lax.stop_gradient(posterior)."
        )
        grid, keys = without_derivatives(self._grid, reason), jax.random.split(key, 3)
        index, s, centres = draw_parameters(grid, keys[0], max(n, 1))
        z, order = (
            draw_latents(grid, index, s, centres, keys[1]),
            jax.random.permutation(keys[2], n),
        )
        pairs = (grid.posterior.joint.space, z), (grid.posterior.parameters, grid.warp(s))
        return nan_unless(
            self.ok, tuple(jax.vmap(space.constrain)(x[order])[0] for space, x in pairs)
        )

    def plot(self, ax: "Axes | None" = None, *, of: str | None = None, **style: Any) -> "Axes":
        """Draw the latents' medians and 95% intervals, or those of the array that `of` names."""
        ax = self._axes(ax)
        return plot_intervals(self._spaces[0], self.latent[2:], of, ax, style)

    @property
    def _spaces(self) -> tuple[Space, Space]:
        return self._grid.posterior.joint.space, self._grid.posterior.parameters

    def _table(self) -> Table:
        pairs = zip(STATISTICS, self.theta, self.latent, strict=True)
        columns = {name: column(both, self.code.shape) for name, *both in pairs}
        return Table(entry_labels(*self._spaces[::-1]), columns)

    def _failure_report(self) -> list[str | Table]:
        cause = Status(int(self.code)).explain("The posterior")
        return [f"The nested scheme failed ({self.status}).\n{cause}"]

    def _report(self, most: int | None) -> list[str | Table]:
        whole, count = self._table(), self._spaces[1].entries

        def part(rows: slice, title: str) -> Table:
            return Table(whole.labels[rows], {k: c[rows] for k, c in whole.columns.items()}, title)

        return [
            f"Posterior by the nested scheme, from {self._grid.design}\n Rule: {self.rule}\n"
            f" Hessian: {self.hessian}\n Log evidence: {self.log_evidence:.3f}",
            part(slice(count), "Parameters"),
            part(slice(count, None), "Latents")._replace(most=most),
        ]

    def _text(self) -> str:
        return str(self._summary(ROWS_SHOWN))


def _bounded(space: Space, values: Array) -> Array:
    """From rows for the entries of `space.unbounded()`, to the natural scale."""
    return jax.vmap(lambda x: flatten(space.bounded(unflatten(x, space.example()))), 1, 1)(values)


def _moments(values: Array, shares: Array) -> tuple[Array, Array]:
    mean = jnp.sum(shares * values, 1)
    return mean, jnp.sqrt(jnp.sum(shares * (values - mean[:, None]) ** 2, 1))


def _marginals(space: Space, moments: tuple[Array, Array], quantiles: Array) -> Marginals:
    columns = (*moments, *_bounded(space, quantiles).T)
    return Marginals(*(unflatten(column, space.example()) for column in columns))
