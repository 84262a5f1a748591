"""Lip cancer in the 56 districts of Scotland: each district's risk, by `nested`.

Cases are Poisson, with mean `expected * risk`. The log risk is a regression on the share of outdoor
workers, plus a field with the conditional autoregressive precision `tau * (D - alpha * W)`. The
priors are N(0, 10²) for the coefficients, Gamma(2, 1) for tau and uniform for alpha.

    python examples/lip_cancer.py [PLOT.png]
"""

import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from matplotlib.figure import Figure
from scipy import sparse

import laplax as lx

FOLDER = pathlib.Path(__file__).parent / "data"
_, OBSERVED, EXPECTED, OUTDOOR = np.loadtxt(FOLDER / "lip_cancer.csv", delimiter=",", skiprows=1).T
EDGES = np.loadtxt(FOLDER / "lip_cancer_edges.csv", int, delimiter=",", skiprows=1).T - 1
W = sparse.coo_array((np.ones(EDGES.size), (EDGES.ravel(), EDGES[::-1].ravel())))
D = sparse.diags_array(W.sum(1))
X = np.column_stack([np.ones(56), OUTDOOR / 10])

# --8<-- [start:model]
U0 = {"beta": np.zeros(2), "log_risk": np.zeros(56)}
THETA0 = {"alpha": 0.5, "tau": 1.0}
THETA_SUPPORT = {"alpha": lx.unit, "tau": lx.positive}


def field_prior(field, tau, alpha):
    squares = D.diagonal() @ field**2 - 2 * alpha * field[EDGES[0]] @ field[EDGES[1]]
    log_det = lx.log_det([D, W], [tau, -tau * alpha])
    return (log_det - tau * squares - field.size * jnp.log(2 * jnp.pi)) / 2


def logp(u, theta):
    cases = stats.poisson.logpmf(OBSERVED, EXPECTED * jnp.exp(u["log_risk"]))
    field = field_prior(u["log_risk"] - X @ u["beta"], theta["tau"], theta["alpha"])
    prior = stats.norm.logpdf(u["beta"], 0, 10).sum() + stats.gamma.logpdf(theta["tau"], 2)
    return cases.sum() + field + prior


# --8<-- [end:model]


def main(plot_path="lip_cancer.png"):
    jax.config.update("jax_enable_x64", True)
    posterior = lx.nested(logp, U0, THETA0, theta_support=THETA_SUPPORT)
    print(posterior)

    lower, median, upper = (np.exp(part["log_risk"]) for part in posterior.latent[2:])
    order, ranks = np.argsort(median), np.arange(56)
    figure = Figure(figsize=(11, 4), layout="constrained")
    ax = figure.subplots()
    ax.axhline(1, color="0.7", linewidth=1)
    ax.vlines(ranks, lower[order], upper[order], color="tab:blue", label="95% interval")
    ax.plot(ranks, median[order], "o", color="tab:blue", markersize=4, label="posterior median")
    raw = np.where(OBSERVED > 0, OBSERVED / EXPECTED, np.nan)
    ax.plot(ranks, raw[order], "x", color="tab:red", markersize=4, label="observed / expected")
    ax.set_xticks(ranks, order + 1, fontsize=7)
    ax.set(yscale="log", xlabel="district", ylabel="relative risk", title="Lip cancer in Scotland")
    ax.set_yticks([0.125, 0.25, 0.5, 1, 2, 4, 8], ["1/8", "1/4", "1/2", "1", "2", "4", "8"])
    ax.minorticks_off()
    ax.legend()
    figure.savefig(plot_path, dpi=110)
    print(f"\nSaved the plot as {plot_path}")
    return posterior


if __name__ == "__main__":
    main(*sys.argv[1:])
