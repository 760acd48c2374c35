"""Models of a few bytes that describe vast work. Loading each must end soon and take little memory.

python tests/robustness/oversized.py BACKEND
"""

import resource
import signal
import sys
import warnings

import numpy as np
import psutil
from ai_edge_litert import schema_py_generated as schema

import delegate
from delegate.testing import Kind, Model, all_cases, open_interpreter

BACKEND = sys.argv[1]
FLOAT, INTEGER = Kind.of("float32"), Kind.of("int32")
MEMORY_CAP, SECONDS = 1 << 30, 10  # the time is the processor's, and far more than any needs
VAST = 2**30


def fill(model):
    model.op("FILL", [model.constant([VAST]), model.constant(1, FLOAT)], FLOAT)


def many_fills(model):
    for _ in range(100):
        model.op("FILL", [model.constant([2**23]), model.constant(1, FLOAT)], FLOAT)


def tile(model):
    model.op("TILE", [model.constant([1, 2], FLOAT), model.constant([VAST // 2])], FLOAT)


def doublings(model):
    x = model.constant([1], FLOAT)
    for _ in range(30):
        x = model.op("CONCATENATION", [x, x], FLOAT, schema.ConcatenationOptionsT())


def pad(model):
    model.op("PAD", [model.constant([1], FLOAT), model.constant([[VAST, 0]])], FLOAT)


def mirror_pad(model):
    inputs = [model.input((VAST // 2,), FLOAT), model.constant([[VAST // 4, 0]])]
    model.op("MIRROR_PAD", inputs, FLOAT, schema.MirrorPadOptionsT())


def one_hot(model):
    inputs = [model.input((1,), INTEGER), model.constant(VAST), model.constant(1, FLOAT), model.constant(0, FLOAT)]
    model.op("ONE_HOT", inputs, FLOAT, schema.OneHotOptionsT(-1))


def arg_max(model):
    inputs = [model.input((VAST,), FLOAT), model.constant(0)]
    model.op("ARG_MAX", inputs, INTEGER, schema.ArgMaxOptionsT(schema.TensorType.INT32))


def resize(model):
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        model.op(op, [model.input((1, 2, 1, 1), FLOAT), model.constant([VAST, 1])], FLOAT)


def average_pool(model):
    options = schema.Pool2DOptionsT(strideW=1, strideH=1, filterWidth=3, filterHeight=3)
    model.op("AVERAGE_POOL_2D", [model.input((1, 2**15, 2**15, 1), FLOAT)], FLOAT, options)


def fourier(model):
    model.op("RFFT2D", [model.input((1, 2), FLOAT), model.constant([1, VAST])], Kind.of("complex64"))


def long_range(model):
    model.op("RANGE", [model.constant(value) for value in (0, VAST, 1)], INTEGER)
    return "too large to compute while loading"


def wide_window(model):
    options = schema.Pool2DOptionsT(strideW=1, strideH=1, filterWidth=VAST, filterHeight=VAST)
    model.op("MAX_POOL_2D", [model.input((1, 4, 4, 1), FLOAT)], FLOAT, options)
    return "reach too far"


def long_strides(model):
    inputs = [model.constant([1, 2**15, 2**15, 1]), model.constant(np.ones((1, 3, 3, 1)), FLOAT)]
    options = schema.TransposeConvOptionsT(strideW=2**15, strideH=2**15)
    model.op("TRANSPOSE_CONV", [*inputs, model.input((1, 1, 1, 1), FLOAT)], FLOAT, options)


def many_phases(model):
    inputs = [model.constant([1, 65, 65, 1]), model.constant(np.ones((1, 390, 390, 1)), FLOAT)]
    options = schema.TransposeConvOptionsT(strideW=65, strideH=65)
    model.op("TRANSPOSE_CONV", [*inputs, model.input((1, 1, 1, 1), FLOAT)], FLOAT, options)
    return BACKEND != "CpuRef" and "the limit is 4,096"


def long_lstm(model):
    case = next(case for case in all_cases() if case.name == "lstm-float32-coupled_peephole")
    case.build(model, **case.parameters)
    del model.nodes[1:]
    x, (node,) = model.nodes[0].inputs[0], model.nodes
    time = 0 if node.options.timeMajor else 1
    x.shape = (*x.shape[:time], 2**20, *x.shape[time + 1 :])
    return BACKEND not in ("CpuRef", "CpuAcc") and "the limit is 4,096"


MODELS = (
    *(fill, many_fills, tile, doublings, pad, mirror_pad, one_hot, arg_max, resize, average_pool, fourier),
    *(long_range, wide_window, long_strides, many_phases, long_lstm),
)

if __name__ == "__main__":
    warnings.simplefilter("error", delegate.BackendWarning)  # a support check that ran out of memory
    ours = delegate.Delegate(BACKEND)
    cap = psutil.Process().memory_info().vms + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for build in MODELS:
        print(build.__name__, file=sys.stderr)
        model = Model()
        reason = build(model)
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        open_interpreter(model.serialize(), ours)
        assert not reason or reason in ours.report()[0].reasons[BACKEND], ours.report()
