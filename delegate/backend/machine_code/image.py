"""Machine code that runs at any address, and how it gets into executable memory."""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Mapping
from typing import NamedTuple

from ... import native
from ...errors import BackendUnavailableError
from ..system import Pages, symbol_address

STUB_BYTES, SLOT_OFFSET = 16, 8
_make_executable = native.declare("make_executable", ctypes.c_bool, ctypes.c_void_p, ctypes.c_size_t, native.PROBLEM)


class Image(NamedTuple):
    """Linked code, to be loaded on a page boundary. It begins with a stub per import, which jumps through a slot."""

    code: bytes
    imports: tuple[str, ...]


class MappedCode:
    """An image in executable memory. It can be called for as long as this object lives."""

    def __init__(self, image: Image, symbols: Mapping[str, int] | None = None) -> None:
        """An import that is not among `symbols` is looked up in the process."""
        code, problem = bytearray(image.code), native.Problem()
        for index, name in enumerate(image.imports):
            if not (address := (symbols or {}).get(name) or symbol_address(name)):
                raise BackendUnavailableError(f"compiled code calls {name}, which this process lacks")
            struct.pack_into("<Q", code, index * STUB_BYTES + SLOT_OFFSET, address)
        self._pages = Pages(len(code), mmap.PROT_READ | mmap.PROT_WRITE)
        self.address = self._pages.address
        ctypes.memmove(self.address, bytes(code), len(code))
        if not _make_executable(self.address, len(code), problem):
            raise BackendUnavailableError(str(problem))
