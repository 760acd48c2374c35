"""Resampling of images."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model

DTYPES = ("float32", "uint8", "int8", "int16")
TOLERANCE = Tolerance(of_largest=1e-6)  # four products of weights that add up to 1
FLOAT = Kind.of("float32")
FLAGS = {"plain": (False, False), "align_corners": (True, False), "half_pixel_centers": (False, True)}
SIZES = (((1, 3, 4, 2), (5, 7)), ((2, 3, 5, 19), (6, 20)), ((1, 9, 13, 64), (3, 4)), ((1, 1, 1, 16), (3, 2)))


@cases(dtype=DTYPES, flags=FLAGS)
def resize_bilinear(model: Model, dtype: str, flags: tuple[bool, bool]) -> None:
    model.tolerance = TOLERANCE
    for shape, size in (*SIZES, ((1, 3, 3, 21), (33, 17))):
        x = model.input(shape, Kind.of(dtype))
        model.op("RESIZE_BILINEAR", [x, model.constant(size)], x.kind, schema.ResizeBilinearOptionsT(*flags))


@cases(dtype=DTYPES)
def resize_nearest_neighbor(model: Model, dtype: str) -> None:
    for shape, size in SIZES[:3]:
        x = model.input(shape, Kind.of(dtype))
        for flags in (*FLAGS.values(), (True, True)):
            options = schema.ResizeNearestNeighborOptionsT(*flags)
            model.op("RESIZE_NEAREST_NEIGHBOR", [x, model.constant(size)], x.kind, options)


@cases()
def resize_to_computed_size(model: Model) -> None:
    x, size = model.input((1, 3, 4, 2), Kind.of("int8")), model.input((2,), Kind.of("int32", 1, 9))
    model.op("RESIZE_BILINEAR", [x, size], x.kind, schema.ResizeBilinearOptionsT())


@cases()
def resize_bilinear_literal(model: Model) -> None:
    x = model.input((1, 3, 3, 1), FLOAT, np.arange(9))
    model.op("RESIZE_BILINEAR", [x, model.constant([5, 5])], FLOAT, schema.ResizeBilinearOptionsT())
    rows = [
        (0.0, 0.6, 1.2, 1.8, 2.0),
        (1.8, 2.4, 3.0, 3.6, 3.8),
        (3.6, 4.2, 4.8, 5.4, 5.6),
        (5.4, 6.0, 6.6, 7.2, 7.4),
        (6.0, 6.6, 7.2, 7.8, 8.0),
    ]
    model.tolerance, model.expected = TOLERANCE, lambda _: [np.reshape(rows, (1, 5, 5, 1))]


@cases()
def resize_nearest_neighbor_literal(model: Model) -> None:
    x = model.input((1, 2, 2, 1), FLOAT, [1, 2, 3, 4])
    model.op("RESIZE_NEAREST_NEIGHBOR", [x, model.constant([1, 1])], FLOAT, schema.ResizeNearestNeighborOptionsT())
    model.expected = lambda _: [np.ones((1, 1, 1, 1))]
