"""NumPyro models through `from_numpyro`, beside their hand-written densities."""

import functools

import jax
from numpyro_models import TWINS
from timing import check_agreement, header, ms, race, row

import laplax as lx

ROWS = 2_000


def contenders(twin):
    """Two functions of a start: a marginal's interval, or the maximum of a marginal likelihood."""
    logp, x0, support = lx.interop.from_numpyro(twin.model, *twin.data)

    def interval(logp, support, x0):
        density = lx.marginal(logp, x0, of=twin.of, support=support)
        return density.log_mass, *density.interval(0.95)

    def fit(logp, support, x0):
        u0 = {name: x0[name] for name in twin.latent}
        theta0 = {name: value for name, value in x0.items() if name not in u0}
        support = {name: support.get(name) for name in theta0}
        return lx.fit(lambda u, t: logp(u | t), u0, theta0, theta_support=support).log_likelihood

    work = fit if twin.latent else interval
    sides = {"by hand": (twin.logp, twin.support), "NumPyro": (logp, support)}
    return {
        name: functools.partial(jax.jit(functools.partial(work, *side)), x0)
        for name, side in sides.items()
    }


def run(twins=TWINS):
    header(f"NumPyro models with {ROWS:,} rows", "model", "work", "by hand", "NumPyro", "ratio")
    for make in twins:
        twin = make(ROWS)
        results, seconds = race(contenders(twin), rounds=15)
        name, (by_hand, through) = make.__name__.replace("_", " "), seconds.values()
        check_agreement(*results.values(), name)
        work = "`fit`" if twin.latent else "`marginal`"
        row(name, work, ms(by_hand), ms(through), f"{through / by_hand:.2f}")
