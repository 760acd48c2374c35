"""Integer weights that are stored in fewer bits than the dot instruction takes, to save memory bandwidth.

A byte holds the same element of 8 / bits consecutive steps. Below 8 bits, each weight is stored with a bias of half its
range. That takes one instruction to undo, whereas sign extension would take two. Arm can shift bytes, so for `sdot` the
weights stay signed.
"""

from __future__ import annotations

import numpy as np

from delegate.bit_packing import pack
from delegate.graph import Array, DType

from ...codegen.vector import INT8, UINT8, Value
from ...target import Target


def bits_needed(weights: Array) -> int:
    """The fewest bits, out of 2, 4 and 8, that hold all these int8 values."""
    return next((bits for bits in (2, 4) if _fits(weights[..., :1], bits) and _fits(weights, bits)), 8)


def _fits(weights: Array, bits: int) -> bool:
    return bool(-(1 << bits - 1) <= weights.min() and weights.max() < 1 << bits - 1)


def narrowed(packed: Array, bits: int, target: Target) -> Array:
    """From int8 [..., steps, lanes, group] to bytes [..., steps * bits / 8, lanes, group]."""
    if bits == 8:
        return packed
    fields = packed.reshape(-1, 8 // bits, packed.shape[-2] * packed.shape[-1]).swapaxes(1, 2)
    return np.asarray(pack(fields & (1 << bits) - 1 if target.has_sdot else fields + np.int8(1 << bits - 1), bits))


def widened(stored: Value, field: int, bits: int, dtype: DType) -> Value:
    """Unpack the weights of step `field`, one of the steps that share these bytes."""
    if bits < 8 and stored.code.target.has_sdot:
        stored = raised(stored, field, bits) >> 8 - bits
    elif bits < 8:
        shifted = stored.bitcast(UINT8) >> field * bits if field else stored.bitcast(UINT8)
        stored = (shifted & (1 << bits) - 1) - (1 << bits - 1)
    return stored.bitcast(INT8).cast(dtype)


def raised(stored: Value, field: int, bits: int) -> Value:
    """For `sdot`: move one step's weights to the top bits of their bytes. For 4 bits that is one instruction."""
    return stored.bitcast(INT8) << 8 - (field + 1) * bits & -(1 << 8 - bits)
