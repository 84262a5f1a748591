"""Adaptive Gauss-Hermite quadrature."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.hermite_e import hermegauss, hermevander

from laplax._core import chebyshev
from laplax._core.integrand import Integrand, Peak, Statistic
from laplax._core.rule import Integral, Means, Rule
from laplax._pytree import pytree, static
from laplax._rules.frame import frame_at
from laplax._rules.nodes import terms_at, unless_swamped
from laplax._rules.roughness import with_roughness

MAX_ORDER, MAX_NODES = 200, 10**7
_LEAST_ASSESSED = 5


@pytree
class GaussHermite(Rule):
    """A grid of `n` Gauss-Hermite nodes along each axis of the Gaussian at the mode.

    `GaussHermite(1)` is `Laplace()`. It converges fast on a smooth density with light tails, and
    slowly on a heavy tail or a curved ridge. The grid has at most ten million nodes. With
    `Diagonal()` or `Blocks()`, each block gets a grid of its own.
    """

    n: int = static()

    def __post_init__(self) -> None:
        if not (isinstance(self.n, int | np.integer) and 1 <= self.n <= MAX_ORDER):
            raise ValueError(
                f"GaussHermite needs a whole number of nodes from 1 to {MAX_ORDER}, not {self.n!r}."
            )

    @property
    def assesses_itself(self) -> bool:  # type: ignore[override]
        return self.n >= _LEAST_ASSESSED

    def check(self, size: int) -> None:
        if size * math.log(self.n) > math.log(MAX_NODES + 0.5):
            most = int((MAX_NODES + 0.5) ** (1 / size))
            fewer = f"GaussHermite({most}), " if most > 2 else ""
            raise ValueError(
                f"{self} needs a grid of {self.n}^{size} nodes in {size} dimensions, and the limit "
                f"is {MAX_NODES:,}. Use {fewer}Importance(n, key), or leave rule out."
            )

    def tolerance(self, size: int) -> float:
        return 3e-3

    def lanes(self, size: int) -> int:
        return int(self.n) ** size

    def estimate(self, integrand: Integrand, peak: Peak, statistic: Statistic | None) -> Integral:
        frame, size = frame_at(integrand, peak)[0], peak.z.size
        nodes, weights = hermegauss(self.n)
        xp: Any = np if self.lanes(size) < 2**12 else jnp  # a large constant is slow to compile
        index = xp.arange(self.lanes(size))[:, None] // self.n ** np.arange(size) % self.n
        log_weights = xp.asarray(np.log(weights) + nodes**2 / 2)[index].sum(1)
        terms = terms_at(integrand, statistic, frame.place(xp.asarray(nodes)[index]), log_weights)
        log_sum, shares = terms.normalised()
        found = Integral(
            log_sum + frame.log_volume, unless_swamped(peak.status_given(log_sum), peak)
        )
        if not self.assesses_itself:
            return found

        shares, values = jax.lax.stop_gradient((shares, terms.values))
        found = found._replace(error=grid_error(self.n, size, 0, 1.5, shares))
        if statistic is not None:
            mean, sd = terms.moments()
            standard = (values - jax.lax.stop_gradient(mean)) / jnp.where(sd > 0, sd, 1)
            error = functools.partial(grid_error, self.n, size, 2, 1.0)
            errors = sd * jax.vmap(error, 1)(shares[:, None] * standard)
            found = found._replace(means=Means(mean, errors, sd))
        return with_roughness(found, integrand, frame)


def grid_error(n: int, size: int, degree: int, power: float, terms: Array) -> Array:
    """Of a sum of terms, from what a Gaussian times a polynomial of low degree leaves of them.

    Along each axis, that is the mass beyond the outer nodes, and a wave too fast for the spacing.
    The constants are fitted to the problems in benchmarks/known_integrals.py.
    """
    nodes, weights = hermegauss(n)
    basis = hermevander(nodes, degree) / np.sqrt([math.factorial(k) for k in range(degree + 1)])
    leftover = np.eye(n) - (weights / weights.sum())[:, None] * basis @ basis.T
    signs = (-1.0) ** np.arange(n)
    probes = np.stack([leftover[0], leftover[-1], signs @ leftover, signs * nodes / 2 @ leftover])

    grid = terms.reshape((n,) * size)
    margins = jnp.stack([jnp.moveaxis(grid, i, 0).reshape(n, -1).sum(1) for i in range(size)])
    ends, waves = jnp.split(chebyshev.apply(probes, margins, axis=1), 2, 1)
    ratios = jnp.fmin(jnp.abs(margins[:, :: n - 1] / margins[:, 1 :: n - 3]), 0.9)
    return 0.3 * jnp.sum(jnp.abs(ends) * ratios / (1 - ratios)) + jnp.sum(waves**2) ** power
