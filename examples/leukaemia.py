"""Marginal posteriors of a Weibull survival model for the 6-MP leukaemia trial.

Survival is S(t) = exp(-(t / scale)^k), with log scale = b0 + b1 * treated. The priors are
b0, b1 ~ N(0, 10²) and log k ~ N(0, 1). The exact answer, for comparison, is a sum over a grid.

    python examples/leukaemia.py [PLOT.png]
"""

import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from matplotlib.figure import Figure

import laplax as lx

DATA = np.loadtxt(pathlib.Path(__file__).parent / "data/gehan.csv", delimiter=",", skiprows=1).T
START = {"b0": 0.0, "b1": 0.0, "log_k": 0.0}
MEANINGS = {"b0": "log scale on placebo", "b1": "effect of treatment", "log_k": "log shape"}
PROBABILITIES = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def log_posterior(x, weeks, relapse, treated):
    log_cumulative_hazard = jnp.exp(x["log_k"]) * (jnp.log(weeks) - x["b0"] - x["b1"] * treated)
    log_hazard = x["log_k"] + log_cumulative_hazard - jnp.log(weeks)
    log_likelihood = jnp.sum(relapse * log_hazard - jnp.exp(log_cumulative_hazard))
    log_prior = norm.logpdf(x["b0"], 0, 10) + norm.logpdf(x["b1"], 0, 10) + norm.logpdf(x["log_k"])
    return log_likelihood + log_prior


def exact_marginal(name, gaussian):
    """The density of one parameter on a fine grid, with the other two summed out."""
    others = [other for other in START if other != name]

    def axis(name, count):
        return gaussian.mode[name] + gaussian.sd[name] * np.linspace(-9, 14, count)

    grids = np.meshgrid(*(axis(other, 61) for other in others))
    x = {other: grid.ravel() for other, grid in zip(others, grids, strict=True)}

    def height(value):
        log_heights = jax.vmap(lambda x: log_posterior({**x, name: value}, *DATA))(x)
        return jnp.sum(jnp.exp(log_heights - gaussian.log_integral))

    grid = np.asarray(axis(name, 1201))
    heights = np.asarray(jax.lax.map(height, grid))
    return grid, heights / np.trapezoid(heights, grid)


def quantiles_on_grid(grid, density):
    cumulative = (np.cumsum(density) - density / 2) / np.sum(density)
    return np.interp(PROBABILITIES, cumulative, grid)


def main(plot_path="leukaemia.png"):
    jax.config.update("jax_enable_x64", True)
    args = tuple(DATA)
    gaussian = lx.laplace(log_posterior, START, args=args)
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle("Weibull survival in the 6-MP leukaemia trial: marginal posteriors")
    print(f"{'quantile':<18}" + "".join(f"{p:>9.1%}" for p in PROBABILITIES))

    for name, ax in zip(START, figure.subplots(1, 3), strict=True):
        density = lx.marginal(log_posterior, START, of=name, args=args)
        grid, exact = exact_marginal(name, gaussian)
        mode, sd = gaussian.mode[name], gaussian.sd[name]
        rows = {
            "laplax": density.ppf(PROBABILITIES),
            "exact": quantiles_on_grid(grid, exact),
            "Gaussian": norm.ppf(PROBABILITIES, mode, sd),
        }
        print()
        for label, quantiles in rows.items():
            print(f"{name:<8}{label:<10}" + "".join(f"{q:9.4f}" for q in quantiles))

        ax.fill_between(grid, exact, color="0.85", label="exact")
        density.plot(ax, confidence=None, gaussian=False, color="tab:blue", label="laplax")
        ax.plot(grid, norm.pdf(grid, mode, sd), "--", color="tab:red", label="Gaussian at the mode")
        ax.set(xlabel=f"{name}: {MEANINGS[name]}", xlim=density.interval(0.998), ylim=0)

    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(plot_path, dpi=110)
    print(f"\nSaved the plot as {plot_path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
