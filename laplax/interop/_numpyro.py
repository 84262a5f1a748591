"""`laplax.interop.from_numpyro` and `split_sites`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from laplax._api.inputs import clean_model_arguments
from laplax._core.user_function import check_function
from laplax._optional import require
from laplax._supports import Support


@dataclasses.dataclass(frozen=True, eq=False)
class ModelDensity:
    """The log joint density of a NumPyro model, as a function of a dict of its latent sites.

    After `split_sites`, it and its methods take two dicts, u and theta.

    Attributes:
        derived_names: The deterministic sites. `of=` takes their names too.
    """

    _model: Callable[[], Any]
    _latents: tuple[str, ...]
    _params: dict[str, tuple[Any, Support]]
    derived_names: tuple[str, ...]
    _left_out: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"ModelDensity({', '.join(self._latents)})"

    def __call__(self, *parts: Mapping[str, Any]) -> Array:
        from laplax.interop._densities import log_terms

        terms = log_terms(self._model, self._values(parts))
        return sum((t for name, t in terms.items() if name not in self._left_out), jnp.zeros(()))

    def deterministic(self, *parts: Mapping[str, Any]) -> dict[str, Array]:
        """Every deterministic site. It suits `expectation`, `Fit.derived` and `to_arviz`."""
        from laplax.interop._sites import sites_at

        sites = sites_at(self._model, self._values(parts))
        return {name: sites[name]["value"] for name in self.derived_names}

    def _values(self, parts: tuple[Mapping[str, Any], ...]) -> dict[str, Any]:
        if not all(isinstance(part, Mapping) for part in parts):
            raise TypeError(
                "A NumPyro model takes dicts of its sites, and no args=. "
                "Give its data to from_numpyro, which works under jit, vmap and grad."
            )
        values = {name: value for part in parts for name, value in part.items()}
        missing = [name for name in self._latents if name not in values]
        unknown = [name for name in values if name not in (*self._latents, *self._params)]
        if missing or unknown:
            fault = f"{missing[0]!r} is missing" if missing else f"{unknown[0]!r} is not one"
            raise ValueError(f"The model's latent sites are {list(self._latents)}, but {fault}.")
        return {name: value for name, (value, _) in self._params.items()} | values


def from_numpyro(
    model: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[ModelDensity, dict[str, Array], dict[str, Support]]:
    """A NumPyro model as `(logp, x0, support)`, on the natural scale and under its site names.

    `logp` keeps all constants, so its integral is the evidence. A `numpyro.param` site stays at
    its initial value. In `x0`, a real site is at its prior mean, and any other at the origin of
    its unconstrained coordinates. It is a plain dict: change a start as you like.

    Args:
        model: A NumPyro model whose latents are all continuous.
        *args: The model's own arguments. Lists of numbers and pandas columns become arrays.
            They may be traced, so this can be called under `jit`, `vmap` and `grad`.
        **kwargs: The same.

    Raises:
        ValueError: If a latent is discrete, or a plate subsamples.

    Examples:
        Three successes in ten give a Beta(4, 8) posterior:

        >>> def coin(heads):
        ...     p = numpyro.sample("p", dist.Uniform(0, 1))
        ...     numpyro.sample("heads", dist.Binomial(10, p), obs=heads)
        >>> logp, x0, support = lx.interop.from_numpyro(coin, 3)
        >>> print(f"{lx.marginal(logp, x0, of='p', support=support).mean():.4f}")
        0.3333
    """
    handlers = require("numpyro", "numpyro").handlers
    from laplax.interop._constraints import with_moving_bounds
    from laplax.interop._sites import first_run, is_latent, sites_at, support_at

    check_function(model, "model")
    args, kwargs = clean_model_arguments((args, kwargs))

    def bound() -> Any:
        # Nothing is drawn, but `scan` and the modules of neural networks ask for a key.
        return handlers.seed(model, 0)(*args, **kwargs)

    sites = first_run(bound)
    x0 = {name: site["value"] for name, site in sites.items() if is_latent(site)}
    params = {
        name: (site["value"], support_at(site))
        for name, site in sites.items()
        if site["type"] == "param"
    }
    if not x0:
        raise ValueError("The model has no latent site: each numpyro.sample in it has obs=.")

    def supports_of(sites: Mapping[str, Any]) -> dict[str, Support]:
        return {name: support_at(sites[name]) for name in x0}

    support = with_moving_bounds(lambda x: supports_of(sites_at(bound, x)), x0, supports_of(sites))
    derived = tuple(name for name, site in sites.items() if site["type"] == "deterministic")
    return ModelDensity(bound, tuple(x0), params, derived), x0, support


class Split(NamedTuple):
    """The arguments of `marginalize`, `fit` and `nested` that have the same names."""

    logp: ModelDensity
    u0: dict[str, Array]
    theta0: dict[str, Array]
    support: dict[str, Support]
    theta_support: dict[str, Support]


def split_sites(
    logp: ModelDensity,
    x0: Mapping[str, Any],
    support: Mapping[str, Support],
    *,
    latent: str | Iterable[str],
    priors: bool = True,
) -> Split:
    """Split what `from_numpyro` returns into the latents u and the parameters theta.

    Args:
        logp: From `from_numpyro`.
        x0: From `from_numpyro`.
        support: From `from_numpyro`.
        latent: The sites to integrate out. The rest are theta, with any `numpyro.param` sites.
        priors: False leaves out the priors of theta, so that `fit` maximises the likelihood.
            With them it finds a posterior mode. `nested` needs them.

    Returns:
        `(logp, u0, theta0, support, theta_support)`, as a named tuple. So
            `lx.fit(**split._asdict())` fits it.
    """
    if not isinstance(logp, ModelDensity):
        raise TypeError(f"logp must come from from_numpyro, but it is {logp!r}.")
    latent = [latent] if isinstance(latent, str) else list(latent)
    if not latent or not set(latent) <= set(x0):
        raise ValueError(f"latent must name some of the sites {list(x0)}, but it is {latent}.")
    rest = [name for name in x0 if name not in latent]
    if not rest and not logp._params:
        raise ValueError("latent names every site, which leaves no theta. Use laplax.integrate.")
    of_params: Any = ({name: pair[i] for name, pair in logp._params.items()} for i in range(2))
    return Split(
        dataclasses.replace(logp, _left_out=frozenset(() if priors else rest)),
        {name: x0[name] for name in latent},
        {name: x0[name] for name in rest} | next(of_params),
        {name: support[name] for name in latent},
        {name: support[name] for name in rest} | next(of_params),
    )
