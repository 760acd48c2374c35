"""An interpreter that is resized again and again: the results stay right, and the compiling stops."""

import logging

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import feed

from delegate import Delegate, Graph, load, ops
from delegate.testing import Kind, Model
from delegate.testing.compare import Tolerance, assert_matches
from delegate.testing.runner import faults_as_errors, open_interpreter

pytestmark = [pytest.mark.only_on("CpuAcc"), pytest.mark.hosted]
FLOAT, INT = Kind.of("float32", -1, 1), Kind(np.dtype("int32"))
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
N = 40


def weighted(model, op, x, shape, options):
    kind = x.kind
    weights = FLOAT if kind is FLOAT else Kind.quantized("int8", type(kind.quantization)(0.002))
    bias = (
        FLOAT
        if kind is FLOAT
        else Kind(np.dtype("int32"), type(kind.quantization)(0.002 * kind.quantization.scales[0]))
    )
    channels = shape[3] if op == "DEPTHWISE_CONV_2D" else shape[0]
    return model.op(
        op, [x, model.random_constant(shape, weights), model.random_constant((channels,), bias)], kind, options
    )


def conv(model, x, shape, stride=1, padding=SAME):
    return weighted(model, "CONV_2D", x, shape, schema.Conv2DOptionsT(padding, stride, stride))


def extent(model, x, axis):
    shape = model.op("SHAPE", [x], INT, schema.ShapeOptionsT(schema.TensorType.INT32))
    bounds = (model.constant([value]) for value in (axis, axis + 1, 1))
    return model.op("STRIDED_SLICE", [shape, *bounds], INT, schema.StridedSliceOptionsT(shrinkAxisMask=1))


def pack(model, *values):
    parts = [model.constant(value) if isinstance(value, int) else value for value in values]
    return model.op("PACK", parts, INT, schema.PackOptionsT(len(parts), 0))


def image_network(model, kind=FLOAT):
    x = conv(model, model.input((1, N, N + 3, 3), kind), (16, 3, 3, 3), stride=2)
    x = weighted(model, "DEPTHWISE_CONV_2D", x, (1, 3, 3, 16), schema.DepthwiseConv2DOptionsT(SAME, 2, 2, 1))
    x = conv(model, x, (24, 1, 1, 16))
    x = model.op("AVERAGE_POOL_2D", [x], kind, schema.Pool2DOptionsT(SAME, 1, 1, 3, 3))
    model.op("MAX_POOL_2D", [x], kind, schema.Pool2DOptionsT(VALID, 2, 2, 2, 2))
    return lambda n: [(1, n, n + n % 5, 3)]


def integer_image_network(model):
    return image_network(model, Kind.of("int8"))


def upsampling(model):
    x = model.input((1, N, 9, 8), FLOAT)
    height = model.op("MUL", [extent(model, x, 1), model.constant(2)], INT, schema.MulOptionsT())
    model.op("RESIZE_BILINEAR", [x, pack(model, height, 13)], FLOAT, schema.ResizeBilinearOptionsT(False, True), 3)
    model.op("RESIZE_NEAREST_NEIGHBOR", [x, pack(model, height, 18)], FLOAT, schema.ResizeNearestNeighborOptionsT())
    model.op("RESIZE_NEAREST_NEIGHBOR", [x, model.constant([20, 7])], FLOAT, schema.ResizeNearestNeighborOptionsT())
    weights = model.random_constant((5, 4, 4, 8), FLOAT)
    model.op(
        "TRANSPOSE_CONV", [pack(model, 1, height, 18, 5), weights, x], FLOAT, schema.TransposeConvOptionsT(SAME, 2, 2)
    )
    return lambda n: [(1, n, 9, 8)]


