"""What all ops with weights share: preparing the input, the sum of products, and what follows it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...graph import Array, Node, Shape, Tensor
from ...graph.op import broadcast_shapes
from ...graph.ops import Activation
from ...graph.ops.weighted import is_dynamic_range
from ..builder import Builder, constant, load_along, may_have_elements
from ..expr import Constant, Expr, Load, call, clamp, maximum, select
from ..primitives import Contraction, MatMul
from ..quantization import fixed_point, rescale, saturate
from ..view import View

_SIGNS = View.constant([1, -1], np.float32)  # made once, so that layers with the same input can share its quantisation


@dataclass(frozen=True)
class Factor:
    """An operand of a contraction. A dynamic-range input has a `scale`, and maybe an `offset`, from each run."""

    view: View
    zero_point: int = 0
    scale: Expr | None = None
    offset: Expr | None = None


def input_factor(builder: Builder, view: View, x: Tensor, weights: Tensor, asymmetric: bool, axes: int = 1) -> Factor:
    """The input as a Factor, quantised first if the op is dynamic-range."""
    if is_dynamic_range(x, weights):
        return quantize_dynamically(builder, view, asymmetric, axes)
    return Factor(view, x.zero_point)


def quantize_dynamically(builder: Builder, view: View, asymmetric: bool, axes: int = 1) -> Factor:
    """Quantise to int8, with one scale across the last `axes` axes."""
    value, block = Load(view), range(-axes, 0)

    def per_block(value: Expr) -> Expr:
        return Load(builder.compute((*view.shape[:-axes], *[1] * axes), value))

    if not asymmetric:
        reach: Expr = Load(builder.reduce("maximum", abs(value), view.shape, block))
        reach = per_block(select(reach > 0, reach, 127))
        steps = clamp(_nearest(value * per_block(127 / reach)), -127, 127)
        return Factor(builder.compute(view.shape, steps.cast(np.int8)), scale=per_block(reach / 127))
    twice = view.insert_axis(-1 - axes, 2)  # one pass finds the greatest and the least
    ends = builder.reduce("maximum", Load(twice) * load_along(_SIGNS, 0, 1 + axes), twice.shape, block)
    above, below = (maximum(Load(ends.take(view.rank - axes, side)), 0) for side in range(2))
    width = above + below
    scale = per_block(select(width > 0, width / 255, 1))
    offset = per_block(_nearest(below / scale - 128))
    steps = clamp(_nearest(value * per_block(1 / scale)) + offset, -128, 127)
    return Factor(builder.compute(view.shape, steps.cast(np.int8)), scale=scale, offset=offset)


def _nearest(x: Expr) -> Expr:
    return call("round_away", x).cast(np.int32)


def reshaped(builder: Builder, view: View, shape: Sequence[int]) -> View:
    """Like `Builder.reshape`, but constant weights stay constant, so that a backend can pack them once."""
    return View.constant(view.array().reshape(shape)) if view.is_constant else builder.reshape(view, shape)


def contract(
    builder: Builder,
    primitive: type[Contraction],
    shape: Shape,
    x: Factor,
    weights: Factor,
    summed: Sequence[int],
    **fields: Any,
) -> Expr:
    """The sums of products of two factors, minus their zero points. `summed` lists the weights' summed axes."""
    kernel = weights.view
    dtype = np.float32 if x.view.dtype.kind == "f" else np.int32 if _fits_int32(x.view, kernel, summed) else np.int64
    if not may_have_elements(kernel):
        return Constant(0, dtype)
    views = x.view, kernel
    if primitive is MatMul:
        views = (
            x.view.broadcast_to((*shape[:-1], x.view.shape[-1])),
            kernel.broadcast_to((*shape[:-2], *kernel.shape[-2:])),
        )
    zero_points = {"input_zero_point": x.zero_point, "weight_zero_point": weights.zero_point}
    total = Load(builder.accumulate(primitive, shape, dtype, input=views[0], weights=views[1], **zero_points, **fields))
    if x.offset is None:
        return total
    # Σ (x - offset) w = Σ x w - offset Σ w.
    if kernel.is_constant:
        sums = View.constant(kernel.array().sum(tuple(summed), np.int32, keepdims=True))
    else:
        sums = builder.reduce("sum", Load(kernel).cast(np.int32), kernel.shape, summed)
    return total - x.offset * Load(sums if primitive is MatMul else builder.reshape(sums, shape[-1:]))


def _fits_int32(x: View, kernel: View, summed: Sequence[int]) -> bool:
    """Whether to sum in int32. 8-bit sums may wrap, as TFLite's do; those of an int16 input must provably fit."""
    if x.dtype.itemsize == 1:
        return True
    if kernel.is_constant:
        gain = np.abs(kernel.array().astype(np.int32)).sum(tuple(summed), np.int64).max(initial=0)
    else:
        gain = math.prod(kernel.shape[axis] for axis in summed) * -np.iinfo(kernel.dtype).min
    return bool(gain < 2**16)


def multiply(builder: Builder, x: Factor, weights: Factor) -> Expr:
    """[..., M, K] by [..., K, N]."""
    return contract(builder, MatMul, product_shape(x.view, weights.view), x, weights, summed=[-2])


def product_shape(a: View, b: View) -> Shape:
    """The shape of the matrix product of two views."""
    return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def weight_scales(weights: Tensor) -> Array:
    """The weights' scales as an array."""
    assert weights.quantization is not None
    return np.array(weights.quantization.scales)


def dequantized(total: Expr, x: Factor, scales: Array) -> Expr:
    """The real value of a dynamic-range sum, given the weights' scales."""
    assert x.scale is not None
    return total.cast(np.float32) * (x.scale * constant(scales, np.float32))


def output_scales(node: Node[Any]) -> Array:
    """The factors that convert the integer sums to the output's scale."""
    return node.inputs[0].scale * weight_scales(node.inputs[1]) / node.output.scale


def rescale_sum(total: Expr, scales: Array) -> Expr:
    """Rescale in fixed point. For an int64 sum, the multiplier has only 15 bits, and there is a single rounding."""
    if total.dtype == np.int32:
        return rescale(total, scales)
    multiplier, shift = (part.astype(np.int64) for part in fixed_point(scales))
    short, right = np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), np.maximum(15 - shift, 1)
    return ((total * constant(short) + constant(1 << (right - 1))) >> constant(right)).cast(np.int32)


def finish(
    builder: Builder,
    node: Node[Any],
    x: Factor,
    total: Expr,
    activation: Activation,
    requantize: Callable[[Expr], Expr],
    finite: bool = False,
) -> Expr:
    """Add the bias to sums [..., channels], and apply the activation. `requantize` serves a quantised output."""
    source, weights, *biases = node.inputs
    if x.scale is not None:
        total = dequantized(total, x, weight_scales(weights))
    elif source.dtype == np.int16:
        total = total.cast(biases[0].dtype if biases and weights.dtype != np.int16 else np.int64)
    for bias in biases:
        total += Load(builder.reshape(builder.view(bias), [bias.size])).cast(total.dtype)
    if node.output.dtype.kind == "f":
        return clamp(total, *activation.bounds(total.dtype, finite))
    return saturate(requantize(total), node.output, activation)
