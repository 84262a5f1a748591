"""A large batch of small nonlinear fits, clean and with 1% of them broken."""

import jax
import jax.numpy as jnp
import numpy as np
from timing import header, ms, race, row, times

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
