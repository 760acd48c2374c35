"""Primitives that a backend gets only if it asks `lower` to keep them. For any other, they are expanded."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..fields import dataclass
from ..graph.ops.scattering import Combination
from ..sizes import is_open
from .builder import Builder, constant, element, placed, position, spread
from .expr import Accumulator, Constant, Expr, Load, call, maximum, minimum, select, with_accumulator
from .primitives import Contraction, Conv, DepthwiseConv, MatMul, Primitive, Reduce, Scan, Scatter, TopK, identity
from .recurrence import Recurrence, emit_as_loop, emit_unrolled
from .regions import Loop, Region
from .suppression import Suppression, expand_suppression
from .view import View
from .windows import sum_without_padding

LOWEST_FLOAT = float(np.finfo(np.float32).min)
_FEWEST_LOOPED_STEPS = 33  # an iteration costs about 35 ns, which slows a small layer, and fewer steps unroll quickly


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Attention(Primitive):
    """softmax(score) @ values, for float32 queries [..., M, D], keys [..., S, D] and values [..., S, E].

    All views have the same leading extents, of which there is at least one, and any strides. `score` has loads of the
    shape [..., M, S], and its accumulator is the product of a query and a key. Each row may leave out the keys outside
    `start` to `stop`, which are int32 [..., M] and never meet. Its `value` is the bare accumulator.

    That is the fast path, which can overflow where the op does not. A kernel therefore computes with `guarded_score`,
    and recomputes each row whose result is not finite on the careful path: over all keys, with the three `careful_`
    expressions, and with weights that are normalised before they multiply the values.
    """

    queries: View
    keys: View
    values: View
    score: Expr
    start: View
    stop: View
    zero_hidden_rows: bool
    """Whether a row of scores that are all -inf gives 0, and not NaN."""
    safe_product: float
    """The largest product of a query and a key that is safe on the fast path. It is at least 1."""
    careful_key: Expr
    """Its accumulator is an element of a key."""
    careful_value: Expr
    """Its accumulator is an element of a value."""
    careful_score: Expr
    """Its accumulator is the product of a query and a careful key."""
    zero_nan_rows: bool
    """Whether weights that are NaN become 0 on the careful path."""
    scale: float = 1.0
    """A score changes by at most this much times a change of its product."""
    approximate: bool = False
    """Whether the backend may compute it with the lower accuracy that it states."""

    @property
    def guarded_score(self) -> Expr:
        """`score`, but NaN for an unsafe product, which is scaled so that it overflows and then multiplied by 0."""
        product, gain = Accumulator(np.float32), -LOWEST_FLOAT / self.safe_product
        return with_accumulator(self.score, call("multiply_add", product if gain == 1 else product * gain, 0, product))

    @property
    def macs(self) -> int:
        return (self.queries.size + self.output.size) * self.keys.shape[-2]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlockwiseMatMul(Contraction):
    """int8 [M, K] by constant weights [N, bytes], packed as in `ops.blockwise`, with float32 `scales` [N, blocks].

    The float32 accumulator is the sum, over the blocks, of each one's scale times its integer sum of products.
    """

    scales: View
    bits: int

    @property
    def macs(self) -> int:
        return self.output.size * self.input.shape[-1]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CombiningScatter(Scatter):
    """A Scatter that stores `combined(old value)`. Colliding positions are applied in order, as with `add`."""

    add: bool = True
    kind: Combination
    condition: Expr
    """Where it is false, the element stays as it is."""

    def combined(self, before: Expr) -> Expr:
        """An element's new value, given the one that it had."""
        return select(self.condition, combine(self.kind, before, self.value), before)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RowUpdates(Primitive):
    """`value` [R, W], with `updates` [N, W] combined in turn into the rows `indices` [N], unless these are negative.

    No backend gets it. It becomes a scatter if the backend has one that combines this way, and otherwise a search.
    """

    kind: Combination
    indices: View
    updates: View


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FirstEquals(Primitive):
    """For each integer of the vector `input`, the int32 position of the first that equals it.

    Its `value` is the bare accumulator.
    """

    input: View


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Compaction(Primitive):
    """For bool flags [n], the int32 [1 + n]: how many are set, the indices of those in order, and then zeros.

    Its `value` is the bare accumulator.
    """

    input: View


