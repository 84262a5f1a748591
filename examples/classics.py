"""The classic uses of Laplace's method: the textbook number, the default's, and the exact one.

python examples/classics.py [PLOT.png]
"""

import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import gamma, multivariate_normal, norm
from matplotlib.figure import Figure
from scipy import special, stats

import laplax as lx

RULES = (lx.Laplace(), None)
# Extra hours of sleep in ten patients (Cushny and Peebles, 1905; Student, 1908).
SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
# shape, rate, lower, upper
GAMMA_INTERVALS = [
    (5, 1, 1, 10),
    (5, 1, 3, 5),
    (5, 1, 0, np.inf),
    (5, 1, 15, np.inf),
    (5, 1, 30, np.inf),
    (2, 1, 0.5, 3),
    (5, 2, 1, 4),
    (50, 1, 40, 60),
]


def dependent_normals():
    """The density of a sum of two dependent normals, which Laplace's method gets exactly."""
    mean, cov = np.array([1.0, 2.0]), np.array([[1.0, 1.2], [1.2, 4.0]])
    z, model = np.array([-5.0, 0.0, 3.0, 10.0]), (multivariate_normal.logpdf, np.zeros(2))
    options = {"of": jnp.sum, "at": z, "args": (mean, cov), "normalize": False}
    found = [jnp.exp(lx.marginal(*model, rule=rule, **options).log_values) for rule in RULES]
    exact = stats.norm.pdf(z, mean.sum(), np.sqrt(cov.sum()))
    return ("z", "Laplace()", "default", "exact"), zip(z, *found, exact, strict=True)


def gamma_density(x, shape, rate):
    return gamma.logpdf(x, shape, scale=1 / rate)


def gamma_probabilities():
    """Gamma probabilities. Laplace's normal curve misses a far tail by orders of magnitude."""
    rows = []
    for shape, rate, lower, upper in GAMMA_INTERVALS:
        options = {"lower": lower, "upper": upper, "args": (shape, rate)}
        found = [lx.integrate(gamma_density, 1.0, rule=rule, **options).value for rule in RULES]
        exact = -np.diff(stats.gamma.sf([lower, upper], shape, scale=1 / rate))[0]
        rows.append((f"gamma({shape}, {rate}) over ({lower}, {upper})", *found, exact))
    values = np.array([row[1:] for row in rows])
    rows.append(("mean squared error", *np.mean((values - values[:, 2:]) ** 2, 0)))
    return ("interval", "Laplace()", "default", "exact"), rows


def plot_gamma(path):
    gaussian = lx.laplace(gamma_density, 1.0, args=(5, 1))
    x = np.linspace(-3, 14, 341)
    curves = {
        "gamma density, shape 5": stats.gamma.pdf(x, 5),
        "Laplace's normal curve": np.exp(gaussian.log_integral + gaussian.logpdf(x)),
    }
    figure, between = Figure(figsize=(6.4, 3.4), layout="constrained"), (x >= 1) & (x <= 10)
    ax = figure.subplots()
    for (label, heights), style in zip(curves.items(), ("-", "--"), strict=True):
        area = np.trapezoid(heights[between], x[between])
        ax.plot(x, heights, style, label=f"{label}: {area:.3f}")
        ax.fill_between(x, heights, where=between, alpha=0.15)
    ax.set(xlabel="x", ylabel="density", xticks=[-2, 1, 4, 7, 10, 13], ylim=(0, 0.24))
    ax.legend(title="area over (1, 10)", frameon=False)
    figure.savefig(path, dpi=130)


