"""`laplax.interop.to_arviz`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from laplax._devices import compiled
from laplax._hessians.base import check_count, check_memory
from laplax._optional import require
from laplax._results.fit import Fit
from laplax._results.gaussian import Gaussian
from laplax._results.posterior import Posterior
from laplax._results.tables import leaf_labels


def to_arviz(
    result: Gaussian | Fit | Posterior,
    key: Array,
    *,
    draws: int = 1000,
    chains: int = 4,
    derived: Callable[..., Mapping[str, Any]] | None = None,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Any] | None = None,
) -> Any:
    """Draws from a result, for `az.summary` and ArviZ's plots.

    The draws are independent, so R-hat and the effective sample size say nothing of how good the
    approximation is. `diagnose` does.

    Args:
        result: A `Gaussian`, `Fit` or `Posterior`. Each leaf becomes a variable with its own name.
            One with no name is called `x`, `u` or `theta`.
        key: A JAX random key.
        draws: How many in each chain.
        chains: ArviZ's summaries expect more than one.
        derived: `derived(x)`, or `derived(u, theta)`: a dict of more variables. For a NumPyro
            model, pass `logp.deterministic`.
        coords: As in `arviz.from_dict`.
        dims: As in `arviz.from_dict`.

    Returns:
        A `DataTree` with a `posterior` group; before ArviZ 1.0, an `InferenceData`.
    """
    arviz = require("arviz", "arviz")
    if not isinstance(result, Gaussian | Fit | Posterior):
        raise TypeError(
            f"result must be a Gaussian, a Fit or a Posterior, not a {type(result).__name__}."
        )
    result._check_sound("Convert")
    check_count(draws, 1, "draws")
    check_count(chains, 1, "chains")
    spaces, count = result._spaces, chains * draws
    check_memory(f"A sample of {count:,}", count * sum(s.entries for s in spaces), "Lower draws=.")
    sample = result.sample(key, count)
    parts = sample if len(spaces) > 1 else (sample,)
    names = [label for labels in leaf_labels(*spaces) for label in labels]
    variables = dict(zip(names, jax.tree.leaves(parts), strict=True))
    more = {} if derived is None else compiled(jax.vmap(derived))(*parts)
    if not isinstance(more, Mapping):
        raise TypeError(f"derived must return a dict of arrays, not a {type(more).__name__}.")
    taken = {"chain", "draw"} & {*names, *more} | {*names} & {*more}
    if taken:
        raise ValueError(f"ArviZ would have two variables named {min(taken)!r}. Rename one.")
    posterior = {
        name: np.asarray(leaf).reshape(chains, draws, *leaf.shape[1:])
        for name, leaf in {**variables, **more}.items()
    }
    # Python 3.11 gets ArviZ 0.x, whose first argument is the posterior group itself.
    groups = posterior if arviz.__version__.startswith("0.") else {"posterior": posterior}
    return arviz.from_dict(groups, coords=coords, dims=dims)
