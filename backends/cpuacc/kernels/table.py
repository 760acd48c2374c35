"""One row for each type of primitive, with its kernel and what the passes may do with it.

Rows are found by exact type, so a subclass needs its own. Each default is the choice that is always safe.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from delegate.lowering import (
    Attention,
    BlockwiseMatMul,
    Branch,
    CombiningScatter,
    Compaction,
    Conv,
    DepthwiseConv,
    FirstEquals,
    Loop,
    Map,
    MatMul,
    Pool,
    Primitive,
    Reduce,
    Scan,
    Scatter,
    Suppression,
    TopK,
)

from ..codegen.vector import Code
from .attention import (
    AttentionInParts,
    FewRows,
    ManyRoundedRows,
    ManyRows,
    RedoneRows,
    RoundedAttention,
    RowChecker,
    Words,
    write_words,
)
from .compaction import write_compaction
from .depthwise import Depthwise, DepthwiseWriter
from .elementwise import CarryOver, write_carry_over, write_map
from .first_equals import write_first_equals
from .loop_nest import Work
from .planes import PlaneWindows, PlaneWriter
from .product import DigitRows, RoundedRows, ScaledRows, write_digit_rows, write_rounded_rows, write_scaled_rows
from .reduce import RaggedReduce, RaggedReduction, Redo, write_redo, write_reduce
from .scan import write_scan
from .sort import Sort, write_sort
from .suppression import write_suppression
from .top_k import write_top_k
from .winograd import GuardedTransform, Transform, write_transform


class Facts(NamedTuple):
    write: Callable[[Code, Any], Work] | None
    """Writes the kernel. None if `passes` or `link` first replaces the primitive by others."""
    is_optional: bool = False
    """Whether `lower` must be asked to keep it."""
    batch_rank: int | None = None
    """If the output has at least this rank, its first axis holds independent items, so a batch can be split."""
    has_epilogue: bool = False
    """Whether a pass may wrap its `value` in further arithmetic, and so change the type of its output."""
    updates_output: bool = False
    """Whether it changes what earlier steps wrote to its output, and so must wait for them."""


PRIMITIVES: dict[type[Primitive], Facts] = {
    # These come from `lower`.
    Map: Facts(write_map, batch_rank=1, has_epilogue=True),
    Reduce: Facts(write_reduce, batch_rank=1, has_epilogue=True),
    Pool: Facts(None, batch_rank=1, has_epilogue=True),
    MatMul: Facts(None, batch_rank=1, has_epilogue=True),
    Conv: Facts(None, is_optional=True, batch_rank=1, has_epilogue=True),
    DepthwiseConv: Facts(None, is_optional=True, batch_rank=1, has_epilogue=True),
    BlockwiseMatMul: Facts(None, is_optional=True, batch_rank=1, has_epilogue=True),
    Scan: Facts(write_scan, batch_rank=2),
    TopK: Facts(write_top_k, batch_rank=2),
    Scatter: Facts(write_map, updates_output=True),
    CombiningScatter: Facts(write_map, is_optional=True, updates_output=True),
    Attention: Facts(lambda code, x: ManyRows(code, x).write(), is_optional=True, batch_rank=1),
    Compaction: Facts(write_compaction, is_optional=True),
    FirstEquals: Facts(write_first_equals, is_optional=True),
    Suppression: Facts(write_suppression, is_optional=True),
    Loop: Facts(None, is_optional=True),
    Branch: Facts(None, is_optional=True),
    # Our passes make these.
    AttentionInParts: Facts(lambda code, x: FewRows(code, x).write()),
    RoundedAttention: Facts(lambda code, x: ManyRoundedRows(code, x).write()),
    Words: Facts(write_words),
    RedoneRows: Facts(lambda code, x: RowChecker(code, x).write()),
    CarryOver: Facts(write_carry_over),
    Depthwise: Facts(lambda code, x: DepthwiseWriter(code, x).write()),
    PlaneWindows: Facts(lambda code, x: PlaneWriter(code, x).write()),
    RaggedReduce: Facts(lambda code, x: RaggedReduction(code, x).write()),
    Redo: Facts(write_redo, updates_output=True),
    DigitRows: Facts(write_digit_rows),
    RoundedRows: Facts(write_rounded_rows),
    ScaledRows: Facts(write_scaled_rows),
    Sort: Facts(write_sort),
    Transform: Facts(write_transform),
    GuardedTransform: Facts(write_transform),
}
