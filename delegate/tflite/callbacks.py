"""The C functions that we hand to the host. No exception gets past them."""

from __future__ import annotations

import ctypes
import functools
import logging
import sys
import threading
import weakref
from collections.abc import Callable

from ..errors import DelegateError
from . import abi
from .bridge import Callback, compile_callbacks, immortal, raise_in
from .kernel import Kernel
from .native import invoke_source
from .subgraph import Subgraph

_log = logging.getLogger("delegate")
_MESSAGE_BYTES = 900  # the host cuts a message at 1024, even within a character, and then cannot decode it
MakeKernel = Callable[[tuple[int, ...], tuple[int, ...], tuple[int, ...]], Kernel]


def _report(context: int, error: BaseException) -> None:
    """An error becomes the host's, while a request to stop, such as Ctrl-C, reaches the host's caller as it is."""
    if not isinstance(error, Exception):
        raise_in(sys._getframe(1), error)
    _log.debug("a callback failed", exc_info=error)
    kind = "out of memory" if isinstance(error, MemoryError) else f"unexpected {type(error).__name__}"
    message = str(error) if isinstance(error, DelegateError) else f"{kind}: {error}"
    message = message.encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
    text = f"multidelegate: {message}\n".replace("%", "%%")  # it is taken as a printf format
    abi.Context.from_address(context).ReportError(context, text.encode())


class Callbacks:
    """Finds the Python object behind each pointer that the host passes."""

    def __init__(self) -> None:
        self._delegates: dict[int, weakref.WeakMethod[Callable[[Subgraph], None]]] = {}
        self._kernels: dict[int, Kernel] = {}
        self._replacing = threading.local()
        functions = {
            "offer": Callback(self._on_offer, _report, abi.ERROR),
            "init": Callback(self._on_init, self._on_init_error, 0),
            "release": Callback(self._on_free, _report, 0),
            "prepare": Callback(self._on_prepare, _report, abi.ERROR),
            "python_invoke": Callback(self._on_invoke, _report, abi.ERROR),
        }
        address = compile_callbacks(functions, invoke_source())
        self._offer = address("offer")
        self._registration = abi.Registration(
            init=address("init"),
            free=address("release"),
            prepare=address("prepare"),
            invoke=address("invoke"),
            custom_name=b"multidelegate",
            version=1,
        )

    def new_delegate(self, on_offer: Callable[[Subgraph], None]) -> abi.Delegate:
        """A TfLiteDelegate that calls the method `on_offer` with each subgraph, for as long as its object lives."""
        # Without this flag, a graph with any dynamic tensor refuses the delegate. With any other flag, so does
        # a graph with a custom op that the host lacks, even if we claim that node.
        struct = abi.Delegate(prepare=self._offer, flags=abi.ALLOW_DYNAMIC_TENSORS)
        address = ctypes.addressof(struct)
        self._delegates[address] = weakref.WeakMethod(on_offer, lambda _: self._delegates.pop(address, None))
        return struct

    def replace(self, subgraph: Subgraph, delegate: abi.Delegate, nodes: list[int], make_kernel: MakeKernel) -> None:
        """Have the host group `nodes` into partitions; `make_kernel` gets the nodes, inputs and outputs of each."""
        state = self._replacing
        state.make_kernel, state.error = make_kernel, None
        try:
            nodes_array = abi.int_array(nodes)
            subgraph.call(
                "ReplaceNodeSubsetsWithDelegateKernels", self._registration, nodes_array, ctypes.byref(delegate)
            )
            if state.error is not None:
                raise state.error
        finally:
            state.make_kernel = state.error = None

    def _on_offer(self, context: int, delegate: int) -> int:
        on_offer = self._delegates[delegate]()
        assert on_offer is not None
        on_offer(Subgraph(context))
        return abi.OK

    def _on_init(self, _context: int, buffer: int) -> int:
        params = abi.DelegateParams.from_address(buffer)
        lists = map(abi.read_ints, (params.nodes_to_replace, params.input_tensors, params.output_tensors))
        kernel: Kernel = self._replacing.make_kernel(*lists)
        self._kernels[kernel.native.address] = kernel
        return kernel.native.address

    def _on_init_error(self, _context: int, error: BaseException) -> None:
        """`init` has no way to fail, so `replace` does."""
        self._replacing.error = error

    def _on_free(self, _context: int, user_data: int) -> int:
        self._kernels.pop(user_data, None)
        return abi.OK

    def _on_prepare(self, _context: int, node: int) -> int:
        self._kernel(node).prepare()
        return abi.OK

    def _on_invoke(self, _context: int, node: int) -> int:
        self._kernel(node).invoke()
        return abi.OK

    def _kernel(self, node: int) -> Kernel:
        return self._kernels[abi.Node.from_address(node).user_data]


@functools.cache
def callbacks() -> Callbacks:
    return immortal(Callbacks())
