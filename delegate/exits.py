"""Work that must wait until the program's own `atexit` handlers have run, since those may still use a model."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Callable
from typing import Any

_actions: list[Callable[[], object]] = []
_finalizers: dict[int, weakref.finalize[Any, Any]] = {}


def at_the_end(action: Callable[[], object]) -> None:
    """Call it after all `atexit` handlers, while daemon threads still run. The last one given is called first."""
    _actions.append(action)


def finalize(owner: object, action: Callable[[], object]) -> Callable[[], object]:
    """Call it once: when `owner` goes, at the end of the program, or at the first call of the result."""

    def forget_and_act() -> None:
        del _finalizers[id(action)]
        action()

    finalizer = _finalizers[id(action)] = weakref.finalize(owner, forget_and_act)
    finalizer.atexit = False
    return finalizer


class _AfterAllHandlers:
    """Python runs the handlers in the reverse order of their registration, and only then lets go of their arguments."""

    def __del__(self) -> None:
        if threading.main_thread().is_alive():  # multiprocessing clears the handlers in a new child
            return
        for finalizer in reversed(list(_finalizers.values())):
            if pending := finalizer.detach():  # a finalizer that is called no longer does anything
                pending[1]()
        for action in reversed(_actions):
            action()


atexit.register(id, _AfterAllHandlers())
