"""The posterior of θ at the points of a design, all solved as one batch."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._batching import chunked, map_in_chunks
from laplax._core.curve import first_failure
from laplax._core.derivatives import with_derivatives
from laplax._core.design import Design
from laplax._core.likelihood import Likelihood, latent_peak
from laplax._core.precision import by_precision
from laplax._core.verdict import Summit
from laplax._core.warp import Warp, fit_warp
from laplax._devices import compiled
from laplax._hessians.dense import Dense
from laplax._pytree import pytree
from laplax._status import Status

_MOST_ROUNDS = 4
_HEAVY_FACE = 2e-3  # as a share of the mass


@pytree
class LogPosterior(Likelihood):
    """Of t. The user's `logp` holds the prior of θ."""

    def extra(self, t: Array) -> Array:
        return self.parameters.constrain(t)[1]


class _Nodes(NamedTuple):
    modes: Array
    values: Array  # -inf where a solve failed
    status: Array


@pytree
class Grid:
    posterior: LogPosterior
    design: Design
    warp: Warp
    nodes: _Nodes
    log_weights: Array

    @property
    def points(self) -> Array:
        """In s. Where there is no mass the best point stands in, so that all is finite."""
        return jnp.asarray(self.design.nodes)[self._usable]

    @property
    def modes(self) -> Array:
        return self.nodes.modes[self._usable]

    @property
    def _usable(self) -> Array:
        masses = self.nodes.values + self.log_weights
        matters = masses > jnp.max(masses) - by_precision(40, 20)
        return jnp.where(matters, jnp.arange(masses.size), jnp.argmax(masses))

    @property
    def log_masses(self) -> Array:
        return self.nodes.values + self.log_weights

    def prepared(self) -> "Grid":
        return dataclasses.replace(self, posterior=self.posterior.prepared())

    def map(self, function: Any, *more: Array) -> Any:
        """`function(s, mode, ...)` at each point."""
        return map_in_chunks(function, 2 * self.posterior.footprint, self.points, self.modes, *more)


def lay_grid(original: LogPosterior, summit: Summit) -> tuple[Grid, Array, Array]:
    """The grid, its status, and the point to blame for a failed solve.

    The values are differentiable in the data. The points themselves stay put.
    """
    posterior, summit = jax.lax.stop_gradient((original, summit))
    points = len(Design.choose(summit.point.t.size, posterior.footprint).nodes)
    grid, status, worst = chunked(_lay, points * posterior.footprint)(posterior.prepared(), summit)
    grid = dataclasses.replace(grid, posterior=original)
    nodes = grid.nodes._replace(values=with_derivatives(grid.nodes.values, _values_again, grid))
    return dataclasses.replace(grid, nodes=nodes), status, worst


def _values_again(grid: Grid) -> Array:
    posterior = grid.posterior.prepared()
    again = grid.map(lambda s, z: posterior.around(z)(grid.warp(s)))
    return jnp.where(grid._usable == jnp.arange(again.size), again, grid.nodes.values)


def _lay(posterior: LogPosterior, summit: Summit) -> tuple[Grid, Array, Array]:
    top = summit.point
    design = Design.choose(top.t.size, posterior.footprint)
    factor = Dense().factorise(summit.information)
    axes, log_volume = factor.inverse_root, -factor.log_det / 2
    _, response = jax.linearize(posterior.around(top.z).mode, top.t)
    drifts = jax.vmap(response)(axes)
    # The error of the design itself is far larger.
    solver = dataclasses.replace(posterior.solver, tolerance=posterior.solver.tolerance or 1e-2)

    @compiled  # so that it is traced once
    def at(offset: Array) -> _Nodes:
        t = top.t + offset @ axes
        start = top.z + jnp.matmul(3 * jnp.tanh(offset / 3), drifts)
        peak = latent_peak(posterior.model(t), start, posterior.rule, solver, checked=False)
        value, status = posterior.integrate(t, peak)
        status = jnp.where(
            (status == Status.OK) & jnp.isnan(value), Status.NON_FINITE_START, status
        )
        return _Nodes(peak.z, jnp.where(status == Status.OK, value, -jnp.inf), status)

    def solve(offsets: Array) -> _Nodes:
        return map_in_chunks(at, posterior.footprint, offsets)

    def advance(state: Any) -> Any:
        rounds, warp, _, _ = state
        s = jnp.asarray(design.nodes)
        nodes = solve(warp.offsets(s))
        log_weights = design.log_weights + warp.log_slopes(s) + log_volume
        grid = Grid(None, design, warp, nodes, log_weights)  # type: ignore[arg-type]
        heavy = _faces(design, jax.nn.softmax(nodes.values + log_weights)) > _HEAVY_FACE
        wider = warp._replace(extents=warp.extents * jnp.where(heavy, 1.6, 1))
        return rounds + 1, wider, grid, jnp.any(heavy)

    warp, is_proper = fit_warp(lambda x: top.value - solve(x).values, top.t, axes, design.reach)
    first = jnp.int32(0), warp, None, jnp.array(True)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(advance, first)[2])
    grid = jax.lax.while_loop(
        lambda state: state[3] & (state[0] < _MOST_ROUNDS), advance, (*first[:2], blank, first[3])
    )[2]
    status, worst = _check(grid)
    return grid, first_failure(~is_proper * Status.DIVERGENT, status), worst


def _faces(design: Design, shares: Array) -> Array:
    """The share of the mass on each outer face of a grid."""
    if not design.side:
        return jnp.zeros((2, design.size))
    on_face = np.isclose(design.nodes, np.array([-1, 1])[:, None, None] * design.reach)
    return jnp.sum(on_face * shares[:, None], 1)


def _check(grid: Grid) -> tuple[Array, Array]:
    """A failed point is harmless only if those next to it hold no mass to speak of."""
    design, nodes = grid.design, grid.nodes
    shares = jax.nn.softmax(nodes.values + grid.log_weights)
    nearby, waves = jnp.ones_like(shares), jnp.zeros(())
    if design.side:
        cube, size = shares.reshape((design.side,) * design.size), design.size
        nearby = jax.lax.reduce_window(
            cube, 0.0, jax.lax.max, (3,) * size, (1,) * size, "SAME"
        ).ravel()
        signs = (-1.0) ** np.round((design.nodes + design.reach) / design.spacing)
        waves = jnp.max(jnp.abs(jnp.sum(shares[:, None] * signs, 0)))
    lost = jnp.where(nodes.status == Status.OK, 0, jnp.nan_to_num(nearby, nan=1))
    worst = jnp.argmax(lost)
    faults = [lost[worst] > 1e-3, jnp.any(_faces(design, shares) > 5 * _HEAVY_FACE), waves > 0.6]
    status = jnp.select(faults, [nodes.status[worst], Status.DIVERGENT, Status.NOT_GAUSSIAN])
    return status.astype(jnp.int32), worst
