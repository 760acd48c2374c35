"""Follows open sizes through float32 arithmetic, so that `int(ceil(length / 3))` is an open size again.

The floats themselves stay nodes of the graph, and are dropped if nothing else reads them. Only their *shadows* are
folded: int32 constants that hold their bits.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph import Node, Op, Tensor, TensorType, ops
from ...sizes import computed
from .size_folding import MOVEMENTS, Evaluate, constant_of_sizes, holds_sizes, is_like_a_shape, rows_of

_MINUS_ONE = int(np.float32(-1).view(np.int32))
_is_less = functools.partial(computed, "float <")


def _negated(x: int) -> int:
    return computed("float *", x, _MINUS_ONE)


# Each function maps the bits of floats to the bits of a float, or to a bool.
_ELEMENTWISE: dict[type[Op], Callable[..., int]] = {
    ops.Add: functools.partial(computed, "float +"),
    ops.Sub: lambda a, b: computed("float +", a, _negated(b)),
    ops.Mul: functools.partial(computed, "float *"),
    ops.Div: functools.partial(computed, "float /"),
    ops.Maximum: lambda a, b: a + (b - a) * _is_less(a, b),
    ops.Minimum: lambda a, b: a + (b - a) * _is_less(b, a),
    ops.Neg: _negated,
    ops.Floor: functools.partial(computed, "floor"),
    ops.Ceil: lambda x: _negated(computed("floor", _negated(x))),
    ops.Round: functools.partial(computed, "round"),
    ops.Sqrt: functools.partial(computed, "sqrt"),
    ops.Less: lambda a, b: bool(_is_less(a, b)),
    ops.Greater: lambda a, b: bool(_is_less(b, a)),
    ops.LessEqual: lambda a, b: not _is_less(b, a),
    ops.GreaterEqual: lambda a, b: not _is_less(a, b),
}
_CASTS = {"if": "to float", "fi": "to integer"}  # by the kinds of the two types


class Shadows:
    """The shadows of one graph's float tensors."""

    def __init__(self) -> None:
        self._of: dict[Tensor, Tensor] = {}

    def follow(self, node: Node[Any], evaluate: Evaluate) -> tuple[Tensor, ...] | None:
        """Track a node. Returns its output as a constant if it turns floats with shadows into integers or bools."""
        is_start = isinstance(node.op, ops.Cast) and holds_sizes(node.inputs[0])
        if not is_start and self._of.keys().isdisjoint(node.inputs):
            return None
        inputs = [shadow for tensor in node.inputs if (shadow := self._shadow(tensor))]
        if len(inputs) < len(node.inputs) or len(node.outputs) != 1 or not is_like_a_shape(node.output):
            return None
        is_float = node.output.dtype == "float32"
        output = Tensor(node.output.name, TensorType(node.output.shape, np.int32) if is_float else node.output.type)
        on_bits = dataclasses.replace(node, inputs=tuple(inputs), outputs=(output,))
        if type(node.op) in MOVEMENTS:
            results = evaluate(on_bits)
        elif function := _function_of(node):
            try:
                results = (constant_of_sizes(output.name, output.type, [function(*row) for row in rows_of(on_bits)]),)
            except ArithmeticError:
                return None
        else:
            return None
        if results and is_float:
            self._of[node.output] = results[0]
        return None if is_float else results

    def _shadow(self, tensor: Tensor) -> Tensor | None:
        if tensor.data is None or not is_like_a_shape(tensor):
            return self._of.get(tensor)
        if tensor.dtype != "float32":
            return tensor
        is_finite = np.isfinite(tensor.data).all()
        return (
            Tensor(tensor.name, TensorType(tensor.shape, np.int32), tensor.data.view(np.int32)) if is_finite else None
        )


def _function_of(node: Node[Any]) -> Callable[..., int] | None:
    if isinstance(node.op, ops.Cast):
        step = _CASTS.get(node.inputs[0].dtype.kind + node.output.dtype.kind)
        return functools.partial(computed, step) if step else None
    is_plain = getattr(node.op, "activation", ops.Activation.NONE) is ops.Activation.NONE and len(node.inputs) <= 2
    return _ELEMENTWISE.get(type(node.op)) if is_plain else None
