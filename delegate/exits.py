"""Cleanup that runs after the program's own `atexit` handlers, because those may still use a model."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Callable
from typing import Any

_actions: list[Callable[[], object]] = []
_finalizers: dict[int, weakref.finalize[Any, Any]] = {}


def at_the_end(action: Callable[[], object]) -> None:
    """Call `action` after all `atexit` handlers, while daemon threads still run. Actions run in reverse order."""
    _actions.append(action)


def finalize(owner: object, action: Callable[[], object]) -> Callable[[], object]:
    """Call `action` once: when `owner` is collected, at exit, or when the returned function is called."""

    def forget_and_act() -> None:
        del _finalizers[id(action)]
        action()

    finalizer = _finalizers[id(action)] = weakref.finalize(owner, forget_and_act)
    finalizer.atexit = False
    return finalizer


class _AfterAllHandlers:
    """Cleans up in its destructor. Python releases the arguments of `atexit` handlers only after all have run."""

    def __del__(self) -> None:
        if threading.main_thread().is_alive():  # not an exit: multiprocessing clears the handlers in a new child
            return
        for finalizer in reversed(list(_finalizers.values())):
            if pending := finalizer.detach():  # calling a finalizer does nothing this late, so call its function
                pending[1]()
        for action in reversed(_actions):
            action()


atexit.register(id, _AfterAllHandlers())
