"""Object code from the disk cache, or else from LLVM, which is imported only then."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from ..cache import DiskCache
from ..sources import source_hash
from .elf import link
from .image import Image
from .machine import Machine


@functools.cache
def compiler_key() -> str:
    """Names the build of LLVM, by that of llvmlite, and the flags that `llvm.py` gives it. Neither is imported."""
    spec = importlib.util.find_spec("llvmlite")
    files = [Path(folder, "_version.py") for folder in (spec and spec.submodule_search_locations) or ()]
    text = b"".join(file.read_bytes() for file in files if file.is_file())  # a frozen program is hashed as a whole
    return f"{hashlib.sha256(text).hexdigest()} {source_hash(__package__)}"


def compile_image(sources: Sequence[str], machine: Machine) -> tuple[Image, list[dict[str, int]]]:
    """One image of all these modules, and for each of them the offsets of its functions."""
    cache, prefix = DiskCache(), f"object code {compiler_key()} {machine}"
    keys = {source: f"{prefix} {hashlib.sha256(source.encode()).hexdigest()}" for source in sources}
    objects = {source: cache.get(key) or b"" for source, key in keys.items()}
    if missing := [source for source, code in objects.items() if not code]:
        from .llvm import emit_objects

        for source, code in zip(missing, emit_objects(missing, machine), strict=True):
            objects[source] = code
            cache.put(keys[source], code)
    image, offsets = link(list(objects.values()), machine.architecture)
    by_source = dict(zip(objects, offsets, strict=True))
    return image, [by_source[source] for source in sources]
