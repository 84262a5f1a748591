"""A convolution at 200,000 points, against hand-written JAX."""

import functools

import handwritten
import jax
import jax.numpy as jnp
import numpy as np
from problems import PAIRS
from timing import check_agreement, header, ms, race, row, times

import laplax as lx


def with_laplax(pair, at):
    support = lx.positive if pair.positive else None
    options = {"support": support, "rule": lx.Laplace(), "normalize": False}
    return lx.convolve(pair.logf, pair.logg, at=at, **options).log_values


def by_hand(pair, at):
    return handwritten.convolution(pair.logf, pair.logg, at, pair.positive)


def run():
    header("A convolution at 200,000 points", "summands", "JAX", "laplax", "ratio", "shuffled")
    for pair in PAIRS:
        at = pair.points(200_000)
        shuffled = np.random.default_rng(0).permutation(at)
        ours, theirs = (jax.jit(functools.partial(way, pair)) for way in (with_laplax, by_hand))
        results, seconds = race(
            {
                "JAX": functools.partial(theirs, jnp.asarray(at)),
                "sorted": functools.partial(ours, jnp.asarray(at)),
                "shuffled": functools.partial(ours, jnp.asarray(shuffled)),
            }
        )
        check_agreement(results["sorted"], results["JAX"], pair.name)
        ratios = (times(seconds["JAX"] / seconds[order]) for order in ("sorted", "shuffled"))
        row(pair.name, ms(seconds["JAX"]), ms(seconds["sorted"]), *ratios)
