"""Pools."""

import functools
from collections.abc import Sequence
from ctypes import Structure, c_int

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import require_rank
from ...graph.ops.pooling import Pooling
from ..importer import Source, imports
from .attributes import activation, padding

_PADDINGS: dict[str, ops.Padding] = {"SAME": "same", "VALID": "valid"}


class PoolOptions(Structure):
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("filter_width", c_int),
        ("filter_height", c_int),
        ("activation", c_int),
    )


def pool_2d(op: type[Pooling], node: Source) -> Sequence[Tensor]:
    options = node.options(PoolOptions)
    size, stride = (options.filter_height, options.filter_width), (options.stride_height, options.stride_width)
    return node.apply(op(size, stride, (), padding(options.padding), activation(options.activation)), node.input(0))


def pool_3d(op: type[Pooling], node: Source) -> Sequence[Tensor]:
    require_rank(node.input(0), 5)
    size, stride = (node.custom_option(key, lambda values: tuple(map(int, values))) for key in ("ksize", "strides"))
    if node.custom_option("data_format", str) != "NDHWC" or not size[::4] == stride[::4] == (1, 1):
        raise UnsupportedError("a 3-D pool must be NDHWC, and leave the batch and the channels alone")
    rule = node.custom_option("padding", _PADDINGS.__getitem__)
    return node.apply(op(size[1:-1], stride[1:-1], padding=rule), node.input(0))


imports("AVERAGE_POOL_2D", newest_version=3)(functools.partial(pool_2d, ops.AveragePool))
imports("MAX_POOL_2D", newest_version=3)(functools.partial(pool_2d, ops.MaxPool))
imports("L2_POOL_2D", newest_version=1)(functools.partial(pool_2d, ops.L2Pool))
imports("AveragePool3D", newest_version=1, custom=True)(functools.partial(pool_3d, ops.AveragePool))
imports("MaxPool3D", newest_version=1, custom=True)(functools.partial(pool_3d, ops.MaxPool))
