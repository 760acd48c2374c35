"""Convolutions."""

from collections.abc import Sequence
from ctypes import Structure, c_int

from ...graph import Tensor, ops
from ..importer import Source, imports
from .attributes import activation, padding


class ConvOptions(Structure):
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("activation", c_int),
        ("dilation_width", c_int),
        ("dilation_height", c_int),
    )


class DepthwiseOptions(Structure):
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("depth_multiplier", c_int),  # the kernel takes it from the shapes instead
        ("activation", c_int),
        ("dilation_width", c_int),
        ("dilation_height", c_int),
    )


@imports("CONV_2D", newest_version=8)
def conv_2d(node: Source) -> Sequence[Tensor]:
    return _convolution(node, ops.Conv2D, node.options(ConvOptions))


@imports("DEPTHWISE_CONV_2D", newest_version=7)
def depthwise_conv_2d(node: Source) -> Sequence[Tensor]:
    return _convolution(node, ops.DepthwiseConv2D, node.options(DepthwiseOptions))


def _convolution(node: Source, op: type[ops.Conv2D | ops.DepthwiseConv2D], options: Structure) -> Sequence[Tensor]:
    stride, dilation = (options.stride_height, options.stride_width), (options.dilation_height, options.dilation_width)
    return node.apply(op(stride, dilation, padding(options.padding), activation(options.activation)), *node.inputs())
