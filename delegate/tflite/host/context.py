"""A subgraph in the interpreter's memory: enough to run it from the cache, without parsing its nodes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...dtypes import as_dtype
from ...errors import DelegateError, GraphError
from . import abi
from .option_layouts import LAYOUTS

if TYPE_CHECKING:
    from ...graph import Array, Shape

ABSENT = -1  # the index of an optional input that is left out


class HostFunctions(NamedTuple):
    """The addresses of GetNodeAndRegistration and AcquireSubgraphContext.

    TFLite removes them from the context once the delegate has claimed its nodes. But it keeps the nodes, and we need
    these functions to read them later if a partition is not in the cache.
    """

    get_node: int
    acquire_context: int


class KeptVariable(NamedTuple):
    """A resource variable that the delegate stores in place of TFLite."""

    handle: int
    """The index of its handle's tensor. No TFLite node uses that any more, so we reuse it to hold the value."""
    subgraph: int
    first_value: int
    """The index, in `subgraph`, of the tensor that holds its initial value."""


class HostSubgraph:
    """A view of one subgraph. It is valid only while the interpreter exists."""

    def __init__(self, address: int, number: int, plan: Sequence[int], functions: HostFunctions) -> None:
        """`plan` has the indices of the nodes as they were before we replaced any."""
        self.address, self.number, self.plan, self.functions = address, number, plan, functions
        self.refusal: str | None = None
        """If the way the subgraph is called rules out claiming any of its nodes: the reason."""
        self.context = abi.Context.from_address(address)
        self._get_node = abi.GetNode(functions.get_node)

    def sibling(self, number: int, node_count: int) -> HostSubgraph:
        """Another subgraph of the model, with the nodes that the model gives it."""
        found = ctypes.c_void_p()
        if abi.AcquireContext(self.functions.acquire_context)(self.address, number, found) != abi.OK or not found.value:
            raise GraphError(f"the interpreter has no subgraph {number}")
        abi.Context.from_address(found.value).ReleaseSubgraphContext(found, number)
        return HostSubgraph(found.value, number, range(node_count), self.functions)

    def body_number(self, index: int) -> int | None:
        """The number of the subgraph with which the node combines elements, as in STABLEHLO_SCATTER, or None."""
        node, registration = self.raw_node(index)
        layout = LAYOUTS.get(registration.builtin_code)
        has_body = node.builtin_data and hasattr(layout, "body")
        return int(layout.from_address(node.builtin_data).body) if layout and has_body else None

    def short_body(self, number: int) -> tuple[int, ...] | None:
        """The builtin codes of another subgraph's nodes, if it exists and the model gives it at most one."""
        found, plan = ctypes.c_void_p(), ctypes.c_void_p()
        acquire = abi.AcquireContext(self.functions.acquire_context)
        if number == self.number or acquire(self.address, number, found) != abi.OK or not found.value:
            return None
        body = HostSubgraph(found.value, number, (), self.functions)
        try:
            if body.context.GetExecutionPlan(found, plan) != abi.OK:
                return None
        finally:
            body.context.ReleaseSubgraphContext(found, number)
        # A delegate's node is numbered after the nodes that it replaces, so a plan of (1,) also means one node.
        indices = abi.read_ints(plan.value)
        return tuple(body.raw_node(0)[1].builtin_code for _ in indices) if indices in ((), (0,), (1,)) else None

    def raw(self, index: int) -> abi.Tensor:
        """TFLite's struct for a tensor. It is valid only until control returns to TFLite."""
        if not 0 <= index < self.context.tensors_size:
            raise GraphError(f"there is no tensor {index}")
        tensor: abi.Tensor = self.context.tensors[index]
        return tensor

    def raw_node(self, index: int) -> tuple[abi.Node, abi.Registration]:
        """TFLite's structs for a node. They are valid only until TFLite adds a node."""
        node, registration = ctypes.POINTER(abi.Node)(), ctypes.POINTER(abi.Registration)()
        if self._get_node(self.address, index, node, registration) != abi.OK:
            raise DelegateError(f"the interpreter has no node {index}")
        return node.contents, registration.contents

    def name(self, index: int) -> str:
        return (self.raw(index).name or b"").decode(errors="replace") or f"tensor {index}"

    def present_shape(self, index: int) -> Shape:
        return abi.read_ints(self.raw(index).dims)

    def is_read_only(self, index: int) -> bool:
        return bool(self.raw(index).allocation_type == abi.READ_ONLY)

    def array(self, index: int) -> Array:
        """The present contents of a tensor, in the host's own memory."""
        tensor = self.raw(index)
        dtype, shape = as_dtype(abi.ELEMENT_TYPES[tensor.type]), abi.read_ints(tensor.dims)
        try:
            return abi.read_bytes(tensor).view(dtype).reshape(shape)
        except ValueError:  # the host hands a caller's tensor on to a subgraph without checking it
            raise GraphError(f"{self.name(index)!r} is {dtype}{list(shape)}, but has {tensor.bytes} bytes") from None
