"""Winograd's inner-product trick, which trades a third of a float product's multiplications for additions.

    x₀·w₀ + x₁·w₁ = (x₀ + w₁)(x₁ + w₀) − x₀·x₁ − w₀·w₁

Summed over the depth, the last two terms are one number for each row of inputs and one for each column of weights. The
depth is cut into thirds. The first two are factored like this and the last is multiplied plainly, which keeps a core's
adders as busy as its multipliers. All rows and columns are treated alike, so a result does not depend on the tile.

Adding x to w loses the digits of the smaller. So channels, columns and rows are scaled exactly, by powers of two,
until both are about 1. Each sum then has the rounding error of a plain one to which its whole row contributes. That is
too much if a few inputs dominate the row and a column ignores them. So a row is factored only if

- it has more significant inputs than any column has negligible weights, or so many that none dominates;
- its own products x₀·x₁ are not much larger than the sums;
- its size is finite, not tiny, and in proportion to the range that the epilogue lets through, as in `guard.py`.

Other rows take the plain sums. So do columns that are sparse or have an outlier, with their neighbours. Weights with
many such columns, like the identity, and any that are not finite, are not factored at all.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from delegate.fields import dataclass
from delegate.graph import Array
from delegate.lowering import Accumulator, Conv, MatMul, View
from delegate.lowering.passes import recast
from delegate.lowering.primitives import Contraction
from delegate.sizes import example, is_open

from ...codegen import memory
from ...codegen.vector import FLOAT32, INT32, Code, Index, Pointer, Value, minimum, select
from ...target import Target
from ..guard import most_reach
from ..loop_nest import Work, spans
from ..reduce import fold
from .layout import Factored, Product
from .rows import Rows, copy_row, row_length, write_rows

# Below these sizes, scaling the rows costs what factoring saves. A matrix needs more weights, since it may be
# multiplied by a single row, which gains nothing.
_LEAST_DEPTH, _LEAST_COLUMNS, _LEAST_PIXELS = 80, 128, 32
_LEAST_FILTER_WEIGHTS, _LEAST_MATRIX_WEIGHTS = 128 * 128, 384 * 384
_LEAST_IMAGE_PRODUCTS = 8_000_000  # fewer save too little to be worth compiling a second kernel
_MOST_COPIES = 3  # of each pixel, in the rows of overlapping windows. More would take too much memory.
_MOST_DEPTH = 8192  # beyond this even plain sums come near the tolerance
_NEGLIGIBLE = 1 / 128  # a scaled weight below this is negligible
_LEAST_MEAN_WEIGHT = 1 / 200  # times the root of the depth. An outlier lowers a scaled column's mean size from 0.8.
_SPARE_INPUTS = 8  # a row needs this many significant inputs more than twice the negligible weights
UNDOMINATED = 1 / 4  # if this share of a row's inputs is significant, any column may be factored
FEWEST_WEIGHTS = 16  # a column with fewer significant weights may be meant to copy its inputs exactly
_MOST_OWN_PRODUCTS = 16  # a limit on the sum of (x₀·x₁)², over the depth. Normal values give 1/3.
_LEAST_SIZE, _MOST_SIZE = 1e-15, 1e15  # limits on a row's size, so that its squares are normal floats
_CHANNEL_EXPONENTS, _COLUMN_EXPONENTS = (-20, 0), (-100, 40)  # within these, scaling cannot overflow
_PLAIN_GROUP = 96  # columns that take the plain sums together, so that tiles seldom need both kinds
_MOST_PLAIN = 0.4  # the largest share of the columns that may take plain sums
_SAMPLED_COLUMNS = 128  # these decide the channels' scales. A misleading sample makes other columns uneven.
WEIGHTS_AT_ONCE = 1 << 16  # so many stay in the cache between NumPy's passes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScaledRows(Rows):
    """In float32. The sum of x₀·x₁ is NaN if the row must take the plain sums."""

    limits: View
    """The fewest significant inputs, and the greatest mean square, that a factored row may have."""


class _Weights(NamedTuple):
    scaled: Array
    """[columns, depth], and then zeros."""
    factors: Array
    scales: Array
    own_products: Array
    """NaN for a column that takes the plain sums."""
    fewest_inputs: float


def factoring_pays(contraction: Contraction, target: Target) -> bool:
    """Whether factoring is faster. It ignores the batch size and row count, so that results do not depend on them."""
    weights, shape = contraction.weights, contraction.output.shape
    if not target.is_recent_zen or not weights.is_constant or not contraction.input.dtype == weights.dtype == FLOAT32:
        return False
    if isinstance(contraction, Conv):
        depth, least = math.prod(weights.shape[1:]), _LEAST_FILTER_WEIGHTS
        pixels = example(shape[1] * shape[2])
        copies = math.prod(window.size / window.stride for window in contraction.windows)
        suits = contraction.groups == 1 and copies <= _MOST_COPIES
        suits &= pixels >= max(_LEAST_PIXELS, _LEAST_IMAGE_PRODUCTS / weights.size)
    else:
        depth, least = weights.shape[-2], _LEAST_MATRIX_WEIGHTS
        suits = isinstance(contraction, MatMul) and not is_open(depth, shape[-1])
        suits = suits and math.prod(weights.without_repeats().shape[:-2]) == 1
    return suits and _LEAST_DEPTH <= depth <= _MOST_DEPTH and shape[-1] >= max(_LEAST_COLUMNS, least / depth)


def factored(product: Product) -> tuple[ScaledRows, Factored] | None:
    """The two steps that replace a product, if its weights allow it."""
    with np.errstate(all="ignore"):
        found = _scaled_weights(as_matrix(product))
    if found is None:
        return None
    depth = found.factors.size
    third, most_size = -(-depth // 3), most_reach(product.value, depth) / math.sqrt(depth) / float(found.scales.max())
    limits = np.array([found.fewest_inputs, min(most_size, _MOST_SIZE) ** 2])
    rows = ScaledRows(
        output=View.empty((*product.output.shape[:-1], row_length(3 * third + 2, FLOAT32)), FLOAT32),
        value=Accumulator(FLOAT32),
        nodes=product.nodes,
        input=product.input,
        factors=View.constant(found.factors),
        limits=View.constant(limits, FLOAT32),
    )
    return rows, in_thirds(product, rows.output, found.scaled, third, (-found.own_products, found.scales))


def as_matrix(product: Product) -> Array:
    """The weights, as [columns, depth]. The columns of several banks follow each other."""
    weights, lead = product.weights, product.output.rank - 1
    once = weights.restride((*product.banks, *weights.shape[lead:]), weights.strides)
    return once.move_axis(-1, lead).array().reshape(-1, math.prod(weights.shape[lead:-1]))


def in_thirds(product: Product, rows: View, weights: Array, third: int, tables: tuple[Array, Array]) -> Factored:
    """The product of scaled rows by scaled weights [columns, depth]. Both may have spare elements at their ends."""

    def by_step(view: View) -> View:
        group = product.dot.group
        return view.slice(-1, 0, 3 * third).split_axis(-1, 3, third // group, group).move_axis(-3, -2)

    banks = product.banks
    columns = by_step(View.constant(weights.reshape(*banks, -1, weights.shape[1]))).move_axis(len(banks), -1)
    return recast(
        product,
        Factored,
        input=by_step(rows),
        weights=columns.broadcast_to((*rows.shape[:-1], *columns.shape[len(banks) :])),
        useful_macs=example(product.macs),
        column_tables=tuple(table.reshape(*banks, -1) for table in tables),
    )


def _scaled_weights(weights: Array) -> _Weights | None:
    """Scale weights [columns, depth]. None if too many columns are too uneven to be factored."""
    columns, depth = weights.shape
    third, factors = -(-depth // 3), channel_factors(weights[:: -(-columns // _SAMPLED_COLUMNS)])
    scaled, inverses = np.zeros((columns, row_length(3 * third, FLOAT32)), np.float32), 1 / factors
    scales, own_products, fewest_inputs = np.empty((3, columns), np.float32)
    is_uneven, count = np.zeros(columns, bool), max(WEIGHTS_AT_ONCE // depth, 1)
    for some in (slice(first, first + count) for first in range(0, columns, count)):
        part = np.multiply(weights[some], inverses, out=scaled[some, :depth])
        scales[some] = _power_of_two(root_mean_squares(part), _COLUMN_EXPONENTS)
        part *= 1 / scales[some, None]
        pairs, sizes = part[:, :third] * part[:, third : 2 * third], np.abs(part)
        own_products[some], means = pairs.sum(1), np.einsum("ij->i", sizes) / depth
        scales[some][means == 0] = 0
        negligible = depth - np.einsum("ij->i", np.minimum(sizes, _NEGLIGIBLE, out=sizes)) / _NEGLIGIBLE
        fewest_inputs[some] = fewest_inputs_for(np.where(means > 0, negligible, 0))
        is_even = (means > _LEAST_MEAN_WEIGHT * math.sqrt(depth)) & (depth - negligible > FEWEST_WEIGHTS)
        is_even &= np.einsum("ij,ij->i", pairs, pairs) < _MOST_OWN_PRODUCTS * depth
        is_uneven[some] = ~is_even & (means > 0)
        if not (means < 2).all() or _with_neighbours(is_uneven).mean() > _MOST_PLAIN:
            return None
    # A sparse column would send most rows to the plain sums. If there are few such columns, only they take them.
    enough = depth * UNDOMINATED
    is_plain = _with_neighbours(is_uneven | (fewest_inputs > enough))
    is_plain = is_plain if is_plain.mean() <= _MOST_PLAIN else _with_neighbours(is_uneven)
    own_products[is_plain] = np.nan
    found = _Weights(scaled, factors, scales, own_products, min(float(fewest_inputs[~is_plain].max()), enough))
    return found if scales[~is_plain].any() else None


def fewest_inputs_for(negligible_weights: Array) -> Array:
    """How many significant inputs a row needs, so that some are sure to meet a column's significant weights."""
    return np.asarray(2 * negligible_weights + _SPARE_INPUTS)


