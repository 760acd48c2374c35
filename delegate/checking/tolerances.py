"""How far a node's float results may lie from the reference's, given the same inputs. Integers are exact."""

from __future__ import annotations

import math
from typing import Any

from ..dtypes import float_limits
from ..graph import Node, Tensor, ops
from ..graph.ops.convolution import Convolution
from ..graph.ops.elementwise import Elementwise, is_float
from ..graph.ops.normalization import Normalization
from ..graph.ops.pooling import Pooling
from ..tolerance import EXACT, Tolerance

_COMPLEX_PRODUCT = Tolerance(2e-7)
_CUSTOM = Tolerance(1e-5, 1e-5)

# In a sum of similar terms, the additions all round the same way, each by up to half a unit in the last place.
_DRIFT_PER_TERM, _MOST_DRIFT = 2**-25, 2e-3


def is_inexact(tensor: Tensor) -> bool:
    """Whether the tensor holds real or complex floats."""
    return is_float(tensor.dtype) or tensor.dtype.kind == "c"


def own_tolerance(node: Node[Any]) -> Tolerance:
    """The tolerance of the node's float results, whichever backend computes them."""
    op, output = node.op, next(filter(is_inexact, node.outputs), None)
    if output is None:
        return EXACT
    if isinstance(op, ops.Mul) and output.dtype.kind == "c":
        return _COMPLEX_PRODUCT
    is_ours = any(kind.__name__ in vars(ops) and kind is vars(ops)[kind.__name__] for kind in type(op).__mro__)
    listed = _CUSTOM if op._tolerance == EXACT and not is_ours else op._tolerance
    if listed == EXACT:
        return EXACT
    limits = float_limits(output.dtype)
    narrowing = Tolerance(float(limits.eps), absolute=float(limits.smallest_subnormal))
    drift = Tolerance(min(_DRIFT_PER_TERM * (_terms(node) - 1), _MOST_DRIFT))
    return listed + drift + (narrowing if output.dtype.itemsize < 4 else EXACT)


def rounds(node: Node[Any]) -> bool:
    """Whether the node does float arithmetic, which may round differently once it is fused."""
    return own_tolerance(node) != EXACT or (isinstance(node.op, Elementwise) and is_inexact(node.output))


def may_drift_too_far(node: Node[Any]) -> bool:
    """Whether the node adds so many floats that TFLite's sequential sum is too inaccurate to be the reference."""
    return is_inexact(node.output) and _DRIFT_PER_TERM * _terms(node) > _MOST_DRIFT


def _terms(node: Node[Any]) -> int:
    """How many terms are combined into one result."""
    op, inputs = node.op, node.inputs
    match op:
        case Convolution():
            count = inputs[1].size // node.output.shape[-1]
        case ops.FullyConnected():
            count = inputs[1].shape[1]
        case ops.BatchMatMul():
            count = inputs[0].shape[-2 if op.transpose_a else -1]
        case ops.Sum() | ops.Mean() | ops.ReduceProd():
            count = op.count(inputs[0])
        case Normalization() | ops.CumSum():
            count = inputs[0].shape[op.axis]
        case Pooling() | ops.ReduceWindow():
            count = math.prod(op.size)
        case _:
            count = 1
    return max(count, 1)