def expand_primitives(primitives: Iterable[Primitive], keep: Container[type[Primitive]] = ()) -> list[Primitive]:
    builder = Builder()
    for primitive in primitives:
        builder.node_names = primitive.nodes
        match primitive:
            case _ if type(primitive) in EXPANSIONS and type(primitive) not in keep:
                EXPANSIONS[type(primitive)](builder, primitive)
            case Conv() | DepthwiseConv() if primitive.must_skip_padding and type(primitive) not in keep:
                _expand_convolution(builder, primitive)
            case RowUpdates() if primitive.kind == "sum" or CombiningScatter in keep:
                _scatter_rows(builder, primitive)
            case RowUpdates():
                _search_rows(builder, primitive)
            case Recurrence():
                with builder.nested() as emitted:
                    is_looped = Loop in keep and (is_open(primitive.steps) or primitive.steps >= _FEWEST_LOOPED_STEPS)
                    (emit_as_loop if is_looped else emit_unrolled)(builder, primitive)
                builder.primitives += expand_primitives(emitted, keep)
            case Region() if type(primitive) not in keep:
                raise UnsupportedError("no kernel for loops and branches")
            case Region():
                builder.emit(primitive.replace(parts=tuple(tuple(expand_primitives(x, keep)) for x in primitive.parts)))
            case _:
                builder.primitives.append(primitive)
    return builder.primitives


def unpacked(byte: Expr, bits: int) -> Expr:
    """The int32 values packed in a byte, along a last axis on which the byte's view has stride 0."""
    if bits == 8:
        return byte.bitcast(np.int8).cast(np.int32)
    return byte.cast(np.int32) << constant(32 - bits - np.arange(0, 8, bits), np.int32) >> 32 - bits


def _expand_attention(builder: Builder, attention: Attention) -> None:
    """Compute every row on the careful path."""

    def changed(view: View, change: Expr) -> View:
        if isinstance(change, Accumulator):
            return view
        once = view.without_repeats()
        return builder.compute(once.shape, with_accumulator(change, Load(once))).broadcast_to(view.shape)

    shape = (*attention.queries.shape[:-1], attention.keys.shape[-2])
    scores = View.empty(shape, np.float32)
    keys = changed(attention.keys, attention.careful_key).move_axis(-1, -2)
    builder.emit(MatMul(output=scores, value=attention.careful_score, input=attention.queries, weights=keys))
    top = maximum(Load(builder.reduce("maximum", Load(scores), shape, [-1])), LOWEST_FLOAT)
    powers = builder.compute(shape, call("exp", Load(scores) - top))
    total: Expr = Load(builder.reduce("sum", Load(powers), shape, [-1]))
    if attention.zero_hidden_rows:
        total = select(call("equal", total, 0), 1, total)
    weight = Load(powers) * Load(builder.compute((*shape[:-1], 1), 1 / total))
    if attention.zero_nan_rows:
        weight = select(call("equal", weight, weight), weight, 0)
    weights, values = builder.compute(shape, weight), changed(attention.values, attention.careful_value)
    builder.emit(MatMul(output=attention.output, value=Accumulator(np.float32), input=weights, weights=values))


def _expand_blockwise(builder: Builder, product: BlockwiseMatMul) -> None:
    """The weights stay packed, and each is unpacked where it is used."""
    blocks = product.scales.shape[1]
    extents = blocks, product.weights.shape[1] // blocks, 8 // product.bits
    x = Load(product.input.split_axis(1, *extents).insert_axis(1)).cast(np.int32) - product.input_zero_point
    weights = unpacked(Load(product.weights.split_axis(1, *extents[:2], 1)), product.bits)
    body = (x * weights).cast(np.float32) * Load(product.scales.split_axis(1, blocks, 1, 1))
    body = spread(body, (*product.output.shape, *extents))
    builder.emit(Reduce(output=product.output, value=product.value, kind="sum", extents=extents, body=body))


