"""The Fourier transform, and the parts of complex numbers, which are seen as a last axis of two floats."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...graph import Array, Node, ops
from ..builder import Builder, constant, lowers, may_have_elements, table_length
from ..expr import Constant, Load, call, maximum, select
from ..primitives import MatMul
from ..view import View

_LONGEST_MATRIX = 128  # a longer transform is split into two shorter ones, unless its length is prime


@lowers(ops.Real, ops.Imag)
def complex_part(builder: Builder, node: Node[ops.Real | ops.Imag]) -> None:
    parts = builder.view(node.inputs[0]).reinterpret(np.float32)
    builder.bind(node.output, parts.take(-1, int(isinstance(node.op, ops.Imag))))


@lowers(ops.ComplexAbs)
def complex_abs(builder: Builder, node: Node[ops.ComplexAbs]) -> None:
    parts = builder.view(node.inputs[0]).reinterpret(np.float32)
    real, imaginary = (abs(Load(parts.take(-1, index))) for index in range(2))
    larger = maximum(real, imaginary)
    # A power of two keeps the squares within range.
    scale = select(larger > 2.0**60, 2.0**-70, select(larger < 2.0**-60, 2.0**90, Constant(1, np.float32)))
    a, b = real * scale, imaginary * scale
    infinite = (real >= np.inf) | (imaginary >= np.inf)  # even if the other part is NaN
    builder.define(node.output, select(infinite, np.inf, call("sqrt", a * a + b * b) / scale))


@lowers(ops.Rfft2D)
def rfft_2d(builder: Builder, node: Node[ops.Rfft2D]) -> None:
    x, (height, width) = builder.view(node.inputs[0]), node.op.lengths
    output = builder.view(node.output).reinterpret(np.float32)
    if not may_have_elements(x):
        builder.store(output, Constant(0, np.float32))
        return
    x = x.slice(-2, 0, min(x.shape[-2], height)).slice(-1, 0, min(x.shape[-1], width))
    spectrum = _transform(builder, x.insert_axis(-1), width, width // 2 + 1)
    if height > 1:
        spectrum = _transform(builder, spectrum.move_axis(-3, -2), height, height).move_axis(-3, -2)
    builder.store(output, Load(spectrum))


def _transform(builder: Builder, x: View, length: int, count: int) -> View:
    """The first `count` frequencies of [..., samples, parts]. Real samples have one part; missing ones are 0."""
    *batch, samples, parts = x.shape
    outer = max(n for n in range(1, math.isqrt(table_length(length)) + 1) if length % n == 0)
    if length <= _LONGEST_MATRIX or outer == 1:
        rows = builder.reshape(x, (math.prod(batch), samples * parts))
        roots = _roots(length, samples, count)
        matrix = np.stack([roots, roots * 1j][:parts], axis=1).view(np.float32).reshape(samples * parts, 2 * count)
        shape = (rows.shape[0], 2 * count)
        product = builder.accumulate(MatMul, shape, np.float32, input=rows, weights=View.constant(matrix))
        return builder.reshape(product, (*batch, count, 2))
    # Cooley-Tukey: for sample a * inner + b and frequency c + d * outer, transform along a to get c, multiply by the
    # twiddle factor of b * c, and transform along b to get d.
    inner = length // outer
    x = builder.pad(x, [*[(0, 0)] * len(batch), (0, -samples % inner), (0, 0)], Constant(0, np.float32))
    first = _transform(builder, x.split_axis(-2, x.shape[-2] // inner, inner).move_axis(-3, -2), outer, outer)
    twiddles = _roots(length, inner, outer)[..., np.newaxis]
    swapped = first.slice(-1, 1, 2, step=-1)
    twiddled = Load(first) * constant(twiddles.real) + Load(swapped) * constant(twiddles.imag * [-1, 1], np.float32)
    second = _transform(builder, builder.compute(first.shape, twiddled).move_axis(-3, -2), inner, -(-count // outer))
    return builder.reshape(second.move_axis(-3, -2), (*batch, second.shape[-2] * outer, 2)).slice(-2, 0, count)


@functools.lru_cache(maxsize=8)
def _roots(length: int, samples: int, frequencies: int) -> Array:
    circle = np.exp(-2j * np.pi * np.arange(length) / length).astype(np.complex64)
    table_length(samples * frequencies)
    return np.asarray(circle[np.outer(np.arange(samples), np.arange(frequencies)) % length])
