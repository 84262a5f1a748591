"""The code in the docs, the docstrings and the example runs, and says what is true."""

import doctest
import pathlib
import re

import jax
import jax.numpy as jnp
import leukaemia
import matplotlib.image
import models
import numpyro
import pytest
from numpy.testing import assert_allclose

import laplax as lx

ROOT = pathlib.Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if PYTHON_BLOCK.search(page.read_text())
]


PUBLIC = [getattr(module, name) for module in (lx, lx.interop) for name in module.__all__]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    code = "\n".join(PYTHON_BLOCK.findall(page.read_text()))
    assert "assert" in code
    exec(compile(code, page, "exec"), {})


@pytest.mark.parametrize(
    "function",
    [function for function in PUBLIC if ">>>" in (function.__doc__ or "")],
)
def test_a_docstring_example_prints_what_it_shows(function):
    names = {"lx": lx, "jnp": jnp, "jax": jax, "numpyro": numpyro, "dist": numpyro.distributions}
    (example,) = doctest.DocTestFinder().find(function, globs=names)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


def test_every_public_name_is_in_the_reference():
    page = (ROOT / "docs/api.md").read_text()
    listed = set(re.findall(r"^::: laplax\.([\w.]+)", page, re.MULTILINE))
    supports = {
        name for name in lx.__all__ if f"| `{name}` |" in (ROOT / "docs/arguments.md").read_text()
    }
    public = {*lx.__all__, *(f"interop.{name}" for name in lx.interop.__all__)} - {"interop"}
    assert public - supports == listed


def test_every_status_is_documented():
    page = (ROOT / "docs/failures.md").read_text()
    assert re.findall(r"^\| `([A-Z_]+)`", page, re.MULTILINE) == list(lx.Status.__members__)


def test_the_example_prints_the_known_quantiles_and_saves_a_plot(tmp_path, capsys):
    leukaemia.main(tmp_path / "plot.png")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    checked = [row for row in rows if row[1:2] in (["laplax"], ["exact"])]
    assert len(checked) == 6
    for name, _, *quantiles in checked:
        known = models.REFERENCES["gehan"][name]
        assert_allclose(list(map(float, quantiles)), known["quantiles"], atol=0.01 * known["sd"])
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0
