"""Sharded work beside the same work on one device. test_devices.py runs it in new processes.

python sharded.py                      four devices in one process
python sharded.py ADDRESS PROCESS      two devices in each of two processes
"""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy import stats

import laplax as lx

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1:] else 4)
if sys.argv[1:]:
    jax.distributed.initialize(
        sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1]
    )

COUNTS = np.random.default_rng(0).poisson(3.0, (16, 40)) * 1.0


def logp(z, counts):
    """Its integral is a gamma function."""
    return jnp.sum(counts * z - jnp.exp(z))


def laplace(counts):
    return lx.laplace(logp, 0.0, args=(counts,)).log_integral


def stirling(counts):
    a = counts.sum(-1)
    return a * np.log(a / counts.shape[-1]) - a + np.log(2 * np.pi / a) / 2


def check(function, data, known, kind, in_loops=()):
    """`in_loops` is all that devices may do together inside a loop."""
    mesh = jax.make_mesh((4,), ("part",), (kind,))
    sharding = NamedSharding(mesh, PartitionSpec("part"))
    data = jax.make_array_from_callback(data.shape, sharding, data.__getitem__)
    program = jax.jit(function).lower(data).compile()
    text, result = program.as_text(), program(data)
    together = re.findall(r" (all-\w+|collective-\w+)(?:-\w+)?\(.*while/", text)
    assert set(together) == set(in_loops) and "all-gather" not in text, together
    assert result.ndim == 0 or result.sharding.is_equivalent_to(sharding, result.ndim)
    for shard in result.addressable_shards:
        assert_allclose(shard.data, np.asarray(known)[shard.index], rtol=1e-6)


for kind in AxisType.Auto, AxisType.Explicit:
    check(jax.vmap(laplace), COUNTS, stirling(COUNTS), kind)
    check(laplace, COUNTS.ravel(), stirling(COUNTS.ravel()), kind, ["all-reduce"])

if not sys.argv[1:]:
    totals, grid = COUNTS.sum(1, keepdims=True), np.linspace(0.2, 9, 400)
    slopes = np.log(totals / 40) - 0.5 / totals + 0 * COUNTS
    check(jax.vmap(jax.grad(laplace)), COUNTS, slopes, AxisType.Auto)

    def median(counts):
        return lx.marginal(logp, 0.0, of=0, args=(counts,)).ppf(0.5)

    medians = np.log(stats.gamma.median(totals[:, 0], scale=1 / 40))
    check(jax.vmap(median), COUNTS, medians, AxisType.Explicit)

    def total(at):
        return lx.convolve(
            *[lambda y: -(y**2) / 2] * 2, at=at, normalize=False, rule=lx.Laplace()
        ).log_values

    check(total, grid, np.log(np.pi) / 2 - grid**2 / 4, AxisType.Auto)
