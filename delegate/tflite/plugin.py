"""What the C library calls in a Python process, for all that it cannot do with a cached network alone.

Each function takes two addresses; `native/python.c` has the other side.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_void_p

from . import abi
from .callbacks import callbacks
from .delegate import DEFAULT_BACKENDS, Delegate
from .delegation import Delegation
from .fingerprint import Description
from .host import HostFunctions, HostSubgraph

_delegates: dict[int, Delegate] = {}
_loans: dict[int, Loan] = {}
_this_thread = threading.local()
_delegations: weakref.WeakValueDictionary[int, Delegation] = weakref.WeakValueDictionary()


class _Options(Structure):
    _fields_ = (("keys", POINTER(c_char_p)), ("values", POINTER(c_char_p)), ("count", c_int))


class _Offer(Structure):
    """What the library noted of a subgraph while the host offered it."""

    _fields_ = (
        ("serial", c_int64),
        ("context", c_void_p),
        ("get_node", c_void_p),
        ("acquire_context", c_void_p),
        ("number", c_int),
        ("plan", c_void_p),
        ("description", Description),
    )


class _Handover(Structure):
    _fields_ = (("offer", POINTER(_Offer)), ("partition", abi.DelegateParams), ("registration", abi.Registration))


class Loan:
    """Within a `with` block, the library gets this delegate where it would have made one from its options.

    The library then keeps it alive until the host destroys the library's own delegate.
    """

    def __init__(self, delegate: Delegate) -> None:
        self._delegate = delegate
        self._struct = callbacks().new_delegate(self)
        self.was_taken = False
        self.error: Exception | None = None
        """What the delegate raised when it was offered a subgraph. The host passes on only that it failed."""

    def __enter__(self) -> Loan:
        _this_thread.loan = self
        return self

    def __exit__(self, *_exception: object) -> None:
        _this_thread.loan = None

    @staticmethod
    def pending() -> Loan | None:
        """The one that this thread has made, and the library has not yet taken."""
        return getattr(_this_thread, "loan", None)

    def hand_over(self) -> int:
        """Returns a TfLiteDelegate."""
        _this_thread.loan, self.was_taken = None, True
        address = ctypes.addressof(self._struct)
        _loans[address] = self
        return address

    def _take(self, subgraph: HostSubgraph) -> None:
        try:
            self._delegate._take(subgraph)
        except Exception as error:
            self.error = error
            raise


def create(options_address: int, _unused: int) -> int:
    """Returns a TfLiteDelegate. Of two options with one key, the later counts."""
    if loan := Loan.pending():
        return loan.hand_over()
    given = _Options.from_address(options_address)
    options = {os.fsdecode(given.keys[i]).replace("_", "-"): os.fsdecode(given.values[i]) for i in range(given.count)}
    delegate = Delegate(options.pop("backends", DEFAULT_BACKENDS), **options)
    address = delegate._get_native_delegate_pointer()
    _delegates[address] = delegate
    return address


def destroy(delegate_address: int, _unused: int) -> int:
    _delegates.pop(delegate_address, None)
    _loans.pop(delegate_address, None)
    return 1


def take_over(delegate_address: int, handover_address: int) -> int:
    """Stand in for a node of the library's that has met a new shape. Sets the functions, returns `user_data`."""
    handover = _Handover.from_address(handover_address)
    offer = handover.offer.contents
    delegation = _delegations.get(offer.serial)
    if delegation is None:
        functions = HostFunctions(offer.get_node, offer.acquire_context)
        subgraph = HostSubgraph(offer.context, offer.number, abi.read_ints(offer.plan), functions)
        delegation = _delegates[delegate_address]._delegation(subgraph, offer.description.fingerprint())
        _delegations[offer.serial] = delegation
    handover.registration = callbacks().registration
    return callbacks().add_node(ctypes.addressof(handover.partition), delegation.make_node)
