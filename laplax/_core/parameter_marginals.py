"""Marginals of θ in the nested scheme, from fine lines through the design along one of its axes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.design import Design
from laplax._core.grid import Grid
from laplax._core.mixture import Mixture, along_lines

_BEYOND = 4.0  # in s, past the grid
_LINES = 512  # for a composite design


def parameter_mixture(grid: Grid, g: Callable[[Array], Array]) -> tuple[Mixture, Array]:
    """The distribution of g(t), and which of its components are within reach of the design."""
    design, warp = grid.design, grid.warp
    fine = _fine_line(design)
    rates = jax.grad(lambda s: g(warp(s)))(jnp.zeros(design.size))
    axis = jnp.argmax(jnp.abs(jax.lax.stop_gradient(rates)))
    others, log_masses = (_through_grid if design.side else _through_composite)(grid, axis, fine)
    across = jnp.broadcast_to(others[:, None], (len(others), fine.size, design.size - 1))
    along = jnp.broadcast_to(fine[:, None], (len(others), fine.size, 1))
    s = jnp.roll(jnp.concatenate([along, across], -1), axis, -1)
    log_masses += jax.nn.logsumexp(grid.log_masses) - jax.nn.logsumexp(log_masses)
    values = jax.vmap(jax.vmap(g))(warp(s))
    return along_lines(log_masses, values), jnp.abs(along).ravel() <= max(design.reach, 4) + 0.5


def _fine_line(design: Design) -> np.ndarray:
    step, reach = (0.05 if design.size <= 2 else 0.12), design.reach + _BEYOND
    return np.linspace(-reach, reach, int(2 * reach / step))


def _through_grid(grid: Grid, axis: Array, fine: np.ndarray) -> tuple[Array, Array]:
    """The other coordinates of each line, in cyclic order from the axis; and its log masses."""
    design, size = grid.design, grid.design.size
    log_masses = grid.log_masses
    # What is left of a standard normal is smooth enough to interpolate, and to hold level beyond.
    floor = jax.lax.stop_gradient(jnp.max(log_masses)) - 40
    cube = jnp.maximum(log_masses, floor).reshape((design.side,) * size)
    turns = [
        cube.transpose(np.roll(np.arange(size), -k)).reshape(design.side, -1) for k in range(size)
    ]
    rest = jnp.stack(turns)[axis].T + design.line**2 / 2
    weights = _interpolation(design.line, np.clip(fine, -design.reach, design.reach))
    others = design.nodes[: len(rest), 1:]
    return jnp.asarray(others), rest @ weights - fine**2 / 2


def _interpolation(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(nodes, points): the weights of a cubic spline."""
    from scipy.interpolate import CubicSpline  # slow to import

    return CubicSpline(nodes, np.eye(nodes.size))(points).T


def _through_composite(grid: Grid, axis: Array, fine: np.ndarray) -> tuple[Array, Array]:
    """A composite design is too sparse to interpolate. It gives a cubic along each axis."""
    design, nodes = grid.design, grid.design.nodes
    rest = grid.log_masses - design.log_weights + np.sum(nodes**2, 1) / 2
    rest = jnp.maximum(rest - rest[0], -20)

    def powers(s: np.ndarray) -> np.ndarray:
        return np.clip(s, -nodes.max(), nodes.max())[..., None] ** np.arange(1, 4)

    cubics = jnp.matmul(np.linalg.pinv(powers(nodes).reshape(len(nodes), -1)), rest)
    cubics = jnp.roll(cubics.reshape(design.size, 3), -axis, 0)
    draws = np.random.default_rng(0).normal(size=(_LINES // 2, design.size - 1))
    others = np.kron([[1], [-1]], np.linalg.qr(draws)[0] * np.sqrt(len(draws)))
    along = jnp.sum(powers(fine) * cubics[0], 1) - fine**2 / 2
    return jnp.asarray(others), jnp.sum(powers(others) * cubics[1:], (1, 2))[:, None] + along


def draw_parameters(grid: Grid, key: Array, n: int) -> tuple[Array, Array, Array]:
    """Points by their mass, in order; an s for each; and where each point's s lie on average.

    They scatter about a place a little inside the point, so that the scatter adds no variance.
    """
    design, shares = grid.design, jax.nn.softmax(grid.log_masses)
    choice_key, noise_key = jax.random.split(key)
    index = jnp.sort(jax.random.choice(choice_key, shares.size, (n,), p=shares))
    mean = jnp.sum(shares[:, None] * design.nodes, 0)
    variance = jnp.sum(shares[:, None] * (design.nodes - mean) ** 2, 0)
    spread = jnp.minimum((0.5 * design.spacing) ** 2, variance / 2)
    centres = mean + jnp.sqrt(1 - spread / variance) * (design.nodes - mean)
    noise = jax.random.normal(noise_key, (n, design.size))
    return index, centres[index] + jnp.sqrt(spread) * noise, centres
