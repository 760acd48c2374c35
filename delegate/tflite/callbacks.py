"""The C functions that we hand to the host. No exception gets past them."""

from __future__ import annotations

import ctypes
import functools
import logging
import threading
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p
from typing import Any

from ..errors import DelegateError
from . import abi
from .kernel import Kernel
from .native import compile_invoke
from .subgraph import Subgraph

_log = logging.getLogger("delegate")
MakeKernel = Callable[[tuple[int, ...], tuple[int, ...], tuple[int, ...]], Kernel]


def _immortal(value: Any) -> Any:
    """The host may still call us while Python clears its modules at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _address(signature: Any, function: Callable[..., object]) -> int:
    return ctypes.cast(_immortal(signature(function)), c_void_p).value or 0


def _guarded(function: Callable[[int, int], None]) -> int:
    """A C function of (context, pointer) that turns an exception into the host's error."""

    def guarded(context: int, pointer: int) -> int:
        try:
            function(context, pointer)
        except BaseException as error:
            _log.debug("a callback failed", exc_info=True)
            message = str(error) if isinstance(error, DelegateError) else f"{type(error).__name__}: {error}"
            text = f"multidelegate: {message}\n".replace("%", "%%")  # it is taken as a printf format
            abi.Context.from_address(context).ReportError(context, text.encode(errors="replace"))
            return abi.ERROR
        return abi.OK

    return _address(CFUNCTYPE(c_int, c_void_p, c_void_p), guarded)


class Callbacks:
    """Finds the Python object behind each pointer that the host passes."""

    def __init__(self) -> None:
        self._delegates: dict[int, weakref.WeakMethod[Callable[[Subgraph], None]]] = {}
        self._kernels: dict[int, Kernel] = {}
        self._replacing = threading.local()
        self._offer = _guarded(self._on_offer)
        invoke, self._engine = compile_invoke(_guarded(lambda _, node: self._kernel(node).invoke()))
        self._registration = abi.Registration(
            init=_address(CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t), self._on_init),
            free=_address(CFUNCTYPE(None, c_void_p, c_void_p), self._on_free),
            prepare=_guarded(lambda _, node: self._kernel(node).prepare()),
            invoke=invoke,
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

    def _on_offer(self, context: int, delegate: int) -> None:
        on_offer = self._delegates[delegate]()
        assert on_offer is not None
        on_offer(Subgraph(context))

    def _on_init(self, _context: int, buffer: int, _length: int) -> int:
        try:
            params = abi.DelegateParams.from_address(buffer)
            lists = map(abi.read_ints, (params.nodes_to_replace, params.input_tensors, params.output_tensors))
            kernel: Kernel = self._replacing.make_kernel(*lists)
        except BaseException as error:
            self._replacing.error = error  # `init` has no way to fail, so `replace` does
            return 0
        self._kernels[kernel.native.address] = kernel
        return kernel.native.address

    def _on_free(self, _context: int, user_data: int) -> None:
        self._kernels.pop(user_data, None)

    def _kernel(self, node: int) -> Kernel:
        return self._kernels[abi.Node.from_address(node).user_data]


@functools.cache
def callbacks() -> Callbacks:
    instance: Callbacks = _immortal(Callbacks())
    return instance
