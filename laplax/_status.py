"""Why a computation failed, and what to try."""

import enum
from typing import Any


class Status(enum.IntEnum):
    """How a computation ended. Under `jit` or `vmap` a status is an array of these codes."""

    OK = 0
    NON_FINITE_START = 1
    NO_CONVERGENCE = 2
    NO_MAXIMUM = 3
    NOT_POSITIVE_DEFINITE = 4
    NOT_SMOOTH = 5
    FACTOR_NOT_POSITIVE = 6
    DIVERGENT = 7
    UNRESOLVED = 8
    ROUNDING = 9
    NOT_SCALAR = 10
    NOT_GAUSSIAN = 11
    NOT_MONOTONE = 12
    BAD_FUNCTION = 13
    BAD_BOUNDS = 14
    MULTIMODAL = 15
    WRONG_STRUCTURE = 16
    BOUNDARY = 17
    UNIDENTIFIED = 18

    def explain(self, function: str = "logp", parameter: str = "a parameter") -> str:
        """The cause and the remedy, in terms of the user's function and parameter."""
        return _EXPLANATIONS[self].format(function=function, parameter=parameter)

    def __str__(self) -> str:
        return self.name


def is_success(code: Any) -> Any:
    return (code == Status.OK) | (code == Status.BOUNDARY)


_EXPLANATIONS = {
    Status.OK: "No failure.",
    Status.NON_FINITE_START: (
        "{function} or its gradient is not finite at the start.\n"
        "Check the data for NaN, and start x0 where the density is positive. "
        "If a parameter is bounded, declare that with support=."
    ),
    Status.NO_CONVERGENCE: (
        "The search for the mode of {function} did not converge: {parameter} was still moving.\n"
        "Start x0 nearer the mode, or allow more steps with solver=Newton(max_steps=...). "
        "If a scale is shrinking to zero, there may be no mode: use the non-centred form."
    ),
    Status.NO_MAXIMUM: (
        "{function} has no maximum: it keeps rising as {parameter} runs off.\n"
        "Check that it is a log density and not a loss. In a logistic model, one covariate may "
        "split the outcomes perfectly: give {parameter} a proper prior, or drop that covariate."
    ),
    Status.NOT_POSITIVE_DEFINITE: (
        "The Hessian of -{function} is not positive definite where the search ended: "
        "there is no curvature along {parameter}.\n"
        "It may be unused, be confounded with another parameter, or sit on a flat top. "
        "Remove it, or give it a proper prior. Where a mode splits in two, "
        "rule=Importance(n, key) copes, as does Quadrature() in one dimension."
    ),
    Status.NOT_SMOOTH: (
        "{function} peaks on a kink or on the edge of its domain, along {parameter}, "
        "so it has no curvature there.\n"
        "Declare bounds with support=, or smooth the kink. "
        "In one dimension, rule=Quadrature() copes with both."
    ),
    Status.FACTOR_NOT_POSITIVE: (
        "factor is not positive and finite where it is needed.\n"
        "Pass q itself and not its log, or add log q to {function} and leave factor out."
    ),
    Status.DIVERGENT: (
        "The integral of {function} diverges, or its tail decays too slowly to be summed.\n"
        "Check that the density is proper and that any moment you ask for exists."
    ),
    Status.UNRESOLVED: (
        "The nodes cannot resolve {function}: it has a pole, or too many jumps or wiggles.\n"
        "Declare bounds with support=. Laplace() has a pole wherever a mode splits in two. "
        "rule=Importance(n, key) copes with that, as does Quadrature() in one dimension."
    ),
    Status.ROUNDING: (
        "Rounding error in {function} swamps the answer.\n"
        'Turn on float64 with jax.config.update("jax_enable_x64", True) before any other JAX '
        "call. If it is on already, drop large constants from {function} and centre the data."
    ),
    Status.NOT_SCALAR: (
        "{function} must return a scalar, but it returned {parameter}.\n"
        "If that is one term per observation, add them up with jnp.sum."
    ),
    Status.NOT_GAUSSIAN: (
        "{function} is too far from the Gaussian at its mode for this rule.\n"
        "Declare bounds with support=, or reparametrise: put a scale on the log scale, and try "
        "the other of the centred and non-centred forms. Sequential() or Importance(n, key) with "
        "a larger n may cope."
    ),
    Status.NOT_MONOTONE: (
        "of= has no direction in which it keeps rising across the bulk of {function}: "
        "its gradient vanishes or turns round there.\n"
        "Take the marginal of a simpler quantity and use its expect method, or make this one "
        "a parameter of its own."
    ),
    Status.BAD_FUNCTION: (
        "g is NaN or infinite where {function} has mass, or is not positive with positive=True.\n"
        "Check g across the whole support. If it can be zero or negative, leave positive out."
    ),
    Status.BAD_BOUNDS: "A bound is NaN, or lower is above upper.",
    Status.MULTIMODAL: "{function} has another mode that holds a share of the mass.",
    Status.WRONG_STRUCTURE: (
        "{function} does not have the structure that hessian= declares: {parameter} interacts "
        "with a coordinate outside it.\n"
        "Widen the band or the blocks, move shared parameters into the border of Bordered, or "
        "leave hessian out. If {function} returns one term per block, term i must be block i's."
    ),
    Status.BOUNDARY: (
        "The likelihood is highest at the edge of the range of {parameter}, as for a variance of "
        "zero or a correlation of one. There is no standard error there: use a profile."
    ),
    Status.UNIDENTIFIED: (
        "The data do not identify {parameter}: the likelihood is level along some line.\n"
        "Look for a parameter that is unused, covariates that are collinear or far from centred, "
        "or two variances that add up to one effect. Drop one, or hold it with fixed=."
    ),
}


class LaplaxError(RuntimeError):
    """A computation failed. `status` holds the cause as a `Status`."""

    def __init__(self, message: str, status: Status = Status.NO_CONVERGENCE) -> None:
        super().__init__(message)
        self.status = status


class NotScalarError(LaplaxError, ValueError):
    """A bad argument that is known from shapes alone, so it is raised under `jit` too."""
