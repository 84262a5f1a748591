"""Three latent-variable models fitted to real data, each with a summary and a plot.

    python examples/mixed.py [PLOT.png]

The NUTS run at the end needs NumPyro.
"""

import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.scipy.stats import norm
from matplotlib.figure import Figure
from numpyro.infer import MCMC, NUTS

import laplax as lx


def read(name):
    path = pathlib.Path(__file__).parent / "data" / f"{name}.csv"
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None)


def caterpillar(ax, fit, **labels):
    order = np.argsort(fit.latent)
    ranks = np.arange(order.size)
    ax.errorbar(fit.latent[order], ranks, xerr=1.96 * fit.latent_sd[order], fmt="o", markersize=4)
    ax.axvline(0, color="0.7", linewidth=1)
    ax.set_yticks(ranks, order + 1, fontsize=7)
    ax.set(**labels)


def herds(left, right):
    """Contagious bovine pleuropneumonia: a binomial model with an intercept for each herd."""
    data = read("cbpp")
    X = np.column_stack([np.ones(len(data)), *(data["period"] == p for p in (2, 3, 4))])

    def logp(u, theta, cases, size, herd):
        eta = X @ theta["beta"] + u[herd]
        ways = gammaln(size + 1.0) - gammaln(cases + 1.0) - gammaln(size - cases + 1.0)
        likelihood = ways + cases * eta - size * jax.nn.softplus(eta)
        return likelihood.sum() + norm.logpdf(u, 0, theta["sd"]).sum()

    start, args = (
        {"beta": np.zeros(4), "sd": 1},
        (data["incidence"], data["size"], data["herd"] - 1),
    )
    fit = lx.fit(logp, np.zeros(15), start, theta_support={"sd": lx.positive}, args=args)
    profile = fit.profile("sd")
    print(fit, profile, sep="\n\n", end="\n\n")
    caterpillar(
        left, fit, title="Mixed model: disease in 15 herds", xlabel="effect on the log odds"
    )
    profile.plot(right).set(title="Profile of the herds' sd")
    return fit


def remission(left, right):
    """The 6-MP trial: Weibull survival, with a frailty for each matched pair of patients."""
    data = read("gehan")
    weeks, relapse, treated = data["weeks"], data["relapse"], data["treated"]
    pair = np.arange(len(data)) // 2

    def log_cumulative_hazard(theta, weeks, treated):
        return theta["base"] + theta["treated"] * treated + theta["shape"] * jnp.log(weeks)

    def logp(u, theta):
        log_total = log_cumulative_hazard(theta, weeks, treated) + u[pair]
        likelihood = relapse * (log_total + jnp.log(theta["shape"] / weeks)) - jnp.exp(log_total)
        return likelihood.sum() + norm.logpdf(u, 0, theta["sd"]).sum()

    start = {"base": 0, "treated": 0, "shape": 1, "sd": 1}
    support = {"shape": lx.positive, "sd": lx.positive}
    fit = lx.fit(logp, np.zeros(21), start, theta_support=support)
    print(fit, end="\n\n")

    times = np.linspace(0.2, 35, 80)
    for arm, label in enumerate(["placebo", "6-MP"]):
        value, se = fit.derived(lambda u, theta, arm=arm: log_cumulative_hazard(theta, times, arm))
        survival = np.exp(-np.exp(value + 1.96 * se * np.array([[0], [-1], [1]])))
        left.plot(times, survival[0], label=label)
        left.fill_between(times, *survival[1:], alpha=0.2)
    left.set(title="Frailty model: remission in a typical pair", xlabel="weeks", ylabel="share")
    left.legend()
    fit.profile("sd").plot(right).set(title="Profile of the frailties' sd")
    return fit


def volatility(left, right, draws=1000):
    """Daily returns of the pound against the dollar, whose log variance is an AR(1) series."""
    returns = read("pound_dollar")["return_pct"]

    def logp(u, theta):
        mean, sd, phi = theta[0], jnp.exp(theta[1]), jnp.tanh(theta[2])
        first = norm.logpdf(u[0], 0, sd / jnp.sqrt(1 - phi**2))
        rest = norm.logpdf(u[1:], phi * u[:-1], sd).sum()
        return first + rest + norm.logpdf(returns, 0, jnp.exp((mean + u) / 2)).sum()

    fit = lx.fit(logp, np.zeros(returns.size), [0, -1, 1])
    print(fit, end="\n\n")
    value, se = fit.derived(lambda u, theta: (theta[0] + u) / 2)
    left.plot(np.abs(returns), ".", color="0.7", markersize=2, label="size of the return")
    left.plot(np.exp(value), label="its sd")
    left.fill_between(
        range(returns.size), *np.exp([value - 1.96 * se, value + 1.96 * se]), alpha=0.3
    )
    left.set(title="Stochastic volatility: pound/dollar", xlabel="trading day", ylabel="per cent")
    left.legend()

    # NUTS sees three parameters, and never the 945 latents.
    marginal = lx.marginalize(logp, fit.latent)
    kernel = NUTS(potential_fn=lambda t: -marginal(t) - norm.logpdf(t, 0, 3).sum(), dense_mass=True)
    mcmc = MCMC(kernel, num_warmup=draws // 4, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=fit.theta)
    samples = mcmc.get_samples()
    print("NUTS over theta: mean", samples.mean(0).round(3), "sd", samples.std(0).round(3))
    right.plot(np.tanh(samples[:, 2]), np.exp(samples[:, 1]), ".", markersize=3, label="NUTS")
    right.plot(np.tanh(fit.theta[2]), np.exp(fit.theta[1]), "r+", markersize=14, label="fit")
    right.set(title="Posterior of θ", xlabel="persistence", ylabel="sd of the steps")
    right.legend()
    return fit, samples


def main(plot_path="mixed.png", draws=1000):
    jax.config.update("jax_enable_x64", True)
    figure = Figure(figsize=(11, 10), layout="constrained")
    axes = figure.subplots(3, 2, width_ratios=[3, 2])
    results = herds(*axes[0]), remission(*axes[1]), *volatility(*axes[2], draws)
    figure.savefig(plot_path, dpi=90)
    print(f"\nSaved the plot as {plot_path}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
