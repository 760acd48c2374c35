"""Reads a model's outline from its flatbuffer, and adds outputs to it.

The host has verified the model, so its offsets are trusted. The generated schema would take too long to import, and
cannot change a model without unpacking all of it.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Collection, Container

Place = tuple[int, int]
"""The number of a subgraph, and the index of a tensor in it."""

# The numbers of fields in their tables, and of types, from the schema.
_CODES, _SUBGRAPHS = 1, 2
_SHORT_CODE, _CUSTOM_NAME, _CODE = 0, 1, 3
_TENSORS, _INPUTS, _OUTPUTS, _NODES = 0, 1, 2, 3
_TYPE, _IS_VARIABLE = 1, 5
_RESOURCE, _VARIANT = 13, 14


class Flatbuffer:
    def __init__(self, content: bytes | mmap.mmap) -> None:
        self._content = content
        root = self._follow(0)
        self._subgraphs, codes = self._tables(root, _SUBGRAPHS), self._tables(root, _CODES)
        self.subgraphs = range(len(self._subgraphs))
        self.ops = {max(self._scalar(code, _SHORT_CODE, "b"), self._scalar(code, _CODE, "i")) for code in codes}
        self.custom_ops = {bytes(self._vector(code, _CUSTOM_NAME, "B")) for code in codes}

    def inputs(self, subgraph: int) -> tuple[int, ...]:
        return self._vector(self._subgraphs[subgraph], _INPUTS)

    def outputs(self, subgraph: int) -> tuple[int, ...]:
        return self._vector(self._subgraphs[subgraph], _OUTPUTS)

    def variables(self, subgraph: int) -> list[int]:
        return self._tensors_with(subgraph, _IS_VARIABLE, {1})

    def resources(self, subgraph: int) -> list[int]:
        return self._tensors_with(subgraph, _TYPE, {_RESOURCE})

    def intermediates(self, subgraph: int) -> set[int]:
        """The arrays that nodes compute, but for the subgraph's outputs."""
        nodes = self._tables(self._subgraphs[subgraph], _NODES)
        results = {index for node in nodes for index in self._vector(node, _OUTPUTS) if index >= 0}
        return results.difference(self.outputs(subgraph), self._tensors_with(subgraph, _TYPE, {_RESOURCE, _VARIANT}))

    def with_outputs(self, places: Collection[Place]) -> bytes:
        """Each longer list of outputs goes behind the model, so that nothing else moves."""
        content = bytearray(self._content)
        for subgraph in sorted({subgraph for subgraph, _ in places}):
            outputs = [*self.outputs(subgraph), *sorted(index for number, index in places if number == subgraph)]
            content += bytes(-len(content) % 4)
            field = self._field(self._subgraphs[subgraph], _OUTPUTS)
            struct.pack_into("<I", content, field, len(content) - field)
            content += struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)
        return bytes(content)

    def _tensors_with(self, subgraph: int, field: int, values: Container[int]) -> list[int]:
        tensors = self._tables(self._subgraphs[subgraph], _TENSORS)
        return [index for index, tensor in enumerate(tensors) if self._scalar(tensor, field, "b") in values]

    def _read(self, position: int, kind: str) -> int:
        return int(struct.unpack_from(f"<{kind}", self._content, position)[0])

    def _follow(self, position: int) -> int:
        return position + self._read(position, "I")

    def _field(self, table: int, number: int) -> int:
        """Its position, or 0 if it is left out. A table begins with its distance from the list of its offsets."""
        offsets, entry = table - self._read(table, "i"), 4 + 2 * number
        offset = self._read(offsets + entry, "H") if entry < self._read(offsets, "H") else 0
        return offset and table + offset

    def _scalar(self, table: int, number: int, kind: str) -> int:
        field = self._field(table, number)
        return field and self._read(field, kind)

    def _vector(self, table: int, number: int, kind: str = "i") -> tuple[int, ...]:
        if not (field := self._field(table, number)):
            return ()
        start = self._follow(field)
        return struct.unpack_from(f"<{self._read(start, 'I')}{kind}", self._content, start + 4)

    def _tables(self, table: int, number: int) -> list[int]:
        offsets = self._vector(table, number, "I")
        first = self._follow(self._field(table, number)) + 4
        return [first + 4 * position + offset for position, offset in enumerate(offsets)]
