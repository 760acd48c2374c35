"""A subgraph of the host's model, read from its live context."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...bit_packing import NARROW_INTEGERS, unpack
from ...caching import cached_property
from ...errors import DelegateError, GraphError, UnsupportedError
from ...graph import Array, Quantization, Shape, Tensor, TensorType
from ...graph.graph import MAX_NODES
from . import abi
from .context import ABSENT, HostSubgraph, KeptVariable
from .fingerprint import Fingerprint
from .model_file import ModelFile, Outline
from .op_codes import CODES, op_name
from .option_layouts import LAYOUTS, CompositeOptions, FullyConnectedOptions
from .shaped_blocks import ShapedBlocks
from .sparsity import stored_positions

COMPOSITE = "STABLEHLO_COMPOSITE"
_CALLERS = "WHILE", "IF", "CALL_ONCE"
_SPARSE_BASE_BYTES, _SPARSEST = 16 << 20, 1000
OpenExtents = tuple[int, int]
"""Extents to try for the axes that the model leaves open. The second is for a tensor's last axis."""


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
    """Weights with a scale for each block, as the blockwise ops take them."""

    packed: Tensor
    scales: Tensor
    bits: int


@dataclass(frozen=True)
class Resources:
    """The resource variables that we keep."""

    left_to_the_host: str
    """Why the host keeps the variables, or empty if we do."""
    handles: dict[tuple[bytes, ...], int] = field(default_factory=dict)
    """For each variable's name: the index of its handle's tensor, which holds its value. See `KeptVariable`."""
    types: dict[int, TensorType] = field(default_factory=dict)
    state: list[KeptVariable] = field(default_factory=list)
    are_shared: bool = False
    """Whether another signature uses variables too."""


class Subgraph(HostSubgraph):
    """A host subgraph whose nodes have been parsed, and whose tensors can be converted to graph tensors."""

    def __init__(self, host: HostSubgraph, fingerprint: Fingerprint | None) -> None:
        super().__init__(host.address, host.number, host.plan, host.functions)
        self.nodes = {index: self._read_node(index) for index in self.plan}
        self.flaw = host.refusal or self._find_flaw()
        """If no node can be claimed: the reason."""
        self.outputs = set(fingerprint.outputs if fingerprint else ())
        self.constants: dict[int, Tensor] = {}
        """The model's constants that were read so far, and everything folded from constants alone."""
        self.blockwise: dict[int, BlockwiseWeights] = {}
        """The weights with a `block_size` that were read so far."""
        self.shaped_blocks: dict[int, ShapedBlocks] = {}
        """The weights with a `block_shape` that were read so far."""
        self._handles = {index for node in self.nodes.values() if node.op == "VAR_HANDLE" for index in node.outputs}
        self._family = _Family(fingerprint.model, fingerprint.is_found_by_name) if fingerprint else _Family(ModelFile())

    @cached_property
    def producers(self) -> dict[int, HostNode]:
        """The node that computes each tensor, by tensor index."""
        return {output: node for node in self.nodes.values() for output in node.outputs}

    @cached_property
    def shapeless(self) -> set[int]:
        """The tensors that are stored like scalars, but may have any rank, since they come from a custom op."""
        found: set[int] = set()
        for node in self.nodes.values():
            if node.custom or not found.isdisjoint(node.inputs):
                found.update(index for index in node.outputs if index != ABSENT and not self.shape(index))
        return found

    @property
    def resources(self) -> Resources:
        return self._family.resources

    @resources.setter
    def resources(self, resources: Resources) -> None:
        self._family.resources = resources

    def is_handle(self, index: int) -> bool:
        return index in self._handles or self.raw(index).type == abi.RESOURCE

    def callees_of(self, node: HostNode) -> list[Callee]:
        """The subgraphs that a node calls, in the order of its options."""
        if node.custom or node.op not in (COMPOSITE, *_CALLERS):
            return []
        if not node.options_address:
            raise GraphError(f"{node.op} has no options")
        if node.op != COMPOSITE:
            numbers = LAYOUTS[CODES[node.op]].from_address(node.options_address).subgraphs
            return [self._loop_callee(number, "callee") for number in numbers]
        options = CompositeOptions.from_address(node.options_address)
        if not options.name:
            raise GraphError(f"{node.op} has no options")
        return [self._callee(options.subgraph_index, "decomposition")]

    def called_by(self, node: HostNode) -> Iterator[Callee]:
        """Each subgraph that the node calls, directly or indirectly, once."""
        pending, seen = [(self, node)], set()
        while pending:
            caller, node = pending.pop()
            try:
                callees = caller.callees_of(node)
            except DelegateError:  # importing the node will report the error
                continue
            for callee in callees:
                if callee.number not in seen:
                    seen.add(callee.number)
                    pending += ((callee, inner) for inner in callee.nodes.values())
                    yield callee

    def others(self) -> list[Callee]:
        """The rest of the model's subgraphs."""
        numbers = range(self._family.model.count)
        return [self._loop_callee(number, "sibling") for number in numbers if number != self.number]

    def custom_version(self, node: HostNode) -> int:
        """A custom op's version in the model's file. TFLite reports 1 for any custom op that it has no kernel for."""
        return self._family.model.version(self.number, node.index) or node.version

    def quant_spec(self, node: HostNode, weights: int) -> bytes:
        """A FULLY_CONNECTED's quant_spec. LiteRT also honours it in older versions of the op, on int2 weights."""
        if node.options_address and node.version >= FullyConnectedOptions.added_later[1]:
            options = FullyConnectedOptions.from_address(node.options_address)
            return ctypes.string_at(options.quant_spec, options.quant_spec_size) if options.quant_spec else b""
        if self.raw(weights).type != abi.INT2:
            return b""
        if not self._family.is_found_by_name:  # the host's struct may be too short, so only the file can tell
            raise UnsupportedError("no inner tensor has a name, so the int2 weights' quant_spec cannot be located")
        return self._family.model.quant_spec(self.number, node.index)

    def _loop_callee(self, number: int, role: str) -> Callee:
        if not self._family.is_found_by_name:
            raise UnsupportedError("no inner tensor has a name, so the subgraphs that it calls cannot be located")
        return self._callee(number, role)

    def _callee(self, number: int, role: str) -> Callee:
        if not self._family.model.count:
            raise UnsupportedError(f"the model's file was not found in memory, and so neither was its {role}")
        known = self._family.by_number
        if number not in known:
            if not (outline := self._family.model.outline(number)):
                raise GraphError(f"its {role}, subgraph {number}, does not exist")
            known[number] = Callee(self.sibling(number, outline.node_count), outline, self._family)
        return known[number]

    def shape(self, index: int, open_extents: OpenExtents | None = None) -> Shape:
        """The present shape; with `open_extents`, another one that the model allows."""
        tensor = self.raw(index)
        shape, signature = abi.read_ints(tensor.dims), abi.read_ints(tensor.dims_signature)
        if open_extents is None or len(signature) != len(shape):
            return shape
        return tuple(open_extents[axis == len(shape) - 1] if signature[axis] < 0 else n for axis, n in enumerate(shape))

    def declared_shape(self, index: int) -> Shape:
        """The tensor's shape while nodes were claimed. It is remembered, since TFLite overwrites it in a resize."""
        return tuple(self.declared_shapes.setdefault(f"{self.number}/{index}", self.shape(index)))

    @property
    def declared_shapes(self) -> dict[str, Sequence[int]]:
        """The shapes that `declared_shape` has remembered, for this subgraph and its callees."""
        return self._family.declared_shapes

    def type(self, index: int, shape: Shape | None = None) -> TensorType:
        tensor = self.raw(index)
        if self.resources.handles and self.is_handle(index):
            return TensorType((), np.int32)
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

    def widened_constant(self, index: int) -> Tensor | None:
        """A dense uint4 constant, as uint8. None for any other tensor."""
        tensor, shape = self.raw(index), self.shape(index)
        if tensor.type != abi.UINT4 or tensor.sparsity or not self.is_read_only(index):
            return None
        type_, stored = (
            TensorType(shape, "uint8", _read_quantization(tensor, "uint8", len(shape))),
            abi.read_bytes(tensor),
        )
        if 2 * stored.size < type_.size:
            raise GraphError(f"the data of the uint4 constant {self.name(index)!r} is cut short")
        return Tensor(self.name(index), type_, (unpack(stored, 4)[: type_.size] & 15).view(np.uint8).reshape(shape))

    def _read_node(self, index: int) -> HostNode:
        node, registration = self.raw_node(index)
        custom = registration.builtin_code == abi.CUSTOM_OP
        if custom:
            op = (registration.custom_name or b"CUSTOM").decode(errors="replace")
        else:
            op = op_name(registration.builtin_code)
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
        """Why the subgraph cannot become a graph, such as a tensor that is written twice, or None."""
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


