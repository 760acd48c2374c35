"""A subgraph in the interpreter's memory: what is needed to run it, before and without reading its nodes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..dtypes import as_dtype
from ..errors import DelegateError, GraphError
from . import abi

if TYPE_CHECKING:
    from ..graph import Array, Shape

ABSENT = -1  # the index of an optional input that is left out


class HostSubgraph:
    """It lives no longer than the interpreter."""

    def __init__(self, address: int, number: int, plan: Sequence[int], get_node: int) -> None:
        """`plan` has the indices of the nodes as they were before we replaced any.

        `get_node` is the address of GetNodeAndRegistration. The host takes that function out of the context once the
        delegate has chosen, but keeps the nodes, which we read only if there comes to be something to compile.
        """
        self.address, self.number, self.plan, self.get_node = address, number, plan, get_node
        self.context = abi.Context.from_address(address)
        self._get_node = abi.GetNode(get_node)

    @classmethod
    def on_offer(cls, address: int) -> HostSubgraph:
        """To be called while the host offers the subgraph to the delegate."""
        get_node = ctypes.cast(abi.Context.from_address(address).GetNodeAndRegistration, ctypes.c_void_p).value
        subgraph, found = cls(address, -1, (), get_node or 0), ctypes.c_void_p()
        while found.value != address:  # the context does not know its own number, but can hand out that of each
            subgraph.number += 1
            subgraph.call("AcquireSubgraphContext", subgraph.number, found)
            subgraph.call("ReleaseSubgraphContext", subgraph.number)
        subgraph.call("GetExecutionPlan", found)
        subgraph.plan = abi.read_ints(found.value)
        return subgraph

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.context, function)(self.address, *arguments) != abi.OK:
            raise DelegateError(f"the interpreter's {function} failed")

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
        return abi.read_bytes(tensor).view(as_dtype(abi.ELEMENT_TYPES[tensor.type])).reshape(abi.read_ints(tensor.dims))

    def resize(self, index: int, shape: Shape) -> None:
        tensor = self.raw(index)
        may_lack_memory = tensor.allocation_type == abi.DYNAMIC
        if may_lack_memory or abi.read_ints(tensor.dims) != shape:
            self.call("ResizeTensor", tensor, abi.donated_int_array(shape))

    def make_dynamic(self, index: int) -> None:
        """Tell the host that this tensor's shape is known only once its node has run."""
        tensor = self.raw(index)
        if tensor.allocation_type != abi.DYNAMIC:
            tensor.allocation_type, tensor.data = abi.DYNAMIC, None
