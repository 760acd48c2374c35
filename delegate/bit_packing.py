"""Signed integers of 2, 4, 8 or 16 bits, as models store them: several to a byte, the first in its lowest bits."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

NARROW_INTEGERS = {"int4": 4, "int2": 2}
"""The width in bits of each element type that models store packed. Our arrays use a whole byte per element."""


def unpack(packed: NDArray[np.uint8], bits: int) -> NDArray[Any]:
    """Unpack bytes along the last axis into int8, or into int16 if `bits` is 16."""
    if bits == 16:
        return np.ascontiguousarray(packed).view("<i2")
    values = np.empty((*packed.shape, 8 // bits), np.int8)
    for position, low in enumerate(range(0, 8, bits)):
        values[..., position] = (packed * np.uint8(1 << 8 - bits - low)).view(np.int8) >> 8 - bits
    return values.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def pack(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Pack integers into bytes along the last axis. The last byte is padded with zeros."""
    if bits == 16:
        return np.ascontiguousarray(values, "<i2").view(np.uint8)
    per_byte = 8 // bits
    packed = np.zeros((*values.shape[:-1], -(-values.shape[-1] // per_byte)), np.uint8)
    for position in range(per_byte):
        part = values[..., position::per_byte].astype(np.int8).view(np.uint8) & np.uint8(2**bits - 1)
        packed[..., : part.shape[-1]] |= part * np.uint8(1 << position * bits)
    return packed
