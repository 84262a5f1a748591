"""What only a new process can measure: the first answer, and peak memory."""

import functools
import pathlib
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


def measure(job, mode):
    """The seconds of the first call and of the second, and the peak memory in bytes."""
    output = subprocess.check_output([sys.executable, __file__, job, mode], text=True)
    return [float(number) for number in output.split()]


def run():
    header("The first answer in a new process", "work", "JAX", "eager", "ratio", "`jit`", "ratio")
    for job in (job for job in JOBS if "by hand" not in job and "grid" not in job):
        turns = [(job.split(",")[0] + " by hand", "jit"), (job, "eager"), (job, "jit")]
        peer, *ours = np.median([[measure(*turn)[0] for turn in turns] for _ in range(5)], 0)
        row(job, f"{peer:.2f} s", *(c for t in ours for c in (f"{t:.2f} s", times(t / peer))))
    header("Large grids, n = 1,000 and d = 10", "work", "warm time", "peak memory of the process")
    for job in (job for job in JOBS if job.startswith("grid")):
        _, seconds, memory = measure(job, "eager")
        row(job, f"{seconds:.2f} s", f"{memory / 1e9:.2f} GB")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    function, data = JOBS[sys.argv[1]]()
    function = jax.jit(function) if sys.argv[2] == "jit" else function
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(function(*data))
        print(time.perf_counter() - start)
    # Linux only. `ru_maxrss` would include the parent's peak.
    status = pathlib.Path("/proc/self/status").read_text()
    print(int(status.split("VmHWM:")[1].split()[0]) * 1024)
