"""Reads from the model's flatbuffer what the host does not tell: a subgraph's inputs and outputs in order, and the
version of a custom op.

The host does not hand out the flatbuffer either, but the names of composites and tensors point into it.
`native/model_file.c` does the same in C. The host has checked the model, so its offsets are trusted.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from . import abi
from .host import ABSENT, HostSubgraph

_IDENTIFIER = int.from_bytes(b"TFL3", "little")  # a model's second word; the first is the offset of its root table
_FURTHEST_ROOT = 4096  # builders write the root last, which puts it right behind those words
# The numbers of fields in their tables, and of a member of a union, from the schema.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _OPERATORS, _OPTIONS_TYPE, _OPTIONS, _NAME = 2, 1, 2, 3, 11, 12, 0
_TENSORS, _TENSOR_NAME, _COMPOSITE_OPTIONS = 0, 3, 21
_CODES, _CODE_INDEX, _VERSION, _CUSTOM_OPTIONS = 1, 0, 2, 5


class Outline(NamedTuple):
    """A subgraph as it was before any delegate changed it."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    node_count: int


class ModelFile:
    def __init__(self, start: int) -> None:
        self._subgraphs, self._codes = (_follow(_field(_follow(start), field)) for field in (_SUBGRAPHS, _CODES))

    @classmethod
    def around(cls, name: int, number: int) -> ModelFile:
        """From the address of the name of a composite or a tensor, or of custom options, most likely in `number`."""
        # Weights can hold another model, so each start is checked.
        return next(model for start in _starts_before(name) if (model := cls(start))._has_name(name, number))

    @classmethod
    def of(cls, subgraph: HostSubgraph, outputs: Container[int]) -> ModelFile | None:
        """From the name of an inner tensor, if one has any. The host may rename a subgraph's inputs and outputs."""
        for index in _inner_tensors(subgraph, outputs):
            if (tensor := subgraph.raw(index)).name:
                return cls.around(ctypes.c_size_t.from_buffer(tensor, abi.Tensor.name.offset).value, subgraph.number)
        return None

    def __len__(self) -> int:
        return _length(self._subgraphs)

    def outline(self, number: int) -> Outline | None:
        """None if there is no such subgraph."""
        if not 0 <= number < _length(self._subgraphs):
            return None
        inputs, outputs, nodes = (self._vector(number, field) for field in (_INPUTS, _OUTPUTS, _OPERATORS))
        return Outline(abi.read_ints(inputs), abi.read_ints(outputs), _length(nodes))

    def version(self, number: int, index: int) -> int | None:
        """Of a node's op. None for a node that the host has added."""
        nodes = self._vector(number, _OPERATORS)
        if index >= _length(nodes):
            return None
        code_index = _field(_element(nodes, index), _CODE_INDEX)
        version = _field(_element(self._codes, code_index and _word(code_index)), _VERSION)
        return _word(version) if version else 1

    def _vector(self, number: int, field: int) -> int:
        return _follow(_field(_element(self._subgraphs, number), field))

    def _has_name(self, name: int, first: int) -> bool:
        for step in range(len(self)):
            for field, name_of in (
                (_OPERATORS, _composite_name),
                (_TENSORS, _tensor_name),
                (_OPERATORS, _custom_options),
            ):
                tables = self._vector((first + step) % len(self), field)
                if any(name_of(_element(tables, index)) == name for index in range(_length(tables))):
                    return True
        return False


def custom_version(subgraph: HostSubgraph, index: int, outputs: Container[int]) -> int:
    """The host says 1 for each custom op that it has no kernel for, whatever the model says."""
    node, registration = subgraph.raw_node(index)
    model = ModelFile.of(subgraph, outputs)
    if model is None and node.custom_initial_data_size:
        model = ModelFile.around(node.custom_initial_data, subgraph.number)
    return int((model and model.version(subgraph.number, index)) or registration.version)


def _inner_tensors(subgraph: HostSubgraph, outputs: Container[int]) -> Iterator[int]:
    """The results that are not among `outputs`, and then the constants that nodes read."""
    for index in subgraph.plan:
        yield from (x for x in abi.read_ints(subgraph.raw_node(index)[0].outputs) if x != ABSENT and x not in outputs)
    for index in subgraph.plan:
        inputs = abi.read_ints(subgraph.raw_node(index)[0].inputs)
        yield from (x for x in inputs if x != ABSENT and subgraph.is_read_only(x))


def _starts_before(name: int) -> Iterator[int]:
    """Backwards and a page at a time, since the page before the model's first may not be readable."""
    end = name  # strings are aligned to the model's words, wherever the model lies
    while True:
        count = (end - 4) % mmap.PAGESIZE // 4 + 1  # the words that begin in the same page as the last
        end -= 4 * count
        words = np.frombuffer(abi.memory_at(end, 4 * count), "<u4")
        for position in reversed((words == _IDENTIFIER).nonzero()[0].tolist()):
            start = end + 4 * position - 4
            if 8 <= _word(start) < min(_FURTHEST_ROOT, name - start):
                yield start


def _tensor_name(tensor: int) -> int:
    string = _follow(_field(tensor, _TENSOR_NAME))
    return string and string + 4


def _custom_options(operator: int) -> int:
    vector = _follow(_field(operator, _CUSTOM_OPTIONS))
    return vector and vector + 4


def _composite_name(operator: int) -> int:
    kind = _field(operator, _OPTIONS_TYPE)
    if not kind or ctypes.c_uint8.from_address(kind).value != _COMPOSITE_OPTIONS:
        return 0
    string = _follow(_field(_follow(_field(operator, _OPTIONS)), _NAME))
    return string and string + 4  # past its length


# Each of these takes the address 0 for something that the model leaves out.


def _word(address: int) -> int:
    return ctypes.c_uint32.from_address(address).value


def _follow(address: int) -> int:
    return address and address + _word(address)


def _length(vector: int) -> int:
    return vector and _word(vector)


def _element(vector: int, index: int) -> int:
    return _follow(vector + 4 + 4 * index)


def _field(table: int, number: int) -> int:
    """A table begins with its distance from a list: that list's size, the table's size, and each field's offset."""
    if not table:
        return 0
    offsets, entry = table - ctypes.c_int32.from_address(table).value, 4 + 2 * number
    if entry >= ctypes.c_uint16.from_address(offsets).value:
        return 0
    offset = ctypes.c_uint16.from_address(offsets + entry).value
    return offset and table + offset
