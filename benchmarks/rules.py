"""Each rule's accuracy and cost, how true `error` is, and what the default costs."""

import functools

import jax
import known_integrals
import numpy as np
from problems import Regression
from timing import header, ms, race, row, times

import laplax as lx

COUNT, SIZES = 35, (2, 5, 30)
RULES = {
    "default": None,
    "`Laplace()`": lx.Laplace(),
    "`SecondOrder()`": lx.SecondOrder(),
    "`Corrected()`": lx.Corrected(),
    "`GaussHermite(9)`": lx.GaussHermite(9),
    "`Sequential()`": lx.Sequential(),
    "`Importance(10_000)`": lx.Importance(10_000),
}


def estimates(rule, size):
    """Each problem's estimate and its true error. A failure has an infinite one."""
    for _, args, exact in known_integrals.problems(size, COUNT, seed=1):
        options = {"args": args, "rule": rule, "throw": False}
        estimate = lx.integrate(known_integrals.logp, np.zeros(size), **options)
        yield estimate, np.nan_to_num(abs(estimate.log_value - exact), nan=np.inf)


def accuracy():
    header("The median error of the log", "rule", *(f"d = {size}" for size in SIZES))
    for name, rule in RULES.items():
        medians = [
            f"{np.median([true for _, true in estimates(rule, size)]):.0e}"
            if size <= 5 or not isinstance(rule, lx.GaussHermite)
            else ""
            for size in SIZES
        ]
        row(name, *medians)


def calibration():
    header("The true error over `error`", "rule", "at most 3", "median")
    for name in "default", "`Laplace()`":
        found = [
            pair for size in known_integrals.DIMENSIONS for pair in estimates(RULES[name], size)
        ]
        ratios = np.array([true / estimate.error for estimate, true in found if true > 1e-11])
        row(name, f"{np.sum(ratios <= 3)} of {ratios.size}", f"{np.median(ratios):.2f}")


def _timed(work, rules, problem):
    calls = {name: jax.jit(functools.partial(work, problem, rule)) for name, rule in rules.items()}
    data = jax.device_put((problem.X, problem.y))
    return race({name: functools.partial(call, data) for name, call in calls.items()}, rounds=3)[1]


def _evidence(problem, rule, data):
    return lx.integrate(problem.logp, problem.start, args=data, rule=rule).log_value


def _means(problem, rule, data):
    return lx.expectation(lambda x: x, problem.logp, problem.start, args=data, rule=rule).value


def _interval(problem, rule, data):
    return lx.marginal(problem.logp, problem.start, of=0, args=data, rule=rule).interval(0.95)


def _at_points(problem, rule, data):
    options = {"at": problem.at, "normalize": False, "rule": rule}
    return lx.marginal(problem.logp, problem.start, of=0, args=data, **options).log_values


def cost():
    header("The time of `integrate`, over that of `Laplace()`", "model", *RULES)
    for problem in Regression("logistic", 500, 3), Regression("logistic", 1_000, 10):
        rules = {n: r for n, r in RULES.items() if problem.d <= 5 or "Hermite" not in n}
        seconds = _timed(_evidence, rules, problem)
        row(
            problem,
            *(times(seconds[n] / seconds["`Laplace()`"]) if n in rules else "" for n in RULES),
        )


def default_cost():
    works = {"`integrate`": _evidence, "`expectation`": _means, "`interval`": _interval}
    works["101 points"] = _at_points
    header("The time of the default, and that over `Laplace()`'s", "model", *works)
    sizes = [("logistic", 500, 5), ("poisson", 1_000, 10), ("student", 2_000, 15)]
    for problem in (
        Regression(*p) for p in [*sizes, ("logistic", 5_000, 30), ("poisson", 4_000, 100)]
    ):
        cells = []
        for work in works.values():
            default, plain = _timed(
                work, {"default": None, "plain": lx.Laplace()}, problem
            ).values()
            cells.append(f"{ms(default)}, {times(default / plain)}")
        row(problem, *cells)


def run():
    accuracy()
    calibration()
    cost()
    default_cost()
