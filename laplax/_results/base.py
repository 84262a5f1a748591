"""What every result shares: a status, batches, and printing."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from laplax._core.derivatives import nan_unless
from laplax._devices import compiled
from laplax._results.plots import axes_or_current
from laplax._results.tables import Summary, Table
from laplax._status import LaplaxError, Status, is_success

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROWS_SHOWN = 10  # of a long table, unless `summary` is called

Method = TypeVar("Method", bound=Callable[..., Any])


def concrete(value: Any) -> np.ndarray | None:
    """The value in NumPy, or None under `jit` and `vmap`. Under `grad` alone it is known."""
    if isinstance(value, jax.core.Tracer):
        value = jax.lax.stop_gradient(value)
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def as_floats(value: Any, name: str) -> Any:
    """Numbers, lists, arrays or pandas columns, in the working precision."""
    dtype = jnp.result_type(float)
    array: Any
    try:
        if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value)):
            array = jnp.asarray(value)
        else:
            array = np.asarray(value)
        if value is not None and array.dtype.kind not in "cUSMm":
            return array.astype(dtype)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"{name} must hold real numbers, but it is {value!r}.")


def sample_count(n: Any) -> int:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"n must be a whole number of draws, not {n!r}: call sample(key, n).")
    return int(n)


class Result:
    """A pytree with a status. After `vmap` every leaf has a leading axis, one entry a member."""

    code: Array

    @property
    def ok(self) -> Array:
        """Whether the computation succeeded. If not, the values are NaN."""
        return is_success(self.code)

    @property
    def status(self) -> Status | Array:
        """Why not: a `Status`, or an array of its codes in a batch or under `jit`."""
        known = concrete(self.code)
        return self.code if known is None or known.ndim else Status(int(known))

    def __getitem__(self, index: Any) -> Self:
        if not self.code.ndim:
            raise TypeError(f"This {type(self).__name__} is not a batch, so it has no members.")
        if isinstance(index, int | np.integer) and not -len(self.code) <= index < len(self.code):
            raise IndexError(f"Member {index} is out of range for a batch of {len(self.code)}.")
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self.code)))

    def summary(self) -> Summary:
        """A report for a terminal or a notebook. It is a string."""
        self._check_single("Print")
        return self._summary(None)

    def to_pandas(self) -> Any:
        """The table of `summary()` as a `DataFrame`. A batch has its members as an outer index."""
        return self._table().to_pandas()

    def _table(self) -> Table:
        raise NotImplementedError

    def _report(self, most: int | None) -> list[str | Table]:
        """The parts of a summary, for a single, concrete result."""
        raise NotImplementedError

    def _failure_report(self) -> list[str | Table]:
        cause = Status(int(self.code))
        return [f"This {type(self).__name__} failed ({cause}).\n{cause.explain()}"]

    def _summary(self, most: int | None) -> Summary:
        return Summary._of(self._report(most) if self.ok else self._failure_report(), self._table)

    def _check_single(self, verb: str) -> None:
        if self.code.ndim:
            name = type(self).__name__
            raise ValueError(f"This {name} is a batch. {verb} one member, such as result[0].")

    def _check_sound(self, verb: str) -> None:
        self._check_single(verb)
        if not self.ok:
            raise LaplaxError(str(self._failure_report()[0]), Status(int(self.code)))

    def _axes(self, ax: "Axes | None") -> "Axes":
        self._check_sound("Plot")
        return axes_or_current(ax)

    def _shown(self) -> dict[str, Any]:
        """What a single, concrete result prints."""
        raise NotImplementedError

    def _repr_html_(self) -> str | None:
        known = not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self))
        return self._summary(ROWS_SHOWN)._repr_html_() if known and not self.code.ndim else None

    def __repr__(self) -> str:
        name = type(self).__name__
        leaves = jax.tree.leaves(self)
        if not all(isinstance(leaf, Array | np.ndarray | np.generic | float) for leaf in leaves):
            return f"{name}(...)"
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return f"{name}(traced)"
        if self.code.ndim:
            codes, counts = np.unique(np.asarray(self.code), return_counts=True)
            tally = ", ".join(f"{n} {Status(c)}" for c, n in zip(codes, counts, strict=True))
            return f"{name}(batch of shape {self.code.shape}: {tally})"
        return self._text()

    def _text(self) -> str:
        shown = {**self._shown(), "status": str(self.status)}
        pairs = (f"{key}={_format(value)}" for key, value in shown.items())
        return f"{type(self).__name__}({', '.join(pairs)})"


def _format(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_format(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "(" + ", ".join(map(_format, value)) + ")"
    if isinstance(value, Array | np.ndarray):
        formatter: Any = {"float_kind": "{:.6g}".format}
        text = np.array2string(np.asarray(value), formatter=formatter, separator=", ", threshold=12)
        return " ".join(text.split())
    return str(value)


def per_member(method: Method) -> Method:
    """Let a method work on a batch of results. Its arguments are shared by the members."""

    @functools.wraps(method)
    def mapped(self: Result, *arguments: Any, **options: Any) -> Any:
        if not self.code.ndim:
            return method(self, *arguments, **options)
        return jax.vmap(lambda member: mapped(member, *arguments, **options))(self)

    return cast(Method, mapped)


def computed(method: Callable[..., Any]) -> Any:
    """A property that is worked out when asked for, and is NaN after a failure."""
    marked = functools.wraps(method)(lambda self: nan_unless(self.ok, method(self)))
    return property(per_member(compiled(marked)))


def per_member_with_key(method: Method) -> Method:
    """Like `per_member`, with an independent random key for each member."""

    @functools.wraps(method)
    def mapped(self: Result, key: Array, n: int) -> Any:
        if not self.code.ndim:
            return method(self, key, sample_count(n))
        keys = jax.random.split(key, len(self.code))
        return jax.vmap(lambda member, key: mapped(member, key, n))(self, keys)

    return cast(Method, mapped)