def posterior_means():
    """Posterior means by Tierney and Kadane's two forms, whose errors fall as 1 / n²."""

    def binomial(p, k, n):  # with a Beta(2, 2) prior
        return (k + 1) * jnp.log(p) + (n - k + 1) * jnp.log1p(-p)

    def poisson(rate, total, n):  # with a Gamma(2, 1) prior
        return (total + 1) * jnp.log(rate) - (n + 1) * rate

    cases = [(binomial, 2 * m, 10 * m, (2 * m + 2) / (10 * m + 4)) for m in (1, 10, 100)]
    cases += [(poisson, 3 * m, 2 * m, (3 * m + 2) / (2 * m + 1)) for m in (1, 10, 100)]
    forms = [{"rule": lx.Laplace(), "positive": True}, {"rule": lx.Laplace()}, {}]
    rows = []
    for logp, k, n, exact in cases:
        found = [lx.expectation(lambda x: x, logp, 0.5, args=(k, n), **form) for form in forms]
        rows.append((f"{logp.__name__}, {k} in {n}", *(mean.value for mean in found), exact))
    return ("data", "ratio", "derivative", "default", "exact"), rows


def sequential_conditionals():
    """The log integral of a Student t in five dimensions, by sequential conditionals."""
    rows = []
    for freedom in (3, 10, 100):
        found = [
            lx.integrate(
                lambda x, v: -(v + 5) / 2 * jnp.log1p(x @ x / v),
                np.ones(5),
                args=(freedom,),
                rule=rule,
            ).log_value
            for rule in (lx.Laplace(), lx.Sequential(), None)
        ]
        exact = 2.5 * np.log(np.pi * freedom) - np.log(special.poch(freedom / 2, 2.5))
        rows.append((freedom, *found, exact))
    return ("degrees of freedom", "Laplace()", "Sequential()", "default", "exact"), rows


def convolution_of_normals():
    """N(1, 2²) * N(-3, 0.5²), which Laplace's method gets exactly."""
    summands = (lambda y: norm.logpdf(y, 1, 2)), (lambda y: norm.logpdf(y, -3, 0.5))
    z = np.array([-30.0, -2.0, 0.0, 5.0])
    found = [lx.convolve(*summands, at=z, normalize=False, rule=rule).log_values for rule in RULES]
    exact = stats.norm.pdf(z, -2, np.hypot(2, 0.5))
    return ("z", "Laplace()", "default", "exact"), zip(z, *np.exp(found), exact, strict=True)


def standard_and_exponential_forms():
    """The posterior density of a normal mean. The standard form leaves the prior out of the fit."""

    def log_likelihood(x):
        return jnp.sum(norm.logpdf(SLEEP, x[0], jnp.sqrt(x[1])))

    def log_prior(x):
        return norm.logpdf(x[0]) - 3 * jnp.log(x[1]) - 1 / x[1]

    def log_posterior(x):
        return log_likelihood(x) + log_prior(x)

    def exact(mean):  # the variance integrates out in closed form
        return stats.norm.pdf(mean) / (1 + np.sum((SLEEP - mean[:, None]) ** 2, 1) / 2) ** 7

    at, grid = np.array([0.5, 1.0, 1.5, 2.0, 3.0]), np.linspace(-5, 8, 1301)
    options = {"x0": [1.0, 1.0], "of": 0, "at": at}
    densities = [
        lx.marginal(log_likelihood, factor=lambda x: jnp.exp(log_prior(x)), **options),
        lx.marginal(log_posterior, rule=lx.Laplace(), **options),
        lx.marginal(log_posterior, **options),
    ]
    columns = [*(d.values for d in densities), exact(at) / np.trapezoid(exact(grid), grid)]
    return ("mean", "standard", "exponential", "default", "exact"), zip(at, *columns, strict=True)


TABLES = [
    dependent_normals,
    gamma_probabilities,
    posterior_means,
    sequential_conditionals,
    convolution_of_normals,
    standard_and_exponential_forms,
]


def show(table):
    """Print a table, and return its numbers."""
    (first, *columns), rows = table()
    rows = list(rows)
    print(f"\n{table.__doc__}\n{first:<30}" + "".join(f"{name:>17}" for name in columns))
    for label, *values in rows:
        print(f"{label!s:<30}" + "".join(f"{value:>17.10g}" for value in values))
    return np.array([values for _, *values in rows])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for table in TABLES:
        show(table)
    path = pathlib.Path(sys.argv[1] if sys.argv[1:] else "gamma.png")
    plot_gamma(path)
    print(f"\nSaved {path}")
