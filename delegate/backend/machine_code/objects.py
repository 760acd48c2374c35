"""Gets object code from the disk cache, or else from LLVM, which is imported only on a cache miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..cache import DiskCache
from ..sources import source_hash
from .cpu import Machine
from .elf import link
from .image import Image

if TYPE_CHECKING:
    from .threads import CompilerThreads


_compiled_ahead: dict[str, bytes] = {}  # by key, until an ImageBuilder moves them into the cache


def _llvmlite_files(pattern: str) -> list[Path]:
    spec = importlib.util.find_spec("llvmlite")
    return [file for folder in (spec and spec.submodule_search_locations) or () for file in Path(folder).glob(pattern)]


@functools.cache
def compiler_key() -> str:
    """A cache key for llvmlite's version and our compiler flags, computed without importing llvmlite."""
    files = _llvmlite_files("_version.py")  # a frozen program has none, but is hashed as a whole
    text = b"".join(file.read_bytes() for file in files)
    return f"{hashlib.sha256(text).hexdigest()} {source_hash(__package__)}"


def _key(source: str, machine: Machine) -> str:
    return f"object code {compiler_key()} {machine} {hashlib.sha256(source.encode()).hexdigest()}"


def compile_ahead(sources: Iterable[str], machine: Machine) -> None:
    """Start compiling modules that will soon be needed, so that LLVM's slow start overlaps other work."""
    cache, keys = DiskCache(), {source: _key(source, machine) for source in sources}
    if missing := [source for source, key in keys.items() if key not in _compiled_ahead and not cache.get(key)]:
        from .threads import warm_up

        def keep(source: str, code: bytes) -> None:
            _compiled_ahead[keys[source]] = code

        warm_up(_llvmlite_files("binding/libllvmlite*.so"), missing, machine, keep)


class ImageBuilder(contextlib.AbstractContextManager["ImageBuilder"]):
    """Compiles modules of LLVM text in the background as they are added, and links them at the end."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._cache = machine, DiskCache()
        self._objects: dict[str, bytes] = {}
        """Object code by source. It is empty while the module is being compiled."""
        self._threads: CompilerThreads | None = None

    def add(self, sources: Iterable[str]) -> None:
        """Start compiling these modules, unless they are cached."""
        for source in sources:
            if source not in self._objects:
                key = _key(source, self._machine)
                if code := _compiled_ahead.pop(key, None):
                    self._cache.put(key, code)
                self._objects[source] = code or self._cache.get(key) or b""
                if not self._objects[source]:
                    self._compile(source)

    def link(self, sources: Sequence[str]) -> tuple[Image, list[dict[str, int]]]:
        """Link these modules, compiling any that were not added. Also returns each one's function offsets."""
        self.add(sources)
        for source, code in self._threads.results() if self._threads else ():
            self._objects[source] = code
            self._cache.put(_key(source, self._machine), code)
        objects = {source: self._objects[source] for source in sources}
        image, offsets = link(list(objects.values()), self._machine.architecture)
        by_source = dict(zip(objects, offsets, strict=True))
        return image, [by_source[source] for source in sources]

    def __exit__(self, *exception: object) -> None:
        if self._threads:
            self._threads.close()

    def _compile(self, source: str) -> None:
        from .threads import CompilerThreads

        self._threads = self._threads or CompilerThreads(self._machine)
        self._threads.add(source)


def compile_image(sources: Sequence[str], machine: Machine) -> tuple[Image, list[dict[str, int]]]:
    """Compile and link modules that are all available at once; see `ImageBuilder.link`."""
    with ImageBuilder(machine) as builder:
        return builder.link(sources)
