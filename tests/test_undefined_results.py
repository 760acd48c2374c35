"""What the rarer ops give where LiteRT has no single answer, as docs/numerics.md lists it."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT

from delegate.testing import Kind, Model
from delegate.testing.runner import check

INT32, NAN = Kind.of("int32"), np.nan


def test_a_shift_by_a_count_out_of_range_gives_zero(backend):
    model = Model()
    model.op(
        "STABLEHLO_SHIFT_LEFT", [model.input((4,), INT32, [3] * 4), model.input((4,), INT32, [-1, 31, 32, 33])], INT32
    )
    model.expected = lambda *_: [[0, -(2**31), 0, 0]]
    check(model, backend)


def test_all_nans_are_one_unique_value(backend):
    model = Model()
    x = model.input((5,), FLOAT, [1, NAN, -np.inf, -NAN, 1])
    model.node("UNIQUE", [x], [FLOAT, INT32], schema.UniqueOptionsT(schema.TensorType.INT32))
    model.expected = lambda _: [[1, NAN, -np.inf], [0, 1, 2, 1, 0]]
    check(model, backend)


def test_the_greatest_of_a_window_passes_over_nan(backend):
    model = Model()
    inputs = [model.input((5,), FLOAT, [3, NAN, NAN, 1, 2]), model.constant(0, FLOAT)]
    window = [model.constant([number], "int64") for number in (2, 1, 1)]
    model.op(
        "REDUCE_WINDOW", [*inputs, *window], FLOAT, schema.ReduceWindowOptionsT(schema.ReduceWindowFunction.MAXIMUM)
    )
    model.expected = lambda _: [[3, 0, 1, 2]]
    check(model, backend)
