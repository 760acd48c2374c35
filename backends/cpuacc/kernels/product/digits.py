"""A float product whose weights are 8-bit integers times a scale, as in a weight-only model, by dot products of bytes.

Each row of inputs is rounded to 24-bit integers, on a scale that its largest element sets. Their three bytes are
multiplied by the weights exactly, as three rows. That takes three quarters of the instructions that floats take, and a
quarter of the memory for the weights.

Rounding changes each input by up to 2⁻²⁴ of the largest. As in `factoring.py`, a row falls back to plain float sums if
that may be too much: if it is dominated by a few inputs that a column might ignore, if it is far larger than the
epilogue's range, or if it is not finite.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator

import numpy as np

from delegate.fields import dataclass
from delegate.graph import Array
from delegate.lowering import Accumulator, View
from delegate.lowering.passes import recast
from delegate.sizes import example

from ...codegen import memory
from ...codegen.instructions import choose_dot, round_to_int32
from ...codegen.vector import FLOAT32, INT32, UINT8, Code, Pointer, maximum, minimum, select
from ...target import Target
from ..guard import most_reach
from ..loop_nest import Work
from ..reduce import fold
from .factored_sums import FactoredWriter, Table
from .factoring import FEWEST_WEIGHTS, UNDOMINATED, WEIGHTS_AT_ONCE, as_matrix, fewest_inputs_for
from .layout import InDigits, Product
from .rows import Rows, copy_row, row_length, write_rows
from .sums import Operands, Sums
from .tiles import DIGITS

_MIDDLE = 2**23  # added to make the digits unsigned
_SOME_SIZE = _MIDDLE / 32  # a rounded input of at least this size counts fully as significant
_SCALES = 1e-20, 1e20  # a column's scale must be in this range, so that scaling cannot overflow
_LEAST_EXPONENT = 30  # a row's least biased exponent; the scale of a smaller one would overflow


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DigitRows(Rows):
    """Each row has all the low bytes, then the middle and the high ones. If it takes the plain sums, it has floats."""

    limits: View
    """The fewest significant inputs, and the greatest element, that a rounded row may have."""


def in_digits(product: Product, target: Target) -> tuple[DigitRows, InDigits] | None:
    """The two steps that replace a product, if the target and the weights allow it."""
    with np.errstate(all="ignore"):
        found = _as_integers(as_matrix(product)) if target.has_vnni and math.prod(product.banks) == 1 else None
    if found is None:
        return None
    (integers, scales), lead = found, product.output.shape[:-1]
    (_, depth), counts = integers.shape, np.count_nonzero(integers, 1)
    if not counts.any() or counts[counts > 0].min() <= FEWEST_WEIGHTS:
        return None
    fewest_inputs = min(float(fewest_inputs_for(depth - counts[counts > 0]).max()), depth * UNDOMINATED)
    most = 16 * most_reach(product.value, depth) / math.sqrt(depth) / (64 * float(scales.max()))
    length = _whole_lines(depth)
    rows = DigitRows(
        output=View.empty((*lead, row_length(4 * length + 8, UINT8)), UINT8),
        value=Accumulator(UINT8),
        nodes=product.nodes,
        input=product.input,
        factors=View.constant(np.ones(depth, FLOAT32)),
        limits=View.constant([fewest_inputs * _SOME_SIZE, min(most, 1e30)], FLOAT32),
    )
    weights = View.constant(np.pad(integers, [(0, 0), (0, length - depth)])).move_axis(0, -1)
    top_starts = integers.sum(1, INT32) * -(_MIDDLE >> 16)
    return rows, recast(
        product,
        InDigits,
        input=rows.output.slice(-1, 0, length),
        weights=weights.broadcast_to((*lead, *weights.shape)),
        dot=dataclasses.replace(choose_dot(target, UINT8, INT32), matrix=None),
        useful_macs=example(product.macs),
        column_tables=(np.zeros_like(scales), scales, top_starts.view(FLOAT32)),
    )


def _whole_lines(depth: int) -> int:
    return depth + -depth % memory.LINE_BYTES


def _as_integers(weights: Array) -> tuple[Array, Array] | None:
    """Recover int8 weights [columns, depth] and column scales from dequantised floats. None if there are none."""
    integers, scales = np.empty(weights.shape, np.int8), np.empty(len(weights), FLOAT32)
    count = max(WEIGHTS_AT_ONCE // weights.shape[1], 1)
    for some in (slice(0, 1), *(slice(first, first + count) for first in range(0, len(weights), count))):
        part, sizes = weights[some], np.abs(weights[some])
        is_found = np.zeros(len(part), bool)
        # Some weight is likely to be 1, or else the largest is 127.
        for guess in np.where(sizes > 0, sizes, np.inf).min(1), sizes.max(1) / np.float32(127):
            if not is_found.all():
                scale = np.where(np.isinf(guess), 1, guess)[:, None]
                steps = np.rint(part / scale).clip(-128, 127)
                fits = (np.abs(steps * scale - part) <= sizes * np.float32(2**-22)).all(1) & ~is_found
                integers[some][fits], scales[some][fits] = steps[fits], scale[fits, 0]
                is_found |= fits
        if not is_found.all():
            return None
    return (integers, scales) if _SCALES[0] < scales.min() and scales.max() < _SCALES[1] else None


def write_digit_rows(code: Code, rows: DigitRows) -> Work:
    length, lanes = _whole_lines(rows.factors.size), 4 * code.target.lanes
    floats = code.scratch(FLOAT32, length)

    def write_row(source: Pointer, row: Pointer) -> None:
        squares = copy_row(rows, source, floats, length)
        with code.loop(0, length, lanes, [code.constant(0, FLOAT32, lanes)]) as loop:
            loop.carried = [maximum(floats.moved(loop.index).load(lanes).intrinsic("fabs"), loop.carried[0])]
        largest = fold(loop.carried, maximum)
        exponent = maximum((largest * (1 + 2**-23)).bitcast(INT32) >> 23, _LEAST_EXPONENT)  # none may round up to 2²³
        scale = ((2 * 127 + 22 - exponent) << 23).bitcast(FLOAT32)
        with code.loop(0, length, lanes, [code.constant(0, FLOAT32, lanes)]) as loop:
            x = floats.moved(loop.index).load(lanes) * scale
            digits = (round_to_int32(x) + _MIDDLE).bitcast(UINT8)
            for digit in range(DIGITS):
                row.moved(loop.index).moved(digit * length).store(digits.shuffle(range(digit, 4 * lanes, 4)))
            loop.carried = [loop.carried[0] + minimum(x.intrinsic("fabs"), _SOME_SIZE)]
        least_size, most = code.address(rows.limits).load(2).parts(1)
        is_safe = (fold(loop.carried, operator.add) > least_size) | largest.apply("equal", 0)
        is_safe &= (largest < most) & (squares < math.inf)
        with code.when((~is_safe).anywhere()), code.loop(0, length, lanes) as loop:
            row.cast(FLOAT32).moved(loop.index).store(floats.moved(loop.index).load(lanes) * scale)
        end = row.cast(FLOAT32).moved(length)
        end.store(select(is_safe, squares.like(0), math.nan))
        end.moved(1).store((exponent - 22) << 23)

    return write_rows(code, rows, write_row)


class DigitWriter(FactoredWriter):
    """Each digit of a pixel has a row of accumulators."""

    def _pixel_inputs(self, at: Operands) -> list[Pointer]:
        return [row.moved(digit * self.layout.run) for row in super()._pixel_inputs(at) for digit in range(DIGITS)]

    def _ends(self, at: Operands) -> list[Pointer]:
        return [row.cast(FLOAT32).moved(self.layout.run) for row in super()._pixel_inputs(at)]

    def _fast_sums(self, table: Table, at: Operands) -> Sums:
        vectors, tops = self.layout.tile.vectors, [x.bitcast(INT32) for x in table(3)]
        zeros, ends = [tops[0].like(0)] * vectors, self._ends(at)
        totals = self._over_run([*zeros, *zeros, *tops[:vectors]] * len(ends), at)
        return [
            functools.reduce(
                lambda higher, lower: higher.intrinsic("fmuladd", 256, lower),
                (totals[(DIGITS * row + digit) * vectors + vector].cast(FLOAT32) for digit in reversed(range(DIGITS))),
            )
            + end.load(1)
            for row, end in enumerate(ends)
            for vector in range(vectors)
        ]

    def _plain_sums(self, sums: Sums, at: Operands) -> Sums:
        code, rows = self.code, [row.cast(FLOAT32) for row in super()._pixel_inputs(at)]
        with code.loop(0, self.layout.steps, carry=sums) as step:
            groups = [x.bitcast(INT32) for x in self._weights(self._moved(at, 0, step.index))]
            for byte in range(4):
                weights, totals = [(x << 24 - 8 * byte >> 24).cast(FLOAT32) for x in groups], iter(step.carried)
                inputs = (row.moved(step.index * 4).moved(byte).load(1) for row in rows)
                step.carried = [w.intrinsic("fmuladd", x, next(totals)) for x in inputs for w in weights]
        return step.carried