def _with_neighbours(columns: Array) -> Array:
    groups = np.logical_or.reduceat(columns, range(0, len(columns), _PLAIN_GROUP))
    return np.asarray(groups.repeat(_PLAIN_GROUP)[: len(columns)])


def channel_factors(columns: Array) -> Array:
    """The size of each channel's weights. The signs are scrambled, so that the sums of x₀·x₁ and w₀·w₁ do not grow."""
    squares, count = np.zeros(columns.shape[1], np.float32), max(WEIGHTS_AT_ONCE // columns.shape[1], 1)
    for first in range(0, len(columns), count):
        part = columns[first : first + count]
        part = part * (1 / _power_of_two(root_mean_squares(part), _COLUMN_EXPONENTS))[:, None]
        squares += np.einsum("ij,ij->j", part, part)
    sizes = np.sqrt(squares)
    scrambled = (np.arange(len(sizes), dtype=np.uint64) ** 2 * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    factors = _power_of_two(sizes / (sizes.max() or 1), _CHANNEL_EXPONENTS)
    return np.where(scrambled < 0, -factors, factors)


def root_mean_squares(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1]))


def _power_of_two(sizes: Array, exponents: tuple[int, int]) -> Array:
    return np.asarray(np.exp2(np.log2(sizes, dtype=np.float64).round().clip(*exponents)), np.float32)


