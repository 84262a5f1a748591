"""Where the nested scheme puts its points, in coordinates s in which θ is nearly N(0, 1)."""

import dataclasses
import functools
import itertools
import math

import jax
import numpy as np

MAX_PARAMETERS = 30
_GRIDS = {1: (25, 4.8), 2: (11, 4.25), 3: (9, 4.0), 4: (7, 3.6)}  # nodes an axis, and their reach
_LARGEST_WORK = 3e8  # points times the footprint of one, for a grid in four dimensions
_COMPOSITE_REACH, _COMPOSITE_RADIUS = 2.5, 1.1


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Design:
    """An even grid, or with `side` of zero a central composite design."""

    size: int
    side: int
    reach: float  # the s at which the warp is fitted

    @classmethod
    def choose(cls, size: int, footprint: int) -> "Design":
        side, reach = _GRIDS.get(size, (0, 0))
        if side and (size < 4 or side**size * footprint < _LARGEST_WORK):
            return cls(size, side, reach)
        return cls(size, 0, _COMPOSITE_REACH)

    def __str__(self) -> str:
        return f"{len(self.nodes):,} points {'on a grid' if self.side else 'of a composite design'}"

    @property
    def line(self) -> np.ndarray:
        return np.linspace(-self.reach, self.reach, self.side)

    @property
    def spacing(self) -> float:
        return 2 * self.reach / (self.side - 1) if self.side else 1.0

    @functools.cached_property
    def nodes(self) -> np.ndarray:
        if self.side:
            return np.array(list(itertools.product(self.line, repeat=self.size)))
        axes = math.sqrt(self.size) * np.eye(self.size)
        return _COMPOSITE_RADIUS * np.vstack([0 * axes[:1], axes, -axes, _corners(self.size)])

    @property
    def log_weights(self) -> np.ndarray:
        """A composite design's are exact for the mass and the variance of a standard normal."""
        count = len(self.nodes)
        if self.side:
            return np.full(count, self.size * math.log(self.spacing))
        outer = _COMPOSITE_RADIUS**-2
        shares = np.append(1 - outer, np.full(count - 1, outer / (count - 1)))
        return np.log(shares) + (np.sum(self.nodes**2, 1) + self.size * math.log(2 * math.pi)) / 2


def _corners(size: int) -> np.ndarray:
    """A two-level factorial of resolution five: no product of up to four columns is constant."""
    columns: list[int] = []
    products = [{0}, {0}, {0}, {0}]  # of up to so many columns
    for candidate in itertools.count(1):
        if len(columns) == size:
            break
        if candidate not in products[3]:
            columns.append(candidate)
            for order in (3, 2, 1):
                products[order] |= {candidate ^ other for other in products[order - 1]}
    runs = np.arange(1 << columns[-1].bit_length())
    return (-1.0) ** np.bitwise_count(runs[:, None] & np.array(columns))
