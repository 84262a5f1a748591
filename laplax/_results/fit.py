"""The result of `fit`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.delta import natural_variances, variances_of
from laplax._core.derivatives import nan_unless
from laplax._core.integrand import Statistic
from laplax._core.optimum import Optimum
from laplax._core.program import Program
from laplax._core.rule import Rule
from laplax._core.space import Space
from laplax._core.user_function import flatten, trace_user, unflatten
from laplax._devices import compiled
from laplax._hessians.base import Structure
from laplax._pytree import pytree
from laplax._results.base import Result, computed, per_member, per_member_with_key
from laplax._results.gaussian import Gaussian
from laplax._results.plots import plot_intervals
from laplax._results.profile import Profile
from laplax._results.tables import Table, column, entry_labels, leaf_labels
from laplax._status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Derived(NamedTuple):
    value: Any
    se: Any


@pytree
class Fit(Result):
    """A maximum-likelihood fit. All is on the natural scale, and differentiable in the data.

    With the status `BOUNDARY`, a parameter at the edge of its range has a standard error of NaN.
    Everything else takes that parameter as known.
    """

    code: Array
    _optimum: Optimum
    _profile: Callable[[Optimum, Any], Profile]

    @property
    def rule(self) -> Rule:
        """How the latents were integrated out."""
        return self._optimum.likelihood.rule

    @property
    def hessian(self) -> Structure:
        """The structure that was used for the latents."""
        return self._optimum.likelihood.joint.hessian

    @property
    def _parameters(self) -> Space:
        return self._optimum.likelihood.parameters

    @computed
    def theta(self) -> Any:
        """The estimate, shaped like `theta0`."""
        return self._parameters.constrain(self._optimum.t)[0]

    @computed
    def log_likelihood(self) -> Array:
        return self._optimum.value

    @computed
    def aic(self) -> Array:
        """Counts the parameters that are not fixed."""
        return 2 * self._parameters.size - 2 * self._optimum.value

    def _responses(self) -> tuple[Array, Array]:
        """How each entry of theta moves with each standard normal, and which are on a boundary."""
        optimum = self._optimum
        _, response = jax.linearize(lambda t: flatten(self._parameters.constrain(t)[0]), optimum.t)
        moves = jax.vmap(response)(optimum.parameter_factor().inverse_root)
        return moves, jnp.all(moves == 0, 0) & (response(1.0 * optimum.summit.held) != 0)

    @computed
    def se(self) -> Any:
        """Standard errors from the exact Hessian, shaped like `theta0`. Zero for what is fixed."""
        moves, on_boundary = self._responses()
        errors = jnp.where(on_boundary, jnp.nan, _root(jnp.sum(moves**2, 0)))
        return unflatten(errors, self._parameters.example())

    @computed
    def cov(self) -> Array:
        """The covariance matrix of the entries of theta, in `ravel_pytree` order."""
        moves, on_boundary = self._responses()
        covariance = moves.T @ moves
        return jnp.where(on_boundary | on_boundary[:, None], jnp.nan, covariance)

    @computed
    def latent(self) -> Any:
        """The mode of the latents at the estimate, shaped like `u0`."""
        return self._optimum.likelihood.joint.space.constrain(self._optimum.z)[0]

    @computed
    def latent_sd(self) -> Any:
        """Their standard errors, which include the uncertainty in theta."""
        return jax.tree.map(_root, natural_variances(*self._optimum.joint())[0])

    @per_member
    def derived(self, g: Callable[[Any, Any], Any]) -> Derived:
        """The `value` of `g(u, theta)` at the estimate, and its `se` by the delta method.

        g may return a pytree. Each number in it costs one solve.
        """
        paired = (lambda x: g(*x)) if callable(g) else g
        function, output = trace_user(paired, "g", self._optimum.space.example())
        return Derived(*(unflatten(part, output) for part in _derived(self, function)))

    @per_member_with_key
    @compiled(static_argnums=2)
    def sample(self, key: Array, n: int) -> tuple[Any, Any]:
        """`n` joint draws `(u, theta)`, Gaussian on the unconstrained scale."""
        return nan_unless(self.ok, self._gaussian().sample(key, n))

    @compiled
    def _gaussian(self) -> Gaussian:
        return Gaussian(jnp.zeros(()), self.code, *self._optimum.joint())

    @per_member
    def profile(self, of: Any) -> Profile:
        """The profile likelihood of one number: an index, a name, or a function of theta."""
        return self._profile(self._optimum, of)

    def plot(self, ax: "Axes | None" = None, *, of: str | None = None, **style: Any) -> "Axes":
        """Draw the latents with their 95% intervals, or the array of them that `of` names."""
        ax = self._axes(ax)
        limits: Any = tuple(u for u, _ in self._gaussian()._limits())
        return plot_intervals(self._spaces[0], limits, of, ax, style)

    def to_pandas(self, latents: bool = False) -> Any:
        """The table of estimates as a `DataFrame`; or with `latents=True`, that of the latents."""
        if not latents:
            return super().to_pandas()
        parts = {"Estimate": self.latent, "Std. Error": self.latent_sd}
        columns = {name: column(part, self.code.shape) for name, part in parts.items()}
        return Table(entry_labels(self._spaces[0]), columns).to_pandas()

    @property
    def _spaces(self) -> tuple[Space, Space]:
        return self._optimum.likelihood.joint.space, self._parameters

    def _failure_report(self) -> list[str | Table]:
        return [
            f"The fit failed ({self.status}).\n{Status(int(self.code)).explain('The likelihood')}"
        ]

    def _report(self, most: int | None) -> list[str | Table]:
        value, two_places = float(self.log_likelihood), "{:.2f}".format
        criteria = {"AIC": [self.aic], "logLik": [value], "-2 logLik": [-2 * value]}
        parts: list[str | Table] = [
            f"Latent-variable model fitted by maximum likelihood\n"
            f" Rule: {self.rule}\n Hessian: {self.hessian}",
            Table(
                [""],
                criteria | {"df": [self._parameters.size]},
                "",
                dict.fromkeys(criteria, two_places),
            ),
            self._latent_table(),
            self._table(),
        ]
        held = np.flatnonzero(self._optimum.summit.held)
        if held.size:
            names = dict.fromkeys(self._parameters.coordinate_name(int(i)) for i in held)
            parts.append("Boundary fit. " + Status.BOUNDARY.explain(parameter=" and ".join(names)))
        return parts

    def _latent_table(self) -> Table:
        leaves = map(np.asarray, jax.tree.leaves(self.latent))
        rows = [[modes.size, modes.std(), *np.quantile(modes, [0, 0.5, 1])] for modes in leaves]
        columns = dict(
            zip(["Count", "Std.Dev.", "Min", "Median", "Max"], np.transpose(rows), strict=True)
        )
        (labels,) = leaf_labels(self._spaces[0])
        return Table(labels, columns, "Latents (conditional modes)", {"Count": "{:,.0f}".format})

    def _table(self) -> Table:
        space = self._parameters
        values, errors = (column(part, self.code.shape) for part in (self.theta, self.se))
        # Zero is a hypothesis only for a parameter that can be of either sign.
        signed = np.repeat([s.is_real for s in space.supports], list(map(math.prod, space.shapes)))
        scores = values / np.where(signed & (errors > 0), errors, np.nan)
        chances = np.vectorize(math.erfc)(np.abs(scores) / math.sqrt(2))
        columns = dict(zip(_FORMATS, (values, errors, scores, chances), strict=True))
        return Table(entry_labels(space), columns, "Parameters", _FORMATS)

    def _text(self) -> str:
        return str(self.summary())


_FORMATS: dict[str, Callable[[Any], str]] = {
    "Estimate": "{:.5g}".format,
    "Std. Error": lambda se: f"{se:.5g}" if se > 0 else "fixed" if se == 0 else "boundary",
    "z value": lambda z: "" if np.isnan(z) else f"{z:.2f}",
    "Pr(>|z|)": lambda p: "" if np.isnan(p) else f"{p:.3g}" if p > 2e-16 else "<2e-16",
}


def _root(variance: Array) -> Array:
    """With a derivative of zero, and not NaN, for what is fixed."""
    return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))


@compiled
def _derived(fit: Fit, function: Program) -> tuple[Array, Array]:
    space, centre, factor = fit._optimum.joint()
    g = Statistic(function.prepared(), space)
    return nan_unless(fit.ok, (g(centre), _root(variances_of(g, centre, factor, g.footprint))))
