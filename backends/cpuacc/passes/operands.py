"""Converts and pads operands, and replaces each primitive by one that a kernel takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from delegate.graph import DType
from delegate.graph.ops import Window
from delegate.lowering import (
    Attention,
    BlockwiseMatMul,
    Builder,
    Compaction,
    Constant,
    Conv,
    DepthwiseConv,
    Expr,
    Load,
    Map,
    MatMul,
    Pool,
    Primitive,
    Program,
    Reduce,
    TopK,
    View,
    fuse,
)
from delegate.lowering.builder import position
from delegate.lowering.expr import select
from delegate.lowering.passes import block_pass, recast
from delegate.lowering.primitives import Contraction, identity
from delegate.lowering.ranking import sort_key
from delegate.lowering.windows import sum_without_padding, taps_inside, window_view
from delegate.sizes import is_open

from ..codegen.instructions import BFLOAT16
from ..codegen.vector import FLOAT32, INT8, INT16, INT32, INT64
from ..expressions.recognizers import flip
from ..kernels.depthwise import MOST_EDGE_PIXELS, MOST_TAPS, Depthwise
from ..kernels.planes import PlaneWindows
from ..kernels.product import factoring_pays
from ..kernels.reduce import Redo
from ..kernels.sort import Sort
from ..kernels.top_k import NO_KEY, suits_passes
from ..target import Target
from . import pools
from .attention import emit_attention
from .batches import constant_bytes
from .contractions import PackedProduct, emit_product, without_zero_points
from .dots import Dots
from .planes import is_of_planes, pool_in_planes
from .short_rows import with_long_rows
from .signedness import flip_storage
from .transpositions import with_transposition_apart
from .winograd import as_winograd

_CACHED_WEIGHT_BYTES = 4 << 20  # of a whole model, which a last cache may keep from one run to the next


@block_pass
def prepare_operands(program: Program, target: Target, fast_math: bool) -> Program:
    preparer = _Preparer(program, target, fast_math)
    program = flip_storage(program, lambda contraction: preparer.dots.dot(contraction).input)
    for primitive in program.primitives:
        preparer.add(primitive)
    program = fuse(dataclasses.replace(program, primitives=tuple(preparer.builder.primitives)))
    # Fusion may still move an input, so only now are its strides final.
    preparer.builder = Builder()
    for primitive in program.primitives:
        preparer.finish(primitive)
    return dataclasses.replace(program, primitives=tuple(preparer.builder.primitives))


class _Preparer:
    def __init__(self, program: Program, target: Target, fast_math: bool) -> None:
        self._inputs, streamed = program.inputs, constant_bytes(program) > _CACHED_WEIGHT_BYTES
        self.target, self.fast_math, self.streamed = target, fast_math, streamed
        self.dots = Dots(target, fast_math, streamed)
        self.builder = Builder()
        self._converted: dict[tuple[View, DType, int], View] = {}
        self._copies: dict[View, View] = {}

    def add(self, primitive: Primitive) -> None:
        """Convert and pad the operands, in Maps that fusion can then hand to whatever produces them."""
        builder = self.builder
        builder.node_names = primitive.nodes
        match primitive:
            case PlaneWindows():
                builder.emit(primitive)
            case Pool() if is_of_planes(primitive, self.target):
                builder.emit(pool_in_planes(primitive))
            case Pool() if primitive.input.storage in self._inputs and pools.suits_ragged_windows(primitive):
                builder.emit(pools.with_ragged_windows(primitive))
            case Pool():
                dtype = primitive.accumulator_type
                blank = identity(primitive.kind, primitive.input.dtype if dtype == primitive.input.dtype else dtype)
                body = Load(self._windows(primitive, blank))
                self._reduce(primitive, primitive.kind, primitive.windows, body.cast(dtype))
            case DepthwiseConv():
                self._depthwise(primitive)
            case Conv() if _is_filter(primitive):
                self._filter(primitive)
            case Conv() if primitive.must_skip_padding:
                padded = self._without_padding(primitive)
                self._contraction(padded)
                _emit_redo(builder, primitive, padded.input)
            case Conv() | MatMul() | BlockwiseMatMul():
                self._contraction(primitive)
            case _:
                builder.emit(primitive)

    def finish(self, primitive: Primitive) -> None:
        builder = self.builder
        builder.node_names = primitive.nodes
        if isinstance(primitive, TopK):
            self._top_k(primitive)
        elif isinstance(primitive, Compaction):
            builder.emit(primitive.replace(input=builder.dense(primitive.input)))
        elif isinstance(primitive, Map):
            builder.emit(with_long_rows(builder, with_transposition_apart(builder, primitive), self.target.lanes))
        elif isinstance(primitive, Conv) and (forms := self.dots.winograd_forms(primitive)):
            builder.emit(as_winograd(primitive, forms, self.dots.dot(primitive), self.target))
        elif isinstance(primitive, Conv | MatMul):
            details = {"approximate": self.fast_math, "streamed": self.streamed, "bits": self.dots.bits(primitive)}
            dot = self.dots.dot(primitive)
            emit_product(builder, primitive, dot, may_factor=factoring_pays(primitive, self.target), **details)
        elif isinstance(primitive, BlockwiseMatMul):
            rows, dot = builder.channels_last(primitive.input), self.dots.dot(primitive)
            builder.emit(recast(primitive, PackedProduct, input=rows, dot=dot, streamed=self.streamed))
        elif isinstance(primitive, Attention):
            may_round = (self.fast_math or primitive.approximate) and self.target.rounds_attention
            emit_attention(builder, primitive, self._dense_along, may_round)
        else:
            builder.emit(primitive)

    def _top_k(self, top: TopK) -> None:
        builder, rows = self.builder, top.input
        key = sort_key(Load(rows))
        if suits_passes(top, self.target):
            length, step = rows.shape[-1], self.target.lanes
            keys = View.empty((*rows.shape[:-1], length + step), INT64)
            builder.store(keys.slice(-1, 0, length), (key.cast(INT64) << 31) - position(rows.shape, -1).cast(INT64))
            builder.store(keys.slice(-1, length, step), Constant(NO_KEY, INT64))
            indices = builder.accumulate(TopK, top.output.shape, INT32, input=keys)
        else:
            keys = builder.dense(rows) if rows.dtype.kind in "iu" else builder.compute(rows.shape, key)
            indices = builder.accumulate(Sort, top.output.shape, INT32, input=keys)
        builder.store(top.output, Load(indices))

    def _dense_along(self, view: View, axis: int) -> View:
        moved = view.move_axis(axis, -1)
        if moved.strides[-1] == 1:
            return view
        once = moved.without_repeats().broadcast_to((*moved.without_repeats().shape[:-1], moved.shape[-1]))
        if once not in self._copies:
            self._copies[once] = View.constant(once.array()) if once.is_constant else self.builder.channels_last(once)
        copy = self._copies[once]
        return copy.restride(moved.shape, (*copy.broadcast_to(moved.shape).strides[:-1], 1)).move_axis(-1, axis)

    def _reduce(
        self, primitive: Primitive, kind: Any, windows: Sequence[Window], body: Expr, ordered: bool = False
    ) -> None:
        output, value, extents = primitive.output, primitive.value, tuple(window.size for window in windows)
        self.builder.emit(Reduce(output=output, value=value, kind=kind, extents=extents, body=body, ordered=ordered))

    def _filter(self, conv: Conv) -> None:
        """Takes the taps in the reference's order, where a Product would deal them out to its lanes.

        In a filter's stop band little but rounding error is left, and audio models go on to take its logarithm.
        """
        seen = self._windows(conv, 0)
        taps = conv.weights.move_axis(3, 0).broadcast_to(seen.shape)
        self._reduce(conv, "sum", conv.windows, Load(seen) * _tap_weights(conv, taps), ordered=True)

    def _depthwise(self, conv: DepthwiseConv) -> None:
        accumulator, (rows, columns) = conv.accumulator_type, conv.windows
        is_plain = conv.weights.is_constant and not conv.must_skip_padding
        if not is_plain or accumulator == INT64 or rows.size * columns.size > MOST_TAPS:
            seen = self._windows(conv, conv.input_zero_point)
            weights = conv.weights.transpose([2, 0, 1]).broadcast_to(seen.shape)
            x, w = Load(seen).cast(accumulator), _tap_weights(conv, weights).cast(accumulator)
            body = x * w if accumulator == FLOAT32 else (x - conv.input_zero_point) * (w - conv.weight_zero_point)
            self._reduce(conv, "sum", conv.windows, body)
            return
        dot = self.dots.dot(conv)
        if dot.input.itemsize == conv.input.dtype.itemsize:  # the kernel widens as it loads, but does not flip
            conv = self._with_input_type(conv, dot.input)
        edges = columns.before, columns.after(conv.input.shape[2])
        if is_open(*edges, conv.input.shape[2]) or max(edges) > MOST_EDGE_PIXELS * columns.stride:
            conv = self._without_padding(conv)
        self.builder.emit(recast(conv, Depthwise, dot=dot, approximate=self.fast_math))

    def _contraction(self, contraction: Contraction) -> None:
        dot = self.dots.dot(contraction)
        if dot.weight == INT8 and not contraction.weights.is_constant:
            shift = 128 if contraction.weights.dtype != INT8 else 0
            weights, zero_point = self._convert(contraction.weights, INT8), contraction.weight_zero_point - shift
            contraction = contraction.replace(weights=weights, weight_zero_point=zero_point)
            contraction = without_zero_points(self.builder, self._with_input_type(contraction, dot.input))
        elif dot.accumulator != FLOAT32 and not contraction.weights.is_constant:
            contraction = contraction.replace(
                input=self._convert(contraction.input, INT16, contraction.input_zero_point),
                weights=self._convert(contraction.weights, INT16, contraction.weight_zero_point),
                input_zero_point=0,
                weight_zero_point=0,
            )
        if not self.dots.winograd_forms(contraction):  # its transform widens as it loads
            contraction = self._with_input_type(contraction, dot.input)
        if isinstance(contraction, Conv):  # a matrix register reads whole groups, even past the last pixel
            is_ragged = dot.matrix and contraction.input.shape[3] % dot.group
            contraction = self._without_padding(contraction, spare_rows=1 if is_ragged else 0)
        self.builder.emit(contraction)

    def _with_input_type(self, contraction: Any, dtype: DType) -> Any:
        old = contraction.input.dtype
        shift = 0 if old == dtype or dtype.itemsize > 1 else 128 if old == np.int8 else -128
        converted = self._convert(contraction.input, dtype)
        return contraction.replace(input=converted, input_zero_point=contraction.input_zero_point + shift)

    def _convert(self, view: View, dtype: DType, zero_point: int = 0) -> View:
        if view.dtype == dtype and not zero_point:
            return view
        if (view, dtype, zero_point) not in self._converted:
            once = view.without_repeats()
            x = Load(once)
            value = (
                flip(x) if dtype.itemsize == 1 else _bfloat16(x) if dtype == BFLOAT16 else x.cast(dtype) - zero_point
            )
            self._converted[view, dtype, zero_point] = self.builder.compute(once.shape, value).broadcast_to(view.shape)
        return self._converted[view, dtype, zero_point]

    def _padded(self, image: View, windows: Sequence[Window], blank: Any, spare_rows: int = 0) -> View:
        paddings = [(w.before, w.after(extent)) for w, extent in zip(windows, image.shape[1:3], strict=True)]
        if not is_open(*paddings[0]) and any(paddings[0]):
            paddings[0] = paddings[0][0], paddings[0][1] + spare_rows
        return self.builder.pad(image, [(0, 0), *paddings, (0, 0)], Constant(blank, image.dtype))

    def _windows(self, primitive: Pool | Conv | DepthwiseConv, blank: Any) -> View:
        return window_view(self._padded(primitive.input, primitive.windows, blank), primitive.windows)

    def _without_padding(self, conv: Any, spare_rows: int = 0) -> Any:
        windows = tuple(dataclasses.replace(window, before=0) for window in conv.windows)
        return conv.replace(
            input=self._padded(conv.input, conv.windows, conv.input_zero_point, spare_rows), windows=windows
        )


def _tap_weights(conv: Conv | DepthwiseConv, weights: View) -> Expr:
    """Weights of the shape of a `window_view`, as zeros wherever they meet the padding and might be infinite."""
    return select(taps_inside(conv, weights.shape), Load(weights), 0) if conv.must_skip_padding else Load(weights)


def _emit_redo(builder: Builder, conv: Conv, padded: View) -> None:
    """Emit this after the convolution of the `padded` image, whose zeros give NaN with a weight that is not finite.

    A run that has such a weight computes the sums again, slowly, without the padding.
    """
    is_wild = (~(abs(Load(conv.weights)) < np.inf)).cast(np.int32)
    trouble = builder.reshape(builder.reduce("maximum", is_wild, conv.weights.shape, range(4)), ())
    builder.emit(recast(sum_without_padding(conv, padded), Redo, trouble=trouble))


def _is_filter(conv: Conv) -> bool:
    return conv.input.dtype == FLOAT32 and conv.input.shape[3] == conv.output.shape[3] == 1


def _bfloat16(x: Expr) -> Expr:
    """The upper half of a float32, rounded."""
    bits = x.bitcast(np.uint32)
    return (select(abs(x) < np.inf, bits + 0x8000, bits) >> 16).cast(BFLOAT16)
