"""Methods that ops and primitives inherit. To generate them for each dataclass would slow every first start."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

_fields_of: Callable[[type], tuple[dataclasses.Field[Any], ...]] = functools.cache(dataclasses.fields)


def compared_values(instance: Any) -> tuple[object, ...]:
    return tuple([getattr(instance, field.name) for field in _fields_of(type(instance)) if field.compare])


def describe_fields(instance: Any) -> str:
    shown = (f"{field.name}={getattr(instance, field.name)!r}" for field in _fields_of(type(instance)) if field.repr)
    return f"{type(instance).__qualname__}({', '.join(shown)})"