def encoder(model):
    x = model.input((1, N, 32), FLOAT)
    length = extent(model, x, 1)
    places = model.op("RANGE", [model.constant(0), length, model.constant(1)], INT)
    table = model.op("GATHER", [model.random_constant((200, 32), FLOAT), places], FLOAT, schema.GatherOptionsT())
    x = model.op("ADD", [x, table], FLOAT, schema.AddOptionsT())
    heads = model.op("RESHAPE", [x, pack(model, length, 2, 16)], FLOAT)
    heads = model.op("TRANSPOSE", [heads, model.constant([1, 0, 2])], FLOAT)
    scores = model.op("BATCH_MATMUL", [heads, heads], FLOAT, schema.BatchMatMulOptionsT(adjY=True))
    weights = model.op("SOFTMAX", [scores], FLOAT, schema.SoftmaxOptionsT(1.0))
    mixed = model.op("BATCH_MATMUL", [weights, heads], FLOAT, schema.BatchMatMulOptionsT())
    mean = model.op("MEAN", [mixed, model.constant([1])], FLOAT, schema.ReducerOptionsT())
    model.op("DIV", [mean, model.op("CAST", [length], FLOAT)], FLOAT, schema.DivOptionsT())
    return lambda n: [(1, n, 32)]


def products_of_open_extents(model):
    x = model.input((2, N, 12), FLOAT)
    square = model.op("BATCH_MATMUL", [x, x], FLOAT, schema.BatchMatMulOptionsT(adjY=True))
    model.op("BATCH_MATMUL", [square, x], FLOAT, schema.BatchMatMulOptionsT())
    model.op("CUMSUM", [square, model.constant(2)], FLOAT, schema.CumsumOptionsT())
    return lambda n: [(2, n, 12)]


