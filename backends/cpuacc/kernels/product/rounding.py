"""For fast math: rounds the operands of a float product to int16, which are then factored as in `factoring.py`.

Each row and each column is scaled to the norm at which their dot product just fits int32. The scale is lower if an
element would exceed half the range of int16, since elements are added in pairs. The error is then a few 1e-4 of a
typical result, a tenth of bfloat16's. The integer sums may wrap around on the way but end up exact, so no row needs a
fallback. A row whose squares are not finite gives NaN.
"""

from __future__ import annotations

import math
import operator

import numpy as np

from delegate.fields import dataclass
from delegate.lowering import Accumulator, View

from ...codegen import memory
from ...codegen.instructions import choose_dot, round_to_int32
from ...codegen.vector import FLOAT32, INT16, INT32, Code, Pointer, Value, maximum
from ...target import Target
from ..loop_nest import Work, spans
from ..reduce import fold
from .factoring import WEIGHTS_AT_ONCE, as_matrix, channel_factors, in_thirds, root_mean_squares
from .layout import Factored, Product
from .rows import Rows, copy_row, row_length, write_rows

_NORM, _LARGEST = 46_000, 16_383  # the first is √2³¹, minus what rounding may add
_LEAST_STEP = 1e-22  # a smaller one might come from squares that have underflowed


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RoundedRows(Rows):
    """The input rows rounded to int16. Each is followed by its sum of x₀·x₁ as an int32, and its scale as a float32."""


def rounded(product: Product, target: Target) -> tuple[RoundedRows, Factored] | None:
    """The two primitives that replace a product, or None if its weights are not all finite."""
    weights = as_matrix(product)
    (columns, depth), dot = weights.shape, choose_dot(target, INT16, INT32)
    third = _third(depth)
    words = np.zeros((columns, row_length(3 * third, INT16)), np.int16)
    steps, own_products = np.empty(columns, np.float32), np.empty(columns, np.int32)
    with np.errstate(all="ignore"):
        factors, count = channel_factors(weights), max(WEIGHTS_AT_ONCE // depth, 1)
        for some in (slice(first, first + count) for first in range(0, columns, count)):
            part = weights[some] * (1 / factors)
            norms, largest = root_mean_squares(part) * math.sqrt(depth), np.abs(part).max(1)
            steps[some] = np.maximum(np.maximum(norms / _NORM, largest / _LARGEST), _LEAST_STEP)
            part *= 1 / steps[some, None]
            words[some, :depth] = np.rint(part, out=part)
            own_products[some] = np.einsum("ij,ij->i", words[some, :third], words[some, third : 2 * third], dtype=INT32)
    if not np.isfinite(steps).all():
        return None
    output = View.empty((*product.output.shape[:-1], row_length(3 * third + 4, INT16)), INT16)
    rows = RoundedRows(
        output=output,
        value=Accumulator(INT16),
        nodes=product.nodes,
        input=product.input,
        factors=View.constant(factors),
    )
    tables = (-own_products).view(FLOAT32), steps
    return rows, in_thirds(product.replace(dot=dot), output, words, third, tables)


def _third(depth: int) -> int:
    """A third of the depth, rounded up to an even number since the dot takes pairs."""
    return -(-depth // 6) * 2


def write_rounded_rows(code: Code, rows: RoundedRows) -> Work:
    """Write the kernel of `RoundedRows`."""
    lanes, depth = code.target.lanes, rows.factors.size
    third = _third(depth)
    floats = code.scratch(FLOAT32, 3 * third)

    def write_row(source: Pointer, row: Pointer) -> None:
        norm = copy_row(rows, source, floats, 3 * third).intrinsic("sqrt")
        sizes = [code.constant(0, FLOAT32, 2 * lanes)]
        for first, stop, count in spans(depth, 2 * lanes):
            with code.loop(first, stop, count, sizes) as loop:
                x = memory.load(floats.moved(loop.index), count, 2 * lanes)
                loop.carried = [maximum(x.intrinsic("fabs"), loop.carried[0])]
            sizes = loop.carried
        step = maximum(maximum(fold(sizes, maximum) * (1 / _LARGEST), _LEAST_STEP), norm * (1 / _NORM))
        products = _round_thirds(floats, row, third, step.like(1).apply("divide", step).spread(lanes))
        end = row.moved(3 * third).cast(INT32)
        end.store(products)
        end.moved(1).store(step)

    return write_rows(code, rows, write_row)


def _round_thirds(floats: Pointer, row: Pointer, third: int, scale: Value) -> Value:
    """Scale and round the floats into `row`, and return the sum of x₀·x₁."""
    code, lanes = row.code, scale.lanes
    products = [code.constant(0, INT32, lanes)]
    for first, stop, count in spans(third, lanes):
        with code.loop(first, stop, count, products) as loop:
            places = [loop.index + part * third for part in range(3)]
            thirds = [round_to_int32(memory.load(floats.moved(place), count, lanes) * scale) for place in places]
            for place, x in zip(places, thirds, strict=True):
                memory.store(row.moved(place), x.cast(INT16), count)
            loop.carried = [loop.carried[0] + thirds[0] * thirds[1]]
        products = loop.carried
    return fold(products, operator.add)
