"""Sparse models with no declared structure beside TMB, and the nested scheme beside NUTS."""

import pathlib
import sys
import time

import jax
import jax.numpy as jnp
import latent_models as models
import latents
import numpy as np
import nuts
import tmb_peer
from jax.flatten_util import ravel_pytree
from timing import header, ms, race, row, times

import laplax as lx

sys.path.append(str(pathlib.Path(__file__).parents[1] / "examples"))
import lip_cancer

ACCURACY = 0.1  # in posterior sd
PROBLEMS = {
    "crossed, 5,000 x 200, 50,000 rows": lambda: models.crossed(5_000, 200, 50_000),
    "100 x 100 lattice": lambda: models.field(100),
    "irregular mesh": lambda: models.field(100, irregular=True),
}


def run_sparse():
    header("Value and gradient, warm", *latents.COLUMNS)
    for name, build in PROBLEMS.items():
        latents.compare_sweeps(name, build(), None)
    header("In a fresh process", "model", "first value and gradient", "each later", "peak memory")
    for name in [*PROBLEMS, "300 x 300 lattice"]:
        first, later, memory = latents.in_fresh_process(__file__, name)
        row(name, f"{first:.0f} s", ms(later), f"{memory / 1e9:.2f} GB")
    print(f"\nTMB compiled its template in {tmb_peer.compilation_seconds():.0f} s.")


def first_call(name):
    """It finds the structure, analyses it and compiles."""
    problem = PROBLEMS.get(name, lambda: models.field(300))()
    start = time.perf_counter()
    sweep = latents.sweeper(problem, None)
    assert np.isfinite(sweep()).all()
    middle = time.perf_counter()
    jax.block_until_ready(sweep())
    later = time.perf_counter() - middle
    print(middle - start - later, later / len(problem.thetas), latents.peak_memory())


DEGREES = lip_cancer.D.diagonal()
EIGENVALUES = np.linalg.eigvalsh(lip_cancer.W.toarray() / np.sqrt(np.outer(DEGREES, DEGREES)))


def logp(u, theta):
    """That of the example, with the determinant from eigenvalues, which suits NUTS best."""
    alpha, tau, ends = theta["alpha"], theta["tau"], lip_cancer.EDGES
    field = u["log_risk"] - lip_cancer.X @ u["beta"]
    squares = DEGREES @ field**2 - 2 * alpha * field[ends[0]] @ field[ends[1]]
    prior = (56 * jnp.log(tau) + jnp.log1p(-alpha * EIGENVALUES).sum() - tau * squares) / 2
    prior += jnp.log(tau) - tau - u["beta"] @ u["beta"] / 200
    return (
        prior + lip_cancer.OBSERVED @ u["log_risk"] - lip_cancer.EXPECTED @ jnp.exp(u["log_risk"])
    )


def chain(count):
    def natural(x):
        return jnp.concatenate([jax.nn.sigmoid(x[:1]), jnp.exp(x[1:2]), x[2:]])

    def unconstrained(x):
        (alpha, tau), u = natural(x)[:2], {"beta": x[2:4], "log_risk": x[4:]}
        return logp(u, {"alpha": alpha, "tau": tau}) + jnp.log(alpha * (1 - alpha) * tau)

    return nuts.sampler(unconstrained, np.zeros(60), count, natural)


def statistics(draws):
    """The mean, sd and three quantiles of each column."""
    return np.vstack([draws.mean(0), draws.std(0), np.quantile(draws, [0.025, 0.5, 0.975], 0)])


def long_run():
    run = chain(25_000)
    return np.concatenate([run(jax.random.key(i), ()) for i in range(8)])


def run_nested():
    @jax.jit
    def summary(theta0):
        options = {"theta_support": lip_cancer.THETA_SUPPORT}
        posterior = lx.nested(logp, lip_cancer.U0, theta0, **options)
        return jnp.stack(
            [ravel_pytree(pair)[0] for pair in zip(posterior.theta, posterior.latent, strict=True)]
        )

    draws = long_run()
    truth = statistics(draws)

    def gaps(found):
        return np.abs(found - truth) / truth[1]

    def enough(accuracy):
        """The fewest draws at which half of all runs are as close for every number."""
        for count in np.round(np.geomspace(500, 50_000, 25), -2).astype(int):
            runs = draws[: len(draws) // count * count].reshape(-1, count, 60)[:40]
            if np.median([gaps(statistics(run)).max() for run in runs]) < accuracy:
                break
        return count

    worst = gaps(summary(lip_cancer.THETA0)).max()
    if not worst < ACCURACY:
        raise SystemExit(f"nested is {worst:.3f} sd from NUTS")
    count = enough(ACCURACY)
    run, key = chain(count), jax.random.key(0)
    _, seconds = race({"NUTS": lambda: run(key, ()), "own": lambda: summary(lip_cancer.THETA0)}, 3)
    header("Lip cancer to 0.1 sd", "worst gap of nested", "draws", "NUTS", "nested", "ratio")
    ratio = times(seconds["NUTS"] / seconds["own"])
    row(f"{worst:.3f} sd", f"{count:,}", ms(seconds["NUTS"]), ms(seconds["own"]), ratio)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    first_call(sys.argv[1])