def batch_of_large_items(model):
    conv(model, conv(model, model.input((2, 60, 60, 3), FLOAT), (16, 3, 3, 3)), (2, 1, 1, 16))
    return lambda n: [(n // 3, 60, 60, 3)]


def vocoder(model):
    """Frames along one row, as in HiFi-GAN: wide layers on a few frames, and then narrow ones on many samples."""
    x = conv(model, model.input((1, 1, N, 20), FLOAT), (64, 1, 7, 20))
    shape = pack(model, 1, 1, model.op("MUL", [extent(model, x, 2), model.constant(4)], INT, schema.MulOptionsT()), 16)
    weights = model.random_constant((16, 1, 8, 64), FLOAT)
    x = model.op("TRANSPOSE_CONV", [shape, weights, x], FLOAT, schema.TransposeConvOptionsT(SAME, 4, 1))
    model.op("ADD", [x, conv(model, x, (16, 1, 3, 16))], FLOAT, schema.AddOptionsT())
    return lambda n: [(1, 1, n, 20)]


def winograd_layers(model):
    conv(model, conv(model, model.input((1, N, N, 16), FLOAT), (16, 3, 3, 16)), (12, 3, 3, 16))
    return lambda n: [(1, n, 150 // n + 1, 16)]


def long_winograd_windows(model):
    dilated = schema.Conv2DOptionsT(SAME, 1, 1, dilationWFactor=3)
    x = weighted(model, "CONV_2D", model.input((1, 1, N, 48), FLOAT), (48, 1, 11, 48), dilated)
    conv(model, x, (48, 1, 7, 48))
    return lambda n: [(1, 1, n, 48)]


def rows(model):
    x = model.input((N, 24), FLOAT)
    x = weighted(model, "FULLY_CONNECTED", x, (40, 24), schema.FullyConnectedOptionsT())
    across = model.op("TRANSPOSE", [x, model.constant([1, 0])], FLOAT)
    model.op("TANH", [across], FLOAT)
    model.op("SUM", [across, model.constant([1])], FLOAT, schema.ReducerOptionsT())
    model.op("CONCATENATION", [x, model.random_constant((3, 40), FLOAT)], FLOAT, schema.ConcatenationOptionsT(0))
    return lambda n: [(n, 24)]


def compiled_for(model, feeds, host, caplog, threads=1):
    """For each feed, whether it was compiled for. Its results are checked."""
    reference = open_interpreter(model.serialize())
    feed(reference, feeds[0])
    shapes = {detail["index"]: tuple(detail["shape"].tolist()) for detail in reference.get_tensor_details()}
    for tensor in model.tensors:
        tensor.shape = shapes[tensor.index] if tensor.shape is None else tensor.shape
    delegate = Delegate("CpuAcc", disable_tflite_runtime_fallback=True, number_of_threads=threads)
    compiled = []
    with caplog.at_level(logging.INFO, "delegate"), faults_as_errors():
        interpreter = open_interpreter(model.serialize(), delegate, host)
        for arrays in feeds:
            caplog.clear()
            for got, wanted in zip(feed(interpreter, arrays), feed(reference, arrays), strict=True):
                assert_matches(got, wanted, Tolerance(of_largest=1e-5), f"for {[x.shape for x in arrays]}")
            assert "cannot stay open" not in caplog.text
            compiled.append("compiled" in caplog.text or "restored" in caplog.text)
    return compiled


SHORTEST = {
    image_network: 5,
    integer_image_network: 5,
    upsampling: 1,
    encoder: 1,
    products_of_open_extents: 1,
    batch_of_large_items: 3,
    vocoder: 1,
    winograd_layers: 1,
    long_winograd_windows: 1,
    rows: 0,
}


@pytest.mark.parametrize("first", [(N, 61, 93), (12, 9, 6)], ids=["long", "short"])
@pytest.mark.parametrize("build", SHORTEST)
def test_new_lengths_stop_being_compiled(build, first, host, caplog):
    model = Model()
    shapes_for = build(model)
    lengths = [*first, 94, 95, 96, 33, *range(17, SHORTEST[build] - 1, -1), 199, 64, N]
    feeds = [
        [t.kind.random(shape, model.rng) for t, shape in zip(model.inputs, shapes_for(n), strict=True)] for n in lengths
    ]
    compiled = compiled_for(model, feeds, host, caplog, threads=2)
    assert compiled[:3] == [True] * 3
    assert sum(compiled[3:]) == 0


def test_an_outlier_stays_in_its_windows_at_any_size(host, caplog):
    model, clamped = Model(), schema.Conv2DOptionsT(SAME, 1, 1, schema.ActivationFunctionType.RELU6)
    weighted(model, "CONV_2D", model.input((1, N, N, 16), FLOAT), (16, 3, 3, 16), clamped)
    feeds = [[FLOAT.random((1, n, n + n % 5, 16), model.rng)] for n in (N, 61, 93, 94, 95, 96)]
    for (image,) in feeds:
        image[0, -1::-7, -2::-9, 3] = -1e12
    assert compiled_for(model, feeds, host, caplog, threads=2)[3:] == [False] * 3


def test_lengths_that_break_a_condition_get_code_of_their_own(host, caplog):
    model = Model()
    model.op("SQUEEZE", [model.input((1, N, 3), FLOAT)], FLOAT, schema.SqueezeOptionsT())
    feeds = [[FLOAT.random((1, n, 3), model.rng)] for n in (N, 30, 20, 1, 2, 190)]
    assert compiled_for(model, feeds, host, caplog)[3:] == [True, False, False]


def test_the_spectrum_of_no_samples_is_zero(backend):
    graph = Graph()
    graph.output("y", graph.apply(ops.Rfft2D((2, 8)), graph.input("x", (2, 0), "float32")))
    (stage,), result = load(graph, backend).stages, np.full((2, 5), 1 + 1j, np.complex64)
    stage.workload.run([np.zeros((2, 0), np.float32)], [result])
    assert not result.any()


def test_a_count_that_is_an_input_is_open_too(host, caplog):
    model = Model()
    x, count = model.input((1, 24), FLOAT), model.input((), INT)
    repeated = model.op("TILE", [x, pack(model, count, 1)], FLOAT)
    model.op(
        "MUL",
        [repeated, model.op("FILL", [pack(model, count, 1), model.constant(2, FLOAT)], FLOAT)],
        FLOAT,
        schema.MulOptionsT(),
    )
    feeds = [[FLOAT.random((1, 24), model.rng), np.array(n, np.int32)] for n in (5, 6, 7, 8, 30, 2, 11)]
    assert compiled_for(model, feeds, host, caplog)[3:] == [False] * 4


def test_a_later_interpreter_finds_the_open_code_in_the_cache(host, caplog):
    model = Model(seed=1)
    shapes_for = upsampling(model)
    for lengths in (N, 30, 50), (N, 30, 71):
        compiled_for(model, [[FLOAT.random(shapes_for(n)[0], model.rng)] for n in lengths], host, caplog)
    assert "with open sizes from the cache" in caplog.text
