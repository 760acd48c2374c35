"""Keeps calls into llvmlite away from Ctrl-C, from each other and from forks.

Its objects hand native memory to each other in several Python steps, so an exception between two of them frees it
twice; and its finalisers and callbacks swallow an exception that strikes in them.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
ResultT = TypeVar("ResultT")

LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a call
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


def shielded(function: Callable[Parameters, ResultT]) -> Callable[Parameters, ResultT]:
    """Signals are handled on the main thread alone, so it only waits. If it is interrupted, the call still finishes."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> ResultT:
        future: Future[ResultT] = Future()

        def work() -> None:
            try:
                with LOCK:
                    future.set_result(function(*arguments, **keywords))
            except BaseException as error:
                future.set_exception(error)

        main = threading.main_thread()
        if threading.current_thread() is main and main.is_alive():  # no thread can start once the program is ending
            threading.Thread(target=work, name="multidelegate compiler").start()
        else:
            work()
        return future.result()

    return call
