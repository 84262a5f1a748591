import pathlib
import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize("n", [4096, 10_000, 100_000])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_a_large_jitted_lognormal_likelihood_matches_numpy(n, dtype, rtol):
    def log_likelihood(xp, y):
        return xp.sum(-0.5 * (xp.log(y) / 0.5) ** 2 - xp.log(y * 0.5))

    y = np.random.default_rng(0).lognormal(1.0, 0.5, n).astype(dtype)
    jitted = jax.jit(lambda y: log_likelihood(jnp, y))(y)
    np.testing.assert_allclose(jitted, log_likelihood(np, y.astype(float)), rtol=rtol)


@pytest.mark.parametrize("package", ["jax", "jaxlib"])
def test_the_releases_that_miscompile_sums_are_excluded(package):
    project = tomllib.loads((pathlib.Path(__file__).parents[1] / "pyproject.toml").read_text())
    requirements = map(Requirement, project["project"]["dependencies"])
    allowed = next(r.specifier for r in requirements if r.name == package)
    releases = ["0.10.0", "0.10.1", "0.10.2", "0.11.0", "0.11.2", "0.12.0", "0.12.0.1", "0.12.1"]
    assert list(allowed.filter(releases)) == ["0.10.0", "0.10.1", "0.12.1"]
