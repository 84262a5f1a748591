import re

import jax
import jax.numpy as jnp
import leukaemia
import models
import numpy as np
import pytest
from hard_cases import CASES
from models import REFERENCES
from numpy.testing import assert_allclose

import laplax as lx
from laplax import Status

KEY = jax.random.key(0)


@pytest.mark.usefixtures("precision")
def test_distant_modes_and_their_shares_in_a_batch():
    def diagnose(weight):
        def logp(x):
            near = jnp.log1p(-weight) - jnp.sum(x**2) / 2
            return jnp.logaddexp(near, jnp.log(weight / 16) - jnp.sum((x - 60) ** 2) / 8)

        return lx.diagnose(logp, np.ones(4), key=KEY)

    batch = jax.vmap(diagnose)(np.array([0.99, 0.3, 1e-4, np.nan]))
    assert batch.status.tolist() == [Status.MULTIMODAL] * 2 + [Status.OK, Status.NON_FINITE_START]
    assert_allclose(batch.shares[:3, 1], [0.99, 0.3, 1e-4], rtol=1e-3)
    assert_allclose(batch[0].modes, [[0] * 4, [60] * 4], atol=1e-3)
    assert "holds 1.0% of the mass. Another holds 99.0%" in str(batch[0])


@pytest.mark.parametrize(
    ("logp", "x0", "args", "known"),
    [
        (models.logistic, np.zeros(6), models.pima(True), REFERENCES["pima"]["with_age"]),
        (leukaemia.log_posterior, leukaemia.START, tuple(leukaemia.DATA), REFERENCES["gehan"]),
    ],
    ids=["pima", "gehan"],
)
def test_no_alarm_where_laplace_serves_well(logp, x0, args, known):
    for seed in range(3):
        diagnosis = lx.diagnose(logp, x0, args=args, key=jax.random.key(seed))
        assert diagnosis.ok and diagnosis.pareto_k < 0.7 and len(diagnosis.shares) == 1
    assert_allclose(diagnosis.correction, known["log_evidence"] - known["laplace"], atol=5e-3)
    assert "can be trusted" in str(diagnosis) and "!" not in str(diagnosis)


def test_bod_is_not_trusted_and_a_missing_support_is_named():
    def logp(x):
        inside = (x["a"] > 0) & (x["a"] < 60) & (x["b"] > 0) & (x["b"] < 6)
        return jnp.where(inside, models.bod(x), -jnp.inf)

    diagnosis, known = lx.diagnose(logp, models.BOD["x0"], key=KEY), REFERENCES["bod"]
    assert diagnosis.status is Status.NOT_GAUSSIAN
    error = abs(diagnosis.correction - known["log_evidence"] + known["laplace"])
    assert error < 3 * diagnosis.correction_error < 1
    assert re.search(r"x\['sigma'\] is skewed \(\+.*support=lx.positive", str(diagnosis))
    with pytest.raises(lx.LaplaxError, match="should not be trusted"):
        lx.diagnose(logp, models.BOD["x0"], key=KEY, throw=True)


def test_parameters_that_are_not_identified_are_named():
    def logp(x, gap):
        t = np.linspace(-1, 1, 12)
        return -jnp.sum((t**3 - x[0] - x[1] * t - x[2] * (t + gap * t**2)) ** 2)

    exactly, nearly = (lx.diagnose(logp, np.zeros(3), args=(gap,), key=KEY) for gap in (0.0, 1e-5))
    assert not exactly.ok and "along x[1] and x[2]" in str(exactly)
    assert nearly.ok and "x[1], x[2] are barely identified" in str(nearly)


def test_a_floor_is_not_trusted():
    case = CASES["improper_flat_tail"]
    assert lx.diagnose(case.logp, case.x0, key=KEY).status is Status.DIVERGENT
