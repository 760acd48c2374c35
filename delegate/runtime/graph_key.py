"""Hashes a graph for the cache: its ops, attributes, names, types, constants and nested graphs."""

from __future__ import annotations

import dataclasses
import enum

import numpy as np
import xxhash

from ..graph import Graph, Node, Tensor

_PLAIN_TYPES = frozenset((type(None), bool, int, float, complex, str, bytes))
_OUR_MODULES = f"{Graph.__module__.rpartition('.')[0]}."


class _ForeignTypeError(Exception):
    """The graph holds an object defined by code that the cache key does not cover, such as a plugin's own op."""


def graph_key(graph: Graph) -> str | None:
    """The graph's cache key, or None if it cannot be cached safely."""
    hasher = _Hasher()
    try:
        hasher.add(graph)
    except _ForeignTypeError:
        return None
    return f"graph {hasher.digest.hexdigest()}"


class _Hasher:
    def __init__(self) -> None:
        self.digest = xxhash.xxh3_128()
        self._numbers: dict[object, int] = {}
        """Tensors, nodes and graphs compare by identity. Each is hashed once, and after that only its number is."""

    def add(self, value: object) -> None:
        kind = type(value)
        if kind in _PLAIN_TYPES or isinstance(value, np.dtype):
            self._text(repr(value))
        elif isinstance(value, tuple | list):
            if _PLAIN_TYPES.issuperset(map(type, value)):
                self._text(repr(tuple(value)))
            else:
                self._parts("sequence", *value)
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._parts("array", value.dtype, value.shape)
            self.digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, Tensor | Node | Graph) and value in self._numbers:
            self._text(f"#{self._numbers[value]}")
        elif isinstance(value, Graph):
            self._numbers[value] = len(self._numbers)
            tables = (list(table.items()) for table in (value.inputs, value.outputs, value.lengths, value._bounds))
            self._parts("graph", value.nodes, *tables)
        elif kind.__module__.startswith(_OUR_MODULES) and isinstance(value, enum.Enum):
            self._parts(kind.__qualname__, value.name)
        elif kind.__module__.startswith(_OUR_MODULES) and dataclasses.is_dataclass(value):
            if isinstance(value, Tensor | Node):
                self._numbers[value] = len(self._numbers)
            self._parts(kind.__qualname__, *(getattr(value, field.name) for field in dataclasses.fields(value)))
        else:
            raise _ForeignTypeError

    def _parts(self, label: str, *parts: object) -> None:
        self._text(f"{label} of {len(parts)}")
        for part in parts:
            self.add(part)

    def _text(self, text: str) -> None:
        self.digest.update(f"{text}\n".encode())
