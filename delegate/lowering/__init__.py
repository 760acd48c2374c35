"""Turns ops into a few primitives over strided views, so that a backend needs a few kernels and not one per op.

A backend that wants this answers `supports` with `support(node)`, and compiles `lower(graph)`.
"""

from .builder import Builder
from .composites import expand
from .evaluate import evaluate
from .expr import Accumulator, Call, Constant, Expr, Load, Require, loads, transform, walk
from .fusion import fuse
from .lower import lower, support
from .primitives import Conv, DepthwiseConv, Map, MatMul, Pool, Primitive, Program, Reduce, Scan, Scatter, TopK
from .view import Storage, View, coalesce

__all__ = [
    "Accumulator",
    "Builder",
    "Call",
    "Constant",
    "Conv",
    "DepthwiseConv",
    "Expr",
    "Load",
    "Map",
    "MatMul",
    "Pool",
    "Primitive",
    "Program",
    "Reduce",
    "Require",
    "Scan",
    "Scatter",
    "Storage",
    "TopK",
    "View",
    "coalesce",
    "evaluate",
    "expand",
    "fuse",
    "loads",
    "lower",
    "support",
    "transform",
    "walk",
]
