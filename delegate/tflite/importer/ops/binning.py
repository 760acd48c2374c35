"""Ops that give each element the index of its bucket or group."""

from collections.abc import Sequence

import numpy as np

from ....graph import Tensor, ops
from ....graph.op import require, require_dtype
from ...host import abi
from ...host.option_layouts import BucketizeOptions, UniqueOptions
from ..registry import imports
from ..source import Source


@imports("BUCKETIZE", newest_version=1)
def bucketize(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    require_dtype(x, "float32", "float64", "int32", "int64")
    options = node.options(BucketizeOptions)
    boundaries = np.array(options.boundaries[: options.count] if options.boundaries else [], np.float32)
    is_sorted = not np.isnan(boundaries).any() and np.all(boundaries[:-1] <= boundaries[1:])
    require(is_sorted, "the boundaries must be in rising order")
    if x.dtype.kind == "i":  # TFLite compares them with the boundaries as float32
        x = node.step(ops.Cast("float32"), x)
    return node.apply(ops.Bucketize(), x, node.constant(boundaries, x.dtype))


@imports("UNIQUE", newest_version=1)
def unique(node: Source) -> Sequence[Tensor]:
    dtype = abi.ELEMENT_TYPES.get(node.options(UniqueOptions).index_type, "unknown")
    require(dtype in ("int32", "int64"), "UNIQUE gives int32 or int64 indices")
    values, indices, count = node.apply(ops.Unique(), node.input(0))
    node.trim(0, count)
    return [values, indices if dtype == "int32" else node.step(ops.Cast(dtype), indices)]
