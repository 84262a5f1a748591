"""Pictures of results. Imported on first use, since matplotlib is optional."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from laplax._core.space import Space
from laplax._optional import require
from laplax._results.tables import by_entry, column, leaf_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 30
_GAUSSIAN: dict[str, Any] = {"linestyle": "--", "linewidth": 1, "label": "Gaussian at the mode"}


def axes_or_current(ax: "Axes | None") -> "Axes":
    return require("matplotlib.pyplot", "plot").gca() if ax is None else ax


def _legend(ax: "Axes") -> None:
    for text in ax.legend(fontsize="small").get_texts():
        text.set_parse_math(False)


def plot_density(
    density: Any, ax: "Axes", confidence: Any, gaussian: bool, style: dict[str, Any]
) -> "Axes":
    ends = np.array(density.interval(0.95 if confidence is None else confidence))
    # Even steps draw the tails, and steps in probability a narrow peak.
    quantiles = np.asarray(density.ppf(np.linspace(0.001, 0.999, 200)))
    # A heavy tail would leave the peak no room.
    reach = 3 * (quantiles[189] - quantiles[10])
    first, last = np.clip(quantiles[[0, -1]], quantiles[10] - reach / 4, quantiles[189] + reach / 4)
    x = np.sort(np.r_[np.clip(quantiles, first, last), np.linspace(first, last, 200), ends])
    heights = np.asarray(density.pdf(x))
    colour = ax.plot(x, heights, **style)[0].get_color()
    if confidence is not None:
        inside, label = (x >= ends[0]) & (x <= ends[1]), f"{100 * float(confidence):g}% interval"
        ax.fill_between(x[inside], heights[inside], color=colour, alpha=0.2, lw=0, label=label)
    if gaussian:
        mode, step = float(density.mode()), np.min(quantiles[10:] - quantiles[:-10]) / 2
        with np.errstate(invalid="ignore"):
            curvature = -np.diff(density.logpdf(mode + step * np.array([-1, 0, 1])), 2)[0] / step**2
        if 0 < curvature < np.inf:  # a mode on a bound has no Gaussian
            curve = np.sqrt(curvature / (2 * np.pi)) * np.exp(-curvature * (x - mode) ** 2 / 2)
            ax.plot(x, curve, color=colour, **_GAUSSIAN)
    if ax.get_legend_handles_labels()[0] and (gaussian or confidence is not None):
        _legend(ax)
    ax.set_xlabel(density.name, parse_math=False)
    ax.set_ylabel("density")
    return ax


def plot_contours(
    points: Any, log_density: Any, shares: Any, names: list[str], ax: "Axes", style: dict[str, Any]
) -> "Axes":
    """The smallest regions that hold 99%, 95%, 80% and 50% of the mass."""
    points, log_density, shares = map(np.asarray, (points, log_density, shares))
    outside = np.array([0.01, 0.05, 0.2, 0.5])
    levels = np.quantile(log_density, outside, weights=shares, method="inverted_cdf")
    heights = np.maximum(log_density, levels[0] - 10)
    colours = {} if "cmap" in style else {"colors": style.pop("color", "C0"), "linestyles": "-"}
    lines = ax.contour(
        *np.moveaxis(points, -1, 0), heights, **{"levels": levels, **colours, **style}
    )
    shown = points[log_density > levels[0] - 1]
    ax.set(xlim=(shown[:, 0].min(), shown[:, 0].max()), ylim=(shown[:, 1].min(), shown[:, 1].max()))
    if "levels" not in style:
        masses = {level: f"{1 - share:.0%}" for level, share in zip(levels, outside, strict=True)}
        ax.clabel(lines, fmt=masses, fontsize="small")
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax


def plot_profile(profile: Any, ax: "Axes", style: dict[str, Any]) -> "Axes":
    """Shaded where it is within 1.92 of its top, which is the 95% interval."""
    values, heights = map(np.asarray, profile.curve())
    colour = ax.plot(values, heights, **style)[0].get_color()
    level = np.nanmax(heights) - 1.920729
    ax.axhline(level, color="grey", linestyle=":", linewidth=1)
    shade = {"color": colour, "alpha": 0.2, "lw": 0, "label": "95% interval"}
    ax.fill_between(values, heights, level, heights > level, interpolate=True, **shade)  # type: ignore[arg-type]
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set_xlabel(profile.name, parse_math=False)
    ax.set_ylabel("profile log likelihood")
    _legend(ax)
    return ax


def plot_intervals(
    space: Space, limits: tuple[Any, Any, Any], of: Any, ax: "Axes", style: dict[str, Any]
) -> "Axes":
    """`limits` are the lower ends, the centres and the upper ends. Many entries become a band."""
    (names,) = leaf_labels(space)
    if of is not None and of not in names:
        raise ValueError(f"of must be one of {names}, not {of!r}.")
    chosen = [i for i, name in enumerate(names) if of in (None, name)]
    lower, centre, upper = (column([jax.tree.leaves(part)[i] for i in chosen]) for part in limits)
    places = np.arange(centre.size)
    if centre.size <= 200:
        colour = ax.plot(places, centre, **{"marker": "o", "ms": 4, "ls": "", **style})[
            0
        ].get_color()
        ax.vlines(places, lower, upper, color=colour, linewidth=1, label="95% interval")
    else:
        colour = ax.plot(places, centre, **{"lw": 1, **style})[0].get_color()
        ax.fill_between(places, lower, upper, color=colour, alpha=0.2, lw=0, label="95% interval")
    names = [names[i] for i in chosen]
    if centre.size <= _MOST_NAMED:
        labels = by_entry(names, [space.shapes[i] for i in chosen])
        ax.set_xticks(
            places, labels, rotation=90 * (centre.size > 6), parse_math=False, size="small"
        )
        ax.set_xlim(-0.7, centre.size - 0.3)
    else:
        ax.set_xlabel("entry")
    ax.margins(y=0.15)
    ax.set_ylabel(", ".join(names) if len(names) <= 3 else "value", parse_math=False)
    _legend(ax)
    return ax


def plot_cut(cut: Any, direction: str, verdict: str, ax: "Axes", style: dict[str, Any]) -> "Axes":
    steps, heights = np.asarray(cut.steps), np.nan_to_num(cut.heights, nan=-np.inf, neginf=-np.inf)
    top = np.max(heights)
    ax.plot(steps, np.exp(heights - top), **{"label": "the density", **style})
    ax.plot(steps, np.exp(-(steps**2) / 2 - top), color="0.3", **_GAUSSIAN)
    ax.set_xlabel(f"sd from the mode, {direction}", parse_math=False)
    ax.set(ylabel="relative density", ylim=(0, 1.25))  # with room for the legend
    ax.set_title(verdict.replace("approximation ", "approximation\n"), fontsize="medium")
    _legend(ax)
    return ax
