"""What follows the sum of products in every op with weights: the bias, the rescaling and the activation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph import Array, DType, Node, Tensor
from ...graph.ops import Activation
from ..builder import Builder
from ..expr import Expr, Load
from ..quantization import activate, saturate


def accumulator_type(x: Tensor) -> DType:
    return np.dtype(np.float32 if x.dtype.kind == "f" else np.int32)


def zero_points(x: Tensor, weights: Tensor) -> dict[str, int]:
    return {"input_zero_point": x.zero_point, "weight_zero_point": weights.zero_point}


def output_scales(x: Tensor, weights: Tensor, output: Tensor) -> Array:
    """From steps of the sum to steps of the output, for each channel or for all."""
    assert weights.quantization is not None
    return np.asarray(x.scale * np.array(weights.quantization.scales) / output.scale)


def finish(
    builder: Builder, node: Node[Any], total: Expr, activation: Activation, rescale: Callable[[Expr], Expr]
) -> Expr:
    """The node's output from its sums, whose last axis is the channels. `rescale` is used if they are integers."""
    for bias in node.inputs[2:]:
        total += Load(builder.reshape(builder.view(bias), [bias.size]))
    if node.output.dtype.kind == "f":
        return activate(total, activation)
    return saturate(rescale(total), node.output, activation)
