"""Gives the C library a `Delegate`, which it needs for everything except running a cached network."""

from __future__ import annotations

import os
import threading
from ctypes import POINTER, Structure, c_char_p, c_int

from .callbacks import CalledFromC, explain
from .delegate import DEFAULT_BACKENDS, Delegate

_explain = explain  # the library calls this module too
_this_thread = threading.local()


class _Options(Structure):
    _fields_ = (("keys", POINTER(c_char_p)), ("values", POINTER(c_char_p)), ("count", c_int))


class Loan(CalledFromC):
    """Within a `with` block, the C library uses this delegate and does not create one from its options.

    The library then keeps it alive until TFLite destroys the library's own delegate.
    """

    def __init__(self, delegate: Delegate) -> None:
        self._delegate = delegate
        self.was_taken = False
        self.error: Exception | None = None
        """What the delegate raised when it was offered a subgraph. TFLite itself reports only that it failed."""

    def __enter__(self) -> Loan:
        _this_thread.loan = self
        return self

    def __exit__(self, *_exception: object) -> None:
        _this_thread.loan = None

    @staticmethod
    def pending() -> Loan | None:
        """This thread's loan, if the library has not taken it yet."""
        return getattr(_this_thread, "loan", None)

    def _on_offer(self, offer: int) -> None:
        try:
            self._delegate._on_offer(offer)
        except Exception as error:
            self.error = error
            raise


def create_for_version_3(options_address: int) -> Delegate | Loan:
    """The C library's entry point: the pending loan, or a new delegate. If an option is repeated, the last counts.

    A program may load a copy of the library from another release. So rename this function whenever a struct that Python
    and C share changes.
    """
    if loan := Loan.pending():
        _this_thread.loan, loan.was_taken = None, True
        return loan
    given = _Options.from_address(options_address)
    options = {os.fsdecode(given.keys[i]).replace("_", "-"): os.fsdecode(given.values[i]) for i in range(given.count)}
    return Delegate(options.pop("backends", DEFAULT_BACKENDS), **options)
