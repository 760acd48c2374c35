"""The Fourier transform, and the parts of complex numbers."""

import functools
from collections.abc import Sequence

from ....graph import Op, Tensor, ops
from ....graph.op import require
from ..registry import imports
from ..source import Source


@imports("RFFT2D", newest_version=1)
def rfft_2d(node: Source) -> Sequence[Tensor]:
    lengths = node.integers(1, guess=lambda: (2, 2))
    require(all(n & (n - 1) == 0 for n in lengths), "the lengths must be powers of two")
    return node.apply(ops.Rfft2D(lengths), node.input(0))


def complex_part(op: Op, node: Source) -> Sequence[Tensor]:
    """Translate REAL, IMAG or COMPLEX_ABS into `op`."""
    return node.apply(op, node.input(0))


for _name, _op in {"REAL": ops.Real(), "IMAG": ops.Imag(), "COMPLEX_ABS": ops.ComplexAbs()}.items():
    imports(_name, newest_version=1)(functools.partial(complex_part, _op))
