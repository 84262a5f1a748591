"""A large batch of small nonlinear fits, clean and with 1% of them broken."""

import functools

import handwritten
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.laplace_marginal import laplace_marginal_factory
from timing import AGREEMENT, check_agreement, header, ms, race, row, times

import laplax as lx

COUNT, BROKEN = 20_000, 200
TIMES = np.linspace(0.2, 4, 20)


def decay(x, y):
    return -0.5 * jnp.sum((y - x[0] * jnp.exp(-jnp.exp(x[1]) * TIMES)) ** 2) / 0.05**2


def dose_response(x, y):
    eta = x[0] + x[1] * (TIMES - 2)
    return jnp.sum(y * eta - 10 * jnp.logaddexp(0, eta))


def _data():
    """Each model, its clean data, and data for which it has no maximum."""
    rng = np.random.default_rng(0)
    height, rate = rng.uniform(0.7, 2, (2, COUNT, 1))
    curves = height * np.exp(-rate * TIMES) + 0.05 * rng.normal(size=(COUNT, TIMES.size))
    yield decay, curves, 1 + TIMES / 10
    counts = rng.binomial(10, 1 / (1 + np.exp(1.3 - height - rate * (TIMES - 2))))
    yield dose_response, 1.0 * counts, 10.0 * (TIMES > 2)


def compare(name, function, clean, no_maximum):
    broken, chosen = clean.copy(), np.random.default_rng(1).choice(COUNT, BROKEN, replace=False)
    broken[chosen[::2], 3], broken[chosen[1::2]] = np.nan, no_maximum
    batch, (clean, broken) = jax.jit(jax.vmap(function)), jax.device_put((clean, broken))
    results, seconds = race({"clean": lambda: batch(clean), "broken": lambda: batch(broken)}, 3)
    for before, after in zip(*map(jax.tree.leaves, results.values()), strict=True):
        sound = np.delete(after, chosen, 0)
        assert np.isnan(after[chosen]).all() and np.isfinite(sound).all()
        np.testing.assert_allclose(sound, np.delete(before, chosen, 0), rtol=1e-12, atol=1e-12)
    row(
        name,
        ms(seconds["clean"]),
        ms(seconds["broken"]),
        times(seconds["broken"] / seconds["clean"]),
    )


def run():
    header(f"{COUNT:,} fits", "work", "clean", f"{BROKEN} broken", "ratio")
    for logp, *data in _data():

        def plain(y, logp=logp):
            return lx.laplace(logp, np.array([1.0, 0.0]), args=(y,)).log_integral

        def default(y, logp=logp):
            return lx.integrate(logp, np.array([1.0, 0.0]), args=(y,)).log_value

        name = logp.__name__.replace("_", "-")
        compare(f"{name}, `laplace`", plain, *data)
        compare(f"{name}, `laplace` and its gradient", jax.value_and_grad(plain), *data)
        compare(f"{name}, `integrate` and its gradient", jax.value_and_grad(default), *data)


def poisson_line(x, y):
    eta = x[0] + x[1] * (TIMES - 2) + x[2] * jnp.cos(3 * TIMES)
    return jnp.sum(y * eta - jnp.exp(eta)) - x @ x / 50


def robust_location(x, y):
    return jnp.sum(-2.5 * jnp.log1p((y - x[0]) ** 2 * jnp.exp(-2 * x[1]) / 4) - x[1])


def _fastest_blackjax(logp, start, data, known):
    """With the fewest L-BFGS steps at which 99% of its values agree."""
    for steps in 8, 12, 20, 30:
        marginal = laplace_marginal_factory(logp, start, maxiter=steps)
        run = functools.partial(jax.jit(jax.vmap(lambda y, m=marginal: m(y)[0])), data)
        if np.mean(np.abs(run() - known) < AGREEMENT) > 0.99:
            break
    return run


def run_peers():
    header(f"{COUNT:,} fits", "model", "laplax", "by hand", "ratio", "BlackJAX", "ratio")
    rng = np.random.default_rng(2)
    cases = [(logp, data, [1.0, 0.0]) for logp, data, _ in _data()]
    cases += [
        (poisson_line, rng.poisson(rng.uniform(1, 9, (COUNT, 1)), (COUNT, 20)), [0.0, 0, 0]),
        (
            robust_location,
            rng.standard_t(4, (COUNT, 50)) + rng.normal(0, 0.3, (COUNT, 1)),
            [0.0, 0],
        ),
    ]
    for logp, data, start in cases:
        data, start = jnp.asarray(data, float), jnp.array(start)

        def ours(y, logp=logp, start=start):
            return lx.laplace(logp, start, args=(y,)).log_integral

        def by_hand(y, logp=logp, start=start):
            return handwritten.log_laplace(lambda x: logp(x, y), start)

        runs = {f: functools.partial(jax.jit(jax.vmap(f)), data) for f in (ours, by_hand)}
        runs["BlackJAX"] = _fastest_blackjax(logp, start, data, runs[ours]())
        results, seconds = race(runs, 3)
        # The peer has no guard against a saddle, so a few of its members may be lost.
        check_agreement(
            np.quantile(np.abs(results[ours] - results[by_hand]), 0.9), 0, logp.__name__
        )
        own, *peers = seconds.values()
        row(
            logp.__name__.replace("_", " "),
            ms(own),
            *(c for t in peers for c in (ms(t), times(t / own))),
        )
