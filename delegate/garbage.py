"""Makes Python's garbage collector run less often during compilation."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator

_NEW_OBJECTS = 100_000  # allocations between collections; importing the compiler makes about this many


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Raise the collector's threshold. Compiling makes few cycles, yet collections took up to a fifth of its time."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _NEW_OBJECTS:  # already raised or disabled, by the program or another compilation
        yield
        return
    modules = len(sys.modules)
    try:
        gc.set_threshold(_NEW_OBJECTS)
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():  # newly imported modules will never be garbage
            gc.freeze()
            gc.unfreeze()  # freezing and unfreezing moves all objects to the oldest generation without scanning them
        if gc.get_threshold()[0] == _NEW_OBJECTS:
            gc.set_threshold(usual)
