"""What all ops with weights share."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate.graph import Array, Node


def factors(node: Node[Any], x: Array, weights: Array) -> tuple[Array, Array]:
    """The operands less their zero points, in float64, where every sum of quantised products is exact."""
    return x.astype(np.float64) - node.inputs[0].zero_point, weights.astype(np.float64) - node.inputs[1].zero_point


def with_bias(total: Array, bias: Array | None) -> Array:
    return total if bias is None else total + bias.ravel()


def output_scales(node: Node[Any]) -> Array:
    """From steps of the sum to steps of the output, for each channel or for all."""
    x, weights = node.inputs[:2]
    assert weights.quantization is not None
    return np.asarray(x.scale * np.array(weights.quantization.scales) / node.output.scale)
