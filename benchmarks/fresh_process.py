"""What only a new process can measure: the first answer, and peak memory."""

import functools
import resource
import subprocess
import sys
import time

import convolutions
import jax
import marginals
import numpy as np
from problems import PAIRS, Regression
from timing import header, row, times


def _marginal(way, points=101):
    problem = Regression("logistic", 1_000, 10)
    at = np.linspace(problem.at[0], problem.at[-1], points)
    return functools.partial(way, problem), (at, problem.X, problem.y)


def _convolution(way):
    return functools.partial(way, PAIRS[0]), (PAIRS[0].points(200_000),)


JOBS = {
    "marginal by hand": lambda: _marginal(marginals.by_hand),
    "marginal, `at=`, `normalize=False`": lambda: _marginal(marginals.unnormalised),
    "marginal, `at=`": lambda: _marginal(marginals.at_points),
    "marginal, own nodes": lambda: _marginal(marginals.from_own_nodes),
    "convolution by hand": lambda: _convolution(convolutions.by_hand),
    "convolution": lambda: _convolution(convolutions.with_laplax),
    "grid of 10,000": lambda: _marginal(marginals.at_points, 10_000),
    "grid of 100,000": lambda: _marginal(marginals.at_points, 100_000),
    "grid of 1,000,000": lambda: _marginal(marginals.at_points, 1_000_000),
}


def measure(job, mode, repeats=3):
    """Medians of the first call's seconds, the second's, and the peak memory in bytes."""
    command = [sys.executable, __file__, job, mode]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(repeats)]
    return np.median(np.array(runs, float), 0)


def run():
    header("The first answer in a new process", "work", "JAX", "eager", "ratio", "`jit`", "ratio")
    for job in (job for job in JOBS if "by hand" not in job and "grid" not in job):
        peer = measure(job.split(",")[0] + " by hand", "jit")[0]
        ours = [measure(job, mode)[0] for mode in ("eager", "jit")]
        row(job, f"{peer:.2f} s", *(c for t in ours for c in (f"{t:.2f} s", times(t / peer))))
    header("Large grids, n = 1,000 and d = 10", "work", "warm time", "peak memory of the process")
    for job in (job for job in JOBS if job.startswith("grid")):
        _, seconds, memory = measure(job, "eager", repeats=1)
        row(job, f"{seconds:.2f} s", f"{memory / 1e9:.2f} GB")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    function, data = JOBS[sys.argv[1]]()
    function = jax.jit(function) if sys.argv[2] == "jit" else function
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(function(*data))
        print(time.perf_counter() - start)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
