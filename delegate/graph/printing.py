"""How tensors and attributes read in a printed graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Container

import numpy as np

from .op import Op
from .types import Tensor

_SHOWN_ELEMENTS = 6


class Labels:
    """The names of a graph's tensors need not be distinct, but their labels are."""

    def __init__(self) -> None:
        self._labels: dict[Tensor, str] = {}
        self._used: set[str] = set()

    def declare(self, tensor: Tensor, name: str) -> str:
        self._labels[tensor] = f"{name}#{len(self._labels)}" if name in self._used else name
        self._used.add(name)
        return f"{self._labels[tensor]}: {tensor.type}"

    def mention(self, tensor: Tensor) -> str:
        return self._labels.get(tensor) or _constant(tensor)


def attributes(op: Op, besides: Container[str]) -> list[str]:
    """Those that differ from their defaults."""
    values = ((field, getattr(op, field.name)) for field in dataclasses.fields(op) if field.name not in besides)
    return [f"{field.name}={value!r}" for field, value in values if repr(value) != repr(field.default)]


def _constant(tensor: Tensor) -> str:
    if tensor.data is None or tensor.size > _SHOWN_ELEMENTS:
        return f"<{tensor.name}: {tensor.type}>"
    values = np.array2string(tensor.data, separator=", ", formatter={"all": str})
    return " ".join(values.split())