def _expand_convolution(builder: Builder, conv: Conv | DepthwiseConv) -> None:
    """A backend that does not name these in `keep` may pad with zeros, which an infinite weight makes NaN."""
    margins = [(window.before, window.after(n)) for window, n in zip(conv.windows, conv.input.shape[1:3], strict=True)]
    padded = builder.pad(conv.input, [(0, 0), *margins, (0, 0)], Constant(0, conv.input.dtype))
    builder.emit(sum_without_padding(conv, padded))


def _expand_compaction(builder: Builder, compaction: Compaction) -> None:
    (size,) = shape = compaction.input.shape
    flags = builder.compute(shape, Load(compaction.input).cast(np.int32))
    counts = builder.accumulate(Scan, shape, np.int32, input=flags)
    builder.store(compaction.output.take(0, 0), Load(counts.take(0, size - 1)))
    # Each index goes to the slot that its running count names, or to slot 0, which is never read.
    slots = builder.compute((size + 1,), Constant(0, np.int32))
    builder.scatter(slots.restride(shape, (0,)), Load(counts) * Load(flags), position(shape, 0))
    builder.store(compaction.output.slice(0, 1, size), Load(slots.slice(0, 1, size)))


def combine(kind: Combination, old: Expr, new: Expr) -> Expr:
    """A minimum or a maximum keeps `old` if either is NaN."""
    if kind in ("minimum", "maximum"):
        return minimum(new, old) if kind == "minimum" else maximum(new, old)
    return new if kind == "replace" else old + new if kind == "sum" else old * new


def _scatter_rows(builder: Builder, rows: RowUpdates) -> None:
    builder.store(rows.output, rows.value)
    shape, index, value = rows.updates.shape, Load(rows.indices.insert_axis(1)), Load(rows.updates)
    targets = rows.output.take(0, 0).insert_axis(0, shape[0])
    offset = spread(maximum(index, 0) * rows.output.strides[0], shape)
    is_used = spread(index >= 0, shape)
    if rows.kind == "sum":
        builder.scatter(targets, offset, select(is_used, value, -0.0), add=True)  # adding -0 changes no float
    else:
        builder.emit(CombiningScatter(output=targets, value=value, offset=offset, kind=rows.kind, condition=is_used))


def _search_rows(builder: Builder, rows: RowUpdates) -> None:
    """For each output row, search all the indices for the updates to it."""
    count, shape = rows.indices.size, rows.output.shape
    is_own = call("equal", Load(rows.indices), position((shape[0], 1, count), 0))
    if rows.kind == "replace":
        order = select(is_own, position((count,), 0), -1)
        last = Load(builder.reduce("maximum", order, (shape[0], 1, count), [2]).take(2, 0))
        update = Load(rows.updates.take(0, 0), maximum(last, 0) * rows.updates.strides[0])
        builder.store(rows.output, select(last >= 0, update, rows.value))
        return
    body = select(is_own, Load(rows.updates.transpose([1, 0])), identity(rows.kind, rows.output.dtype))
    total = builder.reduce(rows.kind, body, (*shape, count), [2], ordered=rows.kind == "product")
    builder.store(rows.output, combine(rows.kind, rows.value, Load(total.take(2, 0))))


def _expand_first_equals(builder: Builder, search: FirstEquals) -> None:
    """Sort stably, so that each run of equal values begins with that value's first appearance."""
    shape, rest = search.input.shape, search.input.size - 1
    order = builder.accumulate(TopK, shape, np.int32, input=search.input)
    in_order = builder.compute(shape, element(search.input, Load(order)))
    differs = call("not_equal", Load(in_order.slice(0, 0, rest)), Load(in_order.slice(0, 1, rest)))
    begins = builder.pad(builder.compute((rest,), differs.cast(np.int32)), [(1, 0)], Constant(1, np.int32))
    runs = Load(builder.accumulate(Scan, shape, np.int32, input=begins))
    firsts = builder.compute(shape, element(placed(builder, order, runs * Load(begins)), runs - 1))
    builder.store(search.output, Load(placed(builder, firsts, Load(order) + 1)))


EXPANSIONS: dict[type[Primitive], Callable[[Builder, Any], None]] = {
    Attention: _expand_attention,
    BlockwiseMatMul: _expand_blockwise,
    Compaction: _expand_compaction,
    FirstEquals: _expand_first_equals,
    Suppression: expand_suppression,
}
"""How each fused primitive is written in the basic ones."""
