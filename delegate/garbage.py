"""Keeps Python's collector of reference cycles out of a compilation's way."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator

_NEW_OBJECTS = 100_000  # between two collections; about as many as importing the compiler makes


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """A compilation makes many objects and few cycles, so frequent collections take up to a fifth of its time."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _NEW_OBJECTS:  # the program has seen to it, or another compilation
        yield
        return
    modules = len(sys.modules)
    try:
        gc.set_threshold(_NEW_OBJECTS)
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():  # what was imported will last
            gc.freeze()
            gc.unfreeze()  # these two make all objects old, without the look at each that a collection takes
        if gc.get_threshold()[0] == _NEW_OBJECTS:
            gc.set_threshold(usual)
