"""Object code from the disk cache, or else from LLVM, which is imported only then."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from ..cache import DiskCache
from .elf import link
from .image import Image
from .machine import Machine


def compile_image(sources: Sequence[str], machine: Machine) -> tuple[Image, list[dict[str, int]]]:
    """One image of all these modules, and for each of them the offsets of its functions."""
    cache = DiskCache()
    keys = {source: f"object code {machine} {hashlib.sha256(source.encode()).hexdigest()}" for source in sources}
    objects = {source: cache.get(key) or b"" for source, key in keys.items()}
    if missing := [source for source, code in objects.items() if not code]:
        from .llvm import emit_objects

        for source, code in zip(missing, emit_objects(missing, machine), strict=True):
            objects[source] = code
            cache.put(keys[source], code)
    image, offsets = link(list(objects.values()), machine.architecture)
    by_source = dict(zip(objects, offsets, strict=True))
    return image, [by_source[source] for source in sources]
