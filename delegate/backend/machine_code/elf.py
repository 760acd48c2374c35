"""Links position-independent ELF objects into one image. The objects must not refer to each other."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from .image import SLOT_OFFSET, STUB_BYTES, Image

_SYMBOL_TABLE, _RELOCATIONS = 2, 4  # section types
_IN_MEMORY = 2  # a section flag
_FUNCTION = 2  # a symbol type
_CACHE_LINE = 64
_STUBS = {
    "x86_64": bytes.fromhex("ff2502000000 cccc"),  # jmp [rip + 2]
    "aarch64": struct.pack("<2I", 0x58000050, 0xD61F0200),  # ldr x16, 8; br x16
}

# Relocation types, by the field that they fill in.
_RELATIVE_32 = (2, 4, 261, 9, 41, 42)
_ARM_BRANCH, _ARM_PAGE = (282, 283), (275, 311)
_ARM_WITHIN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4, 312: 3}  # the field counts in units of 2**this
_OF_SLOT = (9, 41, 42, 311, 312)  # these refer to the slot that holds an import's address, not to its stub

# Erratum 843419: after an ADRP in the last two words of a 4 KiB page, a Cortex-A53 may load from a wrong address. There
# we write an ADR of the same page instead. ADR reaches only 1 MiB, but a kernel's constants lie next to its code.
_ERRATUM_OFFSET, _IN_PAGES, _ADR_REACH = 0xFF8, 1 << 31, 1 << 20


class _Section(NamedTuple):
    kind: int
    flags: int
    content: bytes
    link: int
    info: int
    alignment: int


class _Symbol(NamedTuple):
    name: str
    kind: int
    section: int
    """0 for an import."""
    value: int


def link(objects: Sequence[bytes], architecture: str) -> tuple[Image, list[dict[str, int]]]:
    """The image, and for each object the offsets of its functions."""
    parsed = [(sections, _symbols(sections)) for sections in map(_sections, objects)]
    imports = tuple(sorted({x.name for _, symbols in parsed for x in symbols if x.name and not x.section}))
    code = bytearray(_STUBS[architecture].ljust(STUB_BYTES, b"\0") * len(imports))
    functions = [_append(code, sections, symbols, imports) for sections, symbols in parsed]
    return Image(bytes(code), imports), functions


def _append(
    code: bytearray, sections: list[_Section], symbols: list[_Symbol], imports: Sequence[str]
) -> dict[str, int]:
    starts = {}
    for number, section in enumerate(sections):
        if section.flags & _IN_MEMORY:
            code += bytes(-len(code) % max(section.alignment, _CACHE_LINE))
            starts[number] = len(code)
            code += section.content
    for section in sections:
        if section.kind == _RELOCATIONS and section.info in starts:
            for place, kind, number, addend in struct.iter_unpack("<QIIq", section.content):
                symbol = symbols[number]
                if symbol.section:
                    target = starts[symbol.section] + symbol.value
                else:
                    target = imports.index(symbol.name) * STUB_BYTES + SLOT_OFFSET * (kind in _OF_SLOT)
                _relocate(code, starts[section.info] + place, kind, target + addend)
    return {x.name: starts[x.section] + x.value for x in symbols if x.kind == _FUNCTION and x.section}


def _relocate(code: bytearray, place: int, kind: int, target: int) -> None:
    (word,) = struct.unpack_from("<I", code, place)
    if kind in _RELATIVE_32:
        word = (target - place) & 0xFFFFFFFF
    elif kind in _ARM_BRANCH:
        word |= (target - place) >> 2 & 0x3FFFFFF
    elif kind in _ARM_PAGE:
        distance = (target >> 12) - (place >> 12)
        if place & 0xFFF >= _ERRATUM_OFFSET:
            word, distance = word & ~_IN_PAGES, (target & ~0xFFF) - place
            if abs(distance) >= _ADR_REACH:
                raise NotImplementedError("an ADRP at the end of a page refers to data over 1 MiB away")
        word |= (distance & 3) << 29 | (distance >> 2 & 0x7FFFF) << 5
    elif kind in _ARM_WITHIN_PAGE:
        word |= (target & 0xFFF) >> _ARM_WITHIN_PAGE[kind] << 10
    else:
        raise NotImplementedError(f"LLVM asks for a relocation of type {kind}")
    struct.pack_into("<I", code, place, word)


def _sections(elf: bytes) -> list[_Section]:
    table, count = struct.unpack_from("<Q12xH", elf, 40)
    headers = struct.iter_unpack("<4xIQ8xQQIIQ8x", elf[table : table + 64 * count])
    return [_Section(kind, flags, elf[start : start + size], *rest) for kind, flags, start, size, *rest in headers]


def _symbols(sections: Sequence[_Section]) -> list[_Symbol]:
    (table,) = (section for section in sections if section.kind == _SYMBOL_TABLE)
    names = sections[table.link].content
    return [
        _Symbol(names[name : names.index(0, name)].decode(), info & 15, section, value)
        for name, info, section, value in struct.iter_unpack("<IBxHQ8x", table.content)
    ]
