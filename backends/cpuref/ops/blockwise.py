"""Ops on weights that have a scale for each block of a row."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate.bit_packing import unpack
from delegate.graph import Array, Node, ops

from ..elementwise import clamp
from ..quantization import round_away, saturate
from ..table import reference
from .indexing import checked
from .weighted import quantize_dynamically, weight_scales


@reference(ops.BlockwiseFullyConnected)
def fully_connected(
    node: Node[ops.BlockwiseFullyConnected], x: Array, weights: Array, scales: Array, bias: Array | None = None
) -> Array:
    real_weights = _dequantized(weights, scales, node.op.bits).astype(np.float64)
    steps, step = quantize_dynamically(x.reshape(-1, real_weights.shape[1]), asymmetric=True, axes=(-1,))
    result = (steps @ real_weights.T).astype(np.float32) * step
    return clamp(result if bias is None else result + bias.ravel(), *node.op.activation.value).reshape(
        node.output.shape
    )


@reference(ops.AffineBlockwiseFullyConnected)
def affine_fully_connected(
    node: Node[ops.AffineBlockwiseFullyConnected],
    x: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    bias: Array | None = None,
) -> Array:
    source, output = node.inputs[0], node.output
    if x.dtype == np.float32:
        steps, step = _quantize_in_doubles(x) if node.op.asymmetric else quantize_dynamically(x, False, axes=(-1,))
        return _as_floats(node, _sum_of_blocks(steps, weights, scales, zero_points, node.op.bits) * step, bias)
    total = _sum_of_blocks(x.astype(np.int32) - source.zero_point, weights, scales, zero_points, node.op.bits)
    total *= source.scale / output.scale
    if bias is not None:
        total += bias.ravel() * weight_scales(node.inputs[4]) / output.scale
    return saturate(np.clip(round_away(total), -256, 256).astype(np.int64), output, node.op.activation)


@reference(ops.MicroscaledFullyConnected)
def microscaled_fully_connected(
    node: Node[ops.MicroscaledFullyConnected],
    x: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    bias: Array | None = None,
) -> Array:
    groups = x.reshape(-1, node.op.GROUP)
    least = np.fmax.reduce(np.abs(groups), -1, keepdims=True) / (7 + np.float32(node.op.dilation))
    # TFLite rounds the logarithm to float32, so a value just above a power of two may still get that power.
    step = np.exp2(np.ceil(np.log2(np.where(least > 0, least, 1).astype(np.float64)).astype(np.float32)))
    rounded = np.clip(np.rint(groups / step), -8, 7).astype(np.float64) * step
    return _as_floats(node, _sum_of_blocks(rounded.reshape(x.shape), weights, scales, zero_points, node.op.bits), bias)


def _quantize_in_doubles(x: Array) -> tuple[Array, Array]:
    """Like an asymmetric `quantize_dynamically`, but rounding as TFLite's portable code does, partly in float64."""
    low, high = (each.reduce(x, -1, np.float64, keepdims=True, initial=0) for each in (np.fmin, np.fmax))
    scale = np.where(high == low, 1, (high - low) / 255)
    is_from_low = 128 - low / scale < 127 + high / scale
    zero_point = round_away(np.where(is_from_low, -128 - low / scale, 127 - high / scale)).astype(np.float32)
    step = scale.astype(np.float32)
    return np.clip(round_away(zero_point + x * (1 / step)), -128, 127) - zero_point, step


def _sum_of_blocks(x: Array, weights: Array, scales: Array, zero_points: Array, bits: int) -> Array:
    """Multiply `x` by the dequantised weights in float64, adding the blocks in order."""
    total, count = np.zeros((len(x), len(weights))), scales.shape[1]
    blocks = zip(np.hsplit(x.astype(np.float64), count), np.hsplit(unpack(weights, bits), count), strict=True)
    for (rows, stored), scale, zero_point in zip(blocks, scales.T, zero_points.T, strict=True):
        total += (rows @ stored.T - rows.sum(-1, keepdims=True) * zero_point) * scale
    return total


def _as_floats(node: Node[Any], total: Array, bias: Array | None) -> Array:
    return clamp((total if bias is None else total + bias.ravel()).astype(np.float32), *node.op.activation.value)


@reference(ops.BlockwiseEmbeddingLookup)
def embedding_lookup(node: Node[ops.BlockwiseEmbeddingLookup], table: Array, scales: Array, indices: Array) -> Array:
    rows = checked(indices, len(table))
    return _dequantized(table[rows], scales[rows], node.op.bits)


def _dequantized(packed: Array, scales: Array, bits: int) -> Array:
    values = unpack(packed, bits)
    return np.asarray(values * np.repeat(scales.astype(np.float32), values.shape[-1] // scales.shape[-1], axis=-1))
