"""Large batches, and the limits of memory."""

import gc
import subprocess
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import laplax as lx


def test_slow_and_broken_members_of_a_large_batch_touch_no_other():
    def fit(a, start):
        gaussian = lx.laplace(lambda z: jnp.sum(a * z - jnp.exp(z)), start)
        return gaussian.log_integral, gaussian.mode

    rng = np.random.default_rng(0)
    a, starts = rng.uniform(0.5, 50, 3001), rng.standard_cauchy((3001, 2)).clip(-100, 100)
    broken = rng.random(3001) < 0.01
    a[broken] = rng.choice([np.nan, -1.0], broken.sum())
    (values, modes), slopes = jax.jit(jax.vmap(jax.value_and_grad(fit, has_aux=True)))(a, starts)
    a[broken] = np.nan
    assert_allclose(values, (2 * a - 1) * np.log(a) - 2 * a + np.log(2 * np.pi), atol=1e-9)
    assert_allclose(modes, np.log(np.c_[a, a]), atol=1e-9)
    assert_allclose(slopes, 2 * np.log(a) - 1 / a, atol=1e-9)


def test_a_large_batch_of_grids_and_its_gradient_need_little_memory():
    def log_value(y):
        rule = lx.GaussHermite(15)  # 27 GB for all nodes of all members at once
        return lx.integrate(lambda x: -jnp.sum(jnp.cosh(y @ x)), np.ones(3), rule=rule).log_value

    data = jax.ShapeDtypeStruct((20_000, 50, 3), float)
    compiled = jax.jit(jax.vmap(jax.grad(log_value))).lower(data).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3e8


UNDER_A_CAP = """
import resource
import jax.numpy as jnp, numpy as np, laplax as lx, scipy.sparse.csgraph

jnp.zeros(1).block_until_ready()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
for size, rule in (200_000, None), (12, lx.GaussHermite(10)), (5000, lx.Importance(10**7)):
    try:
        lx.integrate(lambda x: -x @ x - x.sum() ** 2, np.ones(size), rule=rule)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_what_cannot_fit_is_refused_under_a_cap_on_memory():
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP], text=True)
    hessian, grid, draws = output.splitlines()
    assert "dense Hessian" in hessian and "vmap over them" in hessian
    assert "10^12 nodes" in grid and "GaussHermite(3), Importance" in grid
    assert "several keys" in draws


def test_a_thousand_fresh_closures_neither_leak_nor_go_stale():
    def fit(centre):
        y = np.full(2000, centre)
        gaussian = lx.laplace(lambda x: -jnp.sum((y - x - centre) ** 2) - centre, 1.0)
        return float(gaussian.log_integral)

    values = [fit(float(centre)) for centre in range(800)]
    gc.collect()
    arrays = len(jax.live_arrays())
    tracemalloc.start()
    values += [fit(float(centre)) for centre in range(800, 1000)]
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert_allclose(values, np.log(np.pi / 2000) / 2 - np.arange(1000), rtol=1e-12)
    assert len(jax.live_arrays()) <= arrays and kept < 5e5  # the data alone are 3 MB
