"""A subgraph in the interpreter's memory: what is needed to run it, before and without reading its nodes."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..dtypes import as_dtype
from ..errors import DelegateError, GraphError
from . import abi
from .option_layouts import LAYOUTS

if TYPE_CHECKING:
    from ..graph import Array, Shape

ABSENT = -1  # the index of an optional input that is left out
_this_thread = threading.local()


class HostFunctions(NamedTuple):
    """The addresses of GetNodeAndRegistration and AcquireSubgraphContext.

    The host takes them out of the context once the delegate has chosen. But it keeps the nodes, which we read only if
    there comes to be something to compile.
    """

    get_node: int
    acquire_context: int


class HostSubgraph:
    """It lives no longer than the interpreter."""

    def __init__(self, address: int, number: int, plan: Sequence[int], functions: HostFunctions) -> None:
        """`plan` has the indices of the nodes as they were before we replaced any."""
        self.address, self.number, self.plan, self.functions = address, number, plan, functions
        self.refusal: str | None = None
        """Why we take none of its nodes, if that follows from how it is called."""
        self.context = abi.Context.from_address(address)
        self._get_node = abi.GetNode(functions.get_node)

    @classmethod
    def on_offer(cls, address: int) -> HostSubgraph:
        """To be called while the host offers the subgraph to the delegate."""
        context, plan = abi.Context.from_address(address), ctypes.c_void_p()
        pointers = context.GetNodeAndRegistration, context.AcquireSubgraphContext
        functions = HostFunctions(*(ctypes.cast(pointer, ctypes.c_void_p).value or 0 for pointer in pointers))
        subgraph = cls(address, -1, (), functions)
        subgraph.number = subgraph._find_number()
        subgraph.call("GetExecutionPlan", plan)
        subgraph.plan = abi.read_ints(plan.value)
        return subgraph

    def sibling(self, number: int, node_count: int) -> HostSubgraph:
        """Another subgraph of the model, with the nodes that the model gives it."""
        address = self._context_of(number)
        if address is None:
            raise GraphError(f"the interpreter has no subgraph {number}")
        return HostSubgraph(address, number, range(node_count), self.functions)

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
            body.call("GetExecutionPlan", plan)
        finally:
            body.context.ReleaseSubgraphContext(found, number)
        # A delegate's node is numbered after those that it replaces. So a plan of (1,) also stands for one node.
        indices = abi.read_ints(plan.value)
        return tuple(body.raw_node(0)[1].builtin_code for _ in indices) if indices in ((), (0,), (1,)) else None

    def _context_of(self, number: int) -> int | None:
        found = ctypes.c_void_p()
        if abi.AcquireContext(self.functions.acquire_context)(self.address, number, found) != abi.OK or not found.value:
            return None
        abi.Context.from_address(found.value).ReleaseSubgraphContext(found, number)
        return found.value

    def _find_number(self) -> int:
        """The context does not know its own number, but can hand out the context of each number.

        Hundreds of subgraphs may be offered in turn, so the search goes on where it stopped for the one before.
        """
        first = self._context_of(0)
        seen: dict[int, int] = getattr(_this_thread, "numbers", {})
        is_same_model = first != self.address and first is not None and seen.get(first) == 0
        resumed = seen.get(self.address, len(seen)) if is_same_model else 0
        _this_thread.numbers = seen = seen if is_same_model else {}
        for start in resumed, 0:  # a new interpreter may lie where an old one did
            for number in itertools.count(start):
                if (address := self._context_of(number)) is None:
                    break
                seen[address] = number
                if address == self.address:
                    return number
        raise DelegateError("the interpreter does not know its own subgraph")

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
        dtype, shape = as_dtype(abi.ELEMENT_TYPES[tensor.type]), abi.read_ints(tensor.dims)
        try:
            return abi.read_bytes(tensor).view(dtype).reshape(shape)
        except ValueError:  # the host hands a caller's tensor on to a subgraph without checking it
            raise GraphError(f"{self.name(index)!r} is {dtype}{list(shape)}, but has {tensor.bytes} bytes") from None

    def resize(self, index: int, shape: Shape) -> None:
        tensor = self.raw(index)
        may_lack_memory = tensor.allocation_type == abi.DYNAMIC
        if may_lack_memory or abi.read_ints(tensor.dims) != shape:
            self.call("ResizeTensor", tensor, abi.donated_int_array(shape))
        if may_lack_memory and not tensor.bytes:  # the interpreter refuses to hand out an empty tensor that has memory
            abi.free(tensor.data)
            tensor.data = None

    def make_dynamic(self, index: int) -> None:
        """Tell the host that this tensor's shape is known only once its node has run."""
        tensor = self.raw(index)
        if tensor.allocation_type != abi.DYNAMIC:
            tensor.allocation_type, tensor.data = abi.DYNAMIC, None
