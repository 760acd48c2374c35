"""The fused ops that ONNX Runtime's optimisers and model builders write for transformers."""

import math
from collections.abc import Sequence

from ...graph import Tensor, ops
from ...graph.op import require, require_rank
from ..source import Source, Span, imports
from ..terms import Term
from .attention import attend, join_heads, split_heads, window_masks
from .matmul import multiply
from .scattering import write_rows


@imports("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", widens=True)
def gelu(node: Source) -> Tensor:
    return node.apply(ops.Gelu(approximate="Fast" in node.op), _total(node, 0, 1))


@imports("com.microsoft.QuickGelu", widens=True)
def quick_gelu(node: Source) -> Tensor:
    x, alpha = Term(node, node.input(0)), float(node.attribute("alpha", 1.702))
    return (x * (x * alpha).apply(ops.Logistic())).tensor


@imports("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization", widens=4)
def skip_normalization(node: Source) -> Sequence[Tensor]:
    """The fourth output is the sum before normalising. The second and third are statistics for training."""
    require(not node.wants(1) and not node.wants(2), "the statistics are not supported")
    is_simplified, epsilon = "Simplified" in node.op, node.attribute("epsilon", 1e-12)
    total = _total(node, 0, 1, 3 if is_simplified else 4)
    op = ops.RmsNormalization(epsilon) if is_simplified else ops.LayerNormalization(epsilon)
    result = Term(node, total).apply(op) * node.input(2)
    shift = None if is_simplified else node.optional(3)
    return (result + shift if shift else result).tensor, total, total, total


@imports("com.microsoft.EmbedLayerNormalization")
def embed_and_normalize(node: Source) -> Sequence[Tensor]:
    """The second result is the length of each item of the batch, and the third the sum that was normalised."""
    words, segments, mask = node.input(0), node.optional(1), node.optional(7)
    require_rank(words, 2)
    node.pass_over("mask_index_type")
    lookups = [
        (2, words),
        (3, node.optional(8) or node.positions(words.shape[1])),
        *([(4, segments)] if segments else []),
    ]
    total = node.apply(ops.Add(), *(node.widened(node.apply(ops.Gather(), node.input(i), ids)) for i, ids in lookups))
    normal = Term(node, total).apply(ops.LayerNormalization(node.attribute("epsilon", 1e-12)))
    result, dtype = normal * node.widened(node.input(5)) + node.widened(node.input(6)), node.input(2).dtype
    lengths = node.apply(ops.Sum((1,)), mask) if mask else node.zeros(words.shape[:1], "int32")
    return result.cast(dtype).tensor, lengths, node.cast(total, dtype)


def _total(node: Source, *positions: int) -> Tensor:
    return node.apply(ops.Add(), *filter(None, map(node.optional, positions)))


@imports("com.microsoft.RotaryEmbedding", widens=True)
def rotary_embedding(node: Source) -> Tensor:
    x, places, cosines, sines = node.inputs()
    node.expect("scale", 1.0)
    node.expect("is_packed_batching", 0)
    node.pass_over("rotary_embedding_dim")  # the tables' width implies it
    heads = node.attribute("num_heads", 0) or x.shape[-1] // (2 * cosines.shape[1])
    rows = split_heads(node, x, heads) if x.rank == 3 else x
    if places.size == 1:  # a single position is that of the first row
        places = node.apply(ops.Add(), node.reshape(places, (1, 1)), node.positions(rows.shape[2], places.dtype))
    result = _rotated(node, rows, places, cosines, sines, node.attribute("interleaved", 0))
    return join_heads(node, result) if x.rank == 3 else result


