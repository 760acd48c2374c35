"""Reads flatbuffers without generated code, and changes them by appending.

LiteRT's generated schema is slow to import, cannot change a model without unpacking all of it, and does not cover a
model's metadata or a bundle's header.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Container, Mapping, Sequence
from typing import Any

Content = bytes | mmap.mmap

# Field numbers and tensor type codes from TFLite's schema.
_CODES, _SUBGRAPHS = 1, 2
_SHORT_CODE, _CUSTOM_NAME, _CODE = 0, 1, 3
_TENSORS, _INPUTS, _OUTPUTS, _NODES = 0, 1, 2, 3
_NODE_OPTIONS = 4
_TYPE, _IS_VARIABLE = 1, 5
_RESOURCE, _VARIANT = 13, 14


class Table:
    """A flatbuffer table. Fields are given by number, and types as `struct` formats. Bad data raises ValueError."""

    def __init__(self, content: Content, pointer: int = 0) -> None:
        """`pointer` is the position of the offset that points to the table. It is 0 for the root table."""
        self._content = content
        self._start = self._follow(pointer)

    def position(self, field: int) -> int:
        """Where the field is stored, or 0 if it is left out."""
        vtable, entry = self._start - self._read(self._start, "i")[0], 4 + 2 * field
        offset: int = self._read(vtable + entry, "H")[0] if entry < self._read(vtable, "H")[0] else 0
        return offset and self._start + offset

    def integer(self, field: int, kind: str = "B") -> int:
        """An integer field, or 0 if it is absent."""
        position = self.position(field)
        return position and self._read(position, kind)[0]

    def numbers(self, field: int, kind: str = "i") -> tuple[Any, ...]:
        """A vector of numbers, which is empty if the field is absent."""
        if not (position := self.position(field)):
            return ()
        vector = self._follow(position)
        return self._read(vector + 4, f"{self._read(vector, 'I')[0]}{kind}")

    def text(self, field: int) -> str:
        """A string field, which is empty if it is absent."""
        return bytes(self.numbers(field, "B")).decode(errors="replace")

    def table(self, field: int) -> Table | None:
        """A nested table, or None if it is absent."""
        position = self.position(field)
        return Table(self._content, position) if position else None

    def tables(self, field: int) -> list[Table]:
        """A vector of tables, which is empty if the field is absent."""
        count = len(self.numbers(field))
        first = count and self._follow(self.position(field)) + 4
        return [Table(self._content, first + 4 * index) for index in range(count)]

    def _follow(self, pointer: int) -> int:
        return pointer + int(self._read(pointer, "I")[0])

    def _read(self, position: int, layout: str) -> tuple[Any, ...]:
        if not 0 <= position <= len(self._content) - struct.calcsize(f"<{layout}"):
            raise ValueError("an offset leads outside the flatbuffer")
        return struct.unpack_from(f"<{layout}", self._content, position)


class FlatModel:
    """The outline of a .tflite file. Subgraphs, nodes and tensors are given by their indices."""

    def __init__(self, content: Content) -> None:
        self._content, root = content, Table(content)
        self._subgraphs, codes = root.tables(_SUBGRAPHS), root.tables(_CODES)
        self.subgraphs = range(len(self._subgraphs))
        self.ops = {max(code.integer(_SHORT_CODE, "b"), code.integer(_CODE, "i")) for code in codes}
        self.custom_ops = {code.text(_CUSTOM_NAME) for code in codes} - {""}

    def inputs(self, subgraph: int) -> tuple[int, ...]:
        """The subgraph's input tensors."""
        return self._subgraphs[subgraph].numbers(_INPUTS)

    def outputs(self, subgraph: int) -> tuple[int, ...]:
        """The subgraph's output tensors."""
        return self._subgraphs[subgraph].numbers(_OUTPUTS)

    def variables(self, subgraph: int) -> list[int]:
        """The subgraph's variable tensors."""
        return self._tensors_with(subgraph, _IS_VARIABLE, {1})

    def resources(self, subgraph: int) -> list[int]:
        """The subgraph's tensors of type RESOURCE."""
        return self._tensors_with(subgraph, _TYPE, {_RESOURCE})

    def intermediates(self, subgraph: int) -> set[int]:
        """The tensors that nodes compute, except for resources, variants and the subgraph's outputs."""
        nodes = self._subgraphs[subgraph].tables(_NODES)
        results = {index for node in nodes for index in node.numbers(_OUTPUTS) if index >= 0}
        return results.difference(self.outputs(subgraph), self._tensors_with(subgraph, _TYPE, {_RESOURCE, _VARIANT}))

    def with_outputs(self, outputs: Mapping[int, Sequence[int]]) -> bytes:
        """A copy of the file in which each of these subgraphs has these outputs."""
        content = bytearray(self._content)
        for subgraph, indices in outputs.items():
            vector = struct.pack(f"<I{len(indices)}i", len(indices), *indices)
            _append(content, self._subgraphs[subgraph].position(_OUTPUTS), vector)
        return bytes(content)

    def with_options(self, options: Mapping[tuple[int, int], bytes]) -> bytes:
        """A copy of the file in which each (subgraph, node) has other options, given as a flatbuffer of their own."""
        content, nodes = bytearray(self._content), [subgraph.tables(_NODES) for subgraph in self._subgraphs]
        for (subgraph, index), table in options.items():
            root = int.from_bytes(table[:4], "little")
            _append(content, nodes[subgraph][index].position(_NODE_OPTIONS), table, root)
        return bytes(content)

    def _tensors_with(self, subgraph: int, field: int, values: Container[int]) -> list[int]:
        tensors = self._subgraphs[subgraph].tables(_TENSORS)
        return [index for index, tensor in enumerate(tensors) if tensor.integer(field) in values]


def _append(content: bytearray, pointer: int, value: bytes, start: int = 0) -> None:
    """Append `value`, so that nothing has to move, and point the offset at `pointer` to byte `start` of it."""
    content += bytes(-len(content) % 8)
    struct.pack_into("<I", content, pointer, len(content) + start - pointer)
    content += value
