"""Weights that have a scale for each block, and other kinds of narrow weights."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from ...dtypes import as_dtype, integer_range
from ...graph import Array, Quantization, Shape
from ..case import cases
from ..compare import Tolerance
from ..model import Kind, Model, ModelTensor
from .elementwise import FLOAT
from .weighted import TOLERANCE

DTYPES = ("int2", "int4", "int8")


def blockwise(model: Model, dtype: str, shape: Shape, block: int) -> tuple[ModelTensor, Array]:
    """The weights, and the real values that they stand for."""
    weights = model.random_constant(shape, Kind.quantized(as_dtype(dtype), None))
    size = 1 / (-integer_range(dtype)[0] * np.sqrt(shape[1]))
    scales = model.random_constant((shape[0], shape[1] // block), Kind.of("float16", -size, 2 * size))
    weights.blocks = schema.BlockwiseQuantizationT(scales=scales.index, zeroPoints=-1, blockSize=block)
    return weights, np.asarray(weights.values).astype(float) * np.repeat(np.asarray(scales.values), block, axis=1)


@cases(size=[(1, 32, 4, 32), (1, 192, 130, 32), (13, 96, 19, 16), (5, 256, 64, 128)])
def fully_connected_blockwise(model: Model, size: Shape) -> None:
    rows, depth, units, block = size
    x, (weights, _) = model.input((1, rows, depth), FLOAT), blockwise(model, "int4", (units, depth), block)
    bias = model.random_constant((units,), FLOAT)
    model.op("FULLY_CONNECTED", [x, weights, bias], FLOAT, schema.FullyConnectedOptionsT())
    model.op("FULLY_CONNECTED", [x, weights, None], FLOAT, schema.FullyConnectedOptionsT(keepNumDims=True))
    model.tolerance = TOLERANCE


@cases(dtype=DTYPES)
def fully_connected_blockwise_beyond_litert(model: Model, dtype: str) -> None:
    """LiteRT takes only int4 and ignores the activation, so compare with NumPy, on rows that quantise exactly."""

    def draw(rng: np.random.Generator) -> Array:
        steps = rng.integers(-55, 201, (5, 60))
        steps[:, :2] = -55, 200
        return steps / 64

    weights, real = blockwise(model, dtype, (37, 60), 12)
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU)
    model.op("FULLY_CONNECTED", [model.input((5, 60), FLOAT, draw), weights, None], FLOAT, options)
    model.expected = lambda x: [np.maximum(x @ real.T, 0)]
    model.tolerance = TOLERANCE


@cases(dtype=DTYPES)
def embedding_lookup_blockwise(model: Model, dtype: str) -> None:
    table, real = blockwise(model, dtype, (9, 96), 32)
    model.op("EMBEDDING_LOOKUP", [model.input((5,), Kind.of("int32", 0, 8)), table], FLOAT)
    if dtype == "int8":  # LiteRT's kernel does not take int8
        model.expected = lambda indices: [real[indices]]


@cases(dtype=["int2", "int4"])
def embedding_lookup_to_float16(model: Model, dtype: str) -> None:
    indices = model.input((5,), Kind.of("int32", 0, 8))
    model.op("EMBEDDING_LOOKUP", [indices, blockwise(model, dtype, (9, 96), 32)[0]], HALF)
    by_row = Kind.quantized(as_dtype(dtype), Quantization(np.geomspace(1e-6, 7, 9), [0] * 9))
    model.op("EMBEDDING_LOOKUP", [indices, model.random_constant((9, 96), by_row)], HALF)


# Weights with two-dimensional blocks. Each row has the weights' type, a block's extents along the units and along the
# depth, the scales' type, and either the zero points' type or one zero point for all.
SHAPED = {
    "centered_int2": ("int2", 1, 2**31 - 1, "float32", -0.5),
    "int2_cut_short": ("int2", 2, 5, "bfloat16", "int8"),
    "int4": ("int4", 1, 32, "float16", None),
    "int4_many_blocks": ("int4", 1, 4, "float32", "int16"),
    "uint4": ("uint4", 1, 16, "float16", 8.0),
    "uint4_fine_zero_points": ("uint4", 3, 28, "float32", "float32"),
    "int8": ("int8", 4, 48, "float32", "int32"),
    "uint8": ("uint8", 1, 7, "float32", 128.0),
    "uint8_fine_zero_points": ("uint8", 1, 32, "float32", "float32"),
    "int16": ("int16", 2, 40, "float32", "int32"),
}
HALF = Kind.of("float16")


def shaped(model: Model, scheme: str, shape: Shape, depth_axis: int = -1) -> ModelTensor:
    """Weights in one of the SHAPED schemes, scaled so that inputs of magnitude 1 give results of about 1."""
    dtype, units, depth, scale_type, zero_points = SHAPED[scheme]
    block = [units] * len(shape)
    block[depth_axis] = depth
    counts = tuple(-(-extent // size) for extent, size in zip(shape, block, strict=True))
    low, high = (0, 15) if dtype == "uint4" else integer_range(dtype)
    weights = model.random_constant(shape, Kind(as_dtype(dtype.replace("uint4", "uint8")), None, low, high))
    weights.stored_as = dtype
    size = 2 / ((high - low) * np.sqrt(shape[depth_axis]))
    scales = model.random_constant(counts, Kind(as_dtype(scale_type), None, -size, 2 * size))
    weights.blocks = schema.BlockwiseQuantizationT(scales.index, -1, blockShape=block)
    if isinstance(zero_points, str):
        kind = Kind(np.dtype(zero_points), None, low / 4, high / 2)
        weights.blocks.zeroPoints = model.random_constant(counts, kind).index
    elif zero_points is not None:
        weights.blocks.zeroPoints = model.constant(np.full([1] * len(shape), zero_points), "float32").index
    return weights


@cases(scheme=list(SHAPED))
def fully_connected_shaped_blocks(model: Model, scheme: str) -> None:
    def draw(rng: np.random.Generator) -> Array:
        rows = rng.uniform(-1, 3, (1, 6, 96))
        rows[0, 0], rows[0, 1, :2] = 0, (-3, 3)  # row 1 has its zero point exactly between two integers
        return rows

    x, weights = model.input((1, 6, 96), FLOAT, draw), shaped(model, scheme, (19, 96))
    relu = schema.ActivationFunctionType.RELU6
    options = schema.FullyConnectedOptionsT(relu, keepNumDims=True, asymmetricQuantizeInputs=True)
    model.op("FULLY_CONNECTED", [x, weights, model.random_constant((19,), FLOAT)], FLOAT, options, version=17)
    model.op("FULLY_CONNECTED", [x, weights, None], FLOAT, schema.FullyConnectedOptionsT(), version=17)
    model.tolerance = TOLERANCE


@cases(bias=["float16", "float32"])
def fully_connected_shaped_blocks_float16(model: Model, bias: str) -> None:
    inputs = [model.input((1, 2048), HALF), shaped(model, "centered_int2", (40, 2048))]
    inputs.append(model.random_constant((40,), Kind.of(bias)))
    model.op("FULLY_CONNECTED", inputs, HALF, schema.FullyConnectedOptionsT(), version=17)
    model.tolerance = TOLERANCE + Tolerance(1e-3)


@cases(scheme=list(SHAPED))
def fully_connected_shaped_blocks_int8(model: Model, scheme: str) -> None:
    x, weights = model.input((2, 7, 96), Kind.of("int8", -2, 3)), shaped(model, scheme, (19, 96))
    for scales, activation in ([], 0), ([0.001], schema.ActivationFunctionType.RELU), (np.geomspace(1e-4, 2e-3, 19), 0):
        kind = Kind(np.dtype("int32"), Quantization(scales, [0] * len(scales)), -999, 999) if len(scales) else None
        inputs = [x, weights, model.random_constant((19,), kind) if kind else None]
        model.op("FULLY_CONNECTED", inputs, Kind.of("int8"), schema.FullyConnectedOptionsT(activation), version=16)


@cases(scheme=["centered_int2", "int2_cut_short", "uint4", "int16"])
def batch_matmul_shaped_blocks(model: Model, scheme: str) -> None:
    for a, b, adjoints in ((2, 5, 40), (40, 9), ""), ((3, 1, 40, 5), (2, 9, 40), "ab"), ((5, 40), (2, 1, 40, 9), ""):
        inputs = [model.input(a, Kind.of("int8", -2, 3)), shaped(model, scheme, b, -1 if "b" in adjoints else -2)]
        options = schema.BatchMatMulOptionsT("a" in adjoints, "b" in adjoints)
        model.op("BATCH_MATMUL", inputs, Kind.of("int8"), options, version=5)


@cases(scheme=list(SHAPED))
def embedding_lookup_shaped_blocks(model: Model, scheme: str) -> None:
    indices = model.input((5,), Kind.of("int32", 0, 8))
    for shape, result in ((9, 96), FLOAT), ((9, 45), HALF), ((9, 3, 20), FLOAT):
        model.op("EMBEDDING_LOOKUP", [indices, shaped(model, scheme, shape)], result, version=6)


@cases(scheme=list(SHAPED))
def dequantize_shaped_blocks(model: Model, scheme: str) -> None:
    for shape, axis in ((45,), 0), ((5, 64), 1), ((3, 35, 5), 1):
        model.op("DEQUANTIZE", [shaped(model, scheme, shape, axis)], FLOAT, version=10)


@cases()
def uint4_constants(model: Model) -> None:
    for op, quantization, result in (
        ("CAST", None, FLOAT),
        ("CAST", None, Kind.of("int32")),
        ("DEQUANTIZE", Quantization(0.3, 7), FLOAT),
        ("DEQUANTIZE", Quantization([0.3, 0.1, 0.7], [1, 8, 15]), FLOAT),
    ):
        x = model.random_constant((3, 7), Kind(np.dtype("uint8"), quantization, 0, 15))
        x.stored_as = "uint4"
        model.op(op, [x], result, version=10)


def with_spec(model: Model, x: ModelTensor, spec: object, version: int = 15, **options: object) -> ModelTensor:
    """A FULLY_CONNECTED that has a `quant_spec`."""
    scales = Quantization(np.geomspace(0.01, 0.1, 21), [0] * 21)
    weights = model.random_constant((21, x.shape[-1] if x.shape else 1), Kind.quantized(as_dtype("int2"), scales))
    table = schema.FullyConnectedOptionsT(quantSpec=list(flexbuffers.Dumps(spec)), **options)
    return model.op("FULLY_CONNECTED", [x, weights, model.random_constant((21,), FLOAT)], FLOAT, table, version)


@cases(spec=["cint2_fp32_int4_e8m0_drq", "int2_fp32_int4_e8m0_drq"], version=[14, 15])
def fully_connected_quant_spec(model: Model, spec: str, version: int) -> None:
    """LiteRT reads the spec whatever the op's version is."""

    def draw(rng: np.random.Generator) -> Array:
        groups = rng.uniform(-1, 1, (6, 4, 32)) * 2.0 ** rng.integers(-6, 3, (6, 4, 1))
        groups[0, 0] = groups[1] = 0
        groups[2] = rng.integers(-14, 15, (4, 32)) / 2  # ties
        # The largest magnitudes lie just above 7 times a power of two, where the logarithm's rounding decides the
        # scale.
        groups[3, :, 0] = 7 * 16 * (1 + 2.0**-23 * np.arange(4))
        return groups

    x = model.input((2, 3, 128), FLOAT, draw)
    with_spec(model, x, {"spec": spec, "act_dilation": 0}, version, keepNumDims=True)
    relu = schema.ActivationFunctionType.RELU
    with_spec(model, x, {"spec": spec, "act_dilation": 1.5}, version, fusedActivationFunction=relu)
    model.tolerance = TOLERANCE
