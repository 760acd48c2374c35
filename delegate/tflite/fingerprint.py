"""Hashes a subgraph as the host holds it, for the keys of the cache. No node is imported for that.

`native/fingerprint.c` computes the same numbers. It is used where it was built, being a hundred times faster.
"""

from __future__ import annotations

import ctypes
import struct
from typing import NamedTuple

import xxhash

from ..caching import cached_property
from ..errors import DelegateError
from . import abi
from .host import ABSENT, HostSubgraph
from .library import built_library
from .model_file import ModelFile, Outline
from .option_extents import EXTENT_TABLE, option_bytes


class Fingerprint(NamedTuple):
    computation: int
    """Of the nodes, the types and the constants, here and in the subgraphs that it calls. With the inputs' shapes,
    it decides what compiled code computes."""
    details: int
    """Of the names and the declared shapes, on which verdicts and messages depend too."""
    outputs: tuple[int, ...]
    """The subgraph's outputs, which are found on the way."""


class Description(ctypes.Structure):
    """`description` of `native/fingerprint.h`."""

    _fields_ = (
        ("computation", ctypes.c_uint64),
        ("details", ctypes.c_uint64),
        ("outputs", ctypes.c_void_p),
    )

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.computation, self.details, abi.read_ints(self.outputs))


def fingerprint_of(subgraph: HostSubgraph) -> Fingerprint | None:
    """To be called while the subgraph is offered. None if a node overwrites a tensor, so that it is no graph."""
    if (library := built_library()) is None:
        return fingerprint_in_python(subgraph)
    description, context = Description(), ctypes.c_void_p(subgraph.address)
    describe = library.multidelegate_describe
    if not describe(context, subgraph.number, EXTENT_TABLE, len(EXTENT_TABLE), ctypes.byref(description)):
        return None
    try:
        return description.fingerprint()
    finally:
        abi.free(description.outputs)


def fingerprint_in_python(subgraph: HostSubgraph) -> Fingerprint | None:
    walk = _Walk(subgraph)
    tensors, overwrites = walk.add_nodes(subgraph)
    if overwrites:
        return None
    walk.add_tensors(subgraph, tensors)
    for number, outline in walk.queue:  # it grows on the way
        walk.add_callee(subgraph.sibling(number, outline.node_count), outline)
    outputs = _outputs_of(subgraph)
    walk.computation.add_integers(*outputs)
    return Fingerprint(walk.computation.value, walk.details.value, outputs)


