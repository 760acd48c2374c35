"""A subgraph in the interpreter's memory: what is needed to run it, before and without reading its nodes."""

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

    The host takes them out of the context once the delegate has chosen. But it keeps the nodes, and we need these
    to read them later, if a partition is not in the cache.
    """

    get_node: int
    acquire_context: int


class KeptVariable(NamedTuple):
    """A resource variable that we keep."""

    home: int
    """The tensor that shows its value. This is its handle's tensor, which no node of the host uses any more."""
    subgraph: int
    first_value: int
    """A tensor of that subgraph."""


class HostSubgraph:
    """Valid only while the interpreter exists."""

    def __init__(self, address: int, number: int, plan: Sequence[int], functions: HostFunctions) -> None:
        """`plan` has the indices of the nodes as they were before we replaced any."""
        self.address, self.number, self.plan, self.functions = address, number, plan, functions
        self.refusal: str | None = None
        """Why we take none of its nodes, if that follows from how it is called."""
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
        """If the node combines elements by another subgraph, as STABLEHLO_SCATTER does: which one."""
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
        # A delegate's node is numbered after those that it replaces. So a plan of (1,) also stands for one node.
        indices = abi.read_ints(plan.value)
        return tuple(body.raw_node(0)[1].builtin_code for _ in indices) if indices in ((), (0,), (1,)) else None

    def raw(self, index: int) -> abi.Tensor:
        """Valid only until control returns to the host."""
        if not 0 <= index < self.context.tensors_size:
            raise GraphError(f"there is no tensor {index}")
        tensor: abi.Tensor = self.context.tensors[index]
        return tensor

    def raw_node(self, index: int) -> tuple[abi.Node, abi.Registration]:
        """Valid only until the host adds a node."""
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
