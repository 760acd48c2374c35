"""BlockwiseMatMul, which is a product whose weights are unpacked as they are read."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from delegate.caching import cached_property
from delegate.graph import Array
from delegate.graph.ops import Window
from delegate.lowering import BlockwiseMatMul, Load, Map, Primitive, View, map_views

from ..codegen.expressions import define_address, read
from ..codegen.functions import suffix, type_name
from ..codegen.source import Source
from ..target import Target
from .contraction import Product, ProductKernel, as_image, panel_columns
from .tiles import Problem, Tile

_LONGEST_RUN = 32  # weights; longer runs would leave too few runs to divide among the slices


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockwiseProduct(Product):
    """A product whose `weights` are words that each pack several channels of `bits` bits, lowest bits first.

    `scales` is [panels, blocks, columns of a panel], as float16 if that is exact.
    """

    scales: View
    bits: int

    @property
    def macs(self) -> int:
        return self.output.size * self.input.shape[-1]


def rewrite(product: BlockwiseMatMul, target: Target) -> Iterator[Primitive]:
    """Repack the weights. The layout does not depend on the rows, so prefill and decode can share one copy."""
    rows = product.input
    if not rows.is_dense or rows.offset:  # a step reads its channels as one aligned vector
        rows = View.empty(rows.shape, rows.dtype)
        yield Map(output=rows, value=Load(product.input), nodes=product.nodes)
    word_bytes = math.gcd(product.weights.shape[1] // product.scales.shape[1], 4)  # no word spans two blocks
    words = np.ascontiguousarray(product.weights.array()).view(f"u{word_bytes}")
    yield BlockwiseProduct(
        output=as_image(product.output),
        value=map_views(product.value, as_image),
        nodes=product.nodes,
        input=as_image(rows.restride(rows.shape, (rows.shape[1], 1))),
        weights=_in_panels(words).insert_axis(1).insert_axis(1),
        windows=(Window(1), Window(1, outputs=rows.shape[0])),
        zero_point=product.input_zero_point,
        padding=None,
        scales=_in_panels(_narrowed(product.scales.array())),
        bits=product.bits,
    )


def _in_panels(by_column: Array) -> View:
    return View.constant(by_column[panel_columns(len(by_column))].swapaxes(1, 2))


def _narrowed(scales: Array) -> Array:
    """The scales as float16 if that is exact. As float32 they are a fifth of the reads for blocks of 32 int4."""
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    return halves if np.array_equal(halves, scales) else scales


class BlockwiseKernel(ProductKernel[BlockwiseProduct]):
    """contraction.cl, with weights that are unpacked and scaled as they are read."""

    name = "blockwise product"

    @property
    def can_be_chained(self) -> bool:
        """Never: its time goes into reading weights, so all compute units must share the work."""
        return False

    def _define_arithmetic(self, source: Source, tile: Tile) -> None:
        product, shape, lanes = self.primitive, self._shape, tile.lanes
        scales, bits, vector = product.scales, product.bits, suffix(lanes)
        define_address(source, "SCALES_AT", scales, {"panel": 1, "block": 1})
        if scales.dtype == np.float32:
            read_scales = read(source, scales, "pointer", lanes, True)
        else:
            read_scales = f"vload{'a' * (lanes > 1)}_half{vector}(0, (global const half *)(pointer))"
        # The left shift drops the later weights, and the right shift sign-extends this one.
        weight = f"as_int{vector}(convert_uint{vector}(words) << (32 - {bits} * ((k) + 1))) >> {32 - bits}"
        source.extents(BLOCK=shape.block_steps * shape.step)
        source.define(
            **{
                "READ_WEIGHTS(pointer)": read(source, product.weights, "pointer", lanes, True),
                "READ_SCALES(pointer)": read_scales,
                "UNPACK(words, k)": f"convert_float{vector}({weight})",
            },
            WORDS=type_name(product.weights.dtype, lanes),
            PER_WORD=shape.step,
            RUN=shape.run,
        )

    def _unroll(self, tile: Tile) -> int:
        """A run of weights is already long enough without unrolling."""
        return 1

    @cached_property
    def _shape(self) -> Problem:
        product = self.primitive
        block_steps = product.weights.shape[-2] // product.scales.shape[1]
        step = 8 * product.weights.dtype.itemsize // product.bits
        run = math.gcd(block_steps, _LONGEST_RUN // step)
        return dataclasses.replace(self._dense_shape(), step=step, block_steps=block_steps, run=run)
