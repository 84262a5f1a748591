"""The tables of examples/classics.py, against the reference values."""

import classics
import matplotlib.image
import numpy as np
from models import REFERENCES
from numpy.testing import assert_allclose


def test_sums_of_normals_are_exact():
    for table in (classics.dependent_normals, classics.convolution_of_normals):
        *found, exact = classics.show(table).T
        assert_allclose(found, [exact, exact], rtol=1e-9)


def test_gamma_probabilities(tmp_path):
    known = np.array([(r["laplace"], r["exact"], r["exact"]) for r in REFERENCES["gamma_interval"]])
    *rows, squared_errors = classics.show(classics.gamma_probabilities)
    assert_allclose(rows, known, rtol=1e-8)
    assert_allclose(squared_errors[0], np.mean((known[:, 0] - known[:, 1]) ** 2))
    classics.plot_gamma(tmp_path / "gamma.png")
    assert matplotlib.image.imread(tmp_path / "gamma.png").std() > 0


def test_posterior_means():
    cases = [case for family in REFERENCES["posterior_mean"].values() for case in family]
    known = [[case[name] for name in ("ratio", "derivative", "exact", "exact")] for case in cases]
    assert_allclose(classics.show(classics.posterior_means), known, rtol=1e-8)


def test_sequential_conditionals():
    laplace, sequential, default, exact = classics.show(classics.sequential_conditionals).T
    assert laplace[0] < exact[0] - 1
    # Laplace's method errs by a constant along each conditional of a t, so this is exact.
    assert_allclose(sequential, exact, atol=1e-6)
    assert_allclose(default, exact, atol=0.02)


def test_standard_and_exponential_forms():
    known = REFERENCES["normal_sample"]["proper_prior"]["mean"]
    forms = [known[form]["logpdf"][1:6] for form in ("standard", "exponential", "exact", "exact")]
    assert_allclose(
        np.log(classics.show(classics.standard_and_exponential_forms).T), forms, atol=1e-6
    )
