"""Writes the conformance suite's random networks as TFLite models, so that LiteRT can judge them."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from delegate import Quantization, ops
from delegate.backend import Options, Support
from delegate.testing import Kind, Model, Tolerance, check
from delegate.testing.generated.networks import network
from delegate_backends.cpuref import CpuRef

TOLERANCE = Tolerance(of_largest=1e-4, absolute=1e-4)  # ten layers of values near 1, each within its family's 1e-5
WEIGHTED = (ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv2D, ops.FullyConnected)
INEXACT = (*WEIGHTED, ops.BatchMatMul, ops.AveragePool, ops.Softmax, ops.ResizeBilinear, ops.Mean, ops.Sum)
INEXACT += (ops.Logistic, ops.Tanh, ops.HardSwish)
# LiteRT's windows and products take an empty batch, but no other empty axis.
ON_ANY_EMPTY_AXIS = (ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum, ops.Select, ops.Quantize, ops.Dequantize)
ON_ANY_EMPTY_AXIS += (ops.Logistic, ops.Tanh, ops.HardSwish, ops.Clamp, ops.LeakyRelu, ops.Prelu, ops.Transpose)
ON_ANY_EMPTY_AXIS += (ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin, ops.Concatenate, ops.Pad)


def check_network(backend, dtype, seed, has_empty_tensor=False, threads=1):
    sketch = network(LikeLiteRt(Options()), dtype, f"{dtype} {seed}", has_empty_tensor)
    site = sketch.build()
    print(f"--case {sketch}\n{site.graph}")  # pytest shows it after a failure
    check(model_of(site), backend, threads=threads)


def model_of(site):
    model, tensors = Model(), {}

    def tensor_for(tensor):
        if tensor.data is not None:
            return model.constant(tensor.data, Kind(tensor.dtype, tensor.quantization))
        if tensor not in tensors:
            tensors[tensor] = model.input(tensor.shape, site.kinds[tensor])
        return tensors[tensor]

    for node in site.graph.nodes:
        result = tensors[node.output] = add_node(model, node, list(map(tensor_for, node.inputs)))
        result.shape = node.output.shape
    model.outputs, model.tolerance = [tensors[tensor] for tensor in site.graph.outputs.values()], TOLERANCE
    return model


class LikeLiteRt(CpuRef):
    """Takes the nodes that LiteRT has a kernel for, and that leave no doubt about the right result."""

    def __init__(self, options):
        super().__init__(options)
        self.inexact = set()
        """The floats that may differ in their last places. Quantising one could make that a whole step."""

    def supports(self, node):
        is_inexact = isinstance(node.op, INEXACT) or not self.inexact.isdisjoint(node.inputs)
        if is_inexact and not node.output.quantization:
            self.inexact.add(node.output)
        quantizes = isinstance(node.op, ops.Quantize) or is_dynamic_range(node)
        if (quantizes and node.inputs[0] in self.inexact) or not has_kernel(node):
            return Support.no("LiteRT cannot judge it")
        return super().supports(node)


def is_dynamic_range(node):
    return isinstance(node.op, WEIGHTED) and not node.inputs[0].quantization and bool(node.inputs[1].quantization)


def has_kernel(node):
    op, x, dtype = node.op, node.inputs[0], node.output.dtype
    if not all(x.shape[1:]) and not isinstance(op, ON_ANY_EMPTY_AXIS):
        return False
    if is_dynamic_range(node) and (not x.size or len(node.inputs[1].quantization.scales) == 1):
        return False
    match op:
        case ops.DepthwiseConv2D() if dtype == "int16":
            return all(bias.dtype == "int64" for bias in node.inputs[2:])
        case ops.BatchMatMul():
            return dtype != "uint8"
        case ops.HardSwish():
            return dtype != "int16"
        case ops.Clamp(low=-1):
            return dtype != "int16"
        case ops.Pad():
            return op.mode != "edge" and (op.mode == "constant" or (np.max(op.paddings, 1) < x.shape).all())
        case ops.Softmax():  # past 511 classes, the 8-bit kernel can abort
            return op.axis in (-1, x.rank - 1) and x.shape[-1] < 512
        case ops.ResizeBilinear():  # the signed kernel can step past the last row, as its scale has only ten bits
            return dtype.kind != "i" or max(op.size) < 32
        case ops.Quantize():
            return {dtype.name, x.dtype.name} != {"uint8", "int16"}
    return True


def add_node(model, node, inputs):
    op, x = node.op, inputs[0]

    def add(name, *operands, options=None, version=1):
        """The operands follow the node's inputs as constants."""
        kind = Kind(node.output.dtype, node.output.quantization)
        return model.op(name, [*inputs, *map(model.constant, operands)], kind, options, version)

    def options(table, **fields):
        """With those of the op's common attributes that the table has."""
        common = {}
        if hasattr(op, "activation"):
            common["fusedActivationFunction"] = getattr(schema.ActivationFunctionType, op.activation.name)
        if hasattr(op, "stride"):
            common |= dict(zip(("strideH", "strideW"), op.stride, strict=True))
            common |= dict(zip(("dilationHFactor", "dilationWFactor"), op.dilation, strict=False))
            common["padding"] = getattr(schema.Padding, op.padding.upper())
        if x.kind.dtype == "int16" and isinstance(op, WEIGHTED) and len(node.inputs) == 3:
            common["quantizedBiasType"] = getattr(schema.TensorType, node.inputs[2].dtype.name.upper())
        return table(**{name: value for name, value in common.items() if hasattr(table(), name)}, **fields)

    if isinstance(op, ops.Conv2D | ops.DepthwiseConv2D) and len(inputs) == 2:  # LiteRT insists on a bias
        inputs.append(zero_bias(model, node))
    match op:
        case ops.Conv2D():
            return add("CONV_2D", options=options(schema.Conv2DOptionsT))
        case ops.DepthwiseConv2D():
            multiplier = node.output.shape[3] // x.shape[3]
            return add("DEPTHWISE_CONV_2D", options=options(schema.DepthwiseConv2DOptionsT, depthMultiplier=multiplier))
        case ops.TransposeConv2D():
            inputs[:2] = model.constant(node.output.shape), inputs[1], x
            table = options(schema.TransposeConvOptionsT)
            return add("TRANSPOSE_CONV", options=table, version=5 if table.quantizedBiasType else 4)
        case ops.FullyConnected():
            fields = {"keepNumDims": op.keep_dims, "asymmetricQuantizeInputs": op.asymmetric}
            return add("FULLY_CONNECTED", options=options(schema.FullyConnectedOptionsT, **fields), version=6)
        case ops.BatchMatMul():
            return add("BATCH_MATMUL", options=schema.BatchMatMulOptionsT(adjY=op.transpose_b))
        case ops.AveragePool() | ops.MaxPool():
            table = options(schema.Pool2DOptionsT, filterHeight=op.size[0], filterWidth=op.size[1])
            return add(f"{capitals(op)}_2D", options=table)
        case ops.Add() | ops.Sub() | ops.Mul():
            table = options(getattr(schema, f"{op.name}OptionsT"))
            table.potScaleInt16 = False
            return add(capitals(op), options=table)
        case ops.Clamp():
            return add({np.inf: "RELU", 6: "RELU6", 1: "RELU_N1_TO_1"}[op.high])
        case ops.LeakyRelu():
            return add("LEAKY_RELU", options=schema.LeakyReluOptionsT(op.alpha))
        case ops.Softmax():
            return add("SOFTMAX", options=schema.SoftmaxOptionsT(op.beta))
        case ops.Select():
            return add("SELECT_V2")
        case ops.Mean() | ops.Sum() | ops.ReduceMax() | ops.ReduceMin():
            return add(capitals(op), op.axes, options=schema.ReducerOptionsT(op.keep_dims))
        case ops.Reshape() | ops.BroadcastTo():
            return add(capitals(op), node.output.shape, version=2 if isinstance(op, ops.BroadcastTo) else 1)
        case ops.Transpose():
            return add("TRANSPOSE", op.order)
        case ops.Concatenate():
            return add("CONCATENATION", options=schema.ConcatenationOptionsT(op.axis))
        case ops.Gather():
            return add("GATHER", options=schema.GatherOptionsT(op.axis))
        case ops.Pad(mode="constant"):
            inputs.insert(1, model.constant(op.paddings))
            return add("PADV2" if len(inputs) == 3 else "PAD")
        case ops.Pad():
            return add("MIRROR_PAD", op.paddings, options=schema.MirrorPadOptionsT(int(op.mode == "symmetric")))
        case ops.Slice() if not node.output.size:
            return add("SLICE", op.start, op.size)
        case ops.Slice():
            ends = np.add(op.start, np.multiply(op.size, op.step))
            ends = np.where(ends < 0, np.negative(x.shape) - 1, ends)
            return add("STRIDED_SLICE", op.start, ends, op.step, options=schema.StridedSliceOptionsT())
        case ops.SpaceToBatch():
            return add("SPACE_TO_BATCH_ND", op.block, op.paddings)
        case ops.BatchToSpace():
            return add("BATCH_TO_SPACE_ND", op.block, op.crops)
        case ops.ResizeBilinear() | ops.ResizeNearestNeighbor():
            table = getattr(schema, f"{op.name}OptionsT")(op.align_corners, op.half_pixel_centers)
            return add(capitals(op), op.size, options=table)
    return add(capitals(op))


def capitals(op):
    """HardSwish gives HARD_SWISH."""
    return "".join(f"_{letter}" if letter.isupper() else letter.upper() for letter in op.name)[1:]


def zero_bias(model, node):
    (x, weights), zeros = node.inputs, np.zeros(node.output.shape[3])
    if not x.quantization:
        return model.constant(zeros, "float32")
    steps = Quantization(x.scale * np.array(weights.quantization.scales))
    return model.constant(zeros, Kind(np.dtype("int64" if x.dtype == "int16" else "int32"), steps))
