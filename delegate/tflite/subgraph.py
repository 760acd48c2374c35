"""A subgraph of the host's model, read from its live context."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..bit_packing import NARROW_INTEGERS, unpack
from ..caching import cached_property
from ..errors import DelegateError, GraphError, UnsupportedError
from ..graph import Array, Quantization, Shape, Tensor, TensorType
from ..graph.graph import MAX_NODES
from . import abi
from .host import ABSENT, HostSubgraph
from .model_file import ModelFile, Outline
from .sparsity import stored_positions

COMPOSITE = "STABLEHLO_COMPOSITE"
_SPARSE_BASE_BYTES, _SPARSEST = 16 << 20, 1000
OpenExtents = tuple[int, int]
"""What stands in for an axis that the model leaves open: if it is not a tensor's last, and if it is."""


@dataclass(frozen=True)
class HostNode:
    index: int
    op: str
    """The builtin's name in the schema, or a custom op's own."""
    custom: bool
    version: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options_address: int | None
    custom_options: bytes


class BlockwiseWeights(NamedTuple):
    """As the blockwise ops take them."""

    packed: Tensor
    scales: Tensor
    bits: int


@functools.cache
def builtin_names() -> dict[int, str]:
    from ai_edge_litert.schema_py_generated import BuiltinOperator  # it is slow to import

    return {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}


class Subgraph(HostSubgraph):
    """With its nodes, and its tensors in the terms of a graph."""

    def __init__(self, host: HostSubgraph, outputs: Iterable[int]) -> None:
        super().__init__(host.address, host.number, host.plan, host.functions)
        self.nodes = {index: self._read_node(index) for index in self.plan}
        self.flaw = self._find_flaw()
        """Why no node can be claimed, if so."""
        self.outputs = set(outputs)
        self.constants: dict[int, Tensor] = {}
        """The model's constants that were asked for, and all that was computed from constants alone."""
        self.blockwise: dict[int, BlockwiseWeights] = {}
        """The same for the weights that have a scale for each block."""
        self._decompositions = _Decompositions()

    @cached_property
    def producers(self) -> dict[int, HostNode]:
        """By the indices of their outputs."""
        return {output: node for node in self.nodes.values() for output in node.outputs}

    def decomposition_of(self, node: HostNode) -> Decomposition:
        """The subgraph that a composite calls."""
        options = abi.CompositeOptions.from_address(node.options_address) if node.options_address else None
        if not options or not options.name:
            raise GraphError(f"{node.op} has no options")
        known, number = self._decompositions, options.subgraph_index
        if number not in known.by_number:
            known.model = known.model or ModelFile.around(options.name, self.number)
            if not (outline := known.model.outline(number)):
                raise GraphError(f"its decomposition, subgraph {number}, does not exist")
            known.by_number[number] = Decomposition(self.sibling(number, outline.node_count), outline, known)
        return known.by_number[number]

    def called_by(self, node: HostNode) -> Iterator[Decomposition]:
        """If it is a composite: its decomposition, and those of the composites in there, each once."""
        pending, seen = [(self, node)], set()
        while pending:
            caller, node = pending.pop()
            try:
                body = caller.decomposition_of(node) if node.op == COMPOSITE and not node.custom else None
            except DelegateError:  # its import gives the reason
                continue
            if body and body.number not in seen:
                seen.add(body.number)
                pending += ((body, inner) for inner in body.nodes.values())
                yield body

    def shape(self, index: int, open_extents: OpenExtents | None = None) -> Shape:
        """The present shape; with `open_extents`, another one that the model allows."""
        tensor = self.raw(index)
        shape, signature = abi.read_ints(tensor.dims), abi.read_ints(tensor.dims_signature)
        if open_extents is None or len(signature) != len(shape):
            return shape
        return tuple(open_extents[axis == len(shape) - 1] if signature[axis] < 0 else n for axis, n in enumerate(shape))

    def type(self, index: int, shape: Shape | None = None) -> TensorType:
        tensor = self.raw(index)
        if tensor.type not in abi.ELEMENT_TYPES:
            kind = abi.OTHER_TYPES.get(tensor.type, f"type {tensor.type}")
            raise UnsupportedError(f"{kind} tensors are not supported")
        dtype = abi.ELEMENT_TYPES[tensor.type]
        if dtype in NARROW_INTEGERS and tensor.allocation_type != abi.READ_ONLY:
            raise UnsupportedError(f"{dtype} is supported in constants only")
        shape = abi.read_ints(tensor.dims) if shape is None else shape
        return TensorType(shape, dtype, _read_quantization(tensor, dtype, len(shape)))

    def constant(self, index: int) -> Tensor | None:
        if index not in self.constants and self.is_read_only(index):
            type_ = self.type(index)
            self.constants[index] = Tensor(self.name(index), type_, _read_constant(self.raw(index), type_))
        return self.constants.get(index)

    def _read_node(self, index: int) -> HostNode:
        node, registration = self.raw_node(index)
        custom = registration.builtin_code == abi.CUSTOM_OP
        if custom:
            op = (registration.custom_name or b"CUSTOM").decode(errors="replace")
        else:
            op = builtin_names().get(registration.builtin_code, f"builtin {registration.builtin_code}")
        blob = node.custom_initial_data if custom else None
        return HostNode(
            index,
            op,
            custom,
            registration.version,
            inputs=abi.read_ints(node.inputs),
            outputs=abi.read_ints(node.outputs),
            intermediates=abi.read_ints(node.intermediates),
            options_address=node.builtin_data,
            custom_options=ctypes.string_at(blob, node.custom_initial_data_size) if blob else b"",
        )

    def _find_flaw(self) -> str | None:
        """The host runs its nodes in turn on shared memory, which is a graph only if each tensor has one value."""
        if len(self.nodes) > MAX_NODES:
            return f"the subgraph has {len(self.nodes):,} nodes, past the limit of {MAX_NODES:,}"
        used: set[int] = set()
        for node in self.nodes.values():
            used.update(node.inputs)
            for index in node.outputs:
                if index != ABSENT and (index in used or self.is_read_only(index)):
                    return f"node {node.index} overwrites tensor {index}, which is constant or already in use"
                used.add(index)
        return None


