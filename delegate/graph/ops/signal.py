"""The Fourier transform, and the parts of complex numbers."""

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import Op, require, require_dtype
from ..types import Tensor, TensorType

__all__ = ["ComplexAbs", "Imag", "Real", "Rfft2D"]


@dataclass(frozen=True, eq=False, repr=False)
class Rfft2D(Op):
    """The transform of the last two axes, cut or padded with zeros to `lengths`.

    The last axis keeps only the frequencies from 0 to half its length, since the others mirror them.
    """

    lengths: tuple[int, ...]

    _tolerance = Tolerance(of_largest=2e-6)

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, "float32")
        require(x.rank >= 2 and len(self.lengths) == 2, "the transform takes two axes and two lengths")
        require(all(n > 0 for n in self.lengths), "the lengths must be positive")
        return TensorType((*x.shape[:-2], self.lengths[0], self.lengths[1] // 2 + 1), "complex64")


class ComplexPart(Op):
    """From complex numbers to floats of the same shape and precision."""

    def infer(self, x: Tensor) -> TensorType:
        require_dtype(x, "complex64", "complex128")
        return TensorType(x.shape, f"f{x.dtype.itemsize // 2}")


class Real(ComplexPart):
    """The real part of each element."""


class Imag(ComplexPart):
    """The imaginary part of each element."""


class ComplexAbs(ComplexPart):
    """The magnitude of each element."""

    _tolerance = Tolerance(3e-7)
