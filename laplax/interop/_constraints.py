"""NumPyro's constraints as supports."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to, constraints

from laplax import _supports
from laplax._api.distributions import interval_of
from laplax._core.program import trace
from laplax._pytree import pytree, static
from laplax._supports import Interval, Shape, Support

_SAME = [
    (constraints.simplex, _supports.simplex),
    (constraints.ordered_vector, _supports.ordered),
    (constraints.positive_definite, _supports.positive_definite),
]


def entrywise(constraint: Any) -> Any:
    is_wrapped = isinstance(constraint, constraints.independent)
    return entrywise(constraint.base_constraint) if is_wrapped else constraint


def support_of(constraint: Any, name: str) -> Support:
    constraint = entrywise(constraint)
    if (found := interval_of(constraint)) is not None:
        return found
    if isinstance(constraint, constraints.zero_sum) and constraint.event_dim == 1:
        return _supports.sum_to_zero
    for theirs, ours in _SAME:
        if constraint is theirs:
            return ours
    try:
        return Transformed(biject_to(constraint))
    except NotImplementedError:
        raise ValueError(
            f"The site {name!r} lives on {constraint}, which has no unconstrained coordinates. "
            "Sample a real vector, and transform it in the model."
        ) from None


class _Entangled(Support):
    """No entry has a coordinate of its own."""

    entries_stand_alone = False

    def coordinate_range(self, coordinate: int, shape: Shape) -> Interval:
        return Interval(1.0, 2.0)  # it saturates at both ends, as the worst of these do


@pytree
class Transformed(_Entangled):
    """The image of one of NumPyro's bijections, such as the Cholesky factors of correlations."""

    transform: Any

    def __repr__(self) -> str:
        return repr(self.transform.codomain)

    def size(self, shape: Shape) -> int:
        return math.prod(self.transform.inverse_shape(shape))

    def constrain(self, z: Array, shape: Shape) -> tuple[Array, Array]:
        z = z.reshape(self.transform.inverse_shape(shape))
        x = self.transform(z)
        return x, jnp.sum(self.transform.log_abs_det_jacobian(z, x))

    def unconstrain(self, x: Array) -> Array:
        return self.transform.inv(x).ravel()

    def contains(self, x: Any) -> Any:
        return self.transform.codomain(x).all()

    def entry_of(self, coordinate: int, shape: Shape) -> None:
        return None


@pytree
class Relative(_Entangled):
    """A support that moves with other sites, as that of `Uniform(0, a)` does."""

    at: Callable[[list[Array]], Support]
    count: int = static()
    parents: tuple[str, ...] = static()

    def __repr__(self) -> str:
        return f"bounded by {' and '.join(self.parents)}"

    def size(self, shape: Shape) -> int:
        return self.count

    def given(self, parents: list[Array]) -> Support:
        return self.at(parents)


def with_moving_bounds(
    supports_at: Callable[[Mapping[str, Array]], dict[str, Support]],
    x0: dict[str, Array],
    supports: dict[str, Support],
) -> dict[str, Support]:
    """`supports`, as they are at x0, but `Relative` where one depends on other sites."""

    def moves(names: Any, causes: Any) -> bool:
        def bounds(moved: dict[str, Array]) -> list[Support]:
            return [support for name, support in supports_at(x0 | moved).items() if name in names]

        try:  # JAX's own analysis, which sees through `scan`
            batch = {cause: x0[cause][None] for cause in causes}
            jax.eval_shape(jax.vmap(bounds, out_axes=None), batch)
        except ValueError:
            return True
        return False

    def relative(name: str) -> Support:
        parents = tuple(cause for cause in x0 if moves([name], [cause]))
        if name in parents:
            raise ValueError(
                f"The bounds of the site {name!r} depend on its own earlier entries. "
                "Sample on a fixed range, and rescale in the model."
            )

        def at(values: list[Array]) -> Support:
            return supports_at(x0 | dict(zip(parents, values, strict=True)))[name]

        program = trace(at, [x0[parent] for parent in parents])[0]
        return Relative(program, supports[name].size(x0[name].shape), parents)

    bounded = [name for name, support in supports.items() if jax.tree.leaves(support)]
    if not bounded or not moves(bounded, x0):
        return supports
    return supports | {name: relative(name) for name in bounded if moves([name], x0)}
