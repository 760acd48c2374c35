"""A subgraph of the host's model, read from its live context."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import GraphError, UnsupportedError
from ..graph import Array, Quantization, Shape, Tensor, TensorType
from ..graph.graph import MAX_NODES
from . import abi
from .host import ABSENT, HostSubgraph
from .sparsity import stored_positions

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


@functools.cache
def builtin_names() -> dict[int, str]:
    from ai_edge_litert.schema_py_generated import BuiltinOperator  # it is slow to import

    return {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}


class Subgraph(HostSubgraph):
    """With its nodes, and its tensors in the terms of a graph."""

    def __init__(self, host: HostSubgraph, outputs: Iterable[int]) -> None:
        super().__init__(host.address, host.number, host.plan, host.get_node)
        self.nodes = {index: self._read_node(index) for index in self.plan}
        self.flaw = self._find_flaw()
        """Why no node can be claimed, if so."""
        self.outputs = set(outputs)
        self.constants: dict[int, Tensor] = {}
        """The model's constants that were asked for, and all that was computed from constants alone."""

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
        if dtype == "int4" and tensor.allocation_type != abi.READ_ONLY:
            raise UnsupportedError("int4 is supported in constants only")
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


def _read_quantization(tensor: abi.Tensor, dtype: str, rank: int) -> Quantization | None:
    if not tensor.quantization.type or "int" not in dtype:
        return None
    if tensor.quantization.type != abi.AFFINE_QUANTIZATION:
        raise UnsupportedError("only per-tensor and per-channel quantisation is supported")
    affine = tensor.quantization.params.contents
    scales = abi.read_floats(affine.scale)
    # A scale of 0 means none. No kernel reads the scales of a bias, and some converters leave zeros among them.
    if not any(scales) or (dtype in ("int32", "int64") and not all(scales)):
        return None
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
    nbytes = math.ceil(count / 2) if type_.dtype == "int4" else count * type_.dtype.itemsize
    if stored.size < nbytes:
        raise GraphError(f"the data of a constant {type_} is cut short")
    if type_.dtype == "int4":  # two to a byte, the low half first
        halves = np.stack([stored << 4, stored], axis=1).view(np.int8) >> 4
        return halves.ravel()[:count].astype(type_.dtype)
    return stored[:nbytes].view(type_.dtype)
