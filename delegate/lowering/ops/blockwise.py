"""Ops on weights that have a scale for each block of a row."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...bit_packing import unpack
from ...graph import Array, Node, Shape, Tensor, ops
from ..builder import Builder, along, constant, lowers, unrolled
from ..expr import Constant, Expr, Load, call, clamp, maximum, minimum, select
from ..optional import BlockwiseMatMul
from ..quantization import activate, activation_range, centered
from ..view import View
from .indexing import look_up_packed_rows
from .weighted import Factor, multiply, quantize_dynamically, weight_scales

_BLOCKS_AT_ONCE = 8  # each block needs an integer sum in memory for every result


@lowers(ops.BlockwiseFullyConnected)
def fully_connected(builder: Builder, node: Node[ops.BlockwiseFullyConnected]) -> None:
    (x, weights, scales, *biases), bits = node.inputs, node.op.bits
    units, depth = weights.shape[0], weights.shape[1] * 8 // bits
    rows = quantize_dynamically(builder, builder.reshape(builder.view(x), (x.size // depth, depth)), asymmetric=True)
    assert rows.scale is not None
    value = _product(builder, rows, bits, weights, scales) * rows.scale
    _finish(builder, node, (x.size // depth, units), value, biases)


@lowers(ops.AffineBlockwiseFullyConnected)
def affine_fully_connected(builder: Builder, node: Node[ops.AffineBlockwiseFullyConnected]) -> None:
    x, weights, scales, zero_points, *biases = node.inputs
    if x.dtype == np.int8:
        builder.define(node.output, _quantized_product(builder, node))
        return
    view = builder.view(x)
    rows = _quantize_in_doubles(builder, view) if node.op.asymmetric else quantize_dynamically(builder, view, False)
    assert rows.scale is not None
    value = _product(builder, rows, node.op.bits, weights, scales, zero_points) * rows.scale
    _finish(builder, node, node.output.shape, value, biases)


@lowers(ops.MicroscaledFullyConnected)
def microscaled_fully_connected(builder: Builder, node: Node[ops.MicroscaledFullyConnected]) -> None:
    """The input has a scale per group, but BlockwiseMatMul takes only one per row.

    So each row becomes 23-bit integers, in units of 2^-19 of its largest scale, and each of their three bytes is
    multiplied as a separate row. That loses only what lies below the last place of the row's largest float.
    """
    x, weights, scales, zero_points, *biases = node.inputs
    (count, depth), size = x.shape, node.op.GROUP
    groups = builder.reshape(builder.view(x), (count, depth // size, size))
    largest = Load(builder.reduce("maximum", abs(Load(groups)), groups.shape, [-1]))
    steps = builder.compute((count, depth // size, 1), _power_of_two(largest / (7 + np.float32(node.op.dilation))))
    widest = builder.reduce("maximum", Load(steps), steps.shape, [1])
    nibbles = clamp(call("round_even", Load(groups) / Load(steps)), -8, 7)
    whole = call("round_even", nibbles * (Load(steps) / Load(widest)) * 2**19).cast(np.int32)
    # Add 128 to each byte and subtract it again after splitting, which gives signed bytes.
    digits = ((whole + 0x808080) >> along([0, 8, 16], 0, 4, np.int32) & 255) - 128
    rows = builder.reshape(builder.compute((3, *groups.shape), digits.cast(np.int8)), (3 * count, depth))
    products = _product(builder, Factor(rows), node.op.bits, weights, scales, zero_points)
    parts = builder.reshape(builder.compute((3 * count, weights.shape[0]), products), (3, *node.output.shape))
    low, middle, high = (Load(parts.take(0, byte)) * 2.0 ** (8 * byte - 19) for byte in range(3))
    _finish(builder, node, node.output.shape, (low + middle + high) * Load(widest.take(2, 0)), biases)


def _power_of_two(x: Expr) -> Expr:
    """exp2(ceil(log2(x))) with the logarithm rounded to float32, and no smaller than the smallest normal number."""
    bits = maximum(x, 0).bitcast(np.int32)
    exponent = ((bits >> 23) - 127).cast(np.float32)
    # Only a tiny fraction f can vanish in the sum, and there log2(1 + f) is f / ln 2.
    fraction = minimum((bits & 2**23 - 1).cast(np.float32) * (2**-23 / np.log(2)), 0.5)
    return (clamp(call("ceil", exponent + fraction).cast(np.int32), -126, 128) + 127 << 23).bitcast(np.float32)


def _quantize_in_doubles(builder: Builder, rows: View) -> Factor:
    """Like an asymmetric `quantize_dynamically`, but rounding as TFLite's portable code does, partly in float64."""

    def per_row(value: Expr) -> Expr:
        return Load(builder.compute((rows.shape[0], 1), value))

    value = Load(rows)
    below, above = (
        maximum(Load(builder.reduce("maximum", x, rows.shape, [1])), 0).cast(np.float64) for x in (-value, value)
    )
    wide = select(above + below > 0, (above + below) / 255, 1)
    is_from_below = 128 + below / wide < 127 + above / wide
    zero_point = call("round_away", select(is_from_below, below / wide - 128, 127 - above / wide))
    offset = per_row(select(above + below > 0, zero_point, 0).cast(np.float32))
    scale = per_row(wide.cast(np.float32))
    steps = clamp(call("round_away", offset + value * per_row(1 / scale)).cast(np.int32), -128, 127)
    return Factor(builder.compute(rows.shape, steps.cast(np.int8)), scale=scale, offset=offset.cast(np.int32))


