"""The Fourier transform, and the parts of complex numbers."""

from __future__ import annotations

import numpy as np

from ...graph import Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model

FLOAT, COMPLEX = Kind.of("float32"), Kind.of("complex64")
TRANSFORMS = {
    "rows": ((5, 1, 400), (1, 512)),
    "padded": ((2, 1, 3, 5), (4, 8)),
    "cropped": ((19, 70), (16, 64)),
    "long": ((2, 1500), (2, 2048)),
}


@cases(transform=TRANSFORMS)
def rfft_2d(model: Model, transform: tuple[Shape, tuple[int, int]]) -> None:
    model.tolerance = Tolerance(of_largest=2e-6)  # sums of up to 512 terms, in float32
    model.op("RFFT2D", [model.input(transform[0], FLOAT), model.constant(transform[1])], COMPLEX)


@cases()
def complex_abs_of_rfft_2d(model: Model) -> None:
    model.tolerance = Tolerance(of_largest=2e-6)
    spectrum = model.op("RFFT2D", [model.input((3, 1, 32), FLOAT), model.constant([1, 32])], COMPLEX)
    model.op("COMPLEX_ABS", [spectrum], FLOAT)


@cases(dtype=("complex64", "complex128"))
def complex_parts(model: Model, dtype: str) -> None:
    model.tolerance = Tolerance(relative=3e-7)
    model.may_decline = dtype == "complex128"
    edges = [0, 3e37 - 4e37j, 3e-30 + 4e-30j, complex(np.nan, np.inf), complex(-np.inf, np.nan), complex(1, np.nan)]
    for x in (model.input((3, 67), Kind.of(dtype)), model.input((len(edges),), Kind.of(dtype), edges)):
        for op in ("REAL", "IMAG", "COMPLEX_ABS"):
            model.op(op, [x], Kind.of(np.finfo(dtype).dtype))
