"""OpenCL does not survive a fork: the child has the driver's locks and none of its threads, so any call may hang."""

from __future__ import annotations

import ctypes
import os
import weakref

from delegate.backend.system import on_fork
from delegate.errors import BackendUnavailableError

_owner: int | None = None
_holders: weakref.WeakSet[object] = weakref.WeakSet()


def claim_process() -> None:
    """Call this before OpenCL. It fails in a process that was forked after an earlier call."""
    global _owner
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise BackendUnavailableError(
            "OpenCL cannot be used in a process that was forked after its parent had used it; "
            "start the process with multiprocessing.get_context('spawn')"
        )


def never_release_in_child(holder: object) -> None:
    """Releasing an OpenCL object is a call too, so a forked child keeps `holder` for ever."""
    _holders.add(holder)


def _leak_holders() -> None:
    for holder in _holders:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


on_fork(after_in_child=_leak_holders)
