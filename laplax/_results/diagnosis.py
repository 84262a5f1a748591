"""The result of `diagnose`."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.modes import Modes, start_count
from laplax._core.space import Space
from laplax._pytree import pytree
from laplax._results.base import Result, concrete, per_member
from laplax._results.plots import axes_or_current, plot_cut
from laplax._results.tables import Summary, Table
from laplax._rules.importance import LARGEST_SAMPLED
from laplax._status import LaplaxError, Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PARETO_K, _SKEWNESS, _INFLATION = 0.7, 0.5, 1e6
_UNBOUNDED = (
    "From another start, logp rose above every mode that was found.\n"
    "It may be unbounded, as where a scale can shrink to zero. Add a prior that rules that out."
)


class Profiles(NamedTuple):
    """One entry for each unconstrained coordinate."""

    skewness: Array
    walled: Array  # the density ends within two sd
    only_positive: Array
    only_small: Array
    inflation: Array  # its variance, over what that would be with the others known


class Cut(NamedTuple):
    """The log density along the line on which it is least like the Gaussian."""

    coordinate: Array  # that leads the others; or -1, for the line to another mode
    steps: Array  # in sd
    heights: Array  # less that at the mode


class Findings(NamedTuple):
    search_status: Array
    diverges: Array
    unbounded: Array
    swamped: Array
    sampling_error: Array
    profiles: Profiles
    cut: Cut


@pytree
class Diagnosis(Result):
    """Whether Laplace's approximation can be trusted. It prints its verdict and its reasons.

    `ok` is the verdict, and `status` the gravest reason against.

    Attributes:
        pareto_k: The tail index of importance weights around the mode. Above 0.7 is bad.
        correction: The best estimate of the log integral around that mode, less Laplace's.
        correction_error: The estimated error of that.
    """

    pareto_k: Array
    correction: Array
    correction_error: Array
    code: Array
    _space: Space
    _modes: Modes
    _findings: Findings
    _describe_search: Callable[[], str]

    @classmethod
    def of(
        cls,
        space: Space,
        modes: Modes,
        pareto_k: Array,
        correction: Array,
        error: Array,
        findings: Findings,
        describe_search: Callable[[], str],
    ) -> "Diagnosis":
        search = findings.search_status
        new = cls(pareto_k, correction, error, search, space, modes, findings, describe_search)
        faults = {
            Status.ROUNDING: findings.swamped,
            Status.NO_MAXIMUM: findings.unbounded,
            Status.DIVERGENT: findings.diverges,
            Status.MULTIMODAL: new._has_other_modes,
            Status.NOT_GAUSSIAN: new._is_far_off | new._has_heavy_weights,
        }
        code = jnp.select([search != Status.OK, *faults.values()], [search, *faults], Status.OK)
        return dataclasses.replace(new, code=code.astype(jnp.int32))

    @property
    def _tolerance(self) -> float:
        """In nats. Small errors add up over many dimensions, and harm no single parameter."""
        return 0.2 * max(1, math.sqrt(self._space.size) / 4)

    @property
    def _has_other_modes(self) -> Array:
        return self._modes.are_several

    @property
    def _is_far_off(self) -> Array:
        return ~(jnp.maximum(jnp.abs(self.correction), self.correction_error) < self._tolerance)

    @property
    def _has_heavy_weights(self) -> Array:
        """In many dimensions, any proposal has them."""
        heavy = (self.pareto_k > _PARETO_K) & (self._findings.sampling_error > 0.03)
        return heavy & (self._space.size <= LARGEST_SAMPLED)

    def _trimmed(self, rows: Any) -> Any:
        shares = concrete(self._modes.shares)
        if shares is None or shares.ndim > 1:
            return rows
        return jax.tree.map(lambda leaf: leaf[: 1 + np.sum(shares[1:] > 0)], rows)

    @per_member
    def _padded_modes(self) -> Any:
        unused = (self._modes.shares == 0) & (np.arange(len(self._modes.shares)) > 0)
        z = jnp.where(unused[:, None], jnp.nan, self._modes.z)
        return jax.vmap(lambda z: self._space.constrain(z)[0])(z)

    @property
    def modes(self) -> Any:
        """Like `x0`, with a new first axis: the mode from `x0`, then up to 7 others by mass.

        Padded with NaN under `jit` or `vmap`.
        """
        return self._trimmed(self._padded_modes())

    @property
    def shares(self) -> Array:
        """Each mode's share of the mass, by Laplace's formula."""
        return self._trimmed(self._modes.shares)

    @property
    def skewness(self) -> Array:
        """Of each unconstrained coordinate, roughly, in `ravel_pytree` order."""
        return self._findings.profiles.skewness

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the density beside the Gaussian, along the line on which they differ most.

        That line leads to another mode if there is one. Otherwise it moves one unconstrained
        coordinate, and the others follow as the Gaussian has them do.
        """
        self._check_single("Plot")
        if self._findings.search_status != Status.OK:
            raise LaplaxError(self._describe_search(), Status(int(self.code)))
        cut, direction = self._findings.cut, "towards the next mode"
        if cut.coordinate >= 0:
            direction = f"along {self._space.coordinate_name(int(cut.coordinate))}"
        return plot_cut(cut, direction, self._verdict, axes_or_current(ax), style)

    @property
    def _verdict(self) -> str:
        verdict = "can be trusted" if self.ok else f"should not be trusted ({self.status})"
        return f"Laplace's approximation {verdict}."

    def _summary(self, most: int | None) -> Summary:
        """The verdict, and a line for each check. A line that starts with ! counts against."""
        lines = (
            ("! " if bad else "  ") + why.replace("\n", "\n  ") for bad, why in self._reasons()
        )
        return Summary._of(["\n".join([self._verdict, *lines])], self._table)

    def _table(self) -> Table:
        names = "ok", "correction", "correction_error", "pareto_k"
        columns = {name: getattr(self, name)[..., None] for name in names}
        return Table(["diagnosis"], columns | {"share": self._modes.shares[..., :1]})

    def _text(self) -> str:
        return str(self.summary())

    def _reasons(self) -> list[tuple[Any, str]]:
        findings = self._findings
        if findings.search_status != Status.OK:
            return [(True, self._describe_search())]
        faults = [
            (findings.swamped, Status.ROUNDING.explain()),
            (findings.unbounded, _UNBOUNDED),
            (findings.diverges, Status.DIVERGENT.explain()),
        ]
        many = ", which says little in so many dimensions" * (self._space.size > LARGEST_SAMPLED)
        weights = [(self._has_heavy_weights, f"Pareto k: {self.pareto_k:.2f}{many}.")]
        return [
            *(fault for fault in faults if fault[0]),
            (self._has_other_modes, self._about_modes()),
            (self._is_far_off, self._about_correction()),
            *([] if np.isnan(self.pareto_k) else weights),
            *((False, note) for note in self._notes()),
        ]

    def _about_modes(self) -> str:
        shares = np.asarray(self.shares)
        if len(shares) == 1:
            return f"Modes: {start_count(self._space.size)} other starts found no other."
        advice = "\nStart there too and add the integrals, or fence one off with support=."
        return (
            f"Modes: the one found from x0 holds {shares[0]:.1%} of the mass. "
            f"Another holds {shares[1]:.1%}, at {self._space.describe(self._modes.z[1])}."
        ) + advice * bool(self._has_other_modes)

    def _about_correction(self) -> str:
        if not np.isfinite(self.correction):
            return "Correction to the log integral: no rule could measure it."
        advice = (
            "\nThe default rule makes this correction, and reports its error. "
            "For less error, try Importance(n, key) with a large n, or Sequential()."
        )
        return (
            f"Correction to the log integral: {self.correction:+.3g}, "
            f"give or take {self.correction_error:.1g}."
        ) + advice * bool(self._is_far_off)

    def _notes(self) -> list[str]:
        """On the parameters whose shape is to blame, if anything is."""
        space, profiles = self._space, jax.tree.map(np.asarray, self._findings.profiles)
        sizes = np.where(profiles.walled, np.inf, np.abs(profiles.skewness))
        odd, notes = [int(i) for i in np.argsort(-sizes) if sizes[i] > _SKEWNESS], []
        for i in odd[:5]:
            shape = (
                "ends within 2 sd of the mode"
                if profiles.walled[i]
                else f"is skewed ({profiles.skewness[i]:+.2g})"
            )
            advice = "."
            if space.is_unbounded(i) and profiles.only_positive[i]:
                advice = f": declare support=lx.{'unit' if profiles.only_small[i] else 'positive'}."
            elif profiles.walled[i]:
                advice = ": declare its bounds with support=."
            notes.append(f"{space.coordinate_name(i)} {shape}{advice}")
        if odd[5:]:
            notes.append(f"So are {len(odd) - 5} more.")
        weak = [
            space.coordinate_name(int(i)) for i in np.flatnonzero(profiles.inflation > _INFLATION)
        ]
        if weak:
            names = ", ".join(dict.fromkeys(weak[:5])) + ", ..." * (len(weak) > 5)
            notes.append(f"{names} are barely identified: only a combination of them is.")
        return notes
