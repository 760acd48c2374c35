"""Turns a primitive into the one that a kernel takes."""

from __future__ import annotations

from typing import Any

from delegate.lowering.primitives import Primitive, PrimitiveT


def recast(primitive: Primitive, new_class: type[PrimitiveT], /, **changes: Any) -> PrimitiveT:
    """It keeps those fields that the new class has too."""
    shared = primitive.__dataclass_fields__.keys() & new_class.__dataclass_fields__.keys()
    return new_class(**{**{name: getattr(primitive, name) for name in shared}, **changes})