class Decomposition(Subgraph):
    """A subgraph that composites call."""

    def __init__(self, host: HostSubgraph, outline: Outline, known: _Decompositions) -> None:
        super().__init__(host, outline.outputs)
        self.inputs, self.ordered_outputs = outline.inputs, outline.outputs
        self._decompositions = known


@dataclass
class _Decompositions:
    """Those that were read so far. A subgraph shares them with its own decompositions."""

    model: ModelFile | None = None
    by_number: dict[int, Decomposition] = field(default_factory=dict)


def _read_quantization(tensor: abi.Tensor, dtype: str, rank: int) -> Quantization | None:
    if not tensor.quantization.type or "int" not in dtype:
        return None
    if tensor.quantization.blockwise:
        raise UnsupportedError("only the weights of FULLY_CONNECTED and EMBEDDING_LOOKUP can be quantised blockwise")
    if tensor.quantization.type != abi.AFFINE_QUANTIZATION:
        raise UnsupportedError("only per-tensor, per-channel and blockwise quantisation is supported")
    affine = tensor.quantization.params.contents
    scales = abi.read_floats(affine.scale)
    # A scale of 0 means none. No kernel reads the scales of a bias, and some converters leave zeros among them.
    if not any(scales) or (dtype in ("int32", "int64") and not all(scales)):
        return None
    # A dead channel of weights may have the scale 0. The least float gives the same integers.
    scales = tuple(scale or 2.0**-149 for scale in scales)
    # Old converters copy the weights' axis to their bias.
    return Quantization(scales, abi.read_ints(affine.zero_point), affine.quantized_dimension if rank > 1 else 0)


def _read_constant(tensor: abi.Tensor, type_: TensorType) -> Array:
    if tensor.sparsity:
        if type_.nbytes > _SPARSE_BASE_BYTES + _SPARSEST * tensor.bytes:
            raise UnsupportedError(f"a sparse {type_} of only {tensor.bytes} bytes is too large to make dense")
        positions = stored_positions(tensor.sparsity, type_.shape)
        data = np.zeros(type_.size, type_.dtype)
        data[positions] = _read_elements(tensor, type_, positions.size)
    else:
        data = _read_elements(tensor, type_, type_.size)
    data.flags.writeable = False
    return data.reshape(type_.shape)


def _read_elements(tensor: abi.Tensor, type_: TensorType, count: int) -> Array:
    stored = abi.read_bytes(tensor)
    bits = NARROW_INTEGERS.get(type_.dtype.name, 8 * type_.dtype.itemsize)
    nbytes = math.ceil(count * bits / 8)
    if stored.size < nbytes:
        raise GraphError(f"the data of a constant {type_} is cut short")
    if bits < 8:
        values = unpack(stored[:nbytes], bits)[:count]
        values &= 2**bits - 1  # as ml_dtypes holds them, which saves the copy of a conversion
        return values.view(type_.dtype)
    return stored[:nbytes].view(type_.dtype)
