"""Attention."""

import math
from collections.abc import Sequence

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import require, require_rank
from ..source import Source, imports
from ..terms import Term
from .definitions import by_definition


@imports("Attention", since=23)
def attention(node: Source) -> Sequence[Tensor]:
    """Use our op, unless the scores are wanted or the type is float64. Then expand the standard's definition."""
    queries, keys, values = (node.input(position) for position in range(3))
    if queries.dtype.name == "bfloat16":
        raise UnsupportedError("bfloat16 is not supported, since the standard rounds every step to it")
    if node.wants(3) or queries.dtype == "float64":
        return by_definition(node)
    node.pass_over("qk_matmul_output_mode", "softmax_precision")
    is_packed = queries.rank == 3
    heads, shared_heads = node.attribute("q_num_heads", 0), node.attribute("kv_num_heads", 0)
    if is_packed:
        require(heads and shared_heads, "inputs of rank 3 need q_num_heads and kv_num_heads")
        queries = split_heads(node, queries, heads)
        keys, values = split_heads(node, keys, shared_heads), split_heads(node, values, shared_heads)
    require_rank(queries, 4)
    first: Tensor | int = 0
    if past := node.optional(4):
        keys, values, first = node.join([past, keys], 2), node.join([node.input(5), values], 2), past.shape[2]
    rows, length, masks = queries.shape[2], keys.shape[2], []
    if mask := node.optional(3):
        if mask.rank and mask.shape[-1] < length:
            margins = (*[(0, 0)] * (mask.rank - 1), (0, length - mask.shape[-1]))
            mask = node.apply(ops.Pad(margins), mask, False if mask.dtype == bool else -math.inf)
        masks.append(mask)
    if filled := node.optional(6):
        filled = node.reshape(node.cast(filled, "int32"), (filled.size, 1, 1, 1))
        masks.append(node.apply(ops.Less(), node.positions(length), filled))
        first = node.apply(ops.Sub(), filled, rows)
    before, after = node.attribute("left_window_size", -1), node.attribute("right_window_size", -1)
    masks += window_masks(node, rows, length, first, before, 0 if node.attribute("is_causal", 0) else after)
    scale = node.attribute("scale", None)
    result = attend(node, queries, keys, values, masks, scale, node.attribute("softcap", 0.0))
    return join_heads(node, result) if is_packed else result, keys, values


def window_masks(node: Source, rows: int, length: int, first: Tensor | int, before: int, after: int) -> list[Tensor]:
    """Masks for a sliding window. Query i sees `before` and `after` keys around key `first` + i; -1 means all."""
    if before < 0 and after < 0:
        return []
    own, keys = Term(node, node.positions(rows)).reshape(rows, 1) + first, Term(node, node.positions(length))
    masks = [keys >= own - min(before, 2**30)] if before >= 0 else []
    return [mask.tensor for mask in ([*masks, keys <= own + min(after, 2**30)] if after >= 0 else masks)]


def attend(
    node: Source,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    masks: Sequence[Tensor],
    scale: float | None,
    soft_cap: float = 0.0,
) -> Tensor:
    """Attention on [batch, heads, rows, depth] tensors. Several query heads may share one key head."""
    (batch, heads, rows, depth), groups = queries.shape, keys.shape[1]
    require(heads % groups == 0, f"{heads} heads of queries cannot share {groups} of keys")

    def grouped(x: Tensor) -> Tensor:
        leading, count, *rest = (1,) * (4 - x.rank) + x.shape
        x = x if x.dtype == bool else node.cast(x, "float32")
        return node.reshape(x, (leading, *((1, 1) if count == 1 else (groups, count // groups)), *rest))

    op = ops.Attention(depth**-0.5 if scale is None else scale, soft_cap, zero_hidden_rows=True)
    result = node.apply(op, *map(grouped, (queries, keys, values, *masks)))
    return node.cast(node.reshape(result, (batch, heads, rows, values.shape[3])), queries.dtype)


def split_heads(node: Source, x: Tensor, heads: int) -> Tensor:
    """From [batch, rows, heads * depth] to [batch, heads, rows, depth]."""
    require_rank(x, 3)
    return node.move_axis(node.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def join_heads(node: Source, x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    batch, heads, rows, depth = x.shape
    return node.reshape(node.move_axis(x, 1, 2), (batch, rows, heads * depth))
