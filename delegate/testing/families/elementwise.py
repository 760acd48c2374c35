"""What the cases of the elementwise families share."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...dtypes import integer_range
from ...graph import Array, Shape
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor

FLOAT = Kind.of("float32")
BOOL = Kind.of("bool")
QUANTIZED = ("uint8", "int8", "int16")
SPECIAL = (
    0.0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    -2.5,
    2,
    3,
    -3,
    6,
    1e-6,
    -1e-6,
    50,
    -50,
    3e9,
    -3e9,
    np.inf,
    -np.inf,
    np.nan,
)

LAST_PLACES = Tolerance(relative=1e-6, absolute=1e-37)
"""A few units in the last place; a device may flush subnormal numbers to zero."""
HALF_LAST_PLACE = Tolerance(relative=1e-3, absolute=1e-7)
"""One unit in the last place of float16."""

BROADCASTS: tuple[tuple[Shape, Shape], ...] = (
    ((1, 10, 1), (1, 10, 3)),
    ((1, 10, 1), (3,)),
    ((1, 4, 6, 3), (1,)),
    ((2, 1, 3, 1, 17), (4, 1, 2, 1)),
    ((), ()),
    ((15,), ()),
    ((3, 16), (16,)),
    ((64,), (64,)),
    ((0, 3), (1, 3)),
)


def plain(dtype: str, low: float | None = None, high: float | None = None) -> Kind:
    """A Kind that is not quantised. By default, integers cover their type's whole range."""
    least, greatest = integer_range(dtype) if "int" in dtype else (-4, 4)
    return Kind(np.dtype(dtype), None, least if low is None else low, greatest if high is None else high)


def broadcast_pairs(model: Model, left: Kind, right: Kind) -> Iterator[list[ModelTensor]]:
    """Operands for each way to broadcast, in both orders."""
    for shapes in BROADCASTS:
        for first, second in dict.fromkeys([shapes, shapes[::-1]]):
            yield [model.input(first, left), model.input(second, right)]


def given(model: Model, values: Array, kind: Kind) -> ModelTensor:
    """An input with fixed values. tflite-runtime cannot take a uint16 input, so that is cast from int32."""
    if kind.dtype == np.uint16:
        return model.op("CAST", [given(model, values, plain("int32"))], kind)
    return model.input(values.shape, kind, values)


def sweep(model: Model, kind: Kind, shape: Shape = (-1,)) -> ModelTensor:
    """An input with every value of an integer type of up to 16 bits; for others, edge cases and random values."""
    if kind.dtype.kind in "iu" and kind.dtype.itemsize <= 2:
        values = np.arange(kind.low, kind.high + 1).reshape(shape)
        return given(model, values, kind)
    edges = np.array([kind.low, kind.high, 0, 1] if kind.dtype.kind in "iu" else SPECIAL, object)
    with np.errstate(over="ignore"):
        edges = edges.astype(kind.dtype)
    extents = np.empty(131).reshape(shape).shape
    return model.input(extents, kind, lambda rng: np.append(edges, kind.random((131 - edges.size,), rng)))


def every_pair(model: Model, left: Kind, right: Kind) -> list[ModelTensor]:
    """Operands that broadcast to all pairs of two sweeps. 16-bit types are sampled."""
    operands = []
    for kind, shape in ((left, (-1, 1)), (right, (-1,))):
        if kind.dtype.kind in "iu" and kind.dtype.itemsize == 2:
            values = np.append([kind.low, kind.high], kind.random((129,), model.rng)).reshape(shape)
            operands.append(given(model, values, kind))
        else:
            operands.append(sweep(model, kind, shape))
    return operands
