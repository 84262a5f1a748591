"""Equinox, ArviZ, pandas, notebooks and matplotlib."""

import html.parser
import pathlib
import pickle
import subprocess
import sys

import arviz as az
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import laplax as lx

KEY = jax.random.key(0)
NAME = "<b>$a_$ & co"
Y = np.array([-2.0, 1.0, 3.0, 1.0])


def groups(u, theta):
    """The marginal of each y is N(mean, 2), and the prior of the mean is N(0, 1)."""
    return jnp.sum(norm.logpdf(Y, u["u"]) + norm.logpdf(u["u"], theta[NAME])) + norm.logpdf(
        theta[NAME]
    )


def gamma(x):
    return 4 * jnp.log(x[NAME]) - x[NAME]


@pytest.fixture(scope="module")
def results():
    latents = groups, {"u": np.zeros(4)}, {NAME: 0.0}
    fit, positive = lx.fit(*latents), {"support": lx.positive}
    return {
        "gaussian": lx.laplace(gamma, {NAME: 1.0}, **positive),
        "estimate": lx.expectation(lambda x: x, gamma, {NAME: 1.0}, **positive),
        "density": lx.marginal(gamma, {NAME: 1.0}, of=NAME, **positive),
        "diagnosis": lx.diagnose(gamma, {NAME: 1.0}, key=KEY),
        "fit": fit,
        "profile": fit.profile(NAME),
        "posterior": lx.nested(*latents),
    }


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def check_summaries(results):
    for result in results.values():
        summary = result.summary()
        assert NAME in summary and repr(summary) == pickle.loads(pickle.dumps(summary))
        assert summary.to_pandas().equals(result.to_pandas())
        for page in Page(result._repr_html_()), Page(summary._repr_html_()):
            assert NAME in page.text and "b" not in page.tags

    def row(name):
        return results[name].to_pandas().loc[NAME]

    spread, third = np.exp(1.959964 / np.sqrt(5)), np.sqrt(1 / 3)
    assert_allclose(row("gaussian"), [5, np.sqrt(5), 5 / spread, 5 * spread], rtol=1e-6)
    assert_allclose(row("estimate")["value"], 5)
    assert_allclose(
        row("density"), [5, np.sqrt(5), *stats.gamma.ppf([0.025, 0.5, 0.975], 5)], rtol=1e-6
    )
    score = 0.5 / third
    assert_allclose(row("fit"), [0.5, third, score, 2 * stats.norm.sf(score)], rtol=1e-6)
    assert_allclose(row("profile"), [0.5, *stats.norm.interval(0.95, 0.5, third)], rtol=1e-4)
    assert_allclose(row("posterior")[["mean", "sd"]], [0.5, third], rtol=1e-3)
    assert_allclose(results["fit"].to_pandas(latents=True)["Estimate"], (Y + 0.5) / 2, rtol=1e-6)


def check_plots(results):
    drawn = {}
    for name in results.keys() - {"estimate"}:
        figure = Figure()
        ax = drawn[name] = figure.subplots()
        assert results[name].plot(ax, color="red") is ax
        figure.draw_without_rendering()  # a name taken for a formula would fail here
    x, normal = drawn["density"].lines[1].get_data()
    assert_allclose(normal, stats.norm.pdf(x, 4, 2), atol=1e-3)
    shaded = drawn["density"].collections[0].get_paths()[0].vertices[:, 0]
    assert_allclose([shaded.min(), shaded.max()], stats.gamma.interval(0.95, 5), rtol=1e-6)
    for name in "fit", "posterior":
        bars = np.array(drawn[name].collections[0].get_segments())[..., 1]
        assert_allclose(
            bars.T, stats.norm.interval(0.95, (Y + 0.5) / 2, np.sqrt(7 / 12)), atol=5e-3
        )
    steps, heights = drawn["diagnosis"].lines[0].get_data()
    assert_allclose(heights, stats.gamma.pdf(4 + 2 * steps, 5) / stats.gamma.pdf(4, 5), atol=1e-6)
    with pytest.raises(ValueError, match="must be one of"):
        results["fit"].plot(Figure().subplots(), of="v")


def check_arviz(results):
    for name in "fit", "posterior":
        data = lx.interop.to_arviz(
            results[name], KEY, derived=lambda u, theta: {"sum": u["u"].sum()}
        )
        means = az.summary(data)["mean"].astype(float)
        assert_allclose(means[[NAME, "u[2]", "sum"]], [0.5, 1.75, 2.5], atol=0.1)


def test_every_result_prints_plots_and_converts(results):
    """One test, so that one worker compiles the results."""
    check_summaries(results)
    check_plots(results)
    check_arviz(results)


@pytest.mark.filterwarnings("ignore::matplotlib.MatplotlibDeprecationWarning")  # inside ArviZ
def test_arviz_takes_one_unnamed_parameter():
    gaussian = lx.laplace(lambda x: -((x - 3) ** 2) / 8, 0.0)
    data = lx.interop.to_arviz(gaussian, KEY, draws=500)
    assert data.posterior["x"].shape == (4, 500)
    assert_allclose(az.summary(data).loc["x", ["mean", "sd"]].astype(float), [3, 2], atol=0.1)
    assert az.plot_trace(data) is not None
    with pytest.raises(lx.LaplaxError, match="failed"):
        lx.interop.to_arviz(lx.laplace(lambda x: x, 0.0, throw=False), KEY)


def test_a_batch_goes_into_one_table():
    batch = jax.vmap(lambda m: lx.laplace(lambda x: -jnp.sum((x - m) ** 2), np.zeros(2)))(Y)
    assert_allclose(batch.to_pandas()["mode"].unstack()["x[1]"], Y)
    assert batch._repr_html_() is None
    with pytest.raises(ValueError, match="is a batch"):
        batch.summary()


class Polynomial(eqx.Module):
    line: eqx.nn.MLP
    sd: float
    degree: int
    link: str


def test_an_equinox_module_is_a_parameter():
    start = Polynomial(eqx.nn.MLP(2, "scalar", 1, 0, key=KEY), 1, 2, "identity")
    t = np.linspace(-1, 1, 12)
    y = np.cos(3 * t)

    def logp(model):
        assert model.link == "identity"
        powers = jnp.stack([t ** (k + 1) for k in range(model.degree)], 1)
        return norm.logpdf(y, jax.vmap(model.line)(powers), model.sd).sum() - jnp.log(model.sd)

    gaussian = lx.laplace(logp, start, support={"sd": lx.positive})
    fitted = np.polyval(np.polyfit(t, y, 2), t)
    assert_allclose(jax.vmap(gaussian.mode.line)(np.c_[t, t**2]), fitted, atol=1e-8)
    assert_allclose(gaussian.mode.sd, np.std(y - fitted))
    assert np.isfinite(gaussian.logpdf(start))
    assert list(gaussian.to_pandas().index)[-2:] == ["line.layers.0.bias[0]", "sd"]


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["arviz", "equinox", "matplotlib", "numpyro", "pandas"]))
import laplax as lx
result = lx.laplace(lambda x: -x**2, 1.0)
for feature in (result.plot, result.to_pandas, lambda: lx.interop.to_arviz(result, None),
                lambda: lx.interop.from_numpyro(print)):
    try:
        feature()
    except ImportError as error:
        print(str(error).split()[-1])
"""


def test_a_missing_package_names_its_extra():
    root = pathlib.Path(lx.__file__).parent
    output = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_EXTRAS], text=True, cwd=root.parent
    )
    assert output.split() == [f'".[{extra}]"' for extra in ("plot", "pandas", "arviz", "numpyro")]
    assert (root / "py.typed").exists()
