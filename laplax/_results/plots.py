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
