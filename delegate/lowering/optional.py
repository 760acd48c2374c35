"""Primitives that a backend gets only if it asks `lower` to keep them. For any other, they are expanded."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import UnsupportedError
from .builder import Builder, constant, position, spread
from .expr import Accumulator, Constant, Expr, Load, call, maximum, select
from .primitives import Contraction, MatMul, Primitive, Reduce, Scan
from .recurrence import Recurrence, emit_as_loop, emit_unrolled
from .regions import Loop, Region
from .suppression import Suppression, expand_suppression
from .view import View

LOWEST_FLOAT = float(np.finfo(np.float32).min)
_FEWEST_LOOPED_STEPS = 33  # a turn costs some 35 ns, which a small layer notices, and so few are quickly unrolled


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(Primitive):
    """softmax(score) @ values, for float32 queries [..., M, D], keys [..., S, D] and values [..., S, E].

    All views have the same leading extents, of which there is at least one, and any strides. `score` has loads of the
    shape [..., M, S], and its accumulator is the product of a query and a key. Each row may leave out the keys outside
    `start` to `stop`, which are int32 [..., M] and never meet. Its `value` is the bare accumulator.
    """

    queries: View
    keys: View
    values: View
    score: Expr
    start: View
    stop: View
    zero_hidden_rows: bool
    """Whether a row of scores that are all -inf gives 0, and not NaN."""

    @property
    def macs(self) -> int:
        return (self.queries.size + self.output.size) * self.keys.shape[-2]


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockwiseMatMul(Contraction):
    """int8 [M, K] by constant weights [N, bytes], packed as in `ops.blockwise`, with float32 `scales` [N, blocks].

    The float32 accumulator is the sum, over the blocks, of each one's scale times its integer sum of products.
    """

    scales: View
    bits: int

    @property
    def macs(self) -> int:
        return self.output.size * self.input.shape[-1]


@dataclass(frozen=True, eq=False, kw_only=True)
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
            case Attention() if Attention not in keep:
                _expand_attention(builder, primitive)
            case BlockwiseMatMul() if BlockwiseMatMul not in keep:
                _expand_blockwise(builder, primitive)
            case Compaction() if Compaction not in keep:
                _expand_compaction(builder, primitive)
            case Suppression() if Suppression not in keep:
                expand_suppression(builder, primitive)
            case Recurrence():
                with builder.nested() as emitted:
                    is_looped = Loop in keep and primitive.steps >= _FEWEST_LOOPED_STEPS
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
    """The int32 values in a byte, along a last axis on which the byte's view stands still."""
    if bits == 8:
        return byte.bitcast(np.int8).cast(np.int32)
    return byte.cast(np.int32) << constant(32 - bits - np.arange(0, 8, bits), np.int32) >> 32 - bits


def _expand_attention(builder: Builder, attention: Attention) -> None:
    shape = (*attention.queries.shape[:-1], attention.keys.shape[-2])
    scores = View.empty(shape, np.float32)
    keys = attention.keys.move_axis(-1, -2)
    builder.emit(MatMul(output=scores, value=attention.score, input=attention.queries, weights=keys))
    top = maximum(Load(builder.reduce("maximum", Load(scores), shape, [-1])), LOWEST_FLOAT)
    powers = builder.compute(shape, call("exp", Load(scores) - top))
    total: Expr = Load(builder.reduce("sum", Load(powers), shape, [-1]))
    if attention.zero_hidden_rows:
        total = select(call("equal", total, 0), 1, total)
    weights = builder.compute(shape, Load(powers) * Load(builder.compute((*shape[:-1], 1), 1 / total)))
    builder.emit(
        MatMul(output=attention.output, value=Accumulator(np.float32), input=weights, weights=attention.values)
    )


def _expand_blockwise(builder: Builder, product: BlockwiseMatMul) -> None:
    """The weights stay packed, and each is unpacked where it is used."""
    blocks = product.scales.shape[1]
    extents = blocks, product.weights.shape[1] // blocks, 8 // product.bits
    x = Load(product.input.split_axis(1, *extents).insert_axis(1)).cast(np.int32) - product.input_zero_point
    weights = unpacked(Load(product.weights.split_axis(1, *extents[:2], 1)), product.bits)
    body = (x * weights).cast(np.float32) * Load(product.scales.split_axis(1, blocks, 1, 1))
    body = spread(body, (*product.output.shape, *extents))
    builder.emit(Reduce(output=product.output, value=product.value, kind="sum", extents=extents, body=body))


def _expand_compaction(builder: Builder, compaction: Compaction) -> None:
    (size,) = shape = compaction.input.shape
    flags = builder.compute(shape, Load(compaction.input).cast(np.int32))
    counts = builder.accumulate(Scan, shape, np.int32, input=flags)
    builder.store(compaction.output.take(0, 0), Load(counts.take(0, size - 1)))
    # Each index goes to the slot that its running count names, or to slot 0, which is never read.
    slots = builder.compute((size + 1,), Constant(0, np.int32))
    builder.scatter(slots.restride(shape, (0,)), Load(counts) * Load(flags), position(shape, 0))
    builder.store(compaction.output.slice(0, 1, size), Load(slots.slice(0, 1, size)))
