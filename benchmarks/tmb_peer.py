"""Runs TMB in an R environment of its own, which micromamba makes on first use."""

import os
import pathlib
import shutil
import subprocess

import numpy as np
from latent_models import MODELS
from problems import FAMILIES

HERE = pathlib.Path(__file__).parent
WORK = HERE / ".work"
ENVIRONMENT = pathlib.Path(os.environ.get("LAPLAX_TMB_ENV", WORK / "r"))


def _run(template, script, arrays, *arguments):
    """The values that a script writes, and the median of its times."""
    WORK.mkdir(exist_ok=True)
    if not ENVIRONMENT.exists():
        packages = ["r-tmb", "r-rcppeigen", "cxx-compiler", "make"]
        create = ["micromamba", "create", "-yq", "-p", ENVIRONMENT, "-c", "conda-forge"]
        subprocess.run([*create, *packages], check=True)
    shutil.copy2(HERE / "tmb" / template, WORK)
    for name, array in arrays.items():
        np.savetxt(WORK / f"{name}.txt", array)
    command = ["Rscript", HERE / "tmb" / script, WORK, *map(str, arguments)]
    run = ["micromamba", "run", "-p", ENVIRONMENT]
    subprocess.run([*run, *command], check=True, stdout=subprocess.DEVNULL)
    return np.loadtxt(WORK / "values.txt"), float(np.median(np.loadtxt(WORK / "seconds.txt")))


def marginal(problem, repeats=3):
    """The log marginal at the problem's points, and the time of a warm sweep."""
    arrays = {name: getattr(problem, name) for name in ("X", "y", "at")}
    family = list(FAMILIES).index(problem.family)
    return _run("regression.cpp", "marginal.R", arrays, family, repeats)


def latent(problem, task):
    """The values and the time of a "sweep" or a "fit", as tmb/latent.R describes."""
    arrays = {**problem.data._asdict(), "thetas": problem.thetas, "start": problem.start}
    return _run("latent.cpp", "latent.R", arrays, MODELS.index(problem.model), problem.size, task)


def last_peak_memory():
    """In bytes."""
    return 1024 * float(np.loadtxt(WORK / "memory.txt"))


def compilation_seconds():
    return float(np.loadtxt(WORK / "compilation.txt"))
