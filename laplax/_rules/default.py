"""The choice behind `rule=None`. It depends on shapes alone, never on values."""

import dataclasses

from laplax._core.rule import Rule
from laplax._rules.corrected import Corrected
from laplax._rules.gauss_hermite import GaussHermite
from laplax._rules.importance import Importance
from laplax._rules.laplace import Laplace
from laplax._rules.quadrature import Quadrature
from laplax._rules.sliced import Sliced

LARGEST_SAMPLED = 20  # beyond this, a few thousand draws cannot reshape the proposal
_LARGEST_SLICED, _DRAWS = 200, 4096


def best_cheap_rule(size: int, many: bool = False) -> Rule:
    """The default for one integral, and the yardstick for rules that cannot assess themselves."""
    if size <= 1:
        return Quadrature()
    first: Rule = Corrected(2 if many or size > 8 else 4)
    if size <= 3:
        first = GaussHermite(({2: 9, 3: 7} if many else {2: 15, 3: 9})[size])
    last = (
        None
        if size > LARGEST_SAMPLED
        else Importance(_DRAWS * (4 if size <= 3 and not many else 1))
    )
    if many or size > _LARGEST_SLICED:
        return dataclasses.replace(first, fallback=last)
    across = GaussHermite(15) if size <= 3 else Corrected(2)
    return dataclasses.replace(first, fallback=Sliced(across, fallback=last))


def choose_rule(rule: Rule | None, size: int, has_factor: bool, many: bool = False) -> Rule:
    """The rule for an integral over `size` dimensions, or for the `many` behind a density."""
    if rule is None:
        if has_factor or size == 0:
            return Laplace()
        # Normalising a density cancels most of Laplace's error, so it is corrected only if needed.
        best = best_cheap_rule(size, many)
        return Laplace(fallback=best) if many and size > 3 else best
    link: object = rule
    while link is not None:
        if not isinstance(link, Rule):
            raise TypeError(f"rule must be a rule such as Laplace() or Quadrature(), not {link!r}.")
        link.check(size)
        if link is not rule and not link.assesses_itself:
            raise ValueError(f"A fallback must estimate its own error, and {link} does not.")
        link = link.fallback
    return rule
