"""The choice behind `rule=None`. It depends on shapes alone, never on values."""

from laplax._core.rule import Rule
from laplax._rules.laplace import Laplace
from laplax._rules.quadrature import Quadrature


def choose_rule(rule: Rule | None, size: int, has_factor: bool) -> Rule:
    """The rule for an integral over `size` dimensions."""
    if rule is None:
        return Quadrature() if size == 1 and not has_factor else Laplace()
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be a rule such as Laplace() or Quadrature(), not {rule!r}.")
    rule.check(size)
    return rule