class Callee(Subgraph):
    """A subgraph that nodes call."""

    def __init__(self, host: HostSubgraph, outline: Outline, family: _Family) -> None:
        super().__init__(host, None)
        self.outputs = set(outline.outputs)
        self.inputs, self.ordered_outputs = outline.inputs, outline.outputs
        self._family = family


@dataclass
class _Family:
    """State that a subgraph shares with all the subgraphs that it calls."""

    model: ModelFile
    is_found_by_name: bool = False
    """See `Fingerprint`. If False, the cache key does not cover loops' subgraphs, so they must not be compiled."""
    by_number: dict[int, Callee] = field(default_factory=dict)
    """The callees that were read so far."""
    declared_shapes: dict[str, Sequence[int]] = field(default_factory=dict)
    resources: Resources = field(
        default_factory=lambda: Resources("variables are ours only in a signature's own subgraph")
    )


def _read_quantization(tensor: abi.Tensor, dtype: str, rank: int) -> Quantization | None:
    if not tensor.quantization.type:
        return None
    if tensor.quantization.shaped_blocks:
        raise UnsupportedError("this operand cannot have a scale for each block")
    if tensor.quantization.blockwise:
        raise UnsupportedError("only the weights of FULLY_CONNECTED and EMBEDDING_LOOKUP can be quantised blockwise")
    if tensor.quantization.type != abi.AFFINE_QUANTIZATION:
        raise UnsupportedError("only per-tensor, per-channel and blockwise quantisation is supported")
    affine = tensor.quantization.params.contents
    scales = abi.read_floats(affine.scale)
    if dtype.startswith("float8") and any(scales):
        raise UnsupportedError(f"{dtype} tensors with scales are not supported")
    if "int" not in dtype:  # converters leave scales on floats, and no kernel reads them
        return None
    # A scale of 0 means unquantised. No kernel reads a bias's scales, and some converters leave zeros among them.
    if not any(scales) or (dtype in ("int32", "int64") and not all(scales)):
        return None
    # An all-zero channel of weights may have the scale 0. The smallest positive float gives the same integers.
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
        values &= 2**bits - 1  # ml_dtypes stores them this way, so a view works and no copy is needed
        return values.view(type_.dtype)
    return stored[:nbytes].view(type_.dtype)
