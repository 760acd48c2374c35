"""The table from op to reference function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from delegate.graph import Op

Reference = Callable[..., Any]
ReferenceT = TypeVar("ReferenceT", bound=Reference)
REFERENCES: dict[type[Op], Reference] = {}


def reference(*op_types: type[Op]) -> Callable[[ReferenceT], ReferenceT]:
    """Register `function(node, *input arrays)`. It returns an array of the output's type, or a tuple of them."""

    def register(function: ReferenceT) -> ReferenceT:
        REFERENCES.update(dict.fromkeys(op_types, function))
        return function

    return register
