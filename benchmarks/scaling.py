"""Ten times the work; and the large batches that a GPU is for."""

import functools

import batches
import handwritten
import jax
import jax.numpy as jnp
import numpy as np
from problems import PAIRS
from surface_models import binomial_trend, frailties, gamma_regression, hazard_regression
from timing import check_agreement, header, ms, race, row, times

import laplax as lx

PLAIN = {"rule": lx.Laplace()}


def marginal_points(count):
    model = hazard_regression(1_000, 10)
    options = {"of": 0, "args": (1.0,), "normalize": False, **PLAIN}
    return (
        lambda at: lx.marginal(model.logp, model.x0, at=at, **options).log_values,
        np.linspace(-0.1, 0.3, count),
        lambda at: handwritten.marginal(model.logp, at, jnp.asarray(model.x0), 1.0),
    )


def convolution_points(count):
    pair = PAIRS[1]
    options = {"support": lx.positive, "normalize": False, **PLAIN}
    return (
        lambda at: lx.convolve(pair.logf, pair.logg, at=at, **options).log_values,
        pair.points(count),
        lambda at: handwritten.convolution(pair.logf, pair.logg, at, True),
    )


def small_fits(count):
    logp, start = batches.poisson_line, jnp.zeros(3)
    return (
        jax.vmap(lambda y: lx.laplace(logp, start, args=(y,)).log_integral),
        1.0 * np.random.default_rng(0).poisson(3, (count, 20)),
        jax.vmap(lambda y: handwritten.log_laplace(lambda x: logp(x, y), start)),
    )


def marginals(count):
    model = gamma_regression()
    density = functools.partial(lx.marginal, model.logp, model.x0, of=0, **PLAIN)
    return jax.vmap(lambda s: density(args=(s,)).log_mass), np.linspace(0.5, 2, count)


def _likelihood(model):
    return jax.value_and_grad(
        lx.marginalize(model.logp, model.u0, args=(1.0,), **PLAIN)
    ), model.theta0


def frailty_groups(count):
    return _likelihood(frailties(count))


def trend_steps(count):
    return _likelihood(binomial_trend(count))


def run():
    header("Ten times the work", "work", "size", "time", "ten times: time", "ten times: memory")
    sizes = {
        marginal_points: 1_000,
        convolution_points: 100_000,
        small_fits: 20_000,
        marginals: 500,
        frailty_groups: 20_000,
        trend_steps: 20_000,
    }
    for make, size in sizes.items():
        runs, memory = {}, []
        for count in size, 10 * size:
            work, data = make(count)[:2]
            program = jax.jit(work).lower(data).compile()
            runs[count], planned = (
                functools.partial(program, jnp.asarray(data)),
                program.memory_analysis(),
            )
            memory.append(planned.temp_size_in_bytes + planned.output_size_in_bytes)
        small, large = race(runs, 5)[1].values()
        name = make.__name__.replace("_", " ")
        row(name, f"{size:,}", ms(small), times(large / small), times(memory[1] / memory[0]))


def run_gpu():
    """On a CPU it takes a hundredth of each size, as a check that it runs."""
    header(
        f"Large batches on {jax.devices()[0].device_kind}",
        "work",
        "size",
        "by hand",
        "laplax",
        "ratio",
    )
    for make, size in {
        marginal_points: 10**5,
        small_fits: 10**6,
        convolution_points: 10**7,
    }.items():
        size //= 100 if jax.default_backend() == "cpu" else 1
        ours, data, by_hand = make(size)
        if make is marginal_points:  # all at once, the peer would need some 25 GB
            by_hand = functools.partial(_in_tenths, by_hand)
        runs = {f: functools.partial(jax.jit(f), jnp.asarray(data)) for f in (by_hand, ours)}
        (results, seconds), name = race(runs, 5), make.__name__.replace("_", " ")
        check_agreement(*results.values(), name)
        row(name, f"{size:,}", *map(ms, seconds.values()), times(seconds[by_hand] / seconds[ours]))


def _in_tenths(function, data):
    return jax.lax.map(function, data.reshape(10, -1)).ravel()
