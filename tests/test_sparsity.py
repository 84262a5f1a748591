"""Finding a structure, and what a sparse one makes possible."""

import jax
import jax.numpy as jnp
import latent_models
import mixed_models
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import laplax as lx

SIZE = 240
ORDER = np.random.default_rng(0).permutation(SIZE)
GROUP = np.random.default_rng(1).integers(SIZE, size=700)
SECOND = np.eye(SIZE, k=2) + np.eye(SIZE, k=-2)


def running_total(x):
    step = lambda carry, new: ((new, carry[1] + (new - carry[0] / 2) ** 2), None)  # noqa: E731
    return jax.lax.scan(step, (0.0, 0.0), x)[0][1]


def squares(x):
    return jnp.sum(x**2)


FOUND = {
    "Diagonal()": [lambda x: squares(x[GROUP]), lambda x: squares(jnp.take(jnp.exp(x), GROUP))],
    "Blocks(3)": [lambda x: jax.nn.log_softmax(x.reshape(-1, 3)).sum()],
    "Blocks(3) in another order": [lambda x: squares(jax.ops.segment_sum(x, ORDER // 3, 80))],
    "Banded(1)": [
        lambda x: squares(x[1:] - 0.0 * x[:-1]),  # an entry that vanishes at the start
        lambda x: jnp.sum((x[1:] * x[:-1]) ** 2),
        running_total,
        lambda x: jax.lax.fori_loop(1, SIZE, lambda t, s: s + (x[t] - x[t - 1]) ** 2, 0.0),
    ],
    "Banded(1) in another order": [lambda x: squares(jnp.diff(x[ORDER]))],
    "Banded(2)": [
        lambda x: x @ (jnp.eye(SIZE) - jnp.tanh(0.0) * SECOND) @ x + squares(jnp.diff(x)),
        lambda x: x @ (BCOO.fromdense(SECOND, nse=2 * SIZE) @ x) + squares(jnp.diff(x)),
    ],
    "Bordered(Diagonal(), 1) in another order": [lambda x: squares(x[5] + x[GROUP])],
    "Dense()": [
        lambda x: squares(jnp.cumsum(x)),
        lambda x: squares(x - x.mean()),
        lambda x: squares(jax.lax.scan(lambda c, new: (c / 2 + new,) * 2, 0.0, x)[1]),
        lambda x: squares(jnp.sort(x)),
    ],
}


@pytest.mark.parametrize("expected", FOUND)
def test_the_cheapest_structure_is_found(expected):
    for logp in FOUND[expected]:
        assert str(lx.structure(logp, np.zeros(SIZE))) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cbpp", lx.Diagonal()),
        ("sleepstudy", lx.Blocks()),
        ("pound_dollar", lx.Banded(1)),
        ("penicillin", lx.Bordered(lx.Diagonal(), "sample")),
    ],
)
def test_real_models_get_what_one_would_declare(name, expected):
    zeros = np.zeros(len(mixed_models.LATENT[name]["theta"]))
    assert lx.structure(*getattr(mixed_models, name)(), args=(zeros,)) == expected


def test_new_indices_are_read_again_and_traced_ones_are_refused():
    logp = lambda x, order: -squares(x) - squares(x[order[:-1]] - x[order[1:]])  # noqa: E731
    found = [str(lx.structure(logp, np.zeros(SIZE), args=(o,))) for o in (np.arange(SIZE), ORDER)]
    assert found == ["Banded(1)", "Banded(1) in another order"]
    marginal = lx.marginalize(lambda u, theta, order: logp(u, order), np.zeros(2000))
    with pytest.raises(ValueError, match=r"Call laplax\.structure outside"):
        jax.jit(marginal)(1.0, np.arange(2000))


def test_crossed_effects_through_scaled_gathers():
    problem = latent_models.crossed(160, 45, 900)
    y, x, a, b = problem.data

    def logp(u, theta):
        eta = theta[0] * x + (theta[1] * u["a"])[a] + jnp.take(jnp.sinh(u["b"]), b) / 3
        return y @ eta - jnp.exp(eta).sum() - (squares(u["a"]) + theta[2] * squares(u["b"])) / 2

    found = lx.structure(logp, problem.u0, args=(np.zeros(3),))
    assert isinstance(found, lx.Sparse) and found.reader.count == 2
    marginals = (lx.marginalize(logp, problem.u0, hessian=h) for h in (None, lx.Dense()))
    ours, dense = (jax.jit(jax.value_and_grad(m))(np.array([0.4, 0.6, 2.0])) for m in marginals)
    assert_allclose(np.hstack(ours), np.hstack(dense), atol=1e-5)


def neighbours(side):
    _, _, first, second = latent_models.field(side, irregular=True).data
    W = sparse.coo_array((np.ones(first.size), (first, second)), (side**2,) * 2)
    return (W + W.T).tocsr(), first, second


def test_a_sparse_log_determinant_and_its_derivatives():
    W, *_ = neighbours(30)
    D = sparse.diags_array(W.sum(1))
    eigenvalues = linalg.eigvalsh(W.toarray(), D.toarray())

    def expected(alpha):
        return np.log(D.diagonal()).sum() + jnp.log1p(-alpha * eigenvalues).sum()

    alphas = np.array([0.0, 0.9, 1.5])  # the last is not positive definite
    ours = jax.jit(jax.vmap(jax.value_and_grad(lambda alpha: lx.log_det([D, W], [1, -alpha]))))
    values, slopes = ours(alphas)
    assert_allclose(values, jax.vmap(expected)(alphas), rtol=1e-11)
    assert_allclose(slopes[:2], jax.vmap(jax.grad(expected))(alphas[:2]), atol=1e-8)
    lopsided = sparse.coo_array([[2.0, 1], [0.5, 2]])
    assert np.isnan(lx.log_det(lopsided))
    assert_allclose(lx.log_det(lopsided, [1, 1, 2, 1]), np.log(3))


def test_fields_that_sum_to_zero_stay_sparse():
    W, first, second = neighbours(13)
    size, x0 = W.shape[0], {"field": np.zeros(W.shape[0]), "level": 0.0, "walk": np.zeros(40)}
    y = np.sin(np.arange(size))

    def logp(x, tau):
        residuals = y - x["level"] - x["field"]
        prior = tau * squares(x["field"][first] - x["field"][second]) + squares(jnp.diff(x["walk"]))
        return -(squares(residuals) + prior) / 2

    support = {"field": lx.sum_to_zero, "walk": lx.sum_to_zero}
    assert isinstance(lx.structure(logp, x0, args=(2.0,), support=support), lx.Sparse)

    @jax.jit
    def summary(tau):
        def value(tau):
            gaussian = lx.laplace(logp, x0, args=(tau,), support=support)
            return gaussian.log_integral, gaussian

        (value, gaussian), slope = jax.value_and_grad(value, has_aux=True)(tau)
        height = gaussian.logpdf(gaussian.sample(jax.random.key(0), 1)) - gaussian.logpdf(
            gaussian.mode
        )
        return value, slope, gaussian.sd, gaussian.cov, height

    # In an orthonormal basis of the plane, the precision of each field is its graph's spectrum.
    spectrum, basis = (part[..., 1:] for part in linalg.eigh(np.diag(W.sum(1)) - W.toarray()))
    precisions, scores = 1 + 2 * spectrum, y @ basis
    of_walk = np.log(2 * np.pi) * 39 / 2 - np.log(40) / 2
    expected = np.sum(np.log(2 * np.pi / precisions) - scores**2 * (1 - 1 / precisions)) / 2
    value, slope, sd, cov, height = summary(2.0)
    assert_allclose(value, expected + np.log(2 * np.pi / size) / 2 + of_walk, rtol=1e-10)
    assert_allclose(slope, -spectrum @ (1 / precisions + (scores / precisions) ** 2) / 2, rtol=1e-8)
    assert_allclose(cov[:size, :size], basis / precisions @ basis.T, atol=1e-9)
    assert_allclose(sd["field"] ** 2, np.diag(cov)[:size], rtol=1e-8)
    assert_allclose(height, -squares(jax.random.normal(jax.random.key(0), (1, size + 39))) / 2)


def test_a_factor_that_cannot_fit_is_refused_before_it_is_made(monkeypatch):
    monkeypatch.setattr("laplax._hessians.supernodes.MAX_ELEMENTS", 10**6)
    ends = np.random.default_rng(0).integers(20_000, size=(2, 60_000))
    with pytest.raises(ValueError, match="fills in"):
        lx.laplace(lambda x: -squares(x) - squares(x[ends[0]] - x[ends[1]]), np.zeros(20_000))
