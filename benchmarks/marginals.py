"""The marginal of one regression coefficient, against TMB and hand-written JAX."""

import functools

import handwritten
import jax
import jax.numpy as jnp
import tmb_peer
from problems import Regression
from timing import check_agreement, header, ms, race, row, times

import laplax as lx

SIZES = [
    ("logistic", 1_000, 10),
    ("logistic", 5_000, 30),
    ("poisson", 1_000, 10),
    ("poisson", 3_000, 20),
    ("student", 2_000, 15),
    ("logistic", 500, 5),
    ("logistic", 4_000, 50),
]


def density(problem, X, y, **options):
    return lx.marginal(problem.logp, problem.start, of=0, args=(X, y), rule=lx.Laplace(), **options)


def at_points(problem, at, X, y):
    result = density(problem, X, y, at=at)
    return result.log_values, result.values


def unnormalised(problem, at, X, y):
    return density(problem, X, y, at=at, normalize=False).log_values


def from_own_nodes(problem, at, X, y):
    result = density(problem, X, y)
    return result.logpdf(at) + result.log_mass


def by_hand(problem, at, X, y):
    return handwritten.marginal(problem.logp, at, problem.start, X, y)


def compare(problem, with_tmb):
    data = tuple(map(jnp.asarray, (problem.at, problem.X, problem.y)))
    contenders = {
        way: functools.partial(jax.jit(functools.partial(way, problem)), *data)
        for way in (by_hand, at_points, from_own_nodes)
    }
    results, seconds = race(contenders)
    peers = {"JAX": (results[by_hand], seconds[by_hand])}
    if with_tmb:
        peers["TMB"] = tmb_peer.marginal(problem)
    cells = [ms(peers[name][1]) if name in peers else "-" for name in ("TMB", "JAX")]
    for way, ours in [
        (at_points, results[at_points][0]),
        (from_own_nodes, results[from_own_nodes]),
    ]:
        for name, (theirs, _) in peers.items():
            check_agreement(ours, theirs, f"{problem}, against {name}")
        ratios = [times(peers[n][1] / seconds[way]) if n in peers else "-" for n in ("TMB", "JAX")]
        cells += [ms(seconds[way]), *ratios]
    row(problem, *cells)


def run(with_tmb):
    header(
        "A marginal at 101 points",
        *("model", "TMB", "JAX", "`at=`", "vs TMB", "vs JAX", "own nodes", "vs TMB", "vs JAX"),
    )
    for size in SIZES:
        compare(Regression(*size), with_tmb)
