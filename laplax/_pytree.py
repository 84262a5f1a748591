"""Frozen dataclasses that JAX can transform."""

import dataclasses
import inspect
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that is part of the compiled program, and not one of its inputs."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree. An inherited `__repr__` is kept."""
    plain = cls.__repr__ is object.__repr__
    # JAX takes two dataclasses with equal static fields for the same structure, and only their
    # hashes keep their compiled programs apart. So the class is made a static field too.
    cls.__annotations__ = inspect.get_annotations(cls) | {"_kind": type}
    cls._kind = static(default=cls, kw_only=True, repr=False)  # type: ignore[attr-defined]
    return jax.tree_util.register_dataclass(dataclasses.dataclass(cls, frozen=True, repr=plain))
