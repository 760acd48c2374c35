"""Keeps calls into llvmlite apart from Ctrl-C, from forks, and from the end of the process.

Its objects hand native memory to each other in several Python steps, so an exception between two of them frees it
twice; and its finalisers and callbacks swallow an exception that strikes in them.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TypeVar

from ...exits import at_the_end

ResultT = TypeVar("ResultT")

LOCK = threading.RLock()
# A child must not inherit LLVM in the middle of a call, nor may a daemon thread be there when its globals go.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
at_the_end(LOCK.acquire)


def call_uninterrupted(function: Callable[[], ResultT]) -> ResultT:
    """Signals are handled on the main thread alone, so it only waits. If it is interrupted, the call still finishes."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():  # no thread can start once the program is ending
        with LOCK:
            return function()
    results: list[ResultT] = []
    errors: list[BaseException] = []
    finished = threading.Lock()

    def work() -> None:
        try:
            with LOCK:
                results.append(function())
        except BaseException as error:
            errors.append(error)
        finished.release()

    finished.acquire()
    threading.Thread(target=work, name="multidelegate compiler").start()
    finished.acquire()
    if errors:
        raise errors[0]
    return results[0]