def _product(
    builder: Builder, rows: Factor, bits: int, weights: Tensor, scales: Tensor, zero_points: Tensor | None = None
) -> Expr:
    """The float32 product of int8 rows, minus their offsets, with the dequantised weights."""
    shape, real_scales = (rows.view.shape[0], weights.shape[0]), _values(scales).astype(np.float32)
    steps = Load(rows.view).cast(np.int32) - (0 if rows.offset is None else rows.offset)
    if bits == 16:
        assert zero_points is not None
        real = (_blocks(weights, scales, bits) - _values(zero_points)[..., None]) * real_scales[..., None]
        floats = builder.compute(rows.view.shape, steps.cast(np.float32))
        return multiply(builder, Factor(floats), Factor(View.constant(real.reshape(shape[1], -1).T)))
    fields = {"input": rows.view, "weights": builder.view(weights), "scales": View.constant(real_scales), "bits": bits}
    total: Expr = Load(builder.accumulate(BlockwiseMatMul, shape, np.float32, **fields))
    if rows.offset is not None:
        # Σ (x - offset) w = Σ x w - offset Σ w.
        block_sums = np.einsum("ubk->ub", _blocks(weights, scales, bits), dtype=np.int32)
        total -= rows.offset.cast(np.float32) * constant((block_sums * real_scales).sum(-1), np.float32)
    if zero_points is not None and _values(zero_points).any():
        # Likewise, subtract each block's zero point times the sum of x over that block.
        sums = _block_sums(builder, builder.compute(rows.view.shape, steps), scales.shape[1])
        floats = builder.compute(sums.shape, Load(sums).cast(np.float32))
        total -= multiply(builder, Factor(floats), Factor(View.constant((_values(zero_points) * real_scales).T)))
    return total


def _quantized_product(builder: Builder, node: Node[ops.AffineBlockwiseFullyConnected]) -> Expr:
    """The int8 result, from an exact integer sum for each block."""
    (x, weights, scales, zero_points, *biases), output = node.inputs, node.output
    stored, count = _blocks(weights, scales, node.op.bits).transpose(1, 2, 0), scales.shape[1]
    rows, zero_point = builder.view(x), x.zero_point
    sums = _block_sums(builder, builder.compute(x.shape, centered(Load(rows), x)), count)
    if node.op.bits == 16:
        rows, zero_point = builder.compute(x.shape, centered(Load(rows), x).cast(np.int16)), 0
    rows = builder.reshape(rows, (x.shape[0], *stored.shape[:2])).transpose([1, 0, 2])
    total: Expr = Constant(0, np.float64)
    for group in unrolled(-(-count // _BLOCKS_AT_ONCE), "groups of blocks"):
        blocks = range(count)[group * _BLOCKS_AT_ONCE :][:_BLOCKS_AT_ONCE]
        left, right = rows.slice(0, blocks.start, len(blocks)), View.constant(stored[blocks.start : blocks.stop])
        products = multiply(builder, Factor(left, zero_point), Factor(right))
        dots = builder.compute((len(blocks), *output.shape), products)
        total = Load(builder.compute(output.shape, total)) if group else total
        for position, block in enumerate(blocks):
            scale, shift = (constant(_values(each)[:, block], np.float64) for each in (scales, zero_points))
            dot, row_sum = Load(dots.take(0, position)), Load(sums.slice(1, block, 1))
            total += (dot.cast(np.float64) - row_sum.cast(np.float64) * shift) * scale
    total *= constant(x.scale / output.scale, np.float64)
    for bias in biases:
        real = Load(builder.reshape(builder.view(bias), [bias.size])).cast(np.float64) * constant(weight_scales(bias))
        total += real / constant(output.scale, np.float64)
    steps = call("round_away", total) + output.zero_point
    return clamp(steps, *activation_range(output, node.op.activation)).cast(np.int32).cast(output.dtype)


def _block_sums(builder: Builder, rows: View, count: int) -> View:
    blocks = rows.split_axis(1, count, rows.shape[1] // count)
    return builder.reduce("sum", Load(blocks), blocks.shape, [2]).take(2, 0)


def _blocks(weights: Tensor, scales: Tensor, bits: int) -> Array:
    """The stored integers, as [rows, blocks, elements]."""
    return unpack(_values(weights), bits).reshape(*scales.shape, -1)


def _values(tensor: Tensor) -> Array:
    assert tensor.data is not None
    return tensor.data


def _finish(builder: Builder, node: Node[Any], shape: Shape, value: Expr, biases: list[Tensor]) -> None:
    for bias in biases:
        value += Load(builder.reshape(builder.view(bias), [bias.size]))
    builder.bind(node.output, builder.compute(shape, activate(value, node.op.activation)))


@lowers(ops.BlockwiseEmbeddingLookup)
def embedding_lookup(builder: Builder, node: Node[ops.BlockwiseEmbeddingLookup]) -> None:
    table, scales, indices = node.inputs
    assert scales.data is not None
    real_scales = View.constant(scales.data, np.float32)
    look_up_packed_rows(builder, node, builder.view(table), node.op.bits, real_scales, builder.view(indices))
