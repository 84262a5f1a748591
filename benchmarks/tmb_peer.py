"""Runs TMB in an R environment of its own, which micromamba makes on first use."""

import os
import pathlib
import shutil
import subprocess

import numpy as np
from problems import FAMILIES

HERE = pathlib.Path(__file__).parent
WORK = HERE / ".work"
ENVIRONMENT = pathlib.Path(os.environ.get("LAPLAX_TMB_ENV", WORK / "r"))


def marginal(problem, repeats=3):
    """The log marginal at the problem's points, and the median time of a warm sweep."""
    WORK.mkdir(exist_ok=True)
    if not ENVIRONMENT.exists():
        packages = ["r-tmb", "r-rcppeigen", "cxx-compiler", "make"]
        create = ["micromamba", "create", "-yq", "-p", ENVIRONMENT, "-c", "conda-forge"]
        subprocess.run([*create, *packages], check=True)
    shutil.copy2(HERE / "tmb" / "regression.cpp", WORK)
    for name in ("X", "y", "at"):
        np.savetxt(WORK / f"{name}.txt", getattr(problem, name))
    family = list(FAMILIES).index(problem.family)
    script = ["Rscript", HERE / "tmb" / "marginal.R", WORK, str(family), str(repeats)]
    run = ["micromamba", "run", "-p", ENVIRONMENT]
    subprocess.run([*run, *script], check=True, stdout=subprocess.DEVNULL)
    return np.loadtxt(WORK / "values.txt"), float(np.median(np.loadtxt(WORK / "seconds.txt")))
