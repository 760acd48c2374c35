"""Object code from the disk cache, or else from LLVM, which is imported only then."""

from __future__ import annotations

import hashlib
import platform
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import BackendUnavailableError
from ..cache import DiskCache
from .elf import link
from .image import Image


class Machine(NamedTuple):
    architecture: str
    features: tuple[str, ...] = ()
    """LLVM's names for those beyond the architecture's baseline."""
    tuned: bool = False
    """Whether instructions are chosen and ordered to suit the CPU that compiles them. Others can still run them."""


def host_architecture() -> str:
    """Raises BackendUnavailableError on a system where we cannot load machine code."""
    architecture, bits = platform.machine(), sys.maxsize.bit_length() + 1
    if sys.platform != "linux" or architecture not in ("x86_64", "aarch64") or bits != 64:
        raise BackendUnavailableError(
            "multidelegate needs 64-bit Linux on x86-64 or Arm, "
            f"and this is {bits}-bit {sys.platform} on {architecture}"
        )
    return architecture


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
