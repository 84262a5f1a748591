"""Laplace approximations in JAX."""

from laplax._api.convolve import convolve
from laplax._api.integrate import integrate
from laplax._api.laplace import laplace
from laplax._api.marginal import marginal
from laplax._core.newton import Newton
from laplax._hessians.dense import Dense
from laplax._results.density import Density
from laplax._results.estimate import Estimate
from laplax._results.gaussian import Gaussian
from laplax._rules.laplace import Laplace
from laplax._rules.quadrature import Quadrature
from laplax._status import LaplaxError, Status
from laplax._supports import interval, ordered, positive, positive_definite, real, simplex, unit

__all__ = [
    "Dense",
    "Density",
    "Estimate",
    "Gaussian",
    "Laplace",
    "LaplaxError",
    "Newton",
    "Quadrature",
    "Status",
    "convolve",
    "integrate",
    "interval",
    "laplace",
    "marginal",
    "ordered",
    "positive",
    "positive_definite",
    "real",
    "simplex",
    "unit",
]
