"""The short programs that the manual shows, each against an independent answer."""

import pathlib
import runpy

import models
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

ROOT = pathlib.Path(__file__).parents[1]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.chdir(ROOT)

    def run(name):
        path = ROOT / "examples/recipes" / f"{name}.py"
        assert len(path.read_text().splitlines()) < 20
        return runpy.run_path(str(path))

    return run


def test_a_credible_interval_for_a_derived_quantity(run):
    found = run("derived_quantity")
    dose, deaths = np.array(found["data"])
    ld50, slope = np.linspace(-2, 2, 2001), np.linspace(-10, 120, 1301)[:, None]
    eta = slope[..., None] * (dose - ld50[:, None])
    likelihood = np.exp(np.sum(deaths * eta - 5 * np.logaddexp(0, eta), -1))
    cdf = integrate.cumulative_trapezoid(np.sum(np.abs(slope) * likelihood, 0), initial=0)
    known = np.interp([0.025, 0.975], cdf / cdf[-1], ld50)
    assert_allclose([found["lower"], found["upper"]], known, atol=2e-4)


def test_a_bayes_factor(run):
    found = run("bayes_factor")
    known = special.beta(53, 49) * special.beta(32, 70) / special.beta(84, 118)
    assert_allclose(found["two"].value / found["one"].value, known, rtol=1e-7)


def test_a_mixed_model_from_a_table(run):
    estimates = run("mixed_model")["fit"].to_pandas()["Estimate"]
    base, *contrasts, log_sd = models.REFERENCES["latent"]["cbpp_agq25"]["theta"]
    assert_allclose(estimates, [*(base + np.r_[0, contrasts]), np.exp(log_sd)], atol=1e-4)


def test_a_value_at_risk_and_its_gradient(run):
    found = run("value_at_risk")

    def tail(total, mu=1.0, sigma=0.8, scale=2.0):
        first, second = stats.lognorm(sigma, scale=np.exp(mu)), stats.gamma(3, scale=scale)
        nodes, weights = special.roots_sh_legendre(400)
        return first.sf(total) + total * weights @ (
            first.pdf(total * nodes) * second.sf(total * (1 - nodes))
        )

    value, h = float(found["value"]), 1e-4
    assert_allclose(tail(value), 0.005, rtol=1e-5)
    for name, at in {"mu": 1.0, "sigma": 0.8, "scale": 2.0}.items():
        change = tail(value, **{name: at + h}) - tail(value, **{name: at - h})
        assert_allclose(
            found["gradient"][name], change / (tail(value - h) - tail(value + h)), rtol=1e-4
        )


def test_ten_thousand_posteriors(run):
    found = run("many_posteriors")
    known = stats.gamma.interval(0.95, np.sum(found["counts"], 1) + 1, scale=1 / 21)
    assert_allclose([found["lower"], found["upper"]], known, rtol=1e-6)
