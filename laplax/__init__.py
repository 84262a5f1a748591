"""Laplace approximations in JAX."""

from laplax._api.convolve import convolve
from laplax._api.diagnose import diagnose
from laplax._api.expectation import expectation
from laplax._api.integrate import integrate
from laplax._api.laplace import laplace
from laplax._api.marginal import marginal
from laplax._api.probability import probability
from laplax._core.newton import Newton
from laplax._hessians.dense import Dense
from laplax._results.density import Density
from laplax._results.diagnosis import Diagnosis
from laplax._results.estimate import Estimate
from laplax._results.gaussian import Gaussian
from laplax._rules.corrected import Corrected
from laplax._rules.gauss_hermite import GaussHermite
from laplax._rules.importance import Importance
from laplax._rules.laplace import Laplace
from laplax._rules.quadrature import Quadrature
from laplax._rules.second_order import SecondOrder
from laplax._rules.sequential import Sequential
from laplax._rules.sliced import Sliced
from laplax._status import LaplaxError, Status
from laplax._supports import interval, ordered, positive, positive_definite, real, simplex, unit

__all__ = [
    "Corrected",
    "Dense",
    "Density",
    "Diagnosis",
    "Estimate",
    "GaussHermite",
    "Gaussian",
    "Importance",
    "Laplace",
    "LaplaxError",
    "Newton",
    "Quadrature",
    "SecondOrder",
    "Sequential",
    "Sliced",
    "Status",
    "convolve",
    "diagnose",
    "expectation",
    "integrate",
    "interval",
    "laplace",
    "marginal",
    "ordered",
    "positive",
    "positive_definite",
    "probability",
    "real",
    "simplex",
    "unit",
]
