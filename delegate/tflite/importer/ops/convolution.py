"""Convolutions."""

from collections.abc import Sequence
from ctypes import Structure

import numpy as np

from ....graph import Shape, Tensor, ops
from ....graph.op import require, require_rank
from ...host.option_layouts import ConvOptions, DepthwiseOptions, TransposeOptions, VolumeOptions
from ..registry import imports
from ..source import Source
from .attributes import activation, padding
from .weighted import operands

_INT32 = 2  # as a TfLiteType


@imports("CONV_2D", newest_version=8)
def conv_2d(node: Source) -> Sequence[Tensor]:
    return _convolution(node, ops.Conv2D, node.options(ConvOptions))


@imports("DEPTHWISE_CONV_2D", newest_version=7)
def depthwise_conv_2d(node: Source) -> Sequence[Tensor]:
    return _convolution(node, ops.DepthwiseConv2D, node.options(DepthwiseOptions))


def _convolution(node: Source, op: type[ops.Conv2D | ops.DepthwiseConv2D], options: Structure) -> Sequence[Tensor]:
    stride, dilation = (options.stride_height, options.stride_width), (options.dilation_height, options.dilation_width)
    convolution = op(stride, dilation, padding(options.padding), activation(options.activation), finite=True)
    return node.apply(convolution, *operands(node))


@imports("CONV_3D", newest_version=1)
def conv_3d(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Conv3D(*_volume_attributes(node), finite=True), *node.inputs())


@imports("TRANSPOSE_CONV", newest_version=5)
def transpose_conv(node: Source) -> Sequence[Tensor]:
    options = node.options(TransposeOptions)
    x, weights, *bias = operands(node, x=2, bias=3)
    forward = ops.Conv2D((options.stride_height, options.stride_width), padding=padding(options.padding))
    natural = _natural_size(forward, x, weights)
    size = _requested_size(node, x, weights.shape[0], natural)
    if not bias and x.dtype == np.int16 and node.host.version >= 5 and options.bias_type == _INT32:
        bias = [node.constant(np.zeros(weights.shape[0]), np.int32)]  # the bias's type decides how sums are rounded
    op = ops.TransposeConv2D(
        forward.stride, (1, 1), forward.padding, activation(options.activation), size=size, finite=True
    )
    return node.apply(op, x, weights, *bias)


@imports("Convolution2DTransposeBias", newest_version=1, custom=True)
def transpose_conv_with_bias(node: Source) -> Sequence[Tensor]:
    """MediaPipe's op. Its options are the first three fields of TRANSPOSE_CONV's, as they lie in memory."""
    require(len(node.host.custom_options) >= 12, "the options must hold the padding and two strides")
    code, stride_width, stride_height = np.frombuffer(node.host.custom_options, "<i4", 3).tolist()
    forward = ops.Conv2D((stride_height, stride_width), padding=padding(code))
    size = _natural_size(forward, node.input(0), node.input(1))
    op = ops.TransposeConv2D(forward.stride, padding=forward.padding, size=size, finite=True)
    return node.apply(op, *node.inputs())


@imports("CONV_3D_TRANSPOSE", newest_version=1)
def conv_3d_transpose(node: Source) -> Sequence[Tensor]:
    attributes = _volume_attributes(node)
    x, weights, *bias = operands(node, x=2, bias=3)
    natural = _natural_size(ops.Conv3D(*attributes), x, weights)
    size = _requested_size(node, x, weights.shape[3], natural)
    return node.apply(ops.TransposeConv3D(*attributes, size=size, finite=True), x, weights, *bias)


def _volume_attributes(node: Source) -> tuple[Shape, Shape, ops.Padding, ops.Activation]:
    options = node.options(VolumeOptions)
    stride = options.stride_depth, options.stride_height, options.stride_width
    dilation = options.dilation_depth, options.dilation_height, options.dilation_width
    return stride, dilation, padding(options.padding), activation(options.activation)


def _natural_size(forward: ops.Conv2D | ops.Conv3D, x: Tensor, weights: Tensor) -> Shape:
    """The output size at which the forward convolution gives the shape of `x` with no positions left over."""
    require_rank(x, len(forward.weight_axes))
    require_rank(weights, x.rank)
    sizes = [weights.shape[axis] for axis in forward.weight_axes[1:-1]]
    axes = zip(x.shape[1:-1], sizes, forward.stride, forward.dilation, strict=True)
    return tuple(
        extent * stride if forward.padding == "same" else ops.Window(size, stride, dilation, outputs=extent).reach
        for extent, size, stride, dilation in axes
    )


def _requested_size(node: Source, x: Tensor, channels: int, natural: Shape) -> Shape:
    shape = node.integers(0, guess=lambda: (x.shape[0], *natural, channels))
    fits = len(shape) == x.rank and (shape[0], shape[-1]) == (x.shape[0], channels)
    require(fits, f"the output shape {list(shape)} must have a batch of {x.shape[0]} and {channels} channels")
    return shape[1:-1]
