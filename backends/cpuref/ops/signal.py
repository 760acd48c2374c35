"""The Fourier transform, and the parts of complex numbers."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..table import reference


@reference(ops.Rfft2D)
def rfft_2d(node: Node[ops.Rfft2D], x: Array) -> Array:
    return np.fft.rfft2(x.astype(np.float64), node.op.lengths).astype(np.complex64)


@reference(ops.Real)
def real(node: Node[ops.Real], x: Array) -> Array:
    return x.real


@reference(ops.Imag)
def imag(node: Node[ops.Imag], x: Array) -> Array:
    return x.imag


@reference(ops.ComplexAbs)
def complex_abs(node: Node[ops.ComplexAbs], x: Array) -> Array:
    return np.asarray(np.hypot(x.real, x.imag))
