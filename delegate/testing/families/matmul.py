"""Matrix products."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...graph import Quantization, Shape
from ..case import cases
from ..model import Kind, Model, ModelTensor
from .weighted import BASIC, SCHEMES, TOLERANCE, Scheme, schemes, spoil


def dense(
    model: Model, scheme: Scheme, x: ModelTensor, units: int, constant: bool = True, **options: object
) -> ModelTensor:
    """Add a FULLY_CONNECTED with random weights and bias."""
    assert x.shape is not None
    weights, bias = scheme.weights_and_bias(model, x, (units, x.shape[-1]), 0, constant)
    if scheme.x == "int16":
        options["quantizedBiasType"] = getattr(schema.TensorType, scheme.bias.upper())
    return model.op("FULLY_CONNECTED", [x, weights, bias], scheme.output, schema.FullyConnectedOptionsT(**options))


@cases(scheme=BASIC, size=[(1, 1, 1), (1, 256, 130), (13, 37, 19)])
def fully_connected(model: Model, scheme: Scheme, size: Shape) -> None:
    rows, depth, units = size
    activation = schema.ActivationFunctionType.RELU6 * (rows > 1)
    dense(model, scheme, scheme.input(model, (rows, depth)), units, fusedActivationFunction=activation)


INT2 = {  # LiteRT takes int2 weights only in FULLY_CONNECTED
    "int8x2": Scheme("int8", "int2", "int32", per_channel=True),
    "int8x2_per_tensor": Scheme("int8", "int2", "int32"),
    "int16x2": Scheme("int16", "int2", "int64", per_channel=True),
    "dynamic_range_int2": Scheme("float32", "int2", "float32", per_channel=True),
}


@cases(scheme={name: scheme for name, scheme in SCHEMES.items() if name not in BASIC} | INT2)
def fully_connected_scheme(model: Model, scheme: Scheme) -> None:
    dense(model, scheme, scheme.input(model, (5, 37)), 67, fusedActivationFunction=schema.ActivationFunctionType.RELU)
    dense(model, scheme, scheme.input(model, (1, 64)), 16, asymmetricQuantizeInputs=True)


@cases()
def products_not_finite(model: Model) -> None:
    """FULLY_CONNECTED turns infinity into the greatest float, and BATCH_MATMUL does not."""
    real = SCHEMES["float32"]
    x = real.input(model, (13, 37))
    dense(model, real, x, 19)
    weights = model.random_constant((37, 19), real.weight_kind(model, (37, 19), 1))
    model.op("BATCH_MATMUL", [x, weights], real.output, schema.BatchMatMulOptionsT())
    spoil(model)


@cases(scheme=schemes("float32", "uint8", "int8_per_tensor", "int16x8"))
def fully_connected_without_bias_keeping_dims(model: Model, scheme: Scheme) -> None:
    for shape in (2, 1, 3, 2, 8), (2, 1, 1, 3, 1, 2, 8):
        weights = model.random_constant((5, 8), scheme.weight_kind(model, (5, 8), 0))
        options = schema.FullyConnectedOptionsT(keepNumDims=True)
        model.op("FULLY_CONNECTED", [scheme.input(model, shape), weights, None], scheme.output, options)
    model.tolerance = TOLERANCE


@cases(scheme=schemes("float32", "int8", "int16x8", "dynamic_range"))
def fully_connected_computed_weights(model: Model, scheme: Scheme) -> None:
    dense(model, scheme, scheme.input(model, (3, 21)), 18, constant=False)


@cases(asymmetric=[False, True])
def fully_connected_dynamic_range_rows(model: Model, asymmetric: bool) -> None:
    """Each row has its own range, which may be a single value or exclude 0."""

    ranges = [(0, 0), (1, 4), (-3, -1), (-0.01, 0.02), (2, 2)]
    x = model.input((5, 40), Kind.of("float32"), lambda rng: [rng.uniform(*bounds, 40) for bounds in ranges])
    dense(model, SCHEMES["dynamic_range"], x, 20, asymmetricQuantizeInputs=asymmetric)


@cases()
def fully_connected_very_different_scales(model: Model) -> None:
    weights = model.random_constant((3, 24), Kind.quantized("int8", Quantization([1e-6, 2e-3, 0.5])))
    inputs = [model.input((9, 24), Kind.of("int8")), weights, None]
    model.op("FULLY_CONNECTED", inputs, Kind.of("int8"), schema.FullyConnectedOptionsT())


@cases(dtypes=[("int8", "int8"), ("uint8", "int16")])
def fully_connected_with_weight_zero_point(model: Model, dtypes: tuple[str, str]) -> None:
    operands, output = dtypes
    x, weights = model.input((3, 20), Kind.of(operands)), model.random_constant((17, 20), Kind.of(operands, -0.2, 0.4))
    bias = model.random_constant((17,), Kind(np.dtype(np.int32), Quantization(8.2 * 0.6 / 255**2), -5000, 5000))
    model.op("FULLY_CONNECTED", [x, weights, bias], Kind.of(output), schema.FullyConnectedOptionsT())


@cases(depth=[511, 512, 1500])
def fully_connected_int16_sums_around_32_bits(model: Model, depth: int) -> None:
    x = model.input((2, depth), Kind.of("int16"), np.repeat([-32768, 32767], depth))
    weights = model.constant(np.repeat([[-128], [127]], depth, 1), Kind.quantized("int8", Quantization(5e-6)))
    model.op("FULLY_CONNECTED", [x, weights, None], Kind.of("int16"), schema.FullyConnectedOptionsT())


def product(
    model: Model,
    scheme: Scheme,
    a: Shape,
    b: Shape,
    adjoints: str = "",
    constant: bool = False,
    asymmetric: bool = False,
) -> None:
    """Add a BATCH_MATMUL. `a` and `b` are the shapes after transposing the operands that `adjoints` names."""
    depth, axis = a[-1], len(b) - 1 - ("b" in adjoints)
    a, b = ((*s[:-2], s[-1], s[-2]) if name in adjoints else s for name, s in (("a", a), ("b", b)))
    kind = scheme.weight_kind(model, b, axis, terms=depth)
    if scheme.x == "int8" and not constant:
        kind = Kind.of("int8", -0.3, 0.5)
    right = (model.random_constant if constant else model.input)(b, kind)
    options = schema.BatchMatMulOptionsT("a" in adjoints, "b" in adjoints, asymmetric)
    model.op("BATCH_MATMUL", [scheme.input(model, a), right], scheme.output, options)
    model.tolerance = TOLERANCE


PRODUCTS = schemes("float32", "int8_per_tensor", "int16x16", "int16x8_per_tensor")


@cases(scheme=PRODUCTS)
def batch_matmul_adjoints(model: Model, scheme: Scheme) -> None:
    for adjoints in "", "a", "b", "ab":
        product(model, scheme, (2, 7, 19), (2, 19, 67), adjoints)


@cases(scheme=PRODUCTS)
def batch_matmul_broadcasting(model: Model, scheme: Scheme) -> None:
    product(model, scheme, (2, 1, 3, 4, 16), (3, 1, 16, 5))
    product(model, scheme, (3, 5, 32), (32, 64), constant=True)
    product(model, scheme, (1, 9), (4, 9, 1), constant=True)


@cases(scheme=schemes("dynamic_range", "dynamic_range_per_tensor"), asymmetric=[False, True])
def batch_matmul_dynamic_range(model: Model, scheme: Scheme, asymmetric: bool) -> None:
    product(model, scheme, (3, 5, 32), (32, 20), constant=True, asymmetric=asymmetric)
    product(model, scheme, (2, 4, 9), (2, 9, 17), "ab", constant=True, asymmetric=asymmetric)


@cases()
def batch_matmul_into_int32(model: Model) -> None:
    inputs = [model.input(shape, Kind.of("int8")) for shape in ((2, 5, 33), (2, 33, 17))]
    model.op("BATCH_MATMUL", inputs, Kind.of("int32"), schema.BatchMatMulOptionsT())


@cases(dtype=("uint8", "int8"))
def product_of_scales_is_exact(model: Model, dtype: str) -> None:
    """31 * 126 rounds the other way if the operands' scales are multiplied in float32."""
    x_kind, weight_kind, output = (Kind.quantized(dtype, Quantization(scale)) for scale in (0.017, 4.6, 13))
    x, weights = model.input((1, 1, 1, 1), x_kind, [31]), model.constant([[[[126]]]], weight_kind)
    bias = model.constant([0], Kind.quantized("int32", Quantization(0.017 * 4.6)))
    window = {"padding": schema.Padding.VALID, "strideH": 1, "strideW": 1}
    model.op("CONV_2D", [x, weights, bias], output, schema.Conv2DOptionsT(**window))
    model.op(
        "DEPTHWISE_CONV_2D", [x, weights, bias], output, schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **window)
    )
    model.op("TRANSPOSE_CONV", [model.constant([1] * 4), weights, x], output, schema.TransposeConvOptionsT(**window))
    if dtype == "int8":
        model.op("BATCH_MATMUL", [x, weights], output, schema.BatchMatMulOptionsT())


@cases()
def fully_connected_shuffled(model: Model) -> None:
    for batch in 1, 4:
        x = model.input((batch, 32), Kind.quantized("uint8", Quantization(1 / 32, 128)))
        weights = model.constant(
            model.rng.integers(-127, 128, (20, 32)), Kind.quantized("uint8", Quantization(1 / 300, 128))
        )
        bias = model.random_constant((20,), Kind(np.dtype(np.int32), Quantization(1 / 32 / 300), -9999, 9999))
        options = schema.FullyConnectedOptionsT(weightsFormat=1)
        _, workspace = model.node("FULLY_CONNECTED", [x, weights, bias], [Kind.of("int16"), x.kind], options, version=2)
        workspace.shape = x.shape


@cases()
def batch_matmul_int16_by_channel(model: Model) -> None:
    for axis in 0, 1:
        weights = model.random_constant((4, 4), Kind.quantized("int8", Quantization([0.01, 0.02, 0.03, 0.04], 0, axis)))
        x = model.input((2, 3, 4), Kind.of("int16"))
        model.op("BATCH_MATMUL", [x, weights], x.kind, schema.BatchMatMulOptionsT(adjY=not axis))
