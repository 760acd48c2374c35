"""Convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...graph import Node, ops
from ..builder import Builder, lowers
from ..expr import Expr, Load
from ..primitives import Contraction, Conv, DepthwiseConv
from ..quantization import rescale
from ..view import View
from .weighted import accumulator_type, finish, output_scales, zero_points


@lowers(ops.Conv2D)
def conv_2d(builder: Builder, node: Node[ops.Conv2D]) -> None:
    _convolve(builder, node, Conv, builder.view(node.inputs[0]), builder.view(node.inputs[1]))


@lowers(ops.DepthwiseConv2D)
def depthwise_conv_2d(builder: Builder, node: Node[ops.DepthwiseConv2D]) -> None:
    image, weights = builder.view(node.inputs[0]), builder.view(node.inputs[1])
    channels = weights.shape[3]
    if image.shape[3] == 1:  # every output reads the one channel, which is an ordinary convolution
        _convolve(builder, node, Conv, image, weights.transpose([3, 1, 2, 0]))
        return
    repeated = builder.reshape(image.insert_axis(-1, channels // image.shape[3]), (*image.shape[:3], channels))
    _convolve(builder, node, DepthwiseConv, repeated, weights.take(0, 0))


def _convolve(builder: Builder, node: Node[Any], primitive: type[Contraction], image: View, kernel: View) -> None:
    x, weights = node.inputs[:2]
    total = builder.accumulate(
        primitive,
        node.output.shape,
        accumulator_type(x),
        input=builder.channels_last(image),
        weights=kernel,
        windows=node.op.windows(x, weights),
        **zero_points(x, weights),
    )

    def requantize(total: Expr) -> Expr:
        if x.dtype == np.uint8:  # the older kernels multiply the two scales in float32
            return rescale(total, float(np.float32(x.scale) * np.float32(weights.scale)) / node.output.scale)
        return rescale(total, output_scales(x, weights, node.output))

    builder.define(node.output, finish(builder, node, Load(total), node.op.activation, requantize))
