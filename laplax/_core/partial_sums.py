"""Many summands, added one at a time: each partial sum is tabulated, and becomes a summand."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from laplax._core.convolution import SumSlices
from laplax._core.curve import Curve, first_failure
from laplax._core.distribution import normalise
from laplax._core.marching import tabulate
from laplax._core.newton import Newton
from laplax._core.rule import Rule
from laplax._core.summands import OneOf, Summand, member, stack_alike, tabulated
from laplax._core.table import differentiable_values
from laplax._hessians.base import Structure
from laplax._status import Status

_CORNERS = 16  # a sum with more is smooth enough to do without them


def curve_of_sum(
    summands: Sequence[Summand], hessian: Structure, rule: Rule, solver: Newton
) -> tuple[Curve, Array]:
    """The last convolution, and the status of those before it."""

    def curve_of(first: Summand, second: Summand) -> Curve:
        slices = SumSlices(first, second, hessian)
        return Curve(slices, slices.anchor(), rule, solver)

    def add(state: tuple[Summand, Array], summand: Summand) -> tuple[Summand, Array]:
        total, status = _as_summand(curve_of(state[0], summand))
        return total, first_failure(state[1], status)

    ok = jnp.int32(Status.OK)
    if len(summands) == 2:
        return curve_of(*summands), ok
    # In this order, the kind of support that the partial sums have changes at most twice.
    first, second, *middle, last = sorted(summands, key=_unbounded_sides)
    state = add((first, ok), second)
    for _, group in itertools.groupby(middle, _unbounded_sides):
        alike = list(group)
        if any(b > a for a, b in zip(*map(_unbounded_sides, (state[0], alike[0])), strict=True)):
            state = add(state, alike.pop(0))
        if alike:
            state = _add_all(add, state, alike)
    return curve_of(state[0], last), state[1]


def _unbounded_sides(summand: Summand) -> tuple[bool, bool]:
    return summand.support.lower is None, summand.support.upper is None


def _add_all(add: Any, state: Any, summands: list[Summand]) -> Any:
    """One compiled step serves them all."""
    stacks, places = stack_alike([summand.logp for summand in summands])
    parts = [(s.support, s.mode, s.sd, s.corners) for s in summands]

    def step(state: Any, item: Any) -> tuple[Any, None]:
        (group, index), rest = item
        logp = OneOf(tuple(member(stack, index) for stack in stacks), group)
        return add(state, Summand(logp, *rest)), None

    items = tuple(places.T), jax.tree.map(lambda *leaves: jnp.stack(leaves), *parts)
    return jax.lax.scan(step, state, items)[0]


def _as_summand(curve: Curve) -> tuple[Summand, Array]:
    table, status, _ = tabulate(jax.lax.stop_gradient(curve), whole=True)
    support, corners = curve.slices.support, curve.slices.kinks()
    distribution = normalise(table.without_modes(), support, differentiable_values(curve, table))
    if corners.size > 1:
        corners = jnp.unique(corners, size=_CORNERS + 1, fill_value=jnp.nan)
        corners = jnp.where(jnp.isnan(corners[-1]), corners[:-1], jnp.nan)
    return tabulated(distribution, distribution.log_mass, support, corners), status
