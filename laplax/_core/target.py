"""One number that a result is asked about: an entry of the parameters, or a function of them."""

import math
from typing import Any

from jax import Array

from laplax._core.program import Program
from laplax._core.space import Part, Space
from laplax._core.user_function import flatten
from laplax._pytree import pytree
from laplax._supports import Interval, real


@pytree
class Target:
    """Its value is a coordinate, which `support` maps to the natural scale."""

    function: Program | None
    entry: Any  # among all the entries. It is data, so that one compilation serves them all.
    support: Interval

    @classmethod
    def of(cls, choice: Part | Program, space: Space) -> "Target":
        if isinstance(choice, Program):
            return cls(choice, None, real)
        support: Any = space.isolate((choice,))[2].supports[0]
        earlier = sum(map(math.prod, space.shapes[: choice.leaf]))
        return cls(None, earlier + (choice.entry or 0), support)

    def __call__(self, space: Space, z: Array) -> Array:
        x = space.constrain(z)[0]
        if self.function is not None:
            return self.function(x)
        return self.support.inverse(flatten(x)[self.entry])
