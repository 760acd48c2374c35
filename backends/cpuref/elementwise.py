"""Helpers for the reference functions of elementwise ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from delegate.errors import ExecutionError
from delegate.graph import Array, Node, Op, Tensor
from delegate.graph.ops.elementwise import NARROW_FLOATS, whole_bounds

from .quantization import centered, round_away
from .table import Reference, reference


def elementwise(op_type: type[Op], plain: Reference, quantized: Reference | None = None) -> None:
    """Register `plain(node, *arrays)` for an op, and `quantized` for quantised inputs. Narrow floats are widened."""

    @reference(op_type)
    def evaluate(node: Node[Any], *values: Array) -> Array:
        function = quantized if quantized and node.op.rescales(node.inputs[0]) else plain
        return np.asarray(function(node, *map(widen, values))).astype(node.output.dtype, copy=False)


def simply(function: Callable[..., Any]) -> Reference:
    """Adapt a function of arrays to the signature of a reference, ignoring the node."""
    return lambda node, *values: function(*values)


def widen(x: Array) -> Array:
    """Convert float16, bfloat16 and float8 to float32. Other types are unchanged."""
    return x.astype(np.float32) if x.dtype.name in NARROW_FLOATS else x


def rounded_once(function: Callable[[Array], Any], x: Array) -> Array:
    """Apply `function` in float64 and round once, so that a float32 result does not depend on the maths library."""
    return np.asarray(function(np.asarray(x, np.float64)), x.dtype)


def demand(condition: Any, problem: str) -> None:
    """Raise ExecutionError with the message `problem` unless `condition` holds for every element."""
    if not np.all(condition):
        raise ExecutionError(problem)


def scale32(tensor: Tensor) -> np.float32:
    """The scale, for the kernels that combine scales in float32."""
    return np.float32(tensor.scale)


def real_values(x: Array, tensor: Tensor) -> Array:
    """Dequantise to float32."""
    return np.asarray(centered(x, tensor).astype(np.float32) * scale32(tensor))


def clamp(x: Array, low: float, high: float) -> Array:
    """Clamp `x` without changing its type. For integers, the bounds are rounded inwards."""
    if x.dtype.kind == "f":
        return np.asarray(np.clip(x, x.dtype.type(low), x.dtype.type(high)))
    return np.asarray(np.clip(x, *np.array(whole_bounds(low, high, x.dtype), x.dtype)))


def store(steps: Array, output: Tensor, low: float = -np.inf, high: float = np.inf) -> Array:
    """Convert multiples of the output's scale to stored values, clamped to the real bounds and the type's range."""
    limits = np.iinfo(output.dtype)
    steps = np.clip(steps, *round_away(np.array([low, high], np.float32) / scale32(output)).astype(np.float64))
    return np.asarray(np.clip(steps + output.zero_point, limits.min, limits.max), output.dtype)
