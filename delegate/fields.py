"""Dataclass methods that ops and primitives inherit. Generating them for each class would slow every cold start."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

_fields_of: Callable[[type], tuple[dataclasses.Field[Any], ...]] = functools.cache(dataclasses.fields)


def compared_values(instance: Any) -> tuple[object, ...]:
    """The field values that a dataclass's `__eq__` and `__hash__` would use."""
    return tuple([getattr(instance, field.name) for field in _fields_of(type(instance)) if field.compare])


def describe_fields(instance: Any) -> str:
    """The text that a dataclass's `__repr__` would return."""
    shown = (f"{field.name}={getattr(instance, field.name)!r}" for field in _fields_of(type(instance)) if field.repr)
    return f"{type(instance).__qualname__}({', '.join(shown)})"
