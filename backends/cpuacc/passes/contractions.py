"""Turns convolutions and matrix multiplications into Products. Their operands are already padded and converted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from delegate.bit_packing import unpack
from delegate.fields import dataclass
from delegate.graph import Array, DType
from delegate.lowering import (
    Accumulator,
    BlockwiseMatMul,
    Builder,
    Constant,
    Conv,
    Load,
    MatMul,
    Reduce,
    View,
    transform,
)
from delegate.lowering.expr import Expr, map_views, with_accumulator
from delegate.lowering.passes import recast
from delegate.lowering.primitives import Contraction
from delegate.lowering.windows import window_view
from delegate.sizes import is_open

from ..codegen.instructions import BFLOAT16, Dot
from ..codegen.vector import INT32
from ..kernels.product import Product

_OPEN_RUN = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PackedProduct(BlockwiseMatMul):
    """A product with packed blockwise weights. Its input has the dot's type, and dense rows."""

    dot: Dot
    streamed: bool

    def unpacked(self) -> Product:
        """Unpacked weights take several times the memory, so call this only when the kernel is written."""
        weights = View.constant(unpack(self.weights.array(), self.bits), np.int8).transpose([1, 0])
        scales = self.scales.transpose([1, 0])
        weights = weights.insert_axis(0, self.output.shape[0])
        product = recast(self, Product, weights=weights, scales=scales, is_matrix=True)
        return in_parts(product, blocks=scales.shape[0])


def emit_product(builder: Builder, contraction: Conv | MatMul, dot: Dot, **details: Any) -> None:
    """Emit a contraction as a Product. `details` are further fields of the Product."""
    fields = {"dot": dot, "is_matrix": isinstance(contraction, MatMul), **details}
    if isinstance(contraction, MatMul) and is_open(contraction.input.shape[-1]) and not contraction.weights.is_constant:
        x, weights = _in_equal_runs(builder, contraction.input, -1), _in_equal_runs(builder, contraction.weights, -2)
        fields.update(input=x, weights=weights.insert_axis(-4, contraction.output.shape[-2]))
    elif isinstance(contraction, MatMul):
        weights = contraction.weights.insert_axis(-3, contraction.output.shape[-2])
        fields.update(input=builder.channels_last(contraction.input), weights=weights)
    else:
        fields.update(_as_runs(contraction))
    product = _with_fitting_weights(builder, recast(contraction, Product, **fields))
    builder.emit(in_parts(product, blocks=1) if product.is_summed_in_parts else product)


def without_zero_points(builder: Builder, product: Contraction) -> Contraction:
    """For matrices of bytes. Σ(x - a)(w - b) = Σxw - b·Σ(x - a) - a·Σw, and the last two are found first."""
    x, weights, total = product.input, product.weights, Accumulator(INT32)
    of_input, of_weights = product.input_zero_point, product.weight_zero_point

    def term(operand: View, axis: int, offset: int, factor: int) -> Expr:
        once = operand.restride((*operand.without_repeats().shape[:-2], *operand.shape[-2:]), operand.strides)
        sums = builder.reduce("sum", Load(once).cast(INT32) - offset, once.shape, [axis])
        return Load(builder.compute(sums.shape, Load(sums) * factor).broadcast_to(product.output.shape))

    by_row = total + term(x, -1, of_input, -of_weights) if of_weights else total
    centred = by_row + term(weights, -2, 0, -of_input) if of_input else by_row
    return product.replace(value=with_accumulator(product.value, centred), input_zero_point=0, weight_zero_point=0)


