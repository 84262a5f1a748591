"""Laplace approximations in JAX."""

from laplax import interop
from laplax._api.convolve import convolve
from laplax._api.diagnose import diagnose
from laplax._api.expectation import expectation
from laplax._api.fit import fit
from laplax._api.integrate import integrate
from laplax._api.laplace import laplace
from laplax._api.log_det import log_det
from laplax._api.marginal import marginal
from laplax._api.marginalize import MarginalLikelihood, marginalize
from laplax._api.nested import nested
from laplax._api.probability import probability
from laplax._api.structure import structure
from laplax._core.newton import Newton
from laplax._hessians.banded import Banded
from laplax._hessians.blocks import Blocks, Diagonal
from laplax._hessians.bordered import Bordered
from laplax._hessians.dense import Dense
from laplax._hessians.sparse import Sparse
from laplax._results.density import Density
from laplax._results.diagnosis import Diagnosis
from laplax._results.estimate import Estimate
from laplax._results.fit import Fit
from laplax._results.gaussian import Gaussian
from laplax._results.posterior import Posterior
from laplax._results.profile import Profile
from laplax._rules.corrected import Corrected
from laplax._rules.gauss_hermite import GaussHermite
from laplax._rules.importance import Importance
from laplax._rules.laplace import Laplace
from laplax._rules.quadrature import Quadrature
from laplax._rules.second_order import SecondOrder
from laplax._rules.sequential import Sequential
from laplax._rules.sliced import Sliced
from laplax._status import LaplaxError, Status
from laplax._supports import (
    interval,
    ordered,
    positive,
    positive_definite,
    real,
    simplex,
    sum_to_zero,
    unit,
)

__all__ = [
    "Banded",
    "Blocks",
    "Bordered",
    "Corrected",
    "Dense",
    "Density",
    "Diagnosis",
    "Diagonal",
    "Estimate",
    "Fit",
    "GaussHermite",
    "Gaussian",
    "Importance",
    "Laplace",
    "LaplaxError",
    "MarginalLikelihood",
    "Newton",
    "Posterior",
    "Profile",
    "Quadrature",
    "SecondOrder",
    "Sequential",
    "Sliced",
    "Sparse",
    "Status",
    "convolve",
    "diagnose",
    "expectation",
    "fit",
    "integrate",
    "interop",
    "interval",
    "laplace",
    "log_det",
    "marginal",
    "marginalize",
    "nested",
    "ordered",
    "positive",
    "positive_definite",
    "probability",
    "real",
    "simplex",
    "structure",
    "sum_to_zero",
    "unit",
]
