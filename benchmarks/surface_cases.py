"""Every public function and method, with what each is compared to."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import handwritten
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure
from numpyro_models import poisson_mixed_model
from scipy import sparse
from surface_models import SIZES

import laplax as lx

NEWTON_STEPS, NODES, FIT_STEPS = 6, 16, 12


WAYS = "jit", "vmap", "grad"  # besides eager


class Needs(NamedTuple):
    """The least that any implementation of a method would evaluate, roughly."""

    values: int = 0
    gradients: int = 0
    hessians: int = 0


class Case(NamedTuple):
    name: str
    work: Callable  # of the scale s; or, for a method, of a result
    unit: Any  # the model: `logp(x, s)`, a point, and the structure of its Hessian
    needs: Needs = Needs()
    peer: Callable | None = None  # the same by hand
    result: Callable | None = None
    ways: tuple[str, ...] = WAYS


def cases(size):
    make_posterior, make_mixed, summands, side = SIZES[size]
    yield from _of_posterior(make_posterior())
    yield from _of_sum(summands)
    yield from _of_mixed(make_mixed())
    yield from _of_others(side)


def _methods(kind, result, unit, methods, host=(), eager_only=()):
    """`methods` maps a name to a function of the result, or to that and its needs."""
    result = functools.cache(result)
    for name, method in methods.items():
        work, needs = method if isinstance(method, tuple) else (method, Needs())
        flat = name in ("error", "profile") or kind in ("Profile", "Diagnosis")
        flat |= (kind, name) == ("Posterior", "sample")
        ways = () if name in eager_only else WAYS[: 2 if flat else 3]
        yield Case(f"{kind}.{name}", work, unit, needs, None, result, ways)
    on_host = {
        "summary": lambda r: r.summary(),
        "to_pandas": lambda r: r.to_pandas(),
        "plot": lambda r: r.plot(Figure().subplots()),
        "curve": lambda r: r.curve(),
        "to_arviz": lambda r: lx.interop.to_arviz(r, jax.random.key(0)),
    }
    for name in host:
        yield Case(f"{kind}.{name}", on_host[name], unit, result=result, ways=())


def _of_posterior(model):
    logp, x0, key = model.logp, model.x0, jax.random.key(0)
    unit, gaussian = (logp, x0, lx.Dense()), lx.laplace(logp, x0, args=(1.0,))
    at = np.asarray(gaussian.mode[0] + gaussian.sd[0] * np.linspace(-5, 5, 101))
    plain, search = {"rule": lx.Laplace()}, Needs(hessians=NEWTON_STEPS)
    # The default has 7³ Gauss-Hermite points at each node if three parameters are left.
    table = Needs(NODES * 343 * (x0.size == 4), 3 * NODES, NEWTON_STEPS + NODES)

    def by_hand(s):
        return handwritten.log_laplace(lambda x: logp(x, s), jnp.asarray(x0))

    def on_grid(s):
        return handwritten.marginal(logp, at, jnp.asarray(x0), s)

    def call(function, *arguments, **options):
        return lambda s=1.0: function(*arguments, args=(s,), **options)

    def then(first, second):
        return lambda s: second(first(s))

    marginal = functools.partial(call, lx.marginal, logp, x0)
    integrate, mean = call(lx.integrate, logp, x0), call(lx.expectation, jnp.exp, logp, x0)
    diagnose = call(lx.diagnose, logp, x0, key=key)
    corrected, starts = Needs(hessians=NEWTON_STEPS + 8), 96
    yield Case(
        "laplace", then(call(lx.laplace, logp, x0), lambda r: r.log_integral), unit, search, by_hand
    )
    yield Case("integrate", then(integrate, lambda r: r.log_value), unit, corrected)
    yield Case("expectation", then(mean, lambda r: r.value), unit, corrected)
    yield Case(
        "probability",
        then(call(lx.probability, logp, x0, at[70], None, of=0), lambda r: r.value),
        unit,
        table,
    )
    yield Case("marginal", then(marginal(of=0), lambda r: r.log_mass), unit, table)
    at_points = marginal(of=0, at=at, normalize=False, **plain)
    yield Case(
        "marginal at 101 points by Laplace",
        then(at_points, lambda r: r.log_values),
        unit,
        peer=on_grid,
    )
    hunt = Needs(values=8192 if x0.size <= 20 else 1024, hessians=starts * NEWTON_STEPS)
    verdict = then(diagnose, lambda r: (r.code, r.correction, r.pareto_k))
    yield Case("diagnose", verdict, unit, hunt, ways=("jit", "vmap"))

    reports = "summary", "to_pandas", "plot"
    yield from _methods(
        "Gaussian",
        lambda: gaussian,
        unit,
        {
            "mode": lambda r: r.mode,
            "sd": lambda r: r.sd,
            "cov": lambda r: r.cov,
            "sample": lambda r: r.sample(key, 1000),
            "logpdf": lambda r: r.logpdf(x0),
        },
        (*reports, "to_arviz"),
    )
    formula = call(lx.integrate, logp, x0, **plain)
    yield from _methods(
        "Estimate", formula, unit, {"error": (lambda r: r.error, corrected)}, reports[:2]
    )
    yield from _methods(
        "Density",
        marginal(of=0, **plain),
        unit,
        {
            "pdf": lambda r: r.pdf(at),
            "logpdf": lambda r: r.logpdf(at),
            "cdf": lambda r: r.cdf(at[30:70]),
            "sf": lambda r: r.sf(at[30:70]),
            "ppf": lambda r: r.ppf(0.995),
            "mean": lambda r: r.mean(),
            "std": lambda r: r.std(),
            "mode": lambda r: r.mode(),
            "interval": lambda r: r.interval(0.95),
            "hdi": lambda r: r.hdi(0.95),
            "expect": lambda r: r.expect(jnp.exp, lb=at[60]),
            "sample": lambda r: r.sample(key, 1000),
            "error": (lambda r: r.error, Needs(5 * 343 * (x0.size == 4), hessians=5 * 5)),
        },
        reports,
        # Each of these compiles the same program as the method before it, or as `ppf`.
        eager_only=("logpdf", "sf", "std", "interval"),
    )
    pair = marginal(of=(0, 1), **plain)
    lattice = Needs(gradients=3 * 200, hessians=200)
    yield Case("marginal of a pair by Laplace", then(pair, lambda r: r.log_mass), unit, lattice)
    points = np.asarray(gaussian.sample(key, 16))[:, :2]
    of_pair = {
        "pdf": (lambda r: r.pdf(points), Needs(gradients=3 * 16, hessians=16)),
        "mean": lambda r: r.mean(),
        "mode": lambda r: r.mode(),
        "expect": lambda r: r.expect(jnp.prod),
        "sample": lambda r: r.sample(key, 1000),
    }
    yield from _methods("joint Density", pair, unit, of_pair, ["plot"])
    yield from _methods("Diagnosis", diagnose, unit, {"modes": lambda r: r.modes}, reports)


def _of_sum(summands):
    unit, at = (summands[0], np.ones(()), lx.Dense()), np.linspace(0.8, 6, 2_000)

    def total(s, summands=summands, **options):
        return lx.convolve(*summands, args=(s,), support=lx.positive, **options)

    def by_hand(s):
        logf, logg = (functools.partial(f, s=s) for f in summands[:2])
        return handwritten.convolution(logf, logg, at, positive=True)

    # Some six panels of nodes for each partial sum, and 80 values of two summands at each.
    needs = Needs(values=(len(summands) - 1) * 6 * NODES * 160)
    yield Case("convolve", lambda s: total(s).log_mass, unit, needs)
    if len(summands) == 2:
        options = {"at": at, "normalize": False, "rule": lx.Laplace()}
        yield Case(
            "convolve at 2,000 points by Laplace",
            lambda s: total(s, **options).log_values,
            unit,
            peer=by_hand,
        )


def _of_mixed(model):
    logp, u0, theta0, key = model.logp, model.u0, model.theta0, jax.random.key(0)
    structure = lx.structure(logp, u0, args=(theta0, 1.0))
    unit = (lambda u, s: logp(u, theta0, s), u0, structure)
    nodes, points = 25 * (structure.block_size == 1), {2: 121, 3: 729}[theta0.size]

    def needs(solves, derivatives=1):
        return Needs(gradients=derivatives * solves * nodes, hessians=derivatives * solves * 3)

    def fit(s=1.0):
        return lx.fit(logp, u0, theta0, args=(s,))

    def nested(s=1.0):
        return lx.nested(logp, u0, theta0, args=(s,))

    marginal = lx.marginalize(logp, u0)
    yield Case(
        "marginalize",
        lambda s: marginal(s * (theta0 + 0.1), s),
        unit,
        needs(1)._replace(hessians=NEWTON_STEPS),
    )
    yield Case("fit", lambda s: fit(s).theta, unit, needs(FIT_STEPS + 2 * theta0.size, 2))
    yield Case("nested", lambda s: nested(s).log_evidence, unit, needs(2 * FIT_STEPS + points))
    yield Case("structure", lambda s: lx.structure(logp, u0, args=(theta0, s)), unit, ways=())
    once = Needs(hessians=1 + theta0.size)
    of_fit = {
        "theta": lambda r: r.theta,
        "se": lambda r: r.se,
        "cov": lambda r: r.cov,
        "aic": lambda r: (r.aic, r.log_likelihood),
        "latent": lambda r: r.latent,
        "latent_sd": (lambda r: r.latent_sd, once),
        "derived": (lambda r: r.derived(lambda u, theta: u[0] + theta[0]), once),
        "sample": (lambda r: r.sample(key, 100), once),
        "profile": (lambda r: r.profile(0).interval(), needs(12 * 4, 2)),
    }
    fitted = functools.cache(fit)
    yield from _methods("Fit", fitted, unit, of_fit, ("summary", "to_pandas", "plot", "to_arviz"))
    yield from _methods(
        "Profile",
        lambda: fitted().profile(0),
        unit,
        {"interval": lambda r: r.interval()},
        ("curve", "plot"),
    )
    each = Needs(hessians=4 * points)
    of_posterior = {
        "theta": lambda r: r.theta,
        "latent": (lambda r: r.latent, each),
        "marginal": lambda r: r.marginal(0).log_mass,
        "latent_marginal": (lambda r: r.latent_marginal(0).log_mass, each),
        "sample": (lambda r: r.sample(key, 100), Needs(hessians=100)),
    }
    yield from _methods(
        "Posterior", nested, unit, of_posterior, ("summary", "to_pandas", "plot", "to_arviz")
    )


def _of_others(side):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrices = [sparse.kronsum(line, line), sparse.eye_array(side**2)]
    dense = matrices[0].toarray()

    def by_hand(s):
        return 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(dense + s * jnp.eye(side**2)))).sum()

    unit = (lambda x, s: s * x, np.ones(()), lx.Dense())
    yield Case("log_det", lambda s: lx.log_det(matrices, [1.0, s]), unit, peer=by_hand)
    twin = poisson_mixed_model(80 * side)
    x0 = lx.interop.from_numpyro(twin.model, *twin.data)[1]
    flat, unravel = ravel_pytree(x0)

    def convert(s):
        return lx.interop.split_sites(*lx.interop.from_numpyro(twin.model, *twin.data), latent="u")

    yield Case(
        "from_numpyro and split_sites",
        convert,
        (lambda z, s: twin.logp(unravel(z)), flat, lx.Diagonal()),
        ways=(),
    )