def _in_equal_runs(builder: Builder, operand: View, axis: int) -> View:
    """Split an open reduction axis into equal runs. The operand has no zero point, so the last is padded with zeros."""
    paddings, runs = [(0, 0)] * operand.rank, -(-operand.shape[axis] // _OPEN_RUN)
    paddings[axis] = 0, _OPEN_RUN
    padded = builder.pad(operand, paddings, Constant(0, operand.dtype))
    return padded.slice(axis, 0, runs * _OPEN_RUN).split_axis(axis, runs, _OPEN_RUN)


def in_parts(product: Product, blocks: int) -> Product:
    """Split the run into further taps: its blocks, or equal parts of them that the dot can sum at once."""
    length = product.input.shape[-1] // blocks
    run = longest_part(length, product.dot.most_products or length)
    extents = blocks * length // run, run
    return product.replace(
        input=product.input.split_axis(-1, *extents), weights=product.weights.split_axis(-2, *extents)
    )


def longest_part(length: int, most: int) -> int:
    """The greatest divisor of the length, up to `most`."""
    return next(count for count in range(min(most, length), 0, -1) if length % count == 0)


def depth_of(contraction: Contraction) -> int:
    """The products in each sum."""
    shape = contraction.weights.shape
    if isinstance(contraction, MatMul):
        return shape[-2]
    return math.prod(shape[1:] if isinstance(contraction, Conv) else shape[:2])


def _as_runs(conv: Conv) -> dict[str, Any]:
    groups, (items, rows, columns, channels) = conv.groups, conv.output.shape
    x = window_view(conv.input, conv.windows).split_axis(3, groups, conv.weights.shape[3]).move_axis(4, -1)
    weights = conv.weights.split_axis(0, groups, channels // groups).move_axis(1, -1)
    weights = weights.broadcast_to((items, rows, columns, *weights.shape))
    for _ in conv.windows:  # merge the taps that are contiguous in memory into one run
        shape = (*x.shape[:-2], x.shape[-2] * x.shape[-1])
        longer, its_weights = x.reshape(shape), weights.reshape((*shape, weights.shape[-1]))
        if longer is None or its_weights is None or (shape[-1] != 1 and longer.strides[-1] != 1):
            break
        x, weights = longer, its_weights

    def by_group(view: View) -> View:
        return view.split_axis(3, groups, channels // groups)

    return {"input": x, "weights": weights, "output": by_group(conv.output), "value": map_views(conv.value, by_group)}


def all_stored(view: View) -> Array:
    return view.restride((view.storage.nbytes // view.dtype.itemsize,), (1,), -view.offset).array()


def middle_of(weights: View, zero_point: int, dtype: DType) -> int:
    """The number to subtract from constant weights so that they fit a type: their zero point, if that suffices."""
    limits, stored = np.iinfo(dtype), all_stored(weights)
    fits = limits.min <= int(stored.min()) - zero_point and int(stored.max()) - zero_point <= limits.max
    return zero_point if fits else int(np.iinfo(weights.dtype).min) + 128


def _with_fitting_weights(builder: Builder, product: Product) -> Product:
    """Subtract the zero point from constant weights, and convert them to the dot's type.

    uint8 weights may then not fit int8. In that case 128 is subtracted instead, and the difference, which is (128 -
    zero point) times the sum of a pixel's inputs, is added to each of the pixel's channels.
    """
    weights, dtype, zero_point = product.weights, product.dot.weight, product.weight_zero_point
    if not weights.is_constant or (not zero_point and np.can_cast(weights.dtype, dtype)):
        return product
    stored = all_stored(weights)

    def with_elements(elements: Array) -> Product:
        view = View.constant(elements).restride(weights.shape, weights.strides, weights.offset)
        return product.replace(weights=view, weight_zero_point=0)

    if dtype == BFLOAT16:
        return with_elements(_bfloat16_bits(stored))
    middle = middle_of(weights, zero_point, dtype)
    product = with_elements((stored.astype(np.int16) - middle).astype(dtype))
    if middle == zero_point:
        return product
    x, lead = product.input, product.output.rank - 1
    sums = View.empty(x.shape[:lead], INT32)
    term = (Accumulator(INT32) - math.prod(x.shape[lead:]) * product.input_zero_point) * (middle - zero_point)
    builder.emit(Reduce(output=sums, value=term, kind="sum", extents=x.shape[lead:], body=Load(x).cast(INT32)))
    missing = Load(sums.insert_axis(-1, product.output.shape[-1]))
    return product.replace(value=transform(product.value, lambda e: e + missing if isinstance(e, Accumulator) else e))


def _bfloat16_bits(values: Array) -> Array:
    """The upper half of each float32, rounded to the nearest, and to even on a tie."""
    values = values.astype(np.float32, copy=False)
    bits = values.view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(BFLOAT16)
