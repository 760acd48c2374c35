"""The binary format that Python shares with the C library. A record is a sequence of fields of arbitrary bytes.

A field is stored as its 64-bit length, its bytes, and zero padding to a multiple of 8. It may hold another record,
text, or little-endian 64-bit integers.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable


def record(*fields: bytes | str) -> bytes:
    """Encode fields as a record. Text is stored as UTF-8."""
    encoded = (field.encode() if isinstance(field, str) else field for field in fields)
    return b"".join(part for x in encoded for part in (struct.pack("<Q", len(x)), x, bytes(-len(x) % 8)))


def fields_of(content: bytes) -> list[bytes]:
    """Decode a record into its fields."""
    fields, position = [], 0
    while position < len(content):
        (length,) = struct.unpack_from("<Q", content, position)
        fields.append(content[position + 8 : position + 8 + length])
        position += 8 + length + -length % 8
    return fields


def integers(values: Iterable[int]) -> bytes:
    """Encode integers as one field."""
    listed = list(values)
    return struct.pack(f"<{len(listed)}q", *listed)


def integers_of(field: bytes) -> tuple[int, ...]:
    """Decode a field of integers."""
    return struct.unpack(f"<{len(field) // 8}q", field)


def texts_of(field: bytes) -> tuple[str, ...]:
    """Decode a field that holds a record of texts."""
    return tuple(text.decode() for text in fields_of(field))
