"""Raising a failure where its status is known."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from laplax._core.integrand import Peak
from laplax._core.precision import by_precision
from laplax._core.space import Space
from laplax._results.base import concrete
from laplax._status import LaplaxError, Status


def raise_on_failure(code: Any, throw: bool | None, describe: Callable[[Status], str]) -> None:
    if throw is not None and not throw:
        return
    known = concrete(code)
    if known is None and throw:
        raise ValueError(
            "throw=True cannot raise under jit or vmap. Leave it out, and check result.ok."
        )
    if known is not None and known != Status.OK:
        status = Status(int(known))
        raise LaplaxError(describe(status) + _precision_hint(status), status)


def describe_search(status: Status, peak: Peak, space: Space, function: str = "logp") -> str:
    """The cause and remedy, with where the search ended."""
    peak, space = jax.lax.stop_gradient((peak, space))
    suspect = int(peak.suspect)
    message = status.explain(function, space.coordinate_name(suspect))
    if status == Status.NON_FINITE_START:
        return f"{message}\nThe value there is {float(peak.value):.6g}."
    if status != peak.status:
        return message
    x = space.constrain(peak.z)[0]
    with np.printoptions(precision=4, threshold=12):
        where = ", ".join(
            f"{name} = {np.asarray(leaf)}"
            for name, leaf in zip(space.leaf_names(), jax.tree.leaves(x), strict=True)
        )
    return f"{message}\nThe search ended at {where}."


def _precision_hint(status: Status) -> str:
    prone = (Status.NO_CONVERGENCE, Status.NOT_POSITIVE_DEFINITE, Status.NOT_SMOOTH)
    if by_precision(0, 1) and status in (*prone, Status.UNRESOLVED):
        return (
            "\nThis ran in float32, whose rounding can also cause it. "
            'Turn on float64 with jax.config.update("jax_enable_x64", True).'
        )
    return ""
