"""Machine code that runs at any address, and how it gets into executable memory."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections.abc import Mapping
from typing import NamedTuple

from ...errors import BackendUnavailableError
from ..pages import Pages

STUB_BYTES, SLOT_OFFSET = 16, 8


class Image(NamedTuple):
    """`code` must start on a page. It opens with a stub for each import, which jumps to the address in its slot."""

    code: bytes
    imports: tuple[str, ...]


class MappedCode:
    """An image that can be called, for as long as this object lives."""

    def __init__(self, image: Image, symbols: Mapping[str, int] | None = None) -> None:
        """An import that is not among `symbols` is looked up in the process, which has the C library and Python."""
        code, process = bytearray(image.code), ctypes.CDLL(None)
        for index, name in enumerate(image.imports):
            address = (symbols or {}).get(name) or ctypes.cast(process[name], ctypes.c_void_p).value
            struct.pack_into("<Q", code, index * STUB_BYTES + SLOT_OFFSET, address)
        try:
            try:
                self._pages = _made_executable(bytes(code))
            except PermissionError:
                self._pages = _mapped_from_a_file(bytes(code))
        except OSError as error:
            raise BackendUnavailableError(
                f"this process may not load machine code, from memory or from a memfd ({error.strerror})"
            ) from None
        self.address = self._pages.address


def may_make_memory_executable() -> bool:
    """False under PR_SET_MDWE or systemd's MemoryDenyWriteExecute, where any just-in-time compiler would crash."""
    try:
        _made_executable(b"\0")
    except PermissionError:
        return False
    return True


def _made_executable(code: bytes) -> Pages:
    pages = Pages(len(code), mmap.PROT_READ | mmap.PROT_WRITE)
    ctypes.memmove(pages.address, code, len(code))
    pages.protect(mmap.PROT_READ | mmap.PROT_EXEC)  # on Arm, the kernel then brings the instruction cache up to date
    return pages


def _mapped_from_a_file(code: bytes) -> Pages:
    """A process that may not make memory executable may still map a file so."""
    with open(os.memfd_create("multidelegate"), "wb") as file:
        file.write(code)
        file.flush()
        return Pages(len(code), mmap.PROT_READ | mmap.PROT_EXEC, file.fileno())
