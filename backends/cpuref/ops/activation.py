"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from delegate.graph import Array, Node, ops

from ..elementwise import clamp, elementwise, rounded_once, scale32, simply, store
from ..lookup import logistic_int16, tanh_int16, through_table
from ..quantization import centered, quantize_multiplier, rescale, rounding_shift_right, saturate
from ..table import Reference


def _same_real(node: Node[Any], x: Array) -> Array:
    """The input rescaled to the output's scale, without the zero point."""
    return rescale(centered(x, node.inputs[0]), node.inputs[0].scale / node.output.scale)


def quantized_clamp(node: Node[ops.Clamp], x: Array) -> Array:
    return store(_same_real(node, x), node.output, node.op.low, node.op.high)


def leaky_relu(node: Node[ops.LeakyRelu], x: Array) -> Array:
    return np.where(x > 0, x, x * x.dtype.type(node.op.alpha))


def quantized_leaky_relu(node: Node[ops.LeakyRelu], x: Array) -> Array:
    (source,), output = node.inputs, node.output
    steps, slope = centered(x, source), source.scale * node.op.alpha / output.scale
    leaked = rescale(steps, abs(slope)) * (-1 if slope < 0 else 1)
    return saturate(np.where(steps >= 0, _same_real(node, x), leaked), output)


def quantized_prelu(node: Node[ops.Prelu], x: Array, alpha: Array) -> Array:
    (source, slopes), output = node.inputs, node.output
    steps = centered(x, source)
    leaked = rescale(steps * centered(alpha, slopes), source.scale * slopes.scale / output.scale)
    return saturate(np.where(steps >= 0, _same_real(node, x), leaked), output)


def elu(node: Node[ops.Elu], x: Array) -> Array:
    return np.where(x < 0, rounded_once(np.expm1, x), x)


def gelu(node: Node[ops.Gelu], x: Array) -> Any:
    number = x.dtype.type
    if node.op.approximate:
        inner = number(math.sqrt(2 / math.pi)) * (x + number(0.044715) * x * x * x)
        return number(0.5) * x * (number(1) + rounded_once(np.tanh, inner))
    erfc = np.vectorize(math.erfc, otypes=[np.float64])
    return number(0.5) * x * rounded_once(erfc, x * number(-math.sqrt(0.5)))


def quantized_hard_swish(node: Node[ops.HardSwish], x: Array) -> Array:
    """In 16-bit fixed point: x times a gate, which is x / 3 clamped to [-1, 1] and then mapped to [0, 1]."""
    (source,), output = node.inputs, node.output
    fine, fine_scale = centered(x, source) << 7, scale32(source) / np.float32(128)
    multiplier, shift = _short_multiplier(fine_scale / np.float32(3 / 32768))
    gate = _short_product(_short(fine << max(shift - 1, 0)), multiplier)
    gate = _short(gate << 1) if shift > 0 else rounding_shift_right(gate, -shift)
    multiplier, shift = _short_multiplier(fine_scale / scale32(output))
    product = ((gate + 2**15) >> 1) * _short_product(fine, multiplier)
    return saturate(rounding_shift_right(np.sign(product) * (np.abs(product) >> 15), -shift), output)


def _short(x: Array) -> Array:
    return np.asarray(np.clip(x, -(2**15), 2**15 - 1))


def _short_product(x: Array, multiplier: int) -> Array:
    return np.asarray((x * multiplier + 2**14) >> 15)


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    multiplier, shift = quantize_multiplier(real)
    return min((int(multiplier) + 2**15) >> 16, 2**15 - 1), int(shift)


def logistic(node: Node[ops.Logistic], x: Array) -> Any:
    return np.reciprocal(x.dtype.type(1) + rounded_once(np.exp, -x))


def tanh(node: Node[ops.Tanh], x: Array) -> Array:
    return rounded_once(np.tanh, x)


def sigmoidal(real: Reference, int16: Callable[[Array, float], Array]) -> Reference:
    """The quantised reference of Logistic or Tanh: the `int16` function for int16, and otherwise a table of `real`."""
    return lambda node, x: int16(x, node.inputs[0].scale) if x.dtype == np.int16 else through_table(real)(node, x)


elementwise(ops.Clamp, lambda node, x: clamp(x, node.op.low, node.op.high), quantized_clamp)
elementwise(ops.LeakyRelu, leaky_relu, quantized_leaky_relu)
elementwise(ops.Prelu, simply(lambda x, alpha: np.where(x >= 0, x, x * alpha)), quantized_prelu)
elementwise(ops.Elu, elu, through_table(elu))
elementwise(ops.Gelu, gelu, through_table(gelu))
elementwise(ops.HardSwish, simply(lambda x: x * np.clip(x + 3, 0, 6) / 6), quantized_hard_swish)
elementwise(ops.Logistic, logistic, sigmoidal(logistic, logistic_int16))
elementwise(ops.Tanh, tanh, sigmoidal(tanh, tanh_int16))
