"""Finds the scales at which TFLite's own arithmetic overflows, so that there is no right answer to give."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...errors import UnsupportedError
from ...graph import Node, Op, ops

# Above this gain, rescaling a 16-bit input overflows int32. Well below it, any nonzero input already saturates.
_LARGEST_GAIN = 2.0**16
# Some kernels only left-shift an int32 sum and multiply it. That wraps around identically on every machine, and our
# kernels match it.
_LARGEST_WRAPPING_GAIN = 2.0**30
_SUMS = ops.Mean, ops.Sum
_SUMS_OF_PRODUCTS = ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv2D, ops.BatchMatMul
_COMPARISONS = ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual


def _product(scales: list[float]) -> float:
    return scales[0] * scales[1] if len(scales) > 1 else scales[0]


# The real value of one unit of an op's unscaled result, from its input scales. For ops that are not listed it is the
# largest input scale, and matters only if the result is quantised.
_STEPS: dict[type[Op], Callable[[list[float]], float]] = {
    **dict.fromkeys((ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv2D), _product),
    **dict.fromkeys((ops.FullyConnected, ops.BatchMatMul, ops.Mul), _product),
    **dict.fromkeys((ops.Lstm, ops.Svdf), max),
    ops.Prelu: lambda scales: max(scales[0], _product(scales)),
    ops.SquaredDifference: lambda scales: max(scales) ** 2,
    ops.Div: lambda scales: scales[0] / scales[-1],
    # Attention masks give softmax huge input scales, but TFLite caps its multiplier.
    ops.Softmax: lambda scales: 0.0,
    # Comparisons shift 8-bit inputs left by 8 bits, and then multiply them by the scale itself.
    **dict.fromkeys(_COMPARISONS, lambda scales: max(scales) * 2**9),
}

# From the input's scale, the output scale at which the kernel's right shift becomes as wide as its type.
_COARSEST: dict[type[Op], Callable[[float], float]] = {
    ops.HardSwish: lambda scale: 2**8 * scale,
    ops.Rsqrt: lambda scale: 2**11 / math.sqrt(scale),
}


def _largest_gain(node: Node[Any]) -> float:
    has_bytes = node.inputs[0].dtype.itemsize == 1
    wraps = isinstance(node.op, _SUMS) or (isinstance(node.op, _SUMS_OF_PRODUCTS) and has_bytes)
    return _LARGEST_WRAPPING_GAIN if wraps else _LARGEST_GAIN


def require_moderate_scales(node: Node[Any]) -> None:
    """Raise UnsupportedError if the node's scales would make TFLite's kernel overflow."""
    scales = [max(x.quantization.scales) for x in node.inputs if x.quantization]
    quantization = node.output.quantization
    if quantization and quantization.per_channel and type(node.op) in _STEPS:
        raise UnsupportedError(f"{node.output} must be quantised with a single scale")
    if scales and (quantization or type(node.op) in _STEPS):
        gain = _STEPS.get(type(node.op), max)(scales) / (min(quantization.scales) if quantization else 1)
        if gain >= (limit := _largest_gain(node)):
            raise UnsupportedError(f"the scales magnify by {gain:.3g}, past the {limit:.3g} where TFLite overflows")
    if scales and quantization and type(node.op) in _COARSEST:
        coarsest = _COARSEST[type(node.op)](scales[0])
        if max(quantization.scales) >= coarsest:
            raise UnsupportedError(
                f"the output's scale is coarser than {coarsest:.3g}, where TFLite's kernel overflows"
            )
