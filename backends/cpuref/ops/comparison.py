"""Elementwise comparisons, and selection by a bool condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate.graph import Array, Node, Op, ops

from ..elementwise import elementwise
from ..quantization import centered, rescale
from ..table import reference

_RELATIONS: dict[type[Op], np.ufunc] = {
    ops.Equal: np.equal,
    ops.NotEqual: np.not_equal,
    ops.Less: np.less,
    ops.LessEqual: np.less_equal,
    ops.Greater: np.greater,
    ops.GreaterEqual: np.greater_equal,
}


def compare(node: Node[Any], *values: Array) -> Any:
    return _RELATIONS[type(node.op)](*values)


def compare_quantized(node: Node[Any], *values: Array) -> Any:
    return compare(node, *(rescale(centered(x, t) << 8, t.scale) for x, t in zip(values, node.inputs, strict=True)))


for _op in _RELATIONS:
    elementwise(_op, compare, compare_quantized)


@reference(ops.Select)
def select(node: Node[ops.Select], condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)
