"""The choice behind `rule=None`. It depends on shapes and structure alone, never on values."""

import dataclasses

from laplax._core.rule import Rule
from laplax._hessians.base import Structure
from laplax._hessians.dense import MAX_SIZE
from laplax._rules.by_block import BlockGaussHermite, BlockQuadrature
from laplax._rules.corrected import Corrected
from laplax._rules.frame import has_frame
from laplax._rules.gauss_hermite import GaussHermite
from laplax._rules.importance import LARGEST_SAMPLED, Importance
from laplax._rules.laplace import Laplace
from laplax._rules.probed import Probed
from laplax._rules.quadrature import Quadrature
from laplax._rules.sliced import Sliced

_LARGEST_SLICED, _DRAWS = 200, 4096
_NODES_FOR_ONE, _NODES_FOR_MANY = {2: 15, 3: 9}, {1: 25, 2: 9, 3: 7}  # by dimension


def best_cheap_rule(structure: Structure, size: int, has_factor: bool, many: bool = False) -> Rule:
    """The default for one integral, and the yardstick for rules that cannot assess themselves."""
    nodes, width = _NODES_FOR_MANY if many else _NODES_FOR_ONE, _width(structure, has_factor)
    if size <= 1:
        return Quadrature()
    if size > 3 and width in _NODES_FOR_MANY:
        return BlockQuadrature() if width == 1 else BlockGaussHermite(nodes[width], width)
    if not has_frame(structure, size):
        return Probed(2)
    first: Rule = (
        GaussHermite(nodes[size]) if size <= 3 else Corrected(2 if many or size > 8 else 4)
    )
    last = (
        None
        if size > LARGEST_SAMPLED
        else Importance(_DRAWS * (4 if size <= 3 and not many else 1))
    )
    if many or size > _LARGEST_SLICED:
        return dataclasses.replace(first, fallback=last)
    across = GaussHermite(15) if size <= 3 else Corrected(2)
    return dataclasses.replace(first, fallback=Sliced(across, fallback=last))


def choose_rule(
    rule: Rule | None, structure: Structure, size: int, has_factor: bool, many: bool = False
) -> Rule:
    """The rule for an integral over `size` dimensions, or for the `many` behind a density."""
    if rule is not None:
        return _adapted(rule, structure, size, has_factor)
    if has_factor or size == 0:
        return Laplace()
    # Normalising a density cancels most of Laplace's error, so it is corrected only if needed.
    best = best_cheap_rule(structure, size, has_factor, many)
    if many and size > 3:
        return Laplace(fallback=best)
    best.check(size)
    return best


def choose_smooth_rule(
    rule: Rule | None, structure: Structure, size: int, has_factor: bool
) -> Rule:
    """For an objective: fixed nodes and no fallback, so that it is smooth in θ."""
    if rule is None:
        nodes = _NODES_FOR_MANY.get(structure.block_size or size)
        rule = Laplace() if has_factor or nodes is None else GaussHermite(nodes)
    return _adapted(rule, structure, size, has_factor)


def _width(structure: Structure, has_factor: bool) -> int | None:
    """Of independent blocks. A factor multiplies all the blocks together, and so ties them."""
    return None if has_factor else structure.block_size


def _adapted(rule: Rule, structure: Structure, size: int, has_factor: bool) -> Rule:
    """The form of a rule, and of its fallbacks, that serves this structure. Raises if none does."""
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a rule such as Laplace() or Quadrature(), not {rule!r}.")
    fallback = rule.fallback and _adapted(rule.fallback, structure, size, has_factor)
    if fallback is not None and not fallback.assesses_itself:
        raise ValueError(f"A fallback must estimate its own error, and {fallback} does not.")
    width = _width(structure, has_factor) if size > 1 else None
    if isinstance(rule, GaussHermite):
        GaussHermite(rule.n).check(width or size)
        rule = BlockGaussHermite(rule.n, width) if width else GaussHermite(rule.n)
    elif isinstance(rule, Quadrature):
        rule = BlockQuadrature() if width == 1 else Quadrature()
    elif isinstance(rule, Corrected):
        rule = (Corrected if has_frame(structure, size) else Probed)(rule.pairs)
    elif size > MAX_SIZE and not isinstance(rule, Laplace):
        raise ValueError(
            f"rule={rule} needs a dense matrix, which is limited to {MAX_SIZE:,} coordinates, and "
            f"this integral has {size:,}. Use Laplace() or Corrected(), or leave rule out."
        )
    rule.check(size)
    return dataclasses.replace(rule, fallback=fallback)
