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


def compare(pair, count):
    """The peer's time and ours, and our time with the points in random order."""
    at = pair.points(count)
    shuffled = np.random.default_rng(0).permutation(at)
    ours, theirs = (jax.jit(functools.partial(way, pair)) for way in (with_laplax, by_hand))
    results, seconds = race(
        {
            "JAX": functools.partial(theirs, jnp.asarray(at)),
            "sorted": functools.partial(ours, jnp.asarray(at)),
            "shuffled": functools.partial(ours, jnp.asarray(shuffled)),
        },
        rounds=4,
    )
    check_agreement(results["sorted"], results["JAX"], pair.name)
    return seconds.values()


def run():
    columns = "JAX", "laplax", "ratio", "shuffled", "ratio at 20,000", "ratio at 2,000"
    header("A convolution at 200,000 points", "summands", *columns)
    for pair in PAIRS:
        peer, ours, shuffled = compare(pair, 200_000)
        fewer = [compare(pair, count) for count in (20_000, 2_000)]
        ratios = [peer / ours, peer / shuffled, *(theirs / mine for theirs, mine, _ in fewer)]
        row(pair.name, ms(peer), ms(ours), *map(times, ratios))
