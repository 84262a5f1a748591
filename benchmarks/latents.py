"""Latent-variable models beside TMB: one warm value and gradient, and a whole fit."""

import pathlib
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import latent_models as models
import numpy as np
import tmb_peer
from timing import check_agreement, header, ms, race, row, times

import laplax as lx

SIZES = (100, 1_000, 10_000, 100_000)
KINDS = {
    "Poisson intercepts": (lambda size: models.intercepts("poisson", size), lx.Diagonal()),
    "Bernoulli intercepts": (lambda size: models.intercepts("bernoulli", size), lx.Diagonal()),
    "intercepts and slopes": (models.slopes, lx.Blocks()),
    "AR(1) series": (models.series, lx.Banded(1)),
}


def sweeper(problem, hessian):
    """The value and gradient at each theta in turn, from the last one's mode, one call each."""
    data, thetas = jax.device_put(problem.data), list(jnp.asarray(problem.thetas))
    hessian = hessian or lx.structure(problem.logp, problem.u0, args=(problem.start, data))
    marginal = lx.marginalize(problem.logp, problem.u0, hessian=hessian, rule=lx.Laplace())
    mode = jax.device_put(problem.u0)

    @jax.jit
    def step(theta, mode, data):
        def value_and_mode(theta):
            solution = marginal.solve(theta, data, u0=mode)
            return solution.log_value, solution.mode

        (value, mode), gradient = jax.value_and_grad(value_and_mode, has_aux=True)(theta)
        return jnp.append(value, gradient), mode

    def sweep():
        nonlocal mode
        rows = []
        for theta in thetas:
            found, mode = step(theta, mode, data)
            rows.append(found)
        return rows

    return sweep


def fitter(problem, hessian):
    """With the standard errors of theta and of the latents, as `sdreport` gives."""
    data = jax.device_put(problem.data)

    @jax.jit
    def fit(start, data):
        options = {"args": (data,), "hessian": hessian, "rule": lx.Laplace()}
        found = lx.fit(problem.logp, problem.u0, start, **options)
        return found.log_likelihood, found.theta, found.se, found.latent_sd

    return lambda: fit(problem.start, data)


def timed(work, rounds):
    results, seconds = race({"": work}, rounds)
    return results[""], seconds[""]


def compare_sweeps(name, problem, hessian):
    theirs, peer = tmb_peer.latent(problem, "sweep")
    ours, seconds = timed(sweeper(problem, hessian), 5)
    # Sums over a million rows agree no better than their rounding.
    scale = max(1, len(problem.data.y) / 1e5)
    check_agreement(np.ravel(ours) / scale, theirs / scale, name)
    count = len(problem.thetas)
    row(name, f"{problem.size:,}", ms(peer / count), ms(seconds / count), times(peer / seconds))


def compare_fits(name, problem, hessian):
    theirs, peer = tmb_peer.latent(problem, "fit")
    (value, theta, se, _), seconds = timed(fitter(problem, hessian), 3)
    their_theta, their_se = np.split(theirs[1:], 2)
    gap = np.max(np.abs([theta - their_theta, se - their_se]) / their_se)
    if not (gap < 0.02 and value > theirs[0] - 1e-5):
        raise SystemExit(f"{name}: the fits differ by {gap:.2g} standard errors")
    row(name, f"{problem.size:,}", ms(peer), ms(seconds), times(peer / seconds))


def in_fresh_process(script, argument):
    """The numbers that a script prints."""
    printed = subprocess.check_output([sys.executable, script, str(argument)], text=True)
    return map(float, printed.split())


def peak_memory():
    """Of this process, in bytes."""
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


COLUMNS = "model", "latents", "TMB", "laplax", "ratio"


def run_sweeps():
    header("Value and gradient, warm", *COLUMNS)
    for name, (build, hessian) in KINDS.items():
        for size in SIZES:
            compare_sweeps(name, build(size), hessian)


def run_fits():
    header("A whole fit with standard errors", *COLUMNS)
    for name, (build, hessian) in KINDS.items():
        for size in SIZES if name.startswith("Poisson") else SIZES[:-1]:
            compare_fits(name, build(size), hessian)
            if size == SIZES[-1]:
                peer_memory = tmb_peer.last_peak_memory()
    header("Poisson intercepts, in a fresh process", "latents", "fit", "peak memory", "TMB's")
    for size in (10_000, 100_000, 1_000_000):
        seconds, memory = in_fresh_process(__file__, size)
        theirs = f"{peer_memory / 1e9:.2f} GB" if size == SIZES[-1] else ""
        row(f"{size:,}", ms(seconds), f"{memory / 1e9:.2f} GB", theirs)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    fit = fitter(models.intercepts("poisson", int(sys.argv[1])), lx.Diagonal())
    assert np.isfinite(fit()[0])
    start = time.perf_counter()
    jax.block_until_ready(fit())
    print(time.perf_counter() - start, peak_memory())
