"""Pictures of results. Imported on first use, since matplotlib is optional."""

from typing import Any

import numpy as np

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError(
        'Plots need matplotlib. Install it, or install laplax with its extra: pip install ".[plot]"'
    ) from error


def plot_density(density: Any, ax: Axes | None, style: dict[str, Any]) -> Axes:
    ax = pyplot.gca() if ax is None else ax
    # Even steps draw the tails, and steps in probability a narrow peak.
    quantiles = np.asarray(density.ppf(np.linspace(0.001, 0.999, 200)))
    x = np.sort(np.concatenate([quantiles, np.linspace(quantiles[0], quantiles[-1], 200)]))
    ax.plot(x, density.pdf(x), **style)
    ax.set_xlabel(density.name, parse_math=False)
    ax.set_ylabel("density")
    return ax


def plot_contours(
    points: Any, log_density: Any, shares: Any, name: str, ax: Axes | None, style: dict[str, Any]
) -> Axes:
    """The smallest regions that hold 99%, 95%, 80% and 50% of the mass."""
    if points.shape[-1] != 2:
        raise ValueError(f"A plot needs two variables, but {name} has {points.shape[-1]}.")
    ax = pyplot.gca() if ax is None else ax
    points, log_density, shares = map(np.asarray, (points, log_density, shares))
    levels = np.quantile(log_density, [0.01, 0.05, 0.2, 0.5], weights=shares, method="inverted_cdf")
    heights = np.maximum(log_density, levels[0] - 10)
    ax.contour(*np.moveaxis(points, -1, 0), heights, **{"levels": levels, **style})
    shown = points[log_density > levels[0] - 1]
    ax.set(xlim=(shown[:, 0].min(), shown[:, 0].max()), ylim=(shown[:, 1].min(), shown[:, 1].max()))
    first, _, second = name.partition(" and ")
    ax.set_xlabel(first if second else f"{name}[0]", parse_math=False)
    ax.set_ylabel(second or f"{name}[1]", parse_math=False)
    return ax


def plot_profile(profile: Any, ax: Axes | None, style: dict[str, Any]) -> Axes:
    """With a line at the height that bounds the 95% interval."""
    ax = pyplot.gca() if ax is None else ax
    values, log_likelihoods = map(np.asarray, profile.curve())
    ax.plot(values, log_likelihoods, **style)
    ax.axhline(np.nanmax(log_likelihoods) - 1.920729, color="grey", linestyle=":", linewidth=1)
    ax.set_xlabel(profile.name, parse_math=False)
    ax.set_ylabel("profile log likelihood")
    return ax
