"""Fourier transforms, as products with a matrix of roots. The last axis holds a real part, and maybe an imaginary."""

import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor, TensorType, ops
from ...graph.op import normalize_axis, require, require_rank
from ..source import Source, Span, imports
from .matmul import by_matrix

# The mean of a real signal has no imaginary part, and if it is negative its phase is π. PyTorch exports atan2 as a
# formula that gives -π there. This factor, far below rounding, tips it to the side where ONNX Runtime's rounding falls.
_OFF_THE_CUT = 2.0**-50 * 1j


@imports("STFT", widens=True)
def short_time_transform(node: Source) -> Tensor:
    """A convolution whose filters are the windowed roots."""
    signal, (step,), window = node.input(0), node.integers(1), node.optional(2)
    require_rank(signal, 2, 3)
    batch, samples, parts = (*signal.shape, 1)[:3]
    (length,) = node.integers(3, default=window.shape if window else [samples])
    count = length // 2 + 1 if node.attribute("onesided", 1) else length
    filters = node.constant(_roots(node, length, length, count, parts), signal.dtype)
    filters = node.apply(ops.Mul(), filters, node.reshape(window, (length, 1))) if window else filters
    operands = node.reshape(signal, (batch, 1, samples, parts)), node.reshape(filters, (2 * count, 1, length, parts))
    frames = node.apply(ops.Conv2D(stride=(1, step)), *operands)
    return node.reshape(frames, (batch, frames.shape[2], count, 2))


@imports("DFT", widens=True)
def transform(node: Source) -> Tensor:
    x = node.input(0)
    (axis,) = node.integers(2, default=[-2]) if node.opset >= 20 else [node.attribute("axis", 1)]
    axis, parts = normalize_axis(axis, x.rank), x.shape[-1]
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and cannot be transformed")
    inverse, one_sided, extent = node.attribute("inverse", 0), node.attribute("onesided", 0), x.shape[axis]
    if inverse and not one_sided:
        raise UnsupportedError("of the inverse transforms, only the one-sided one is supported")
    (length,) = node.integers(1, default=[2 * (extent - 1) if inverse else extent])
    samples = min(extent, length // 2 + 1 if inverse else length)
    count = length // 2 + 1 if one_sided and not inverse else length
    matrix = _roots(node, length, samples, count, parts, inverse) / (length if inverse else 1)
    if inverse:  # each frequency between the first and the middle one also stands for its mirror image
        matrix = matrix[::2] * np.where(2 * np.arange(samples) % length, 2, 1)[:, None]
    rows = node.move_axis(node.slice(x, {axis: Span(0, samples)}), axis, -2)
    batch = rows.shape[:-2]
    weights = node.constant(matrix.reshape(-1, samples * parts), x.dtype)
    product = by_matrix(node, node.reshape(rows, (*batch, samples * parts)), weights)
    return node.move_axis(node.reshape(product, (*batch, count, 1 if inverse else 2)), -2, axis)


def _roots(node: Source, length: int, samples: int, count: int, parts: int, inverse: bool = False) -> np.ndarray:
    """[frequency and part of the result, sample, part of the sample]."""
    require(parts in (1, 2) and length > 0, "the length must be positive, and the last extent 1 or 2")
    node.reserve(TensorType((2 * count, samples, parts), "float32"))
    turns = np.outer(np.arange(count), np.arange(samples)) % length / length
    roots = np.exp((2j if inverse else -2j) * np.pi * turns).round(15)  # so that a zero is exact
    if parts == 1 and not inverse:
        roots[0] -= _OFF_THE_CUT
    by_part = np.stack([roots, roots * 1j][:parts], axis=-1)
    return np.stack([by_part.real, by_part.imag], axis=1).reshape(2 * count, samples, parts)
