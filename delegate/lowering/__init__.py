"""Turns ops into a few primitives over strided views, so that a backend needs a few kernels and not one per op.

A backend that wants this answers `supports` with `support(node)`, and compiles `lower(graph)`.
"""

from .builder import Builder, constant, lookup
from .composites import expand
from .evaluate import evaluate
from .expr import (
    Accumulator,
    Call,
    Constant,
    Expr,
    Function,
    Load,
    Require,
    clamp,
    loads,
    map_views,
    maximum,
    minimum,
    select,
    transform,
    walk,
)
from .fusion import fuse
from .lower import lower, support
from .optional import Attention, BlockwiseMatMul, CombiningScatter, Compaction, FirstEquals
from .primitives import (
    Contraction,
    Conv,
    DepthwiseConv,
    Map,
    MatMul,
    Pool,
    Primitive,
    Program,
    Reduce,
    Reduction,
    Scan,
    Scatter,
    TopK,
    identity,
)
from .regions import Branch, Loop
from .suppression import Suppression
from .view import Storage, View, coalesce, dense_strides

__all__ = [
    "Accumulator",
    "Attention",
    "BlockwiseMatMul",
    "Branch",
    "Builder",
    "Call",
    "CombiningScatter",
    "Compaction",
    "Constant",
    "Contraction",
    "Conv",
    "DepthwiseConv",
    "Expr",
    "FirstEquals",
    "Function",
    "Load",
    "Loop",
    "Map",
    "MatMul",
    "Pool",
    "Primitive",
    "Program",
    "Reduce",
    "Reduction",
    "Require",
    "Scan",
    "Scatter",
    "Storage",
    "Suppression",
    "TopK",
    "View",
    "clamp",
    "coalesce",
    "constant",
    "dense_strides",
    "evaluate",
    "expand",
    "fuse",
    "identity",
    "loads",
    "lookup",
    "lower",
    "map_views",
    "maximum",
    "minimum",
    "select",
    "support",
    "transform",
    "walk",
]
