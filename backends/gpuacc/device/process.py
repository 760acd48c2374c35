"""Keeps OpenCL safe when the process forks or exits.

OpenCL does not survive a fork: the child has the driver's locks and none of its threads, so any call may hang.
At exit, Python unwinds any daemon thread that asks for the GIL, and that aborts the process if PyOpenCL's C++ is on
the thread's stack.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Iterator

from delegate.backend.system import on_fork
from delegate.errors import BackendUnavailableError
from delegate.exits import at_the_end

_owner: int | None = None
_holders: weakref.WeakSet[object] = weakref.WeakSet()
_inside: set[int] = set()
_exiting: set[int] = set()


def _claim_process() -> None:
    global _owner
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise BackendUnavailableError(
            "OpenCL cannot be used in a process that was forked after its parent had used it; "
            "start the process with multiprocessing.get_context('spawn')"
        )


def never_release_in_child(holder: object) -> None:
    """Have a forked child leak `holder`, because releasing an OpenCL object also calls the driver."""
    _holders.add(holder)


def _after_fork() -> None:
    _inside.clear()
    for holder in _holders:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


@contextlib.contextmanager
def using_opencl() -> Iterator[None]:
    """Wraps every use of OpenCL, and delays the process's exit until that use has ended.

    It raises in a process that was forked after OpenCL was used. A daemon thread that enters during the exit is ended
    silently, as Python would have ended it.
    """
    _claim_process()
    thread = threading.get_ident()
    try:
        _inside.add(thread)
        if _exiting - {thread}:
            raise SystemExit
        yield
    finally:
        _inside.discard(thread)


def _wait_for_other_threads() -> None:
    _exiting.add(threading.get_ident())
    while _inside - _exiting:
        time.sleep(0.001)


at_the_end(_wait_for_other_threads)
on_fork(after_in_child=_after_fork)
