"""The result of `laplace`."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from laplax._core.delta import natural_variances
from laplax._core.modules import without_settings
from laplax._core.space import Space
from laplax._core.user_function import flatten
from laplax._devices import compiled
from laplax._hessians.base import Factor
from laplax._hessians.dense import MAX_SIZE
from laplax._pytree import pytree
from laplax._results.base import Result, as_floats, per_member, per_member_with_key
from laplax._results.plots import plot_intervals
from laplax._results.tables import Table, column, entry_labels
from laplax._rules.laplace import log_gaussian_volume
from laplax._supports import Interval, real

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@pytree
class Gaussian(Result):
    """The Gaussian at the mode, on the unconstrained scale, seen on the natural scale.

    Attributes:
        log_integral: Laplace's approximation to the log of the integral.
    """

    log_integral: Array
    code: Array
    _space: Space
    _centre: Array
    _factor: Factor

    @property
    @per_member
    @compiled
    def mode(self) -> Any:
        """Shaped like `x0`. With a support, the image of the unconstrained mode."""
        return self._space.constrain(self._centre)[0]

    @property
    @per_member
    @compiled
    def sd(self) -> Any:
        """Standard deviations, shaped like `x0`. With a support, by the delta method."""
        return jax.tree.map(jnp.sqrt, natural_variances(self._space, self._centre, self._factor))

    @property
    @per_member
    @compiled
    def cov(self) -> Array:
        """The covariance matrix of the entries of x, in `ravel_pytree` order."""
        if self._centre.size > MAX_SIZE:
            raise ValueError(
                f"cov is limited to {MAX_SIZE:,} coordinates, and x has {self._centre.size:,}. "
                "Use sd or sample."
            )
        _, response = jax.linearize(lambda z: flatten(self._space.constrain(z)[0]), self._centre)
        moves = jax.vmap(lambda e: response(self._factor.colour(e)))(jnp.eye(self._centre.size))
        return moves.T @ moves

    @property
    def unconstrained(self) -> "Gaussian":
        """The Gaussian itself. A leaf whose support ties its entries together becomes flat."""
        space = self._space
        shapes = tuple(
            shape if isinstance(support, Interval) or size == math.prod(shape) else (size,)
            for support, shape, size in zip(space.supports, space.shapes, space.sizes, strict=True)
        )
        space = dataclasses.replace(space, shapes=shapes, supports=(real,) * len(shapes))
        return dataclasses.replace(self, _space=space)

    @per_member_with_key
    @compiled(static_argnums=2)
    def sample(self, key: Array, n: int) -> Any:
        """`n` draws on the natural scale, along a new first axis of each leaf."""

        def draw(noise: Array) -> Any:
            return self._space.constrain(self._centre + self._factor.colour(noise))[0]

        return jax.vmap(draw)(jax.random.normal(key, (n, self._centre.size)))

    @per_member
    def logpdf(self, x: Any) -> Array:
        """The log density of those draws at x, which may have leading axes of its own."""
        space = self._space
        leaves = [as_floats(leaf, "x") for leaf in space.tree.flatten_up_to(without_settings(x))]
        batch = leaves[0].shape[: max(0, leaves[0].ndim - len(space.shapes[0]))]
        for leaf, shape, name in zip(leaves, space.shapes, space.leaf_names(), strict=True):
            if leaf.shape != batch + shape:
                raise ValueError(f"{name} must have shape {batch + shape}, not {leaf.shape}.")
        rows = [
            leaf.reshape((-1, *shape)) for leaf, shape in zip(leaves, space.shapes, strict=True)
        ]
        return _log_densities(self, rows).reshape(batch)

    def plot(self, ax: "Axes | None" = None, *, of: str | None = None, **style: Any) -> "Axes":
        """Draw each entry's mode and 95% interval, or those of the array that `of` names."""
        ax = self._axes(ax)
        return plot_intervals(self._space, self._limits(), of, ax, style)

    @per_member
    @compiled
    def _limits(self) -> tuple[Any, Any, Any]:
        """The mode between 95% limits, which stay inside any interval."""
        plain = dataclasses.replace(self, _space=self._space.unbounded())
        mode, sd = plain.mode, plain.sd

        def at(score: float) -> Any:
            return self._space.bounded(jax.tree.map(lambda m, s: m + score * s, mode, sd))

        return at(-1.959964), at(0), at(1.959964)

    @property
    def _spaces(self) -> tuple[Space, ...]:
        return (self._space,)

    def _table(self) -> Table:
        lower, mode, upper = self._limits()
        parts = {"mode": mode, "sd": self.sd, "2.5%": lower, "97.5%": upper}
        columns = {name: column(part, self.code.shape) for name, part in parts.items()}
        return Table(entry_labels(self._space), columns)

    def _report(self, most: int | None) -> list[str | Table]:
        heading = f"Gaussian at the mode\n Log integral: {self.log_integral:.3f}"
        return [heading, self._table()._replace(most=most)]

    def _shown(self) -> dict[str, Any]:
        return {"log_integral": self.log_integral, "mode": self.mode, "sd": self.sd}


@compiled
@functools.partial(jax.vmap, in_axes=(None, 0))
def _log_densities(gaussian: Gaussian, leaves: list[Array]) -> Array:
    space, factor = gaussian._space, gaussian._factor
    inside = space.contains(leaves)
    z = jnp.where(inside, space.unconstrain(leaves), gaussian._centre)
    squares = jnp.sum(factor.whiten(z - gaussian._centre) ** 2)
    log_density = -squares / 2 - log_gaussian_volume(z.size, factor.log_det)
    missing = jnp.any(jnp.isnan(ravel_pytree(leaves)[0])) | ~gaussian.ok
    outside = jnp.where(missing, jnp.nan, -jnp.inf)
    return jnp.where(inside, log_density - space.constrain(z)[1], outside)
