"""Running a NumPyro model: where its sites live, and where they start."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from laplax._api.distributions import typical_value
from laplax._supports import Support
from laplax.interop._constraints import support_of

Model = Callable[[], Any]  # with its arguments bound


def is_latent(site: Mapping[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def support_at(site: Mapping[str, Any]) -> Support:
    if site["type"] == "param":
        return support_of(site["kwargs"].get("constraint", dist.constraints.real), site["name"])
    return support_of(site["fn"].support, site["name"])


def sites_at(model: Model, values: Mapping[str, Any]) -> dict[str, Any]:
    return handlers.trace(handlers.substitute(model, dict(values))).get_trace()


def first_run(model: Model) -> dict[str, Any]:
    """Every site, with each latent at a start that is inside its support."""

    def start(site: Mapping[str, Any]) -> Array | None:
        name = site["name"]
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(
                f"The plate {name!r} subsamples, which makes the density random. "
                "Leave subsample_size out."
            )
        if not is_latent(site) or site["value"] is not None:
            return None
        if site["fn"].support.is_discrete:
            raise ValueError(
                f"The site {name!r} is a discrete latent, and Laplace's method needs continuous "
                "ones. If it is data, pass it as obs=. Otherwise sum it out, as "
                "dist.MixtureSameFamily does."
            )
        shape = site["kwargs"]["sample_shape"] + site["fn"].shape()
        return typical_value(site["fn"], support_at(site), shape)

    with jax.ensure_compile_time_eval():  # under jit, a bound at infinity must stay known
        return handlers.trace(handlers.substitute(model, substitute_fn=start)).get_trace()
