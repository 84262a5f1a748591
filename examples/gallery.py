"""The plot of each kind of result, for the 6-MP trial and for disease in 15 herds.

python examples/gallery.py [PLOT.png]
"""

import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from matplotlib.figure import Figure

import laplax as lx


def read(name):
    path = pathlib.Path(__file__).parent / "data" / f"{name}.csv"
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None)


TRIAL, HERDS = read("gehan"), read("cbpp")


def survival(x):
    log_total = x["shape"] * jnp.log(TRIAL["weeks"] / x["scale"]) - x["effect"] * TRIAL["treated"]
    terms = TRIAL["relapse"] * (jnp.log(x["shape"]) + log_total) - jnp.exp(log_total)
    return terms.sum() - jnp.log(x["shape"] * x["scale"])


def disease(u, theta):
    eta = theta["period"][HERDS["period"] - 1] + u["herd"][HERDS["herd"] - 1]
    cases = HERDS["incidence"] * eta - HERDS["size"] * jax.nn.softplus(eta)
    return cases.sum() + norm.logpdf(u["herd"], 0, theta["sd"]).sum()


def main(plot_path="plots.png"):
    jax.config.update("jax_enable_x64", True)
    model = survival, {"effect": 0, "scale": 10, "shape": 1}
    support = {"scale": lx.positive, "shape": lx.positive}
    start = {"herd": np.zeros(15)}, {"period": np.zeros(4), "sd": 1}
    fit = lx.fit(disease, *start, theta_support={"sd": lx.positive})
    results = {
        "Gaussian": lx.laplace(*model, support=support),
        "Density": lx.marginal(*model, of="scale", support=support),
        "Density of a pair": lx.marginal(*model, of=("effect", "scale"), support=support),
        "Diagnosis": lx.diagnose(*model, support=support, key=jax.random.key(0)),
        "Profile": fit.profile("sd"),
        "Fit": fit,
    }
    figure = Figure(figsize=(12, 7), layout="constrained")
    for ax, (name, result) in zip(figure.subplots(2, 3).flat, results.items(), strict=True):
        result.plot(ax)
        ax.set_title(ax.get_title() or name, fontsize="medium")
    figure.savefig(plot_path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