class _Walk:
    """What the hashing of a subgraph and of its callees shares."""

    def __init__(self, root: HostSubgraph) -> None:
        self._root = root
        self.computation, self.details = _Hash(), _Hash()
        self.details.add(EXTENT_TABLE)  # the C library may hash by the table of an older release's file
        self.queue: list[tuple[int, Outline]] = []
        """The callees, each once."""
        self._queued: set[int] = set()
        self._model: ModelFile | None = None

    def add_nodes(self, subgraph: HostSubgraph) -> tuple[set[int], bool]:
        """Returns the tensors that they touch, and whether a node gives a second value to one."""
        computation, used, intermediates, overwrites = self.computation, set[int](), set[int](), False
        for index in subgraph.plan:
            node, registration = subgraph.raw_node(index)
            code = registration.builtin_code
            computation.add_integers(index, code, registration.version)
            for indices in node.inputs, node.outputs, node.intermediates:
                computation.add_array(indices)
            if code == abi.CUSTOM_OP:
                computation.add(registration.custom_name or b"")
                computation.add_memory(node.custom_initial_data, node.custom_initial_data_size)
            elif code != abi.COMPOSITE_OP:
                self._add_options(subgraph, index)
                if node.builtin_data:
                    self._add_references(code, node.builtin_data)
            elif node.builtin_data:
                self._add_composite(abi.CompositeOptions.from_address(node.builtin_data), subgraph.number)
            used.update(abi.read_ints(node.inputs))
            intermediates.update(abi.read_ints(node.intermediates))
            for output in abi.read_ints(node.outputs):
                overwrites |= output != ABSENT and (output in used or subgraph.is_read_only(output))
                used.add(output)
        return used | intermediates, overwrites

    def add_tensors(self, subgraph: HostSubgraph, indices: set[int]) -> None:
        existing = range(subgraph.context.tensors_size)
        for index in sorted(index for index in indices if index in existing):
            tensor = subgraph.raw(index)
            _add_tensor(self.computation, tensor)
            if blocks := tensor.quantization.blockwise:
                self.computation.add(bytes(blocks))
                for other in (other for other in (blocks.scale, blocks.zero_point) if other in existing):
                    _add_tensor(self.computation, subgraph.raw(other))
            self.details.add(tensor.name or b"")
            self.details.add_array(tensor.dims)
            self.details.add_array(tensor.dims_signature)

    def add_callee(self, body: HostSubgraph, outline: Outline) -> None:
        self.computation.add_integers(body.number, outline.node_count)
        tensors, _ = self.add_nodes(body)  # if it overwrites one, only its callers are declined
        self.computation.add_integers(*outline.inputs)
        self.computation.add_integers(*outline.outputs)
        self.add_tensors(body, tensors.union(outline.inputs, outline.outputs))

    def _add_options(self, subgraph: HostSubgraph, index: int) -> None:
        """The option struct and, for the few ops whose result depends on more, what it leads to."""
        node, registration = subgraph.raw_node(index)
        code, start = registration.builtin_code, node.builtin_data
        nbytes = option_bytes(code, registration.version)
        if code in abi.SEQUENCE_RNN_OPS and start:  # TFLite 2.14 does not clear the padding after their first field
            self.computation.add_memory(start, 1)
            start, nbytes = start + 4, nbytes - 4
        self.computation.add_memory(start, nbytes)
        if code == abi.BUCKETIZE_OP:
            self.computation.add(abi.bucket_boundaries(node.builtin_data))
        elif code == abi.GENERATOR_OP:
            for output in abi.read_ints(node.outputs)[1:2]:
                self.computation.add_array(subgraph.raw(output).dims if output != ABSENT else None)
        elif (number := subgraph.body_number(index)) is not None:
            codes = subgraph.short_body(number)
            self.computation.add_integers(*((-1,) if codes is None else codes))

    def _add_composite(self, options: abi.CompositeOptions, number: int) -> None:
        """Its name and attributes have no say in what it computes."""
        if not options.name:
            return
        self.computation.add_integers(called := options.subgraph_index)
        self._model = self._model or ModelFile.around(options.name, number)
        self._enqueue(self._model, called)

    def _add_references(self, code: int, options: int) -> None:
        """Whether variables can be ours depends on every other subgraph, so CALL_ONCE counts as calling them all."""
        if code == abi.VAR_HANDLE_OP:
            for name in (ctypes.c_char_p * 2).from_address(options):
                self.computation.add(name or b"")
        elif code in (abi.IF_OP, abi.WHILE_OP, abi.CALL_ONCE_OP) and (model := self._named_model):
            for called in range(len(model)) if code == abi.CALL_ONCE_OP else (ctypes.c_int * 2).from_address(options):
                if called != self._root.number:
                    self._enqueue(model, called)

    @cached_property
    def _named_model(self) -> ModelFile | None:
        try:
            return ModelFile.of(self._root, _outputs_of(self._root))
        except DelegateError:  # its nodes are no graph, which the walk is about to find
            return None

    def _enqueue(self, model: ModelFile, called: int) -> None:
        if called not in self._queued and (outline := model.outline(called)):
            self._queued.add(called)
            self.queue.append((called, outline))


class _Hash:
    """Each piece is hashed with XXH64, and the hash so far is the seed."""

    def __init__(self) -> None:
        self.value = 0

    def add(self, piece: bytes | memoryview) -> None:
        self.value = xxhash.xxh64_intdigest(piece, self.value)

    def add_integers(self, *integers: int) -> None:
        self.add(struct.pack(f"<{len(integers)}i", *integers))

    def add_memory(self, address: int | None, nbytes: int) -> None:
        self.add(abi.memory_at(address, nbytes) if address and nbytes > 0 else b"")

    def add_array(self, address: int | None) -> None:
        """The elements of a TfLiteIntArray or a TfLiteFloatArray."""
        self.add_memory(address and address + 4, 4 * ctypes.c_int.from_address(address).value if address else 0)


def _add_tensor(digest: _Hash, tensor: abi.Tensor) -> None:
    is_constant = tensor.allocation_type == abi.READ_ONLY
    digest.add_integers(tensor.type, is_constant, tensor.is_variable, tensor.quantization.type)
    if tensor.quantization.type == abi.AFFINE_QUANTIZATION:
        affine = tensor.quantization.params.contents
        zero_points = abi.read_ints(affine.zero_point)
        digest.add_array(affine.scale)
        # Newer hosts keep one of zero points that are all equal.
        digest.add_integers(*(zero_points[:1] if len(set(zero_points)) == 1 else zero_points))
        digest.add_integers(affine.quantized_dimension)
    if is_constant:
        digest.add_array(tensor.dims)
        digest.add_memory(tensor.data, tensor.bytes)
    if tensor.sparsity:
        sparsity = abi.Sparsity.from_address(tensor.sparsity)
        digest.add_array(sparsity.order)
        digest.add_array(sparsity.block_axes)
        for level in sparsity.levels[: sparsity.count]:
            digest.add_integers(level.format, level.extent)
            digest.add_array(level.segments)
            digest.add_array(level.indices)


def _outputs_of(subgraph: HostSubgraph) -> tuple[int, ...]:
    """The context does not list them; but they are what a delegate that took every node would have to give."""
    parts, count = ctypes.POINTER(abi.DelegateParams)(), ctypes.c_int()
    subgraph.call("PreviewDelegatePartitioning", abi.int_array(subgraph.plan), parts, count)
    return tuple(sorted({index for part in range(count.value) for index in abi.read_ints(parts[part].output_tensors)}))
