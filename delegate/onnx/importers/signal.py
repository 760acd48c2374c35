"""Fourier transforms. The last axis holds the real part, and optionally the imaginary part.

A short transform is a product with the DFT matrix, and a long one is built from real FFTs.
"""

import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor, TensorType, ops
from ...graph.op import normalize_axis, require, require_rank
from ..source import Source, Span, imports
from ..terms import Term
from .matmul import by_matrix

# Frequency 0 of a real signal has no imaginary part, so if it is negative its phase is π. PyTorch exports atan2 as a
# formula that gives -π there. An imaginary part of this relative size, far below rounding error, moves it to the side
# of the branch cut where ONNX Runtime's rounding puts it.
_OFF_THE_CUT = 2.0**-50
_LONGEST_MATRIX = 256


@imports("STFT", widens=True)
def short_time_transform(node: Source) -> Tensor:
    """With short frames, this is a convolution whose filters are the windowed rows of the DFT matrix."""
    signal, (step,), window = node.input(0), node.integers(1), node.optional(2)
    require_rank(signal, 2, 3)
    batch, samples, parts = (*signal.shape, 1)[:3]
    (length,) = node.integers(3, default=window.shape if window else [samples])
    count = length // 2 + 1 if node.attribute("onesided", 1) else length
    if _is_fast(signal, length):
        require(step > 0 and samples >= length, "the step must be positive, and the signal at least a frame long")
        starts = Term(node, node.positions((samples - length) // step + 1)) * step
        places = starts.reshape(starts.tensor.size, 1) + node.positions(length)
        framed = Term(node, node.reshape(signal, (batch, samples, parts))).apply(ops.Gather(1), places)
        return _spectrum(node, (framed * node.reshape(window, (length, 1)) if window else framed).tensor, length, count)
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
    rows = node.move_axis(node.slice(x, {axis: Span(0, samples)}), axis, -2)
    batch = rows.shape[:-2]
    if _is_fast(x, length):
        return node.move_axis(
            _signal(node, rows, length) if inverse else _spectrum(node, rows, length, count), -2, axis
        )
    matrix = _roots(node, length, samples, count, parts, inverse)
    if inverse:
        matrix = matrix[::2] * _shares(samples, length)
    weights = node.constant(matrix.reshape(-1, samples * parts), x.dtype)
    product = by_matrix(node, node.reshape(rows, (*batch, samples * parts)), weights)
    return node.move_axis(node.reshape(product, (*batch, count, 1 if inverse else 2)), -2, axis)


def _is_fast(x: Tensor, length: int) -> bool:
    return length > _LONGEST_MATRIX and x.dtype == "float32"


def _shares(count: int, length: int) -> np.ndarray:
    """Each frequency's weight in an inverse transform. Those with a mirror image count twice."""
    return np.where(2 * np.arange(count) % length, 2, 1)[:, None] / length


def _spectrum(node: Source, rows: Tensor, length: int, count: int) -> Tensor:
    """From [..., sample, part] to [..., frequency, part]. The transform of a + bi is that of a, plus i times b's."""
    require(rows.shape[-1] in (1, 2), "the last extent must be 1 or 2")
    real, imaginary = _of_real(node, node.take(rows, rows.rank - 1, 0), length, count)
    if rows.shape[-1] == 1:
        imaginary -= real * ((np.arange(count) == 0) * _OFF_THE_CUT)
    else:
        other_real, other_imaginary = _of_real(node, node.take(rows, rows.rank - 1, 1), length, count)
        real, imaginary = real - other_imaginary, imaginary + other_real
    return node.stack([real.tensor, imaginary.tensor], rows.rank - 1)


def _signal(node: Source, rows: Tensor, length: int) -> Tensor:
    """The inverse of a one-sided transform is the real part of the transform of its conjugate."""
    conjugate = Term(node, rows) * (_shares(rows.shape[-2], length) * [1, -1][: rows.shape[-1]])
    return node.slice(_spectrum(node, conjugate.tensor, length, length), {rows.rank - 1: Span(0, 1)})


def _of_real(node: Source, rows: Tensor, length: int, count: int) -> tuple[Term, Term]:
    """The real and imaginary parts of a real signal's first `count` frequencies. The upper half is mirrored."""
    *batch, samples = rows.shape
    half = Term(node, rows).reshape(*batch, 1, samples).apply(ops.Rfft2D((1, length)))
    real, imaginary = (half.apply(part).reshape(*batch, length // 2 + 1) for part in (ops.Real(), ops.Imag()))
    if count == length // 2 + 1:
        return real, imaginary

    def mirrored(part: Term) -> Tensor:
        return node.reverse(node.slice(part.tensor, {len(batch): Span(1, (length - 1) // 2)}), len(batch))

    pairs = (real.tensor, mirrored(real)), (imaginary.tensor, mirrored(-imaginary))
    real, imaginary = (Term(node, node.join(pair, len(batch))) for pair in pairs)
    return real, imaginary


def _roots(node: Source, length: int, samples: int, count: int, parts: int, inverse: bool = False) -> np.ndarray:
    """The DFT matrix in real numbers, as [frequency and part of the result, sample, part of the sample]."""
    require(parts in (1, 2) and length > 0, "the length must be positive, and the last extent 1 or 2")
    node.reserve(TensorType((2 * count, samples, parts), "float32"))
    turns = np.outer(np.arange(count), np.arange(samples)) % length / length
    roots = np.exp((2j if inverse else -2j) * np.pi * turns).round(15)  # so that a zero is exact
    if parts == 1 and not inverse:
        roots[0] -= _OFF_THE_CUT * 1j
    by_part = np.stack([roots, roots * 1j][:parts], axis=-1)
    return np.stack([by_part.real, by_part.imag], axis=1).reshape(2 * count, samples, parts)
