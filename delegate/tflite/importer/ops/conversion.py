"""Ops that change the element type."""

from collections.abc import Sequence

import numpy as np

from ....graph import Tensor, TensorType, ops
from ....graph.op import require, require_dtype
from ....graph.ops.elementwise import is_float
from ...host.option_layouts import FakeQuantOptions
from ..registry import imports
from ..source import Source

# floor(x + _HALF) rounds halves up. With exactly 0.5, the float just below 0.5 would round up to 1 too.
_HALF = np.nextafter(np.float32(0.5), np.float32(0))


@imports("QUANTIZE", newest_version=6)
def quantize(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Quantize(node.output_type().dtype), node.input(0))


@imports("DEQUANTIZE", newest_version=10)
def dequantize(node: Source) -> Sequence[Tensor]:
    if blocks := node.shaped_blocks(0):
        return [node.generated(TensorType(blocks.shape, "float32"), blocks.real, [blocks.stored])]
    x = node.widened_input(0)
    return node.apply(ops.Cast("float32") if is_float(x.dtype) else ops.Dequantize(), x)


@imports("CAST", newest_version=10)
def cast(node: Source) -> Sequence[Tensor]:
    x, dtype = node.widened_input(0), node.output_type().dtype
    if x.dtype == "float64" and dtype == "float16":  # TFLite rounds twice
        x = node.step(ops.Cast("float32"), x)
    return node.apply(ops.Cast(dtype), x)


@imports("BITCAST", newest_version=1)
def bitcast(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Bitcast(node.output_type().dtype), node.input(0))


@imports("FAKE_QUANT", newest_version=2)
def fake_quant(node: Source) -> Sequence[Tensor]:
    options, x = node.options(FakeQuantOptions), node.input(0)
    require_dtype(x, "float32")
    require(not options.narrow_range, "TFLite has no FAKE_QUANT with a narrow range")
    require(1 <= options.bits <= 16, f"FAKE_QUANT takes 1 to 16 bits, not {options.bits}")
    levels = np.float32(2**options.bits - 1)
    scale = (np.float32(options.high) - np.float32(options.low)) / levels
    require(scale >= np.finfo(np.float32).tiny, f"the range from {options.low:g} to {options.high:g} is too short")
    # Nudge the range so that 0 is exactly representable.
    zero_point = np.float32(np.floor(np.clip(-options.low / np.float64(scale), 0, levels).astype(np.float32) + _HALF))
    low, high = (0 - zero_point) * scale, (levels - zero_point) * scale
    before = (ops.Maximum(), low), (ops.Minimum(), high), (ops.Sub(), low), (ops.Mul(), 1 / scale), (ops.Add(), _HALF)
    for op, operand in before:
        x = node.step(op, x, node.constant(operand, np.float32))
    x = node.step(ops.Mul(), node.step(ops.Floor(), x), node.constant(scale, np.float32))
    return node.apply(ops.Add(), x, node.constant(low, np.float32))
