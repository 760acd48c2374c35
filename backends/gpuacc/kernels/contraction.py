"""Conv and MatMul, which become one kind of product with packed weights."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from delegate.caching import cached_property
from delegate.graph import Array, DType
from delegate.graph.ops import Window
from delegate.lowering import Conv, Expr, Load, Map, MatMul, Primitive, View, walk
from delegate.lowering.expr import map_views

from ..codegen.expressions import define_address, define_store, is_aligned, read
from ..codegen.functions import convert, type_name
from ..codegen.source import Launch, Source
from ..target import Target, ceil_divide, ceil_power_of_two
from . import tiles
from .kernel import ChainableKernel, StripPlan, centered, unroll
from .tiles import Problem, Tile
from .window import define_windows, is_padded

_PANEL = 32  # columns; 32 floats fill a GPU's cache line
_SHORT_EPILOGUE = 14  # expression nodes; enough for a bias, a sum and a clamp, but not for requantising


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Primitive):
    """A batch of convolutions with packed weights. All its views start with the same batch axes.

    `input` is [..., N, H, W, C] and the output [..., N, H, W, columns]. `weights` is [..., panels, height, width, C,
    columns of a panel], dense in the last four axes, with its zero point subtracted. `padding` is a pixel of zero
    points.
    """

    input: View
    weights: View
    windows: tuple[Window, ...]
    zero_point: int
    padding: View | None
    skips_padding: bool = False

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.weights.shape[-4:-1])


ProductT = TypeVar("ProductT", bound=Product)


def as_image(matrix: View) -> View:
    """View a matrix as an image that is one pixel high, with a pixel for each row."""
    return matrix.insert_axis(-3).insert_axis(-3)


def panel_columns(columns: int) -> Array:
    """The column indices as [panels, columns of a panel]. The last column is repeated to fill its panel."""
    panel = min(ceil_power_of_two(columns), _PANEL)
    return np.minimum(np.arange(ceil_divide(columns, panel) * panel), columns - 1).reshape(-1, panel)


def rewrite_convolution(conv: Conv, target: Target) -> Iterator[Primitive]:
    """Turn a convolution into a Product whose batch is the groups."""

    def by_group(view: View, axis: int = 3) -> View:
        return view.split_axis(axis, conv.groups, view.shape[axis] // conv.groups).move_axis(axis, 0)

    image, windows = by_group(conv.input), conv.windows
    if all(w == Window(1, 1, w.dilation, 0, n) for w, n in zip(windows, conv.input.shape[1:3], strict=True)):
        pixels = math.prod(image.shape[1:4])
        if matrix := image.reshape((conv.groups, 1, 1, pixels, image.shape[4])):
            image, windows = matrix, (Window(1), Window(1, outputs=pixels))
    weights = by_group(conv.weights, 0).move_axis(1, -1)
    return _product(conv, by_group(conv.output), map_views(conv.value, by_group), image, weights, windows)


def rewrite_matmul(matmul: MatMul, target: Target) -> Iterator[Primitive]:
    """Turn a matrix product into a Product with a 1×1 window."""
    windows = (Window(1), Window(1, outputs=matmul.input.shape[-2]))
    output, image, weights = map(as_image, (matmul.output, matmul.input, matmul.weights))
    return _product(matmul, output, map_views(matmul.value, as_image), image, weights, windows)


def _product(
    origin: Conv | MatMul, output: View, value: Expr, image: View, weights: View, windows: tuple[Window, ...]
) -> Iterator[Primitive]:
    """`weights` is [..., height, width, C, columns]. If they are not constant, a Map packs them in each run."""
    batch, columns = weights.shape[:-4], weights.shape[-1]
    distinct = [extent if stride else 1 for extent, stride in zip(batch, weights.strides, strict=False)]
    weights = weights.restride((*distinct, *weights.shape[-4:]), weights.strides)
    taken, zero_point = panel_columns(columns), origin.weight_zero_point
    panels, panel = taken.shape
    dtype = np.dtype(np.int16) if zero_point else weights.dtype
    if weights.is_constant:
        values = np.moveaxis(weights.array()[..., taken], -2, -5).astype(dtype, order="C")
        packed = View.constant(values - dtype.type(zero_point) if zero_point else values)
    else:
        packed = View.empty((*distinct, panels, *weights.shape[-4:-1], panel), dtype)
        first_column = weights.slice(-1, 0, 1).insert_axis(-5).broadcast_to(packed.shape)
        offsets = View.constant(taken[:, None, None, None] * weights.strides[-1], np.int32).broadcast_to(packed.shape)
        gathered = centered(Load(first_column, Load(offsets)), dtype, zero_point)
        yield Map(output=packed, value=gathered, nodes=origin.nodes)
    padding = np.full(image.shape[-1], origin.input_zero_point, image.dtype)
    yield Product(
        output=output,
        value=value,
        nodes=origin.nodes,
        input=image,
        weights=packed.broadcast_to((*batch, *packed.shape[-5:])),
        windows=windows,
        zero_point=origin.input_zero_point,
        padding=View.constant(padding) if is_padded(image, windows) else None,
        skips_padding=isinstance(origin, Conv) and origin.must_skip_padding,
    )


class ProductKernel(ChainableKernel[ProductT, Tile]):
    """Runs a Product with contraction.cl."""

    name = "product"
    template = "contraction"

    def default(self) -> Tile:
        return tiles.default(self._shape, self.target) if self.is_heavy else tiles.simplest(self._shape, self.target)

    def alternatives(self) -> list[Tile]:
        return tiles.candidates(self._shape, self.target)

    def rank(self, schedule: Tile, default: Tile) -> float:
        return tiles.cost(schedule, self._shape, self.target)

    @property
    def can_be_chained(self) -> bool:
        return self.is_heavy and self._shape.batches == 1

    @property
    def shared_views(self) -> list[View]:
        return [self.primitive.weights] if self._is_matrix else self.primitive.operands

    def cycles(self) -> float:
        return tiles.cost(self.default(), self._shape, self.target)

    def plan(self, strip: int, group_size: int) -> StripPlan | None:
        return tiles.plan_strip(dataclasses.replace(self._shape, rows=strip), group_size, self.target)

    def write(self, source: Source, schedule: Tile) -> Launch:
        self.define(source, schedule)
        return source.launch(self.template, schedule.groups(self._shape) * schedule.group_size, schedule.group_size)

    def define(self, source: Source, schedule: Tile) -> None:
        product, shape, tile = self.primitive, self._shape, schedule
        image, weights, batch = product.input, product.weights, {"batch": product.input.rank - 4}
        result_lanes = math.gcd(tile.lanes, shape.columns)
        define_store(source, product.output, product.value, {**batch, "row": 3, "column": 1}, result_lanes)
        define_address(source, "INPUT_AT", image, {**batch, "image": 1, "y": 1, "x": 1})
        define_address(source, "PANEL_AT", weights, {**batch, "panel": 1})
        define_windows(source, image, product.windows)
        if product.padding:
            source.define(PADDING=source.pointer(product.padding))
        source.extents(ROWS=shape.rows, COLUMNS=shape.columns, CHANNELS=shape.channels)

        dtype = self._sum_type
        has_short_epilogue = len(list(walk(product.value))) < _SHORT_EPILOGUE
        self._define_arithmetic(source, tile)
        source.define(
            **{"READ_INPUTS(pixel, channel)": f"({self._inputs(source)})"},
            INPUT=source.element(image),
            WEIGHT=source.element(weights),
            SUM=type_name(dtype),
            INPUTS=type_name(dtype, shape.step),
            SUMS=type_name(dtype, tile.lanes),
            RESULTS=type_name(dtype, result_lanes),
            SIGNED=f"as_{type_name(product.accumulator_type, result_lanes)}",
            IS_MATRIX=self._is_matrix,
            PANEL=shape.panel,
            STEP=shape.step,
            LANES=tile.lanes,
            RESULT_LANES=result_lanes,
            ITEM_ROWS=tile.rows,
            ITEM_VECTORS=tile.vectors,
            GROUP_ROWS=tile.group_rows,
            GROUP_COLUMNS=tile.group_columns,
            SLICES=tile.slices,
            STAGE=0 if product.skips_padding else tile.stage,
            SKIPS_PADDING=product.skips_padding,
            UNROLL_CHANNELS=f'_Pragma("unroll {self._unroll(tile)}")',
            UNROLL_RUN=unroll(self.is_heavy and not self.target.is_cpu),
            # A GPU cannot index its registers, so it must unroll. A CPU can spill, which compiles the epilogue only
            # once.
            UNROLL_RESULTS=unroll(not self.target.is_cpu or (self.is_heavy and has_short_epilogue)),
        )

    @property
    def _is_matrix(self) -> bool:
        return self.primitive.windows == (Window(1), Window(1, outputs=self._shape.rows))

    def _inputs(self, source: Source) -> str:
        """The code that reads one step of inputs at `pixel`, starting from `channel`."""
        image, dtype, step = self.primitive.input, self._sum_type, self._shape.step
        channel = "(channel)" if image.strides[-1] == 1 else f"(int)(channel) * {source.number(image.strides[-1])}"
        inputs = convert(read(source, image, f"(pixel) + {channel}", step, True), dtype, step)
        if image.dtype.kind == "f":
            return inputs
        return f"{inputs} - ({type_name(dtype)}){source.number(self.primitive.zero_point)}"

    def _define_arithmetic(self, source: Source, tile: Tile) -> None:
        weights = read(source, self.primitive.weights, "pointer", tile.lanes, True)
        source.define(**{"READ_WEIGHTS(pointer)": convert(weights, self._sum_type, tile.lanes)})

    def _unroll(self, tile: Tile) -> int:
        return 1 if not self.is_heavy else 2 if self.target.is_cpu else max(16 // (tile.rows * tile.vectors), 2)

    @property
    def _sum_type(self) -> DType:
        """The accumulator's type. Integer sums may wrap, so they are unsigned."""
        dtype = self.primitive.accumulator_type
        return dtype if dtype.kind == "f" else np.dtype(f"u{dtype.itemsize}")

    @cached_property
    def _shape(self) -> Problem:
        return self._dense_shape()

    def _dense_shape(self) -> Problem:
        product = self.primitive
        image, output = product.input, product.output
        channels = image.shape[-1]
        step = 1
        if self.is_heavy and not self.target.is_cpu and image.strides[-1] == 1:
            step = next(step for step in (4, 2, 1) if channels % step == 0 and is_aligned(image, step))
        return Problem(
            batches=math.prod(output.shape[:-4]),
            rows=math.prod(output.shape[-4:-1]),
            columns=output.shape[-1],
            taps=math.prod(window.size for window in product.windows),
            channels=channels,
            step=step,
            panel=product.weights.shape[-1],
            sum_bytes=self._sum_type.itemsize,
        )
