"""Keeps daemon threads out of PyOpenCL while the program ends.

Once Python is finalising, it unwinds any thread that asks for the GIL, and that aborts the process if PyOpenCL's C++ is
on the thread's stack.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from delegate.backend.system import on_fork
from delegate.exits import at_the_end

_inside: set[int] = set()
_exiting: set[int] = set()


@contextlib.contextmanager
def delayed() -> Iterator[None]:
    """The exit waits for this block. A daemon thread that comes too late ends here, silently as it would have."""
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
on_fork(after_in_child=_inside.clear)
