"""Chooses the instruction for each contraction, and the bits in which its weights are stored."""

from __future__ import annotations

import functools
import math

import numpy as np

from delegate.lowering import BlockwiseMatMul, DepthwiseConv, MatMul, View
from delegate.lowering.primitives import Contraction
from delegate.sizes import example

from ..codegen.instructions import (
    BFLOAT16,
    FLOAT16_BITS,
    Dot,
    bfloat16_dot,
    choose_dot,
    float16_dot,
    saturating_dot,
    widening_dot,
)
from ..codegen.vector import FLOAT32, INT8, INT16, INT32
from ..kernels.product import factoring_pays
from ..kernels.product.narrow import bits_needed
from ..kernels.product.saturation import corrections_pay
from ..target import Target
from .contractions import depth_of, middle_of
from .winograd_forms import winograd_forms

_WHOLE_PART = 32  # products; rows that do not divide into these keep the dot for 8-bit weights
_LEAST_SIDE = 32


class Dots:
    """Chooses instructions and weight bits. It scans each set of weights once, however often it is asked."""

    def __init__(self, target: Target, fast_math: bool, streamed: bool) -> None:
        self._target, self._fast_math, self._streamed = target, fast_math, streamed
        self._bits_needed = functools.cache(lambda weights: bits_needed(weights.array()))
        self._corrections_pay = functools.cache(functools.partial(_corrections_pay, lanes=target.lanes))
        self._pairs_fit = functools.cache(_pairs_fit)
        self.winograd_forms = functools.cache(functools.partial(winograd_forms, target=target))

    def bits(self, contraction: Contraction) -> int | None:
        """The bits in which the weights are worth storing, or None to store them as the dot takes them."""
        weights = contraction.weights
        if not weights.is_constant or weights.dtype != INT8 or contraction.weight_zero_point:
            return None
        bits = self._bits_needed(weights.without_repeats())
        return bits if bits < 8 or self._streamed else None

    def dot(self, contraction: Contraction) -> Dot:
        target, weights, accumulator = self._target, contraction.weights, contraction.accumulator_type
        widening = widening_dot(target)
        if isinstance(contraction, BlockwiseMatMul):
            if widening and contraction.bits < 8:
                return widening
            return choose_dot(target, INT8, INT32, contraction.bits)
        if weights.dtype == FLOAT16_BITS:
            return float16_dot(depth_of(contraction))
        if self.winograd_forms(contraction):
            return choose_dot(target, INT16, accumulator)
        if factoring_pays(contraction, target):  # it does its own rounding for fast math
            return choose_dot(target, FLOAT32, FLOAT32)
        if self._fast_math and accumulator == FLOAT32 and weights.is_constant and _gains_from_bfloat16(contraction):
            return bfloat16_dot(target) or choose_dot(target, FLOAT32, FLOAT32)
        if _bytes_pay_for_sums(contraction, target):
            return choose_dot(target, INT8, accumulator)
        # Nothing can be worked out beforehand about weights that are not constant, so they are centred in int16.
        if not weights.is_constant or weights.dtype.itemsize > 1 or contraction.input.dtype.itemsize > 1:
            return choose_dot(target, INT16, accumulator)
        is_matrix = isinstance(contraction, MatMul)
        bits = self.bits(contraction) if is_matrix and contraction.input.shape[-1] % _WHOLE_PART == 0 else None
        dot, saturating = choose_dot(target, contraction.input.dtype, accumulator, bits or 8), saturating_dot(target)
        if widening and accumulator == INT32 and self._pairs_fit(contraction):
            return widening
        if saturating and dot.input == INT16 and not isinstance(contraction, DepthwiseConv):
            rows = weights.without_repeats().move_axis(-1, -2) if is_matrix else weights
            whole_groups = rows.shape[-1] % saturating.group == 0
            if whole_groups and self._corrections_pay(rows, 1 if is_matrix else 3, contraction.weight_zero_point):
                return saturating
        return dot


def _bytes_pay_for_sums(contraction: Contraction, target: Target) -> bool:
    """For two variable matrices, as in quantised attention. Their zero points then take a sum over each of them."""
    if not isinstance(contraction, MatMul) or contraction.weights.is_constant or contraction.accumulator_type != INT32:
        return False
    are_bytes = contraction.input.dtype.itemsize == contraction.weights.dtype.itemsize == 1
    is_large = min(map(example, contraction.output.shape[-2:])) >= _LEAST_SIDE
    return are_bytes and is_large and target.is_recent_zen and target.has_vnni


def _corrections_pay(weights: View, summed_axes: int, zero_point: int, lanes: int) -> bool:
    values = weights.array().reshape(-1, math.prod(weights.shape[-summed_axes:]))
    if zero_point or weights.dtype != INT8:
        values = values.astype(np.int16) - middle_of(weights, zero_point, INT8)
    return corrections_pay(values, lanes)


def _pairs_fit(contraction: Contraction) -> bool:
    """Whether the weights fit int8, and any two products of one channel fit int16 together."""
    weights, zero_point = contraction.weights.without_repeats(), contraction.weight_zero_point
    middle = middle_of(weights, zero_point, INT8) if zero_point or weights.dtype != INT8 else 0
    if isinstance(contraction, DepthwiseConv) and middle != zero_point:
        return False
    summed = (
        (-2,) if isinstance(contraction, MatMul) else (0, 1) if isinstance(contraction, DepthwiseConv) else (1, 2, 3)
    )
    least = weights.array() == middle - 128
    repeats = math.prod(contraction.weights.shape[axis] // weights.shape[axis] for axis in summed)
    return not least.any() or bool(least.sum(summed).max() * repeats < 2)


def _gains_from_bfloat16(contraction: Contraction) -> bool:
    if contraction.input.dtype == BFLOAT16:
        return True
    wide = contraction.output.shape[-1] >= 16 and contraction.input.shape[-1] >= 16
    return wide and not isinstance(contraction, DepthwiseConv)
