"""A subgraph while the host offers it, which is when its nodes can be replaced. See `native/delegate.c`."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Collection, Sequence
from ctypes import Structure, c_bool, c_int, c_size_t, c_void_p, py_object

import numpy as np

from ... import native
from ...errors import DelegateError
from . import abi
from .context import ABSENT, HostFunctions, HostSubgraph
from .fingerprint import Description, Fingerprint

LOSES_TENSORS = "the program preserves all its tensors, and this host does not have a delegate write them"


class _Offer(Structure):
    _fields_ = (
        ("context", c_void_p),
        ("get_node", c_void_p),
        ("acquire_context", c_void_p),
        ("tensor_capacity", c_size_t),
        ("temporaries", c_void_p),
        ("node_capacity", c_size_t),
        ("number", c_int),
        ("plan", c_void_p),
        ("description", Description),
    )


_replace = native.declare("replace", c_bool, c_void_p, c_void_p, py_object, native.PROBLEM)
_install_variables = native.declare("install_variables", c_bool, c_void_p, c_void_p, c_size_t, native.PROBLEM)


class OfferedSubgraph(HostSubgraph):
    """A subgraph on offer. The methods defined here work only during the call from C that passed its address."""

    def __init__(self, address: int) -> None:
        offer = self._offer = _Offer.from_address(address)
        functions = HostFunctions(offer.get_node, offer.acquire_context)
        super().__init__(offer.context, offer.number, abi.read_ints(offer.plan), functions)

    def fingerprint_in_file(self) -> Fingerprint:
        """The fingerprint under which the library found this subgraph in a cached network."""
        fingerprint: Fingerprint = self._offer.description.fingerprint()
        return fingerprint

    def replace(self, nodes: Sequence[int], delegation: object) -> None:
        """Have the host group these nodes into partitions. C calls `delegation.make_node` for each."""
        if not _replace(ctypes.addressof(self._offer), abi.int_array(nodes), delegation, problem := native.Problem()):
            raise DelegateError(str(problem))

    def install_variables(self, variables: Sequence[Sequence[int]]) -> None:
        fields = np.array(variables, np.int64)
        offer = ctypes.addressof(self._offer)
        if not _install_variables(offer, fields.ctypes.data, fields.size, problem := native.Problem()):
            raise DelegateError(f"the resource variables cannot be set up: {problem}")


def loses_preserved_tensors(subgraph: HostSubgraph, outputs: Collection[int]) -> bool:
    """Whether the program asked to preserve all tensors, and the host would still let us fuse some away.

    LiteRT then lists every tensor among the `outputs`. tflite-runtime 2.14 tells a delegate nothing, so this looks at
    the arguments of the interpreter's constructor on the stack.
    """
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "__init__" and "experimental_delegates" in frame.f_code.co_varnames):
        frame = frame.f_back
    if not (frame and frame.f_locals.get("experimental_preserve_all_tensors")):
        return False
    nodes = [subgraph.raw_node(index)[0] for index in subgraph.plan]
    written = {index for node in nodes for index in abi.read_ints(node.outputs)} - {ABSENT, *outputs}
    return any(index in written for node in nodes for index in abi.read_ints(node.inputs))
