"""Every function and method, through each way of calling it, in both precisions.

python benchmarks/surface.py {32 | 64} [PATTERN]    one precision, printed and saved
"""

import functools
import json
import os
import pathlib
import re
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import surface_report
from surface_cases import cases
from surface_models import SIZES
from timing import race

from laplax._api.arguments import build_model

BATCH = {"small": 32, "large": 4}
WORK = pathlib.Path(__file__).parent / ".work"


def seconds_of(function):
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def unit_costs(logp, x0, structure):
    """Of one value, gradient and Hessian in a batch; of tracing `logp`; and of an empty call."""
    model = build_model(logp, x0, None, (1.0,), None, structure)[0].prepared()
    count = int(np.clip(2**17 // model.footprint, 1, 4096))
    points = jnp.ravel(x0) + jnp.linspace(0, 0.01, count)[:, None]

    def hessian(z):
        return model.structure.factorise(model.structure.evaluate(model, z)[2]).log_det

    parts = model.__call__, jax.grad(model.__call__), hessian
    runs = {i: functools.partial(jax.jit(jax.vmap(f)), points) for i, f in enumerate(parts)}
    runs["trace"] = lambda: jax.make_jaxpr(lambda x: logp(x, 1.0))(x0) and None
    runs["call"] = functools.partial(jax.jit(jnp.negative), jnp.ones(()))
    seconds = race(runs, 3)[1]
    return [seconds[i] / count for i in range(3)], seconds["trace"], seconds["call"]


def in_each_way(work, argument, ways, batch):
    """Compiled functions of no arguments, and the bytes that the plain one needs."""

    def total(t):
        """For a method, t scales all in the result that is no bigger than a small matrix."""

        def scaled(leaf):
            return leaf * t if jnp.result_type(leaf).kind == "f" and jnp.size(leaf) < 100 else leaf

        return sum(jnp.sum(leaf) for leaf in jax.tree.leaves(work(jax.tree.map(scaled, argument))))

    members = jax.tree.map(lambda leaf: jnp.stack([jnp.asarray(leaf)] * batch), argument)
    if isinstance(argument, float):
        members = jnp.linspace(0.8, 1.2, batch)
    calls = {
        "jit": (work, argument),
        "vmap": (jax.vmap(work), members),
        "grad": (jax.grad(total), 1.0),
    }
    programs = {way: jax.jit(calls[way][0]).lower(calls[way][1]).compile() for way in ways}
    memory = programs["jit"].memory_analysis() if ways else None
    peak = memory and memory.temp_size_in_bytes + memory.output_size_in_bytes
    return {way: functools.partial(programs[way], calls[way][1]) for way in ways}, peak


def measure(case, size, units):
    argument = case.result() if case.result else 1.0
    if case.result is None:
        jax.clear_caches()
    eager = functools.partial(case.work, argument)
    found = {"first": seconds_of(eager)}
    runs, found["memory"] = in_each_way(case.work, argument, case.ways, BATCH[size])
    runs["eager"] = eager
    if case.peer:
        runs["peer"] = functools.partial(jax.jit(case.peer), 1.0)
        found["peer first"] = seconds_of(runs["peer"])
    results, seconds = race(runs, rounds=3, most_seconds=2)
    for way in case.ways:
        assert all(np.isfinite(x).any() for x in jax.tree.leaves(results[way])), (case.name, way)
    costs, found["trace"], call = units
    found |= seconds | {"bare": call + np.dot(case.needs, costs)}
    if "vmap" in found:
        found["vmap"] /= BATCH[size]
    return {"name": case.name, "size": size, "is_method": case.result is not None, **found}


def run_one(bits, pattern=""):
    jax.config.update("jax_enable_x64", bits == "64")
    rows, units = [], {}
    for size in SIZES:
        for case in (case for case in cases(size) if re.search(pattern, f"{size} {case.name}")):
            if size == "large" and case.result and not any(case.needs):  # no model is evaluated
                case = case._replace(ways=())
            if case.unit[0] not in units:
                units[case.unit[0]] = unit_costs(*case.unit)
            rows.append(measure(case, size, units[case.unit[0]]))
            print(f"float{bits} {size}", surface_report.line(rows[-1]), flush=True)
            if not pattern:
                WORK.mkdir(exist_ok=True)
                (WORK / f"surface{bits}.json").write_text(json.dumps(rows))


def run():
    """On a CPU the two precisions run at once, each on half of the cores."""
    cores, running = sorted(os.sched_getaffinity(0)), []
    shares = jax.default_backend() == "cpu" and len(cores) > 1
    for i, bits in enumerate(["64", "32"]):
        own = cores[i::2] if shares else cores
        os.sched_setaffinity(0, own)  # which the child inherits
        settings = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        running.append(subprocess.Popen([sys.executable, __file__, bits], env=settings))
        if not shares:
            running[-1].wait()
    os.sched_setaffinity(0, cores)
    if any(process.wait() for process in running):
        raise SystemExit("A part of the surface failed.")
    rows = {bits: json.loads((WORK / f"surface{bits}.json").read_text()) for bits in ("64", "32")}
    surface_report.write(rows, len(own), BATCH)


if __name__ == "__main__":
    run_one(*sys.argv[1:])
