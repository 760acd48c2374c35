"""The format of all that the C library reads too: a record is a row of fields, each of any bytes.

A field is its length in 64 bits, its bytes, and zeros up to a multiple of 8. It may hold a record, text, or
little-endian 64-bit integers.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable


def record(*fields: bytes | str) -> bytes:
    encoded = (field.encode() if isinstance(field, str) else field for field in fields)
    return b"".join(part for x in encoded for part in (struct.pack("<Q", len(x)), x, bytes(-len(x) % 8)))


def fields_of(content: bytes) -> list[bytes]:
    fields, position = [], 0
    while position < len(content):
        (length,) = struct.unpack_from("<Q", content, position)
        fields.append(content[position + 8 : position + 8 + length])
        position += 8 + length + -length % 8
    return fields


def integers(values: Iterable[int]) -> bytes:
    listed = list(values)
    return struct.pack(f"<{len(listed)}q", *listed)


def integers_of(field: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(field) // 8}q", field)


def texts_of(field: bytes) -> tuple[str, ...]:
    return tuple(text.decode() for text in fields_of(field))
