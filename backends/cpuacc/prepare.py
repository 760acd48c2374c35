"""Brings a program to the primitives that our kernels take."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from delegate.graph import DType
from delegate.graph.ops import Window
from delegate.lowering import (
    Accumulator,
    Builder,
    Constant,
    Conv,
    DepthwiseConv,
    Expr,
    Load,
    MatMul,
    Pool,
    Primitive,
    Program,
    Reduce,
    TopK,
    View,
    fuse,
    transform,
)
from delegate.lowering.expr import map_views, select
from delegate.lowering.primitives import Contraction, identity

from .codegen.instructions import BFLOAT16, Dot, bfloat16_dot, choose_dot
from .codegen.target import Target
from .codegen.vector import FLOAT32, INT16, INT32, INT64
from .kernels.depthwise import MOST_EDGE_PIXELS, Depthwise
from .kernels.product import Product
from .signedness import flip_storage
from .simplify import flip

_MOST_DEPTHWISE_TAPS = 64  # beyond this the weights do not nearly fit in registers, and the code grows long


def prepare(program: Program, target: Target, fast_math: bool) -> Program:
    preparer = _Preparer(target, fast_math)
    program = flip_storage(program, lambda contraction: preparer.dot(contraction).input)
    for primitive in program.primitives:
        preparer.add(primitive)
    program = fuse(dataclasses.replace(program, primitives=tuple(preparer.builder.primitives)))
    # Fusion may still move an input, so only now are its strides final.
    preparer.builder = Builder()
    for primitive in program.primitives:
        preparer.finish(primitive)
    return dataclasses.replace(program, primitives=tuple(preparer.builder.primitives))


class _Preparer:
    def __init__(self, target: Target, fast_math: bool) -> None:
        self.target, self.fast_math = target, fast_math
        self.builder = Builder()
        self._converted: dict[tuple[View, DType, int], View] = {}

    def dot(self, contraction: Contraction) -> Dot:
        accumulator, constant = contraction.accumulator_type, contraction.weights.is_constant
        if self.fast_math and accumulator == FLOAT32 and constant and _gains_from_bfloat16(contraction):
            return bfloat16_dot(self.target) or choose_dot(self.target, FLOAT32, FLOAT32)
        # Nothing can be worked out beforehand about weights that are not constant, so they are centred in int16.
        narrow = constant and contraction.weights.dtype.itemsize == 1
        return choose_dot(self.target, contraction.input.dtype if narrow else INT16, accumulator)

    def add(self, primitive: Primitive) -> None:
        """Convert and pad the operands, in Maps that fusion can then hand to whatever produces them."""
        builder = self.builder
        builder.node_names = primitive.nodes
        match primitive:
            case Pool():
                dtype = primitive.accumulator_type
                blank = identity(primitive.kind, primitive.input.dtype if dtype == primitive.input.dtype else dtype)
                body = Load(_windows(self._padded(primitive.input, primitive.windows, blank), primitive.windows))
                self._reduce(primitive, primitive.kind, primitive.windows, body.cast(dtype))
            case DepthwiseConv():
                self._depthwise(primitive)
            case Conv() | MatMul():
                self._contraction(primitive)
            case _:
                builder.emit(primitive)

    def finish(self, primitive: Primitive) -> None:
        builder = self.builder
        builder.node_names = primitive.nodes
        if isinstance(primitive, TopK):
            keys = builder.compute(primitive.input.shape, _sort_key(Load(primitive.input)))
            indices = builder.accumulate(TopK, primitive.output.shape, INT32, input=keys)
            builder.store(primitive.output, Load(indices))
        elif isinstance(primitive, Conv | MatMul):
            product = _from_conv(primitive) if isinstance(primitive, Conv) else self._from_matmul(primitive)
            product.update(dot=self.dot(primitive), approximate=self.fast_math)
            builder.emit(self._with_fitting_weights(Product(**{**_shared_fields(primitive), **product})))
        else:
            builder.emit(primitive)

    def _reduce(self, primitive: Primitive, kind: Any, windows: Sequence[Window], body: Expr) -> None:
        extents = tuple(window.size for window in windows)
        self.builder.emit(Reduce(output=primitive.output, value=primitive.value, kind=kind, extents=extents, body=body))

    def _depthwise(self, conv: DepthwiseConv) -> None:
        accumulator, (rows, columns) = conv.accumulator_type, conv.windows
        if not conv.weights.is_constant or accumulator == INT64 or rows.size * columns.size > _MOST_DEPTHWISE_TAPS:
            seen = _windows(self._padded(conv.input, conv.windows, conv.input_zero_point), conv.windows)
            weights = conv.weights.transpose([2, 0, 1]).broadcast_to(seen.shape)
            x, w = Load(seen).cast(accumulator), Load(weights).cast(accumulator)
            body = x * w if accumulator == FLOAT32 else (x - conv.input_zero_point) * (w - conv.weight_zero_point)
            self._reduce(conv, "sum", conv.windows, body)
            return
        dot = self.dot(conv)
        if dot.input.itemsize == conv.input.dtype.itemsize:  # the kernel widens as it loads, but does not flip
            conv = self._with_input_type(conv, dot.input)
        if max(columns.before, columns.after(conv.input.shape[2])) > MOST_EDGE_PIXELS * columns.stride:
            conv = self._without_padding(conv)
        fields = _shared_fields(conv)
        self.builder.emit(Depthwise(**fields, windows=conv.windows, dot=dot, approximate=self.fast_math))

    def _contraction(self, contraction: Conv | MatMul) -> None:
        dot = self.dot(contraction)
        if dot.accumulator != FLOAT32 and not contraction.weights.is_constant:
            contraction = contraction.replace(
                input=self._convert(contraction.input, INT16, contraction.input_zero_point),
                weights=self._convert(contraction.weights, INT16, contraction.weight_zero_point),
                input_zero_point=0,
                weight_zero_point=0,
            )
        contraction = self._with_input_type(contraction, dot.input)
        self.builder.emit(self._without_padding(contraction) if isinstance(contraction, Conv) else contraction)

    def _with_input_type(self, contraction: Any, dtype: DType) -> Any:
        old = contraction.input.dtype
        shift = 0 if old == dtype or dtype.itemsize > 1 else 128 if old == np.int8 else -128
        converted = self._convert(contraction.input, dtype)
        return contraction.replace(input=converted, input_zero_point=contraction.input_zero_point + shift)

    def _convert(self, view: View, dtype: DType, zero_point: int = 0) -> View:
        if view.dtype == dtype and not zero_point:
            return view
        if (view, dtype, zero_point) not in self._converted:
            once = view.restride(
                [n if step else 1 for n, step in zip(view.shape, view.strides, strict=True)], view.strides
            )
            x = Load(once)
            value = (
                flip(x) if dtype.itemsize == 1 else _bfloat16(x) if dtype == BFLOAT16 else x.cast(dtype) - zero_point
            )
            self._converted[view, dtype, zero_point] = self.builder.compute(once.shape, value).broadcast_to(view.shape)
        return self._converted[view, dtype, zero_point]

    def _padded(self, image: View, windows: Sequence[Window], blank: Any) -> View:
        paddings = [
            (window.before, window.after(extent)) for window, extent in zip(windows, image.shape[1:3], strict=True)
        ]
        return self.builder.pad(image, [(0, 0), *paddings, (0, 0)], Constant(blank, image.dtype))

    def _without_padding(self, conv: Any) -> Any:
        windows = tuple(dataclasses.replace(window, before=0) for window in conv.windows)
        return conv.replace(input=self._padded(conv.input, conv.windows, conv.input_zero_point), windows=windows)

    def _from_matmul(self, matmul: MatMul) -> dict[str, Any]:
        weights = matmul.weights.insert_axis(-3, matmul.output.shape[-2])
        return {"input": self.builder.channels_last(matmul.input), "weights": weights, "image": False}

    def _with_fitting_weights(self, product: Product) -> Product:
        """Constant weights less their zero point, in the dot's type.

        uint8 weights may then not fit int8. They are taken less 128 instead, and what that leaves out, which is
        (128 - zero point) times the sum of a pixel's inputs, is added to each of its channels.
        """
        weights, dtype, zero_point = product.weights, product.dot.weight, product.weight_zero_point
        if not weights.is_constant or (dtype != BFLOAT16 and not zero_point and np.can_cast(weights.dtype, dtype)):
            return product
        stored = weights.restride((weights.storage.nbytes // weights.dtype.itemsize,), (1,), -weights.offset).array()
        if dtype == BFLOAT16:
            return product.replace(weights=_laid_like(weights, stored.astype("bfloat16")))
        limits = np.iinfo(dtype)
        fits = limits.min <= int(stored.min()) - zero_point and int(stored.max()) - zero_point <= limits.max
        middle = zero_point if fits else int(np.iinfo(weights.dtype).min) + 128
        product = product.replace(
            weights=_laid_like(weights, (stored.astype(np.int16) - middle).astype(dtype)), weight_zero_point=0
        )
        if fits:
            return product
        x, lead = product.input, product.output.rank - 1
        count = int(np.prod(x.shape[lead:]))
        sums = View.empty(x.shape[:lead], INT32)
        term = (Accumulator(INT32) - count * product.input_zero_point) * (middle - zero_point)
        self.builder.emit(Reduce(output=sums, value=term, kind="sum", extents=x.shape[lead:], body=Load(x).cast(INT32)))
        missing = Load(sums.insert_axis(-1, product.output.shape[-1]))
        return product.replace(
            value=transform(product.value, lambda e: e + missing if isinstance(e, Accumulator) else e)
        )


def _laid_like(view: View, elements: Any) -> View:
    return View.constant(elements).restride(view.shape, view.strides, view.offset)


def _shared_fields(contraction: Contraction) -> dict[str, Any]:
    return {field.name: getattr(contraction, field.name) for field in dataclasses.fields(Contraction)}


def _windows(image: View, windows: Sequence[Window]) -> View:
    """[N, rows, columns, C, window's rows, window's columns] of an image that has its padding."""
    (rows, columns), (item, row, column, channel) = windows, image.strides
    return image.restride(
        (image.shape[0], rows.outputs, columns.outputs, image.shape[3], rows.size, columns.size),
        (item, row * rows.stride, column * columns.stride, channel, row * rows.dilation, column * columns.dilation),
    )


def _from_conv(conv: Conv) -> dict[str, Any]:
    groups, (items, rows, columns, channels) = conv.groups, conv.output.shape
    x = _windows(conv.input, conv.windows).split_axis(3, groups, conv.weights.shape[3]).move_axis(4, -1)
    weights = conv.weights.split_axis(0, groups, channels // groups).move_axis(1, -1)
    weights = weights.broadcast_to((items, rows, columns, *weights.shape))
    for _ in conv.windows:  # the taps that follow each other in memory make one run
        run = x.shape[-2] * x.shape[-1]
        longer, its_weights = x.reshape((*x.shape[:-2], run)), weights.reshape((*x.shape[:-2], run, weights.shape[-1]))
        if longer is None or its_weights is None or (run > 1 and longer.strides[-1] != 1):
            break
        x, weights = longer, its_weights

    def by_group(view: View) -> View:
        return view.split_axis(3, groups, channels // groups)

    output, value = by_group(conv.output), map_views(conv.value, by_group)
    return {"input": x, "weights": weights, "output": output, "value": value, "image": min(rows, columns) > 1}


def _gains_from_bfloat16(contraction: Contraction) -> bool:
    if contraction.input.dtype == BFLOAT16:
        return True
    wide = contraction.output.shape[-1] >= 16 and contraction.input.shape[-1] >= 16
    return wide and not isinstance(contraction, DepthwiseConv)


def _bfloat16(x: Expr) -> Expr:
    """The upper half of a float32, rounded."""
    bits = x.bitcast(np.uint32)
    return (select(abs(x) < np.inf, bits + 0x8000, bits) >> 16).cast(BFLOAT16)


def _sort_key(x: Expr) -> Expr:
    """int64 that compare as the values do."""
    if x.dtype.kind != "f":
        return (x ^ 2**63).bitcast(INT64) if x.dtype == np.uint64 else x.cast(INT64)
    bits = (x.cast(np.float64) + 0.0).bitcast(INT64)  # the sum turns -0 into 0
    return select(bits < 0, bits ^ (2**63 - 1), bits)
