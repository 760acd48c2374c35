"""The C functions that we hand to the host. No exception gets past them."""

from __future__ import annotations

import ctypes
import functools
import logging
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from ..errors import describe_error
from . import abi
from .bridge import Callback, compile_callbacks, immortal, raise_in
from .delegate_node import DelegateNode
from .host import HostSubgraph
from .native_calls import native_source

_log = logging.getLogger("delegate")
_MESSAGE_BYTES = 900  # the host cuts a message at 1024, even within a character, and then cannot decode it
MakeNode = Callable[[tuple[int, ...], tuple[int, ...], tuple[int, ...]], DelegateNode]


class Taker(Protocol):
    def _take(self, subgraph: HostSubgraph) -> None: ...


def _report(context: int, error: BaseException) -> None:
    """An error becomes the host's, while a request to stop, such as Ctrl-C, reaches the host's caller as it is."""
    if not isinstance(error, Exception):
        raise_in(sys._getframe(1), error)
    _log.debug("a callback failed", exc_info=error)
    message = describe_error(error).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
    text = f"multidelegate: {message}\n".replace("%", "%%")  # it is taken as a printf format
    abi.Context.from_address(context).ReportError(context, text.encode())


class Callbacks:
    """Finds the Python object behind each pointer that the host passes."""

    def __init__(self) -> None:
        self._nodes: dict[int, DelegateNode] = {}
        self._replacing = threading.local()
        functions = {
            "offer": Callback(self._on_offer, _report, abi.ERROR),
            "init": Callback(self._on_init, self._on_init_error, 0),
            "release": Callback(self._on_free, _report, 0),
            "python_prepare": Callback(self._on_prepare, _report, abi.ERROR),
            "python_invoke": Callback(self._on_invoke, _report, abi.ERROR),
        }
        addresses = compile_callbacks(functions, native_source())
        self._offer = addresses["offer"]
        self.registration = abi.Registration(
            init=addresses["init"],
            free=addresses["release"],
            prepare=addresses["prepare"],
            invoke=addresses["invoke"],
            custom_name=b"multidelegate",
            version=1,
        )

    def new_delegate(self, owner: Taker) -> abi.Delegate:
        """A TfLiteDelegate that offers each subgraph to `owner`. It points at `owner`, and must not outlive it."""
        # Without this flag, a graph with any dynamic tensor refuses the delegate. With any other flag, so does
        # a graph with a custom op that the host lacks, even if we claim that node.
        return abi.Delegate(data=id(owner), prepare=self._offer, flags=abi.ALLOW_DYNAMIC_TENSORS)

    def replace(
        self, subgraph: HostSubgraph, delegate: abi.Delegate, nodes: Sequence[int], make_node: MakeNode
    ) -> None:
        """Have the host group `nodes` into partitions; `make_node` gets the nodes, inputs and outputs of each."""
        state = self._replacing
        state.make_node, state.error = make_node, None
        try:
            nodes_array = abi.int_array(nodes)
            subgraph.call(
                "ReplaceNodeSubsetsWithDelegateKernels", self.registration, nodes_array, ctypes.byref(delegate)
            )
            if state.error is not None:
                raise state.error
        finally:
            state.make_node = state.error = None

    def add_node(self, params_address: int, make_node: MakeNode) -> int:
        """Returns the `user_data` under which the host may call it, until it frees it."""
        params = abi.DelegateParams.from_address(params_address)
        node = make_node(*map(abi.read_ints, (params.nodes_to_replace, params.input_tensors, params.output_tensors)))
        self._nodes[node.native.address] = node
        return node.native.address

    def _on_offer(self, context: int, delegate: int) -> int:
        owner: Taker = ctypes.cast(abi.Delegate.from_address(delegate).data, ctypes.py_object).value
        owner._take(HostSubgraph.on_offer(context))
        return abi.OK

    def _on_init(self, _context: int, buffer: int) -> int:
        return self.add_node(buffer, self._replacing.make_node)

    def _on_init_error(self, _context: int, error: BaseException) -> None:
        """`init` has no way to fail, so `replace` does."""
        self._replacing.error = error

    def _on_free(self, _context: int, user_data: int) -> int:
        self._nodes.pop(user_data, None)
        return abi.OK

    def _on_prepare(self, _context: int, node: int) -> int:
        self._node(node).prepare()
        return abi.OK

    def _on_invoke(self, _context: int, node: int) -> int:
        self._node(node).invoke()
        return abi.OK

    def _node(self, node: int) -> DelegateNode:
        return self._nodes[abi.Node.from_address(node).user_data]


@functools.cache
def callbacks() -> Callbacks:
    return immortal(Callbacks())
