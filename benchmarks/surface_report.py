"""Writes docs/surface.md and its plot."""

import pathlib
import platform
import re

import jax
import numpy as np
from matplotlib.figure import Figure
from surface_models import SIZES
from timing import ms, times

DOCS = pathlib.Path(__file__).parents[1] / "docs"
WAYS = "eager", "jit", "vmap", "grad"
HEADER = ["call", "first", "eager", "`jit`", "`vmap`", "`grad`", "memory", "over peer or bare"]


def ratio(row):
    """None for what runs on the host."""
    return row["jit"] / row.get("peer", row["bare"]) if "jit" in row else None


def line(row):
    memory = "" if row["memory"] is None else f"{row['memory'] / 1e6:,.2f} MB"
    against = "" if ratio(row) is None else times(ratio(row))
    against = f"{ratio(row):.2f}x peer" if "peer" in row else against
    cells = [row["name"], f"{row['first']:.1f} s", *(ms(row[w]) if w in row else "" for w in WAYS)]
    return "| " + " | ".join([*cells, memory, against]) + " |"


def worst(rows):
    """For each target: the worst function, and how many meet it."""
    functions = [row for row in rows if not row["is_method"] and "jit" in row]
    targets = {
        "a small model's eager time, over three traces plus its `jit` time": (
            1,
            {
                r["name"]: r["eager"] / (3 * r["trace"] + r["jit"])
                for r in functions
                if r["size"] == "small" and r["name"] != "log_det"  # which has no logp
            },
        ),
        "the first call, over the hand-written one's": (
            4,
            {
                f"{r['name']}, {r['size']}": r["first"] / r["peer first"]
                for r in functions
                if "peer" in r
            },
        ),
        "a gradient, over its value": (
            3,
            {f"{r['name']}, {r['size']}": r["grad"] / r["jit"] for r in functions if "grad" in r},
        ),
    }
    for title, (limit, found) in targets.items():
        name, met = max(found, key=found.get), sum(value <= limit for value in found.values())
        yield f"| {title} | {limit} | {met} of {len(found)} | {name} | {found[name]:.1f} |"


def hardware(cores):
    device = jax.devices()[0].device_kind
    if jax.default_backend() == "cpu":
        name = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
        device = f"{cores} core{'s' * (cores > 1)} of {name[1] if name else platform.machine()}"
    return f"{device}, Python {platform.python_version()} and JAX {jax.__version__}"


def plot(rows, path):
    figure = Figure(figsize=(11, 12), layout="constrained")
    names = list(dict.fromkeys(row["name"] for row in rows if "jit" in row))
    for ax, size in zip(figure.subplots(1, 2, sharex=True, sharey=True), SIZES, strict=True):
        for way, marker in zip(("first", *WAYS), "xo.^s", strict=True):
            own = [row for row in rows if row["size"] == size and "jit" in row and way in row]
            places = [names.index(row["name"]) for row in own]
            ax.plot([1e3 * row[way] for row in own], places, marker, mfc="none", label=way)
        ax.set(xscale="log", xlabel="milliseconds, in float64", title=f"{size} models")
        ax.set_yticks(np.arange(len(names)), names, size="small")
        ax.set_ylim(len(names), -1)
        ax.grid(color="0.92")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(path, dpi=80)


PREAMBLE = """# The whole surface

`./run benchmarks --only surface` writes this page. These figures are for
{hardware}.

![The time of each function and method, in each way of calling it](surface.png)

Rules are the defaults, except where a row says otherwise, and behind the methods of a `Density` or
an `Estimate`. A method's times leave out the making of its result. A method that has only an eager
time runs on the host, or is the same program as another, or does not depend on the model's size.

- **first** is the first eager call, with tracing and compilation. A method reuses what the rows
  above it compiled.
- **`vmap`** is for each member of a jitted batch: of {small} small models, or of {large} large.
- **`grad`** is jitted, and in a scale of the prior. That of a method includes the part of the
  model's derivative that the result put off.
- **memory** is the temporaries and outputs that XLA plans for the jitted call.
- **over peer or bare** is the `jit` time over that of hand-written JAX, where it is marked so.
  Otherwise it is over an empty jitted call, plus the values, gradients and Hessians that
  `benchmarks/surface_cases.py` counts as needed. Less is better.
"""


def write(rows, cores, batch):
    lines = [PREAMBLE.format(hardware=hardware(cores), **batch)]
    for bits, own in rows.items():
        lines += [
            f"## float{bits}\n",
            "| ratio | target | functions within it | worst | its ratio |",
        ]
        lines += ["|---" * 5 + "|", *worst(own), ""]
        for size, (posterior, mixed, summands, side) in SIZES.items():
            models = [posterior().name, mixed().name, f"{len(summands)} summands"]
            models = "; ".join([*models, f"a {side} by {side} lattice"])
            lines += [f"### {size.capitalize()} models\n", f"The models: {models}.\n"]
            lines += ["| " + " | ".join(HEADER) + " |", "|---" * len(HEADER) + "|"]
            lines += [*(line(row) for row in own if row["size"] == size), ""]
    (DOCS / "surface.md").write_text("\n".join(lines))
    plot(rows["64"], DOCS / "surface.png")