def _rotated(node: Source, x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """Rotate x [batch, heads, rows, depth] by its `places` [batch, rows]. The tables have a column for each pair."""
    *leading, depth = x.shape
    pairs, pair_axis = cosines.shape[1], -1 if interleaved else -2
    places = node.reshape(places, (places.shape[0], 1, places.shape[1]))
    cosine, sine = (Term(node, table).apply(ops.Gather(), places) for table in (cosines, sines))
    paired = node.reshape(
        node.slice(x, {3: Span(0, 2 * pairs)}), (*leading, *((pairs, 2) if interleaved else (2, pairs)))
    )
    a, b = (node.take(paired, pair_axis, side) for side in range(2))
    turned = node.stack([(cosine * a - sine * b).tensor, (sine * a + cosine * b).tensor], pair_axis)
    rest = [node.slice(x, {3: Span(2 * pairs, depth - 2 * pairs)})] if depth > 2 * pairs else []
    return node.join([node.reshape(turned, (*leading, 2 * pairs)), *rest], 3)


@imports("com.microsoft.GroupQueryAttention", widens=3)
def group_query_attention(node: Source) -> Sequence[Tensor]:
    """Each item of the batch has its own filled length in the cache."""
    heads, groups = node.attribute("num_heads"), node.attribute("kv_num_heads")
    if node.optional(1):
        queries, keys, values = (split_heads(node, node.input(i), n) for i, n in enumerate((heads, groups, groups)))
    else:
        packed, spans = (
            split_heads(node, node.input(0), heads + 2 * groups),
            ((0, heads), (heads, groups), (heads + groups, groups)),
        )
        queries, keys, values = (node.slice(packed, {1: Span(*span)}) for span in spans)
    batch, _, rows, _ = queries.shape
    filled, (total,) = Term(node, node.input(5)).reshape(batch, 1) + 1, node.integers(6)
    first = (filled - rows).apply(ops.Clamp(0))  # a prompt is padded at its end
    places = (first + node.positions(rows)).tensor
    cosines, sines, interleaved = node.optional(7), node.optional(8), node.attribute("rotary_interleaved", 0)
    if node.attribute("do_rotary", 0):
        require(cosines and sines, "do_rotary needs the tables of cosines and sines")
        queries, keys = (_rotated(node, x, places, node.input(7), node.input(8), interleaved) for x in (queries, keys))

    def cached(past: Tensor | None, new: Tensor) -> Tensor:
        if past is None:
            return new
        room = node.apply(ops.Pad(((0, 0), (0, 0), (0, max(total - past.shape[2], 0)), (0, 0))), past)
        return write_rows(node, room, new, 2, places)

    keys, values = cached(node.optional(3), keys), cached(node.optional(4), values)
    window, length = node.attribute("local_window_size", -1), keys.shape[2]
    masks = window_masks(node, rows, length, first.reshape(batch, 1, 1, 1).tensor, max(window - 1, -1), 0)
    masks.append((filled.reshape(batch, 1, 1, 1) > node.positions(length)).tensor)
    masks += [node.slice(bias, {3: Span(0, length)}) for bias in [node.optional(10)] if bias]
    node.choice("smooth_softmax", 0, {0: None, -1: None})
    result = attend(
        node, queries, keys, values, masks, node.attribute("scale", 0.0) or None, node.attribute("softcap", 0.0)
    )
    return join_heads(node, result), keys, values


@imports("com.microsoft.MultiHeadAttention", widens=3)
def multi_head_attention(node: Source) -> Sequence[Tensor]:
    operands, heads = [node.input(position) for position in range(3)], node.attribute("num_heads")
    if bias := node.optional(3):
        width = operands[0].shape[2]
        spans = Span(0, width), Span(width, width), Span(2 * width, bias.size - 2 * width)
        biases = (node.slice(bias, {0: span}) for span in spans)
        operands = [
            node.apply(ops.Add(), x, own) if x.rank == 3 else x for x, own in zip(operands, biases, strict=True)
        ]
    queries, keys, values = (x if x.rank == 4 else split_heads(node, x, heads) for x in operands)
    if past := node.optional(6):
        keys, values = node.join([past, keys], 2), node.join([node.input(7), values], 2)
    return _attend_with_padding(node, queries, keys, values, node.optional(4), node.optional(5)), keys, values


@imports("com.microsoft.Attention", widens=True)
def projected_attention(node: Source) -> Tensor:
    """Attention including the projection that computes the queries, the keys and the values."""
    projected, heads = multiply(node, node.input(0), node.input(1)), node.attribute("num_heads")
    projected = node.apply(ops.Add(), projected, *filter(None, [node.optional(2)]))
    widths = node.attribute("qkv_hidden_sizes", (projected.shape[2] // 3,) * 3)
    parts = (node.slice(projected, {2: Span(sum(widths[:position]), n)}) for position, n in enumerate(widths))
    queries, keys, values = (split_heads(node, part, heads) for part in parts)
    return _attend_with_padding(node, queries, keys, values, node.optional(3), node.optional(5))


def _attend_with_padding(
    node: Source, queries: Tensor, keys: Tensor, values: Tensor, padding: Tensor | None, bias: Tensor | None
) -> Tensor:
    """`padding` gives either each batch item's length, or a mask with a 1 for each valid key."""
    (batch, _, rows, _), length = queries.shape, keys.shape[2]
    masks, hidden_score = [bias] if bias else [], node.attribute("mask_filter_value", -10000.0)
    if padding:
        require_rank(padding, 1, 2, 3)
        require(padding.shape[0] == batch, "the mask must have one length or one row for each item of the batch")
        given = Term(node, padding).reshape(
            batch, 1, math.prod(padding.shape[1:-1]), padding.shape[-1] if padding.rank > 1 else 1
        )
        counts = given > (node.positions(length) if padding.rank == 1 else 0)
        masks.append(counts.choose(node.constant(0, "float32"), hidden_score).tensor)
    masks += window_masks(node, rows, length, length - rows, -1, 0 if node.attribute("unidirectional", 0) else -1)
    return join_heads(node, attend(node, queries, keys, values, masks, node.attribute("scale", 0.0) or None))
