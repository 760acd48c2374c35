"""Integer weights that are stored in fewer bits than the dot takes, so that they come from memory sooner.

A byte holds the same element of 8 / bits consecutive steps. Below 8 bits each is stored plus half its range, which
takes one instruction to undo, where extending its sign would take two.
"""

from __future__ import annotations

import numpy as np

from delegate.bit_packing import pack
from delegate.graph import Array, DType

from ...codegen.vector import INT8, UINT8, Value


def bits_needed(weights: Array) -> int:
    """2, 4 or 8, for int8 values."""
    return next((bits for bits in (2, 4) if _fits(weights[..., :1], bits) and _fits(weights, bits)), 8)


def _fits(weights: Array, bits: int) -> bool:
    return bool(-(1 << bits - 1) <= weights.min() and weights.max() < 1 << bits - 1)


def narrowed(packed: Array, bits: int) -> Array:
    """From int8 [..., steps, lanes, group] to bytes [..., steps * bits / 8, lanes, group]."""
    if bits == 8:
        return packed
    fields = packed.reshape(-1, 8 // bits, packed.shape[-2] * packed.shape[-1]).swapaxes(1, 2)
    return np.asarray(pack(fields + np.int8(1 << bits - 1), bits))


def widened(stored: Value, field: int, bits: int, dtype: DType) -> Value:
    """The weights of one of the steps that share these bytes."""
    if bits < 8:
        shifted = stored.bitcast(UINT8) >> field * bits if field else stored.bitcast(UINT8)
        stored = (shifted & (1 << bits) - 1) - (1 << bits - 1)
    return stored.bitcast(INT8).cast(dtype)
