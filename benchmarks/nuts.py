"""A marginal's 95% interval under the default rule, beside NumPyro's NUTS at equal accuracy."""

import pathlib
import sys

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc
from problems import Regression, logistic
from timing import header, ms, race, row, times

import laplax as lx

ROOT = pathlib.Path(__file__).parents[1]
ACCURACY = 0.05  # in posterior sd
WARM_UP, REPEATS = 300, 12


def models():
    sys.path.append(str(ROOT / "examples"))
    import leukaemia

    table = np.loadtxt(ROOT / "tests/data/pima.csv", delimiter=",", skiprows=1)
    covariates = (table[:, 1:] - table[:, 1:].mean(0)) / table[:, 1:].std(0, ddof=1)
    pima = np.column_stack([np.ones(len(table)), covariates]), table[:, 0]
    yield "Pima, n = 532, d = 6", logistic, np.zeros(6), pima
    start, unravel = ravel_pytree(leukaemia.START)
    weibull = lambda x, *data: leukaemia.log_posterior(unravel(x), *data)  # noqa: E731
    yield "Weibull, n = 42, d = 3", weibull, start, tuple(leukaemia.DATA)
    for problem in Regression("poisson", 1_000, 10), Regression("logistic", 5_000, 30):
        yield str(problem), problem.logp, problem.start, (problem.X, problem.y)


def sampler(logp, start, count, kept=lambda x: x[1]):
    """One jitted chain with a diagonal mass matrix, which skips the overhead of `MCMC.run`."""

    @jax.jit
    def draws(key, data):
        init, step = hmc(lambda x: -logp(x, *data), algo="NUTS")

        def advance(state, _):
            state = step(state)
            return state, kept(state.z)

        first = init(start, WARM_UP, rng_key=key)
        return jax.lax.scan(advance, first, length=WARM_UP + count)[1][WARM_UP:]

    return draws


def compare(name, logp, start, data):
    @jax.jit
    def interval(data):
        return lx.marginal(logp, start, of=1, args=data).interval(0.95)

    def ends(draws):
        return np.quantile(draws, [0.025, 0.975], axis=-1).T

    long_run = sampler(logp, start, 4_000)
    chains = np.stack([long_run(jax.random.key(i), data) for i in range(REPEATS)])
    truth, sd = ends(chains.ravel()), chains.std()
    # The fewest draws that give both ends to ACCURACY, as a root mean square.
    pieces = ends(chains.reshape(-1, 1_000))
    count = int(1_000 * np.mean(((pieces - truth) / sd) ** 2) / ACCURACY**2)
    short_run, key = sampler(logp, start, count), jax.random.key(0)
    values, seconds = race(
        {"laplax": lambda: interval(data), "NUTS": lambda: short_run(key, data)}, rounds=3
    )
    gap = np.max(np.abs(np.array(values["laplax"]) - truth)) / sd
    if not gap < ACCURACY:
        raise SystemExit(f"{name}: the intervals differ by {gap:.3f} sd")
    ratio = times(seconds["NUTS"] / seconds["laplax"])
    row(name, f"{count:,}", ms(seconds["NUTS"]), ms(seconds["laplax"]), ratio)


def run():
    header("A 95% interval to 0.05 sd", "model", "draws", "NUTS", "laplax", "ratio")
    for model in models():
        compare(*model)
