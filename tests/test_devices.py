"""Many devices, and the paths that a GPU takes, all on the CPU."""

import pathlib
import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import laplax as lx
from laplax._hessians.cyclic import reduce_cyclically

SHARDED = [sys.executable, pathlib.Path(__file__).with_name("sharded.py")]


def test_batches_grids_and_rows_stay_sharded():
    subprocess.run(SHARDED, check=True, timeout=300)


def test_two_processes_share_a_batch_and_rows():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    processes = [subprocess.Popen([*SHARDED, address, rank]) for rank in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(("size", "width"), [(1, 1), (12, 1), (11, 3)])
def test_cyclic_reduction_is_a_cholesky_factorisation(size, width):
    rng = np.random.default_rng(size)
    matrix = np.triu(np.tril(rng.normal(size=(size, size)), width))
    matrix = matrix @ matrix.T + np.eye(size)
    band = np.column_stack([np.pad(np.diag(matrix, k), (0, k)) for k in range(width + 1)])

    @jax.jit
    def parts(band):
        factor, identity = reduce_cyclically(band), jnp.eye(size)
        root = jax.vmap(factor.colour)(identity)
        inverse = jax.vmap(factor.solve)(identity)
        return (
            inverse,
            root.T @ root,
            jax.vmap(factor.whiten)(root),
            factor.variances(),
            factor.log_det,
        )

    inverse = np.linalg.inv(matrix)
    known = inverse, inverse, np.eye(size), np.diag(inverse), np.linalg.slogdet(matrix)[1]
    for ours, theirs in zip(parts(band), known, strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    yield
    jax.clear_caches()


def test_the_gpu_path_gives_a_series_its_likelihood_and_slope(as_on_a_gpu):
    """A random walk seen through noise is normal, with a covariance that NumPy can write down."""
    y, steps = np.sin(np.arange(12.0)), np.arange(1, 13)
    norm = jax.scipy.stats.norm

    def logp(u, sd):
        return norm.logpdf(jnp.diff(u, prepend=0), 0, sd).sum() + norm.logpdf(y, u).sum()

    def exact(sd):
        covariance = sd**2 * np.minimum.outer(steps, steps) + np.eye(12)
        return jax.scipy.stats.multivariate_normal.logpdf(y, 0 * y, covariance)

    marginal, sds = lx.marginalize(logp, 0 * y, hessian=lx.Banded(1)), np.array([0.5, 2.0])
    batch = jax.jit(jax.vmap(jax.value_and_grad(marginal)))
    assert "scan" not in str(jax.make_jaxpr(marginal)(1.0))
    assert_allclose(
        batch(sds), np.transpose([jax.value_and_grad(exact)(sd) for sd in sds]), rtol=1e-9
    )


def test_the_gpu_path_runs_a_large_batch_in_one_piece(as_on_a_gpu):
    a = np.linspace(1, 9, 20_000)
    batch = jax.vmap(lambda a: lx.laplace(lambda z: a * z - jnp.exp(z), 0.0).log_integral)
    assert_allclose(batch(a), (a - 0.5) * np.log(a) - a + np.log(2 * np.pi) / 2, atol=1e-8)
    assert str(jax.make_jaxpr(batch)(a)).count("while[") == 1


X = np.random.default_rng(0).normal(size=(30, 5))


def regression(beta, scale):
    return -jnp.sum(jnp.cosh(X @ beta - 1)) * scale


def latents(u, theta, scale):
    return regression(u, scale) - (u - theta) @ (u - theta) - theta**2


CALLS = {
    "expectation": lambda s: lx.expectation(jnp.sum, regression, np.zeros(5), args=(s,)).value,
    "marginal": lambda s: lx.marginal(
        regression, np.zeros(5), of=jnp.sum, args=(s,), rule=lx.Laplace()
    ).mean(),
    "nested": lambda s: lx.nested(latents, np.zeros(5), 0.0, args=(s,)).log_evidence,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_float32_products_are_exact_and_nothing_calls_the_host(float32, as_on_a_gpu, call):
    text = (
        jax.jit(jax.value_and_grad(call)).trace(1.0).lower(lowering_platforms=("cuda",)).as_text()
    )
    products = re.findall(r"dot_general.*", text)
    assert products and [line for line in products if "HIGHEST" not in line] == []
    assert "callback" not in text
