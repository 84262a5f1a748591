"""`laplax.diagnose`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from laplax._api.arguments import DEFAULT_SOLVER, build_model, check_solver
from laplax._api.failure import describe_search, raise_on_failure
from laplax._batching import chunked, map_in_chunks, select
from laplax._core.delta import mean_shift
from laplax._core.integrand import Model, Peak
from laplax._core.modes import Modes, hunt, start_count
from laplax._core.newton import Newton, check_smooth
from laplax._core.precision import epsilon
from laplax._core.rule import Integral
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._results.diagnosis import Cut, Diagnosis, Findings, Profiles
from laplax._rules.default import best_cheap_rule
from laplax._rules.frame import LARGEST_FRAMED, has_frame
from laplax._rules.importance import LARGEST_SAMPLED, Importance, check_key
from laplax._rules.laplace import Laplace
from laplax._rules.lookout import with_lookout
from laplax._status import Status

_REACH = 2.0  # in sd, of the probes of each parameter's shape


def diagnose(
    logp: Callable[..., Array],
    x0: Any,
    *,
    key: Array,
    args: tuple[Any, ...] = (),
    support: Any = None,
    hessian: Structure | None = None,
    solver: Newton = DEFAULT_SOLVER,
    throw: bool | None = None,
) -> Diagnosis:
    """Can the Gaussian at the mode stand in for this density? Print the result to see why.

    It looks for other modes from many starts, weighs importance draws, measures the correction
    to Laplace's formula, and probes each parameter's shape.

    The arguments that are not listed here are as for `laplace`.

    Args:
        key: A JAX random key, for the starts and the draws.
        throw: True raises the verdict as a `LaplaxError` if it is bad. By default it is returned.

    Returns:
        A `Diagnosis`, whose `ok` is false if Laplace's approximation should not be trusted.

    Examples:
        >>> logp = lambda x: jnp.logaddexp(-(x**2), -((x - 50) ** 2))
        >>> diagnosis = lx.diagnose(logp, 0.0, key=jax.random.key(0))
        >>> print(diagnosis.status, diagnosis.modes.round(), diagnosis.shares.round(2))
        MULTIMODAL [ 0. 50.] [0.5 0.5]
    """
    model, x0 = build_model(logp, x0, None, args, support, hessian)
    check_key(key)
    diagnosis = _diagnose(*jax.lax.stop_gradient((model, x0)), key, check_solver(solver))
    raise_on_failure(diagnosis.code, bool(throw), lambda _: str(diagnosis))
    return diagnosis


@compiled
def _diagnose(model: Model, x0: Any, key: Array, solver: Newton) -> Diagnosis:
    model, (start_key, draw_key) = model.prepared(), jax.random.split(key)
    start, size = model.space.unconstrain(x0), model.space.size
    peak = check_smooth(model, solver.solve(model, start))
    assert peak.factor is not None
    found = peak.status == Status.OK
    footprint = start_count(size) * model.structure.footprint(size, model.footprint)
    modes = chunked(hunt, footprint)(model, peak, start, start_key, solver)

    sampled = Integral(jnp.zeros(()), peak.status, error=jnp.nan, pareto_k=jnp.nan)
    if has_frame(model.hessian, size):
        draws = 8192 if size <= LARGEST_SAMPLED else 1024
        sampled = Importance(draws, draw_key).integrate(model, peak)
    # The draws above stand in for the default's last resort.
    best = best_cheap_rule(model.hessian, size, False).truncated(2).integrate(model, peak)
    if size <= LARGEST_SAMPLED:
        best = select(best.status == Status.DIVERGENT, best, best.or_better(sampled))
    best = with_lookout(best, model, peak, peak.z)
    correction = best.log_value - Laplace().integrate(model, peak).log_value
    profiles, oddest = _profiles(model, peak)
    findings = Findings(
        search_status=peak.status,
        diverges=(best.status == Status.DIVERGENT) | modes.plateau,
        unbounded=modes.higher,
        swamped=epsilon() * jnp.abs(peak.value) > 0.05,
        sampling_error=sampled.error,
        profiles=profiles,
        cut=_cut(model, peak, oddest, modes),
    )
    return Diagnosis.of(
        model.space,
        modes,
        jnp.where(found, sampled.pareto_k, jnp.nan),
        jnp.where(found & (best.status == Status.OK), correction, jnp.nan),
        best.error,
        findings,
        Partial(_describe, peak._replace(factor=None), model),
    )


def _describe(peak: Peak, model: Model) -> str:
    return describe_search(Status(int(peak.status)), peak, model)


def _profiles(model: Model, peak: Peak) -> tuple[Profiles, Array]:
    """Each coordinate moved both ways, with the others following as the Gaussian has them do.

    Also gives the coordinate that strays most from the Gaussian.
    In a large structured model, that is done for those whose mean is furthest from their mode.
    """
    z, factor, chosen = peak.z, peak.factor, jnp.arange(peak.z.size)
    assert factor is not None
    variances = factor.variances()
    if not has_frame(model.hessian, z.size):
        chosen = jnp.argsort(-(mean_shift(model, z, factor)[0] ** 2) / variances)[:LARGEST_FRAMED]

    def heights(index: Array) -> Array:
        axis = jax.nn.one_hot(index, z.size, dtype=z.dtype)
        move = _REACH * factor.solve(axis) / jnp.sqrt(variances[index])
        # Whether the density is defined at the negative of the entry, and above 1.
        elsewhere = [z + axis * (value - z) for value in (-jnp.abs(z), 1 + jnp.abs(z))]
        return jax.vmap(model.__call__)(jnp.stack([z + move, z - move, *elsewhere])) - peak.value

    found = map_in_chunks(heights, 4 * max(z.size, model.footprint), chosen)
    after, before, negative, large = jnp.zeros((z.size, 4)).at[chosen].set(found).T
    skewness = jnp.clip(3 * (after - before) / _REACH**3, -9, 9)
    curvatures = model.structure.diagonal(model.structure.evaluate(model, z)[2])
    strays = jnp.nan_to_num(jnp.abs(found[:, :2] + _REACH**2 / 2), nan=jnp.inf).max(1)
    profiles = Profiles(
        skewness=jnp.full(z.size, jnp.nan).at[chosen].set(skewness[chosen]),
        walled=~jnp.isfinite(after + before),
        only_positive=~jnp.isfinite(negative) & (z > 0),
        only_small=~jnp.isfinite(large) & (z < 1),
        inflation=curvatures * variances,
    )
    return profiles, chosen[jnp.argmax(strays)]


def _cut(model: Model, peak: Peak, coordinate: Array, modes: Modes) -> Cut:
    z, factor, several = peak.z, peak.factor, modes.are_several
    assert factor is not None
    axis = factor.solve(jax.nn.one_hot(coordinate, z.size, dtype=z.dtype))
    move = jnp.where(several, modes.z[1] - z, axis)
    length = jnp.linalg.norm(factor.whiten(move))
    end, near = several * length, jnp.linspace(-4, 4, 41)
    steps = jnp.sort(jnp.concatenate([near, end + near + 0.1, jnp.linspace(-4, end + 4, 46)]))
    heights = map_in_chunks(
        lambda s: model(z + s / length * move), max(z.size, model.footprint), steps
    )
    return Cut(jnp.where(several, -1, coordinate), steps, heights - peak.value)
