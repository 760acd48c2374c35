"""Winograd's transforms, with which a float 3×3 convolution takes a quarter or four ninths of the products.

For a tile d of the input and a filter g, a tile of the output is Aᵀ[(G g Gᵀ) ∘ (Bᵀ d B)]A. Summed over channels,
the products ∘ are one matrix multiplication for each place in the tile. The matrices come from evaluating
polynomials at 0, ±1 and ∞ for 2×2 outputs, and at 0, ±√½, ±√2 and ∞ for 4×4, which rounds less than ±1 and ±2 do.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from delegate.graph import Array
from delegate.lowering import Primitive, View
from delegate.sizes import example

from ..codegen import memory
from ..codegen.vector import INT32, SCALAR, Code, Value
from .evaluator import Evaluator, Formula, lanes_for
from .loop_nest import Tasks, Tiling, Work, axes_of, axis_at, move, start

_P, _Q = math.sqrt(0.5), math.sqrt(2)
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, _P, -_P, _Q, -_Q)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Transform(Primitive):
    """From tiles [..., n, n, channels] to tiles of the same size, which is Bᵀ d B, or 2 less, which is Aᵀ m A."""

    input: View
    trouble: View | None = None
    """An int32 that is set to 1 if any result is not finite."""


def transformed_weights(weights: Array, size: int) -> Array:
    """G g Gᵀ: from [outputs, 3, 3, channels] to [size + 2, size + 2, channels, outputs]."""
    points = _POINTS[size]
    rows = [np.array([1, t, t * t]) / math.prod(t - other for other in points if other != t) for t in points]
    g = np.array([*rows, [0, 0, 1]])
    taps = weights.transpose(1, 2, 3, 0).reshape(9, -1)
    return np.asarray(np.kron(g, g).astype(np.float32) @ taps).reshape(size + 2, size + 2, weights.shape[3], -1)


def _plus(total: Value, factor: float, x: Value) -> Value:
    return x.intrinsic("fmuladd", factor, total)


def _into(d: Sequence[Value]) -> list[Value]:
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    results = [_plus(d[0] + d[4], -2.5, d[2])]
    for point, other_squared in ((_P, 2.0), (_Q, 0.5)):
        even, odd = _plus(d[4], -other_squared, d[2]), _plus(d[3], -other_squared, d[1])
        results += [_plus(even, point, odd), _plus(even, -point, odd)]
    return [*results, _plus(d[1] + d[5], -2.5, d[3])]


def _out_of(m: Sequence[Value]) -> list[Value]:
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    even_p, odd_p, even_q, odd_q = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    cubes = _plus(_plus(m[5], _P**3, odd_p), _Q**3, odd_q)
    return [m[0] + even_p + even_q, _plus(odd_p * _P, _Q, odd_q), _plus(even_p * 0.5, 2.0, even_q), cubes]


def write_transform(code: Code, primitive: Transform) -> Work:
    source, output, formula = primitive.input, primitive.output, Formula(primitive.value, code.target)
    views, n = [output, source, *formula.views], source.shape[-2]
    apply: Callable[[Sequence[Value]], list[Value]] = _into if output.shape[-2] == n else _out_of
    axes = axes_of(views, range(output.rank - 3))
    rows, columns, channels = (axis_at(views, position) for position in (-3, -2, -1))
    tiling = Tiling(channels, min(channels.extent, code.target.lanes))
    cycles = n * n * 3 + output.shape[-2] ** 2 * formula.instructions / 2
    tasks = Tasks.sized([*(axis.extent for axis in axes), tiling.count], cycles, inner=1)
    lanes = lanes_for(tiling.size, code.target)

    origin = start(code, views)
    with tasks.each(code) as (*outer_ranges, block_range):
        for axis, (index, _) in zip(axes, outer_ranges, strict=True):
            origin = move(origin, axis, index)
        with code.loop(*block_range) as block:
            cursor = move(origin, channels, tiling.first(code, block.index))
            starts = [move({source: cursor[source]}, rows, row)[source] for row in range(n)]
            step = columns.stride(source)
            halfway = [apply([memory.load(at.moved(j * step), tiling.size, lanes) for j in range(n)]) for at in starts]
            targets = [move(cursor, rows, row) for row in range(rows.extent)]
            sums = []
            for column, values in enumerate(zip(*halfway, strict=True)):
                results = apply(values)
                sums.append(functools.reduce(operator.add, results))
                for at_row, result in zip(targets, results, strict=True):
                    evaluator = Evaluator(code, [move(at_row, columns, column, fixed=True)], channels, tiling.size)
                    evaluator.store(output, evaluator.run(formula, result))
            if primitive.trouble is not None:
                finite = functools.reduce(operator.add, sums).intrinsic("fabs") < math.inf
                with code.when((~finite).anywhere()):
                    code.address(primitive.trouble).store(code.constant(1, INT32, SCALAR))
    return Work(tasks.count, cycles * example(math.prod(tasks.counts)))
