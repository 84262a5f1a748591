"""Frozen dataclasses that JAX can transform."""

import dataclasses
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
    return jax.tree_util.register_dataclass(dataclasses.dataclass(cls, frozen=True, repr=plain))
