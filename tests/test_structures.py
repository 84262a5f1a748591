"""Every structure against dense linear algebra, and through the functions that use one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special, stats

import laplax as lx

SIZE = 24
INDEX = np.arange(SIZE)
GAPS = np.abs(INDEX[:, None] - INDEX)
RANDOM = np.random.default_rng(0).random((SIZE, SIZE)) < 0.08
MASKS = {
    lx.Diagonal(): GAPS == 0,
    lx.Blocks(6): INDEX[:, None] // 6 == INDEX // 6,
    lx.Banded(3): GAPS <= 3,
    lx.Bordered(lx.Banded(1), 2): (GAPS <= 1) | (np.maximum.outer(INDEX, INDEX) >= SIZE - 2),
    lx.Sparse(sparse.coo_array(RANDOM)): RANDOM | RANDOM.T | (GAPS == 0),
}


def precision_within(mask):
    entries = np.random.default_rng(1).normal(size=mask.shape) * mask
    return entries + entries.T + np.diag(1 + 2 * np.abs(entries + entries.T).sum(1))


@pytest.mark.parametrize("hessian", MASKS, ids=str)
def test_a_structure_gives_the_dense_answers_and_two_derivatives(hessian):
    Q, y = precision_within(MASKS[hessian]), np.arange(SIZE) % 5

    def gaussian(scale):
        logp = lambda x: y @ x - jnp.exp(x).sum() - scale * x @ Q @ x / 2  # noqa: E731
        return lx.laplace(logp, np.zeros(SIZE), hessian=hessian)

    def by_hand(scale):
        x = np.zeros(SIZE)
        for _ in range(30):
            H = np.diag(np.exp(x)) + scale * Q
            x += np.linalg.solve(H, y - np.exp(x) - scale * Q @ x)
        top = y @ x - np.exp(x).sum() - scale * x @ Q @ x / 2
        return top - np.linalg.slogdet(H / (2 * np.pi))[1] / 2, x, np.linalg.inv(H)

    @jax.jit
    def everything(scale):
        slope = jax.grad(lambda scale: gaussian(scale).log_integral)
        found = gaussian(scale)
        return (
            found.log_integral,
            found.sd,
            found.cov,
            found.logpdf(y / 9),
            jax.jvp(slope, [scale], [1.0]),
        )

    value, sd, cov, height, (slope, bend) = everything(1.0)
    expected, mode, covariance = by_hand(1.0)
    assert_allclose(value, expected, rtol=1e-11)
    assert_allclose(cov, covariance, atol=1e-10)
    assert_allclose(sd**2, np.diag(covariance), rtol=1e-9)
    assert_allclose(height, stats.multivariate_normal.logpdf(y / 9, mode, covariance), rtol=1e-9)
    before, after = by_hand(1 - 1e-4)[0], by_hand(1 + 1e-4)[0]
    assert_allclose(
        [slope, bend], [(after - before) / 2e-4, (after + before - 2 * expected) / 1e-8], rtol=1e-5
    )


@pytest.mark.parametrize("hessian", MASKS, ids=str)
def test_one_weak_entry_outside_a_structure_is_a_failure(hessian):
    Q = precision_within(MASKS[hessian])
    i, j = np.argwhere(~MASKS[hessian])[5]
    logp = lambda x: x.sum() - x @ Q @ x / 2 + 1e-5 * x[i] * x[j]  # noqa: E731
    with pytest.raises(lx.LaplaxError, match="does not have the structure") as failure:
        lx.laplace(logp, np.zeros(SIZE), hessian=hessian)
    assert failure.value.status == lx.Status.WRONG_STRUCTURE


def test_named_borders_and_blocks_across_leaves_in_a_marginal():
    def logp(x):
        pairs = (x["a"] - x["m"]) ** 2 + (x["z"] - x["a"]) ** 2 + (x["z"] - 1) ** 2
        return -(pairs.sum() + x["m"] ** 2) / 2

    x0 = {"a": np.zeros(300), "m": 0, "z": np.zeros(300)}
    options = {"hessian": lx.Bordered(lx.Blocks(), "m"), "rule": lx.Laplace()}
    at = np.array([0.0, 1.0, 2.5])
    of = lambda x: x["z"][7]  # noqa: E731
    density = lx.marginal(logp, x0, of=of, given={"m": 0.4}, at=at, normalize=False, **options)
    # Given m, z is N(m, 2) seen through a unit normal at 1.
    assert_allclose(
        np.diff(density.log_values), np.diff(stats.norm.logpdf(at, 0.8, (2 / 3) ** 0.5))
    )


def test_each_block_is_integrated_and_averaged_on_its_own(precision):
    a = np.linspace(0.7, 30, 400)
    logp = lambda x: jnp.sum(a * x - jnp.exp(x))  # noqa: E731
    whole = lx.integrate(logp, np.zeros(400))
    assert str(whole.rule) == "Quadrature() on each block"
    assert_allclose(whole.log_value, special.gammaln(a).sum(), atol=1e-6 + 1e5 * precision)
    g = lambda x: (jnp.exp(x), x[5] * x[6])  # noqa: E731
    mean = lx.expectation(g, logp, np.zeros(400))
    assert_allclose(mean.value[0], a, rtol=1e-6 + 1e3 * precision)
    assert abs(mean.value[1] - special.digamma(a[5:7]).prod()) < 3 * mean.error[1] < 1


def test_a_block_with_no_finite_integral_or_with_a_wall_or_a_jump_fails():
    def logp(x, power, drop):
        return jnp.sum(jnp.where(x > -0.5, 0, -drop) - power * jnp.log1p(x**2))

    def status(*args):
        return lx.integrate(logp, np.ones(5), args=args, hessian=lx.Diagonal()).code

    codes = jax.vmap(status)(np.array([2, 0.4, 2, 2]), np.array([0, 0, np.inf, 1]))
    assert list(codes) == [lx.Status.OK, lx.Status.DIVERGENT, *[lx.Status.NOT_SMOOTH] * 2]


def test_a_long_chain_is_corrected_averaged_and_diagnosed_without_a_dense_matrix():
    # The steps of the chain are independent log-gammas. A dense Hessian would take 3 GB.
    size, a = 20_000, 40.0

    def logp(x):
        steps = x - 0.5 * jnp.pad(x[:-1], (1, 0))
        return jnp.sum(a * steps - jnp.exp(steps))

    start = np.full(size, 7.0)
    whole = lx.integrate(logp, start)
    assert abs(whole.log_value - size * special.gammaln(a)) < whole.error < size / (12 * a) / 5
    mean = lx.expectation(lambda x: x[-1], logp, start)
    assert_allclose(mean.value, 2 * special.digamma(a), atol=5e-4)
    diagnosis = lx.diagnose(logp, start, key=jax.random.key(0))
    assert_allclose(diagnosis.correction, size / (12 * a), rtol=0.05)


MISTAKES = {
    "multiple of 4": {"hessian": lx.Blocks(4)},
    "leading axis that all arrays share": {"hessian": lx.Blocks()},
    "names 'c', which is not in x0": {"hessian": lx.Bordered(lx.Diagonal(), "c")},
    "larger than x0": {"hessian": lx.Bordered(lx.Diagonal(), 20_004)},
    "has 3 rows": {"hessian": lx.Sparse(sparse.eye_array(3))},
    "and the limit is 300,000,000": {"hessian": lx.Banded(15_000)},
    "needs a dense matrix": {"hessian": lx.Diagonal(), "rule": lx.Importance(100)},
    "needs a grid": {"hessian": lx.Banded(1), "rule": lx.GaussHermite(3)},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_structure_that_cannot_serve_is_refused(message):
    x0 = {"a": np.zeros(20_000), "b": np.zeros(3)}
    with pytest.raises(ValueError, match=message):
        lx.integrate(lambda x: -x["a"] @ x["a"] - x["b"] @ x["b"], x0, **MISTAKES[message])


def test_small_matrices_in_logp_keep_their_values():
    def algebra(A, B):
        S, solve = A @ A.T + jnp.eye(3), jax.scipy.linalg.solve_triangular
        root = jnp.linalg.cholesky(S)
        parts = [root, jnp.linalg.inv(A), jnp.linalg.solve(A, B), jnp.linalg.solve(A, B[:, 0])]
        parts += [solve(root, B, lower=True, trans=t) for t in range(2)] + [solve(root.T, B)]
        parts += [jax.lax.linalg.triangular_solve(root, B.T, lower=True), *jnp.linalg.slogdet(A)]
        return sum(jnp.sin(jnp.arange(1, part.size + 1)) @ part.ravel() for part in parts)

    A, B = np.array([[0.0, 2, 1], [3, 1, 0], [1, 1, 4]]), linalg.hilbert(3)[:, :2]
    found = lx.laplace(lambda x, A: algebra(A, B) - np.pi * x**2, 0.0, args=(A,)).log_integral
    assert_allclose(found, algebra(A, B), rtol=1e-12)
