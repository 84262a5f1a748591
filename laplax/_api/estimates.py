"""From a problem to an `Estimate`: what `integrate`, `probability` and `expectation` share."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from laplax._api.failure import describe_search, raise_on_failure
from laplax._core.integrand import Model, Peak
from laplax._core.newton import Newton
from laplax._core.rule import Rule
from laplax._results.base import concrete
from laplax._results.estimate import Estimate
from laplax._rules.default import best_cheap_rule
from laplax._status import Status


class Outcome(NamedTuple):
    value: Any
    log_value: Any
    error: Any  # NaN unless the rule assesses itself
    pareto_k: Array
    status: Array
    doubtful: Array  # whether the rule's fallback is wanted
    peak: Peak


class Problem(abc.ABC):
    """A pytree of all that a function was given, so that another rule can solve it later."""

    model: Model
    x0: Any
    solver: Newton

    @abc.abstractmethod
    def solve(self, rule: Rule) -> Outcome: ...

    def assessed(self, outcome: Outcome) -> Any:
        """What `error` is the error of."""
        return outcome.value

    def describe(self, status: Status, peak: Peak) -> str:
        return describe_search(status, peak, self.model)


def estimate(problem: Problem, rule: Rule, throw: bool | None) -> Estimate:
    return solve_problem(problem, rule, throw)[0]


def solve_problem(problem: Problem, rule: Rule, throw: bool | None) -> tuple[Estimate, Peak]:
    working = rule if rule.assesses_itself or rule.fallback is None else rule.fallback
    outcome = _solve(problem, working)
    raise_on_failure(outcome.status, throw, lambda status: problem.describe(status, outcome.peak))
    if working.assesses_itself:
        error = Partial(known, outcome.error)
    else:
        error = Partial(_distance_from_default, problem, problem.assessed(outcome))
    found = Estimate(
        outcome.value, outcome.log_value, rule, outcome.pareto_k, outcome.status, error
    )
    return found, outcome.peak


def known(value: Any) -> Any:
    return value


def is_eager(inputs: Any) -> bool:
    """Whether values are known as they are computed, so that Python can branch on them."""
    tracers = (leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.core.Tracer))
    return all(concrete(tracer) is not None for tracer in tracers)


def _solve(problem: Problem, rule: Rule) -> Outcome:
    """Outside `jit`, a fallback is compiled only if it is needed."""
    if rule.fallback is not None and is_eager(problem):
        outcome = problem.solve(rule.alone)
        doubtful = concrete(outcome.doubtful)
        if doubtful is not None and not doubtful:
            return outcome
    return problem.solve(rule)


def _distance_from_default(problem: Problem, own: Any) -> Any:
    problem, own = jax.lax.stop_gradient((problem, own))
    model = problem.model
    reference = best_cheap_rule(model.hessian, model.space.size, model.has_factor)
    outcome = _solve(problem, reference)

    def distance(own: Array, other: Array, error: Array) -> Array:
        gap = jnp.where(own == other, 0, jnp.abs(own - other))
        return jnp.where((outcome.status == Status.OK) | jnp.isnan(own), gap + error, jnp.inf)

    return jax.tree.map(distance, own, problem.assessed(outcome), outcome.error)