def write_scaled_rows(code: Code, rows: ScaledRows) -> Work:
    return write_rows(code, rows, functools.partial(_measure_row, rows), functools.partial(_scale_row, rows))


def _measure_row(rows: ScaledRows, source: Pointer, row: Pointer) -> None:
    """Copy a row, and store its mean square after its end."""
    length = 3 * -(-rows.factors.size // 3)
    row.moved(length).store(copy_row(rows, source, row, length) * (1 / rows.factors.size))


def _scale_row(rows: ScaledRows, _source: Pointer, row: Pointer) -> None:
    code, lanes, depth = row.code, row.code.target.lanes, rows.factors.size
    third = -(-depth // 3)
    mean_square = row.moved(3 * third).load(1)
    exponent = mean_square.bitcast(INT32) >> 24 & 127  # 63 more than that of the root
    scale = ((190 - exponent) << 23).bitcast(FLOAT32).spread(lanes)

    def scaled(index: Index, count: int) -> Value:
        return memory.load(row.moved(index), count, lanes) * scale

    own, sizes = [scale.like(0)] * 2, [scale.like(0)]
    for first, stop, count in spans(third, lanes):
        with code.loop(first, stop, count, own) as loop:
            product = scaled(loop.index, count) * scaled(loop.index + third, count)
            loop.carried = [loop.carried[0] + product, product.intrinsic("fmuladd", product, loop.carried[1])]
        own = loop.carried
    for first, stop, count in spans(depth, lanes):
        with code.loop(first, stop, count, sizes) as loop:
            row.moved(loop.index).store(x := scaled(loop.index, count))  # whole, since a masked store is slow
            loop.carried = [loop.carried[0] + minimum(x.intrinsic("fabs"), 1.0)]
        sizes = loop.carried
    products, squared, size, _ = fold([*own, *sizes, *sizes], operator.add).parts(1)
    fewest_inputs, most_mean_square = code.address(rows.limits).load(2).parts(1)
    is_safe = (size > fewest_inputs) & (squared < _MOST_OWN_PRODUCTS * depth)
    is_safe &= (mean_square > _LEAST_SIZE**2) & (mean_square < most_mean_square)
    row.moved(3 * third).store(select(is_safe, products, math.nan))
    row.moved(3 * third + 1).store((exponent + 64) << 23)
