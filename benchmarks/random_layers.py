"""Single ops and short chains with the sizes of real models, drawn at random, for `layers.py`.

Each function draws one layer of its family, and says in a few words what it drew.
"""

import math
import random

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from delegate.graph import Quantization
from delegate.testing.families import convolution
from delegate.testing.families.weighted import SCHEMES
from delegate.testing.model import Kind

MOST_ELEMENTS, MOST_PRODUCTS = 1_500_000, 400_000_000
SIDES = (4, 7, 8, 13, 14, 16, 20, 28, 32, 40, 56, 64, 65, 80, 112, 128, 224, 256)
CHANNELS = (1, 3, 4, 8, 16, 19, 24, 32, 48, 64, 80, 96, 128, 144, 256, 320, 512, 1024)
WIDTHS = (2, 10, 16, 40, 64, 100, 128, 197, 256, 384, 512, 768, 1000, 1024, 1536, 4096)
ROWS = (1, 1, 1, 2, 8, 49, 77, 128, 256, 1500)
FLOAT, INDEX = Kind.of("float32"), Kind.of("int32")


class Draw(random.Random):
    def of(self, *choices):
        return self.choice(choices)

    def shape(self, *axes, most=MOST_ELEMENTS):
        """An extent from each of these lists, with at most so many elements in all."""
        while math.prod(shape := tuple(map(self.choice, axes))) > most:
            pass
        return shape

    def image(self, most=MOST_ELEMENTS):
        """Channels last."""
        while True:
            batch, side, channels = self.shape((1, 1, 1, 1, 2, 8), SIDES, CHANNELS)
            height, width = self.of((side, side), (side, side), (side, side * 4 // 3), (1, side * 16))
            if batch * height * width * channels <= most:
                return batch, height, width, channels

    def planes(self, most=MOST_ELEMENTS):
        """Channels first."""
        batch, height, width, channels = self.image(most)
        return batch, channels, height, width

    def tensor(self):
        return self.of(self.image(), self.planes(), self.shape(ROWS, WIDTHS), self.shape((1, 4, 12), ROWS, WIDTHS))

    def kind(self):
        return Kind.of(self.of("float32", "float32", "float32", "int8", "int8", "uint8"))

    def scheme(self, *others):
        return self.of("float32", "float32", "int8", "int8", "uint8", *others)

    def convolution(self):
        """The image, the output's channels, the window, the stride and the dilation."""
        while True:
            image, outputs, size = self.image(), self.choice(CHANNELS), self.of(1, 1, 1, 3, 3, 3, 5, 7)
            stride, dilation = self.of((1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (1, 2))
            products = math.prod(image) * outputs * size**2
            if products <= MOST_PRODUCTS and math.prod(image[:3]) * outputs <= MOST_ELEMENTS:
                return image, outputs, (min(size, image[1]), size), (stride, stride), (dilation, dilation)

    def transposed_convolution(self):
        """The image, the output's channels, the window and the stride."""
        while True:
            image, outputs = self.image(), self.choice(CHANNELS)
            size, stride = self.of((2, 2), (3, 2), (4, 2), (4, 2), (8, 4), (16, 8))
            window, strides = ((1, size), (1, stride)) if image[1] == 1 else ((size, size), (stride, stride))
            products = math.prod((*image, outputs, *window))
            if products <= MOST_PRODUCTS and math.prod((*image[:3], outputs, *strides)) <= MOST_ELEMENTS:
                return image, outputs, window, strides

    def resized(self):
        """An image, and its new height and width."""
        factor = self.of(2, 2, 4, 1.5, 0.5, 0.3)
        image = self.image(MOST_ELEMENTS // max(factor**2, 1))
        return image, [max(int(n * factor), 1) for n in image[1:3]]

    def partner(self, shape):
        """The shape of a second operand."""
        one_axis = self.randrange(len(shape))
        along = tuple(n if axis == one_axis else 1 for axis, n in enumerate(shape))
        return self.of(shape, shape, shape[-1:], (*shape[:-1], 1), along, (1,))


def tflite_convolution(draw, model):
    (image, outputs, window, stride, dilation), scheme = draw.convolution(), draw.scheme("dynamic_range", "int16x8")
    groups = math.gcd(draw.of(1, 1, 1, 1, 1, 4, 32), image[3], outputs)
    layer = convolution.Layer(image, (outputs, *window, image[3] // groups), stride, dilation, activation="RELU")
    convolution.conv_2d(model, SCHEMES[scheme], layer)
    return f"CONV_2D {scheme} {image} by {layer.weights}, stride {stride[0]}, dilation {dilation[0]}"


def tflite_depthwise(draw, model):
    (image, _, _, stride, dilation), size, scheme = draw.convolution(), draw.of(3, 3, 3, 5, 7, 9), draw.scheme()
    layer = convolution.Layer(image, (1, min(size, image[1]), size, image[3] * draw.of(1, 1, 1, 2)), stride, dilation)
    convolution.depthwise_conv_2d(model, SCHEMES[scheme], layer)
    return f"DEPTHWISE_CONV_2D {scheme} {image} by {layer.weights}, stride {stride[0]}, dilation {dilation[0]}"


def tflite_transposed_convolution(draw, model):
    (image, outputs, window, stride), scheme = draw.transposed_convolution(), draw.scheme()
    size = image[1] * stride[0], image[2] * stride[1]
    layer = convolution.Layer(image, (outputs, *window, image[3]), stride, size=size)
    convolution.transposed(model, SCHEMES[scheme], layer)
    return f"TRANSPOSE_CONV {scheme} {image} by {layer.weights}, stride {stride}"


def tflite_matrix_product(draw, model):
    rows, depth, outputs = draw.shape(ROWS, WIDTHS, WIDTHS, most=MOST_PRODUCTS)
    if draw.random() < 0.3:
        heads, depth, outputs, adjoint = draw.of(1, 4, 12), min(depth, 256), min(outputs, 256), draw.of(False, True)
        kind, second = Kind.of(draw.of("float32", "int8")), (outputs, depth) if adjoint else (depth, outputs)
        operands = [model.input((heads, *shape), kind) for shape in ((rows, depth), second)]
        model.op("BATCH_MATMUL", operands, Kind.of(kind.dtype, -99, 99), schema.BatchMatMulOptionsT(adjY=adjoint))
        return f"BATCH_MATMUL {kind.dtype} {operands[0].shape} by {operands[1].shape}"
    name = draw.scheme("dynamic_range")
    x = SCHEMES[name].input(model, (rows, depth))
    weights = SCHEMES[name].weights_and_bias(model, x, (outputs, depth), 0)
    model.op("FULLY_CONNECTED", [x, *weights], SCHEMES[name].output, schema.FullyConnectedOptionsT())
    return f"FULLY_CONNECTED {name} {x.shape} to {outputs}"


def tflite_pooling(draw, model):
    op, x = draw.of("MAX_POOL_2D", "AVERAGE_POOL_2D"), model.input(draw.image(), draw.kind())
    size, stride = draw.of((2, 2), (3, 2), (3, 1), (5, 1), (7, 7))
    options = schema.Pool2DOptionsT(
        strideW=stride, strideH=stride, filterWidth=size, filterHeight=min(size, x.shape[1])
    )
    model.op(op, [x], x.kind, options)
    return f"{op} {x.kind.dtype} {x.shape}, window {size}, stride {stride}"


def tflite_activation(draw, model):
    op = draw.of("TANH", "LOGISTIC", "GELU", "HARD_SWISH", "RELU6", "ELU", "EXP", "LOG", "RSQRT", "SIN", "ABS")
    dtype = draw.of("float32", "int8") if op in ("TANH", "LOGISTIC", "GELU", "HARD_SWISH", "RELU6") else "float32"
    x = model.input(draw.tensor(), Kind.of(dtype, 0.1 if op in ("LOG", "RSQRT") else -4, 4))
    fixed = {"TANH": Quantization(1 / 128), "LOGISTIC": Quantization(1 / 256, -128)}
    output = Kind.quantized(dtype, fixed[op]) if dtype == "int8" and op in fixed else x.kind
    model.op(op, [x], output, schema.GeluOptionsT() if op == "GELU" else None)
    return f"{op} {dtype} {x.shape}"


def tflite_arithmetic(draw, model):
    x = y = model.input(draw.tensor(), draw.kind())
    steps = [(draw.of("Add", "Mul", "Sub"), draw.partner(x.shape)) for _ in range(draw.of(1, 1, 2, 3))]
    for op, shape in steps:
        y = model.op(op.upper(), [y, model.input(shape, x.kind)], x.kind, getattr(schema, f"{op}OptionsT")())
    return f"{x.kind.dtype} {x.shape}, " + ", ".join(f"{op.upper()} {shape}" for op, shape in steps)


def tflite_conversion(draw, model):
    op, old, new = draw.of(
        ("QUANTIZE", "float32", "int8"), ("QUANTIZE", "uint8", "int8"), ("DEQUANTIZE", "int8", "float32")
    )
    model.op(op, [x := model.input(draw.tensor(), Kind.of(old))], Kind.of(new))
    return f"{op} {old} {x.shape}"


def tflite_reduction(draw, model):
    op, x = draw.of("MEAN", "MEAN", "SUM", "REDUCE_MAX"), model.input(draw.tensor(), draw.kind())
    axes = draw.of([-1], [1], [0], *([[1, 2], [2, 3]] if len(x.shape) == 4 else []))
    model.op(op, [x, model.constant(axes)], x.kind, schema.ReducerOptionsT())
    return f"{op} {x.kind.dtype} {x.shape} over {axes}"


def tflite_normalization(draw, model):
    op, dtype = draw.of(
        *(("SOFTMAX", dtype) for dtype in ("float32", "float32", "int8")),
        *((op, "float32") for op in ("LOG_SOFTMAX", "L2_NORMALIZATION")),
    )
    x = model.input(draw.tensor(), Kind.of(dtype))
    options = {"SOFTMAX": schema.SoftmaxOptionsT(1.0), "L2_NORMALIZATION": schema.L2NormOptionsT()}
    model.op(op, [x], Kind.quantized(dtype, Quantization(1 / 256, -128)) if dtype == "int8" else FLOAT, options.get(op))
    return f"{op} {dtype} {x.shape}"


def tflite_resize(draw, model):
    (image, size), is_linear, to_planes = draw.resized(), draw.of(True, True, False), draw.of(False, False, True)
    op, x = "RESIZE_BILINEAR" if is_linear else "RESIZE_NEAREST_NEIGHBOR", model.input(image, draw.kind())
    options = schema.ResizeBilinearOptionsT if is_linear else schema.ResizeNearestNeighborOptionsT
    y = model.op(op, [x, model.constant(size)], x.kind, options(halfPixelCenters=True), version=3)
    if to_planes:
        model.op("TRANSPOSE", [y, model.constant([0, 3, 1, 2])], x.kind)
    return f"{op} {x.kind.dtype} {image} to {size}" + ", TRANSPOSE" * to_planes


def tflite_movement(draw, model):
    x = model.input(draw.tensor(), draw.kind())
    rank, op = len(x.shape), draw.of("TRANSPOSE", "TRANSPOSE", "CONCATENATION", "PAD", "SLICE", "GATHER", "TILE")
    axis = draw.randrange(rank)
    on_axis, options = np.arange(rank) == axis, None
    if op == "CONCATENATION":
        others, options = [model.input(x.shape, x.kind)], schema.ConcatenationOptionsT(axis)
    elif op == "GATHER":
        others, options = [model.constant(model.rng.permutation(x.shape[axis]))], schema.GatherOptionsT(axis)
    else:
        values = {
            "TRANSPOSE": [draw.sample(range(rank), rank)],
            "PAD": [np.outer(on_axis, [1, 2])],
            "SLICE": [on_axis * (x.shape[axis] // 2), [-1] * rank],
            "TILE": [on_axis + 1],
        }
        others = list(map(model.constant, values[op]))
    model.op(op, [x, *others], x.kind, options)
    return f"{op} {x.kind.dtype} {x.shape}, " + (f"to {others[0].values}" if op == "TRANSPOSE" else f"axis {axis}")


def tflite_search(draw, model):
    if draw.random() < 0.5:
        x, axis = model.input(draw.tensor(), draw.kind()), draw.of(-1, 1)
        model.op("ARG_MAX", [x, model.constant(axis)], INDEX, schema.ArgMaxOptionsT(schema.TensorType.INT32))
        return f"ARG_MAX {x.kind.dtype} {x.shape}, axis {axis}"
    x = model.input(draw.shape((1, 1, 8, 100), (64, 1000, 4000, 24000, 50257)), draw.kind())
    k = min(draw.of(1, 5, 40, 100, 300), x.shape[1])
    model.node("TOPK_V2", [x, model.constant(k)], [x.kind, INDEX])
    return f"TOPK_V2 {x.kind.dtype} {x.shape}, k {k}"


def _from_text(body, inputs, **weights):
    """From ONNX's text format, with the output `y`. A weight is a shape to fill at random, or else its values."""
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g ({declared}) => (y) {{ {body} }}')
    rng = np.random.default_rng(0)
    for name, given in weights.items():
        array = rng.uniform(-1, 1, given).astype(np.float32) if isinstance(given, tuple) else np.asarray(given)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto, f"{body}; " + ", ".join(f"{name} {value}" for name, value in (inputs | weights).items())


def onnx_convolution(draw):
    (n, h, w, channels), outputs, window, stride, dilation = draw.convolution()
    groups = math.gcd(draw.of(1, 1, 1, 1, 1, 4, 32), channels, outputs)
    pads = [size // 2 * dilation[0] for size in window] * 2
    body = (
        f"c = Conv<group={groups}, strides={list(stride)}, dilations={list(dilation)}, pads={pads}>(x, w) y = Relu(c)"
    )
    return _from_text(body, {"x": (n, channels, h, w)}, w=(outputs, channels // groups, *window))


def onnx_depthwise(draw):
    x, size, stride = draw.planes(), draw.of(3, 3, 5, 7), draw.of(1, 1, 2)
    body = f'y = Conv<group={x[1]}, strides={[stride] * 2}, auto_pad="SAME_UPPER">(x, w)'
    return _from_text(body, {"x": x}, w=(x[1], 1, min(size, x[2]), size))


def onnx_transposed_convolution(draw):
    (n, h, w, channels), outputs, window, stride = draw.transposed_convolution()
    body = f"y = ConvTranspose<strides={list(stride)}>(x, w)"
    return _from_text(body, {"x": (n, channels, h, w)}, w=(channels, outputs, *window))


def onnx_matrix_product(draw):
    rows, depth, outputs = draw.shape(ROWS, WIDTHS, WIDTHS, most=MOST_PRODUCTS)
    return _from_text("m = MatMul(x, w) y = Add(m, b)", {"x": (rows, depth)}, w=(depth, outputs), b=(outputs,))


def onnx_pooling(draw):
    x, (size, stride) = draw.planes(), draw.of((2, 2), (3, 2), (3, 1), (5, 1))
    window = f'<kernel_shape={[min(size, x[2]), size]}, strides={[stride] * 2}, auto_pad="SAME_UPPER">'
    op = draw.of(f"MaxPool{window}", f"AveragePool{window}", "GlobalAveragePool")
    return _from_text(f"y = {op}(x)", {"x": x})


def onnx_activation(draw):
    op = draw.of("Tanh", "Sigmoid", "Gelu", "Erf", "Softplus", "HardSwish", "LeakyRelu", "Exp", "Cos", "Mish")
    return _from_text(f"y = {op}(x)", {"x": draw.tensor()})


def onnx_arithmetic(draw):
    x = draw.tensor()
    body = draw.of(
        *(f"y = {op}(x, z)" for op in ("Add", "Mul", "Div", "Max", "PRelu")), "c = Less(x, z) y = Where(c, x, z)"
    )
    return _from_text(body, {"x": x, "z": draw.partner(x)})


def onnx_reduction(draw):
    x, op = draw.tensor(), draw.of("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2", "CumSum")
    axis = draw.of(-1, 1, 0)
    return _from_text(f"y = {op}(x, axes)", {"x": x}, axes=axis if op == "CumSum" else [axis])


def onnx_normalization(draw):
    x, op = draw.tensor(), draw.of("Softmax", "Softmax<axis=1>", "LogSoftmax", "Layer", "Instance")
    if "Softmax" in op:
        return _from_text(f"y = {op}(x)", {"x": x})
    x, axis = (x, -1) if op == "Layer" else (draw.planes(), 1)
    return _from_text(f"y = {op}Normalization(x, s, b)", {"x": x}, s=(x[axis],), b=(x[axis],))


def onnx_resize(draw):
    ((n, h, w, channels), size), mode = draw.resized(), draw.of("linear", "linear", "nearest", "cubic")
    return _from_text(f'y = Resize<mode="{mode}">(x, , , size)', {"x": (n, channels, h, w)}, size=[n, channels, *size])


def onnx_movement(draw):
    x = draw.tensor()
    axis, order = draw.randrange(len(x)), draw.sample(range(len(x)), len(x))
    body, weights = draw.of(
        (f"y = Transpose<perm={order}>(x)", {}),
        (f"y = Concat<axis={axis}>(x, x)", {}),
        ("y = Slice(x, start, end, axis, step)", {"start": [0], "end": [x[axis]], "axis": [axis], "step": [2]}),
        ('y = Pad<mode="edge">(x, pads, , axis)', {"pads": [2, 2], "axis": [axis]}),
    )
    return _from_text(body, {"x": x}, **weights)


def onnx_search(draw):
    if draw.random() < 0.5:
        return _from_text(f"y = ArgMax<axis={draw.of(-1, 1)}>(x)", {"x": draw.tensor()})
    x = draw.shape((1, 1, 8, 100), (1000, 4000, 24000, 50257))
    return _from_text("y, i = TopK(x, k)", {"x": x}, k=[draw.of(1, 5, 40, 100, 300)])


def onnx_signal(draw):
    length = draw.of(64, 256, 400, 512, 1024, 2048)
    return _from_text("y = STFT(x, hop, w)", {"x": (1, draw.of(4000, 16000), 1)}, hop=length // 4, w=(length,))


def onnx_recurrence(draw):
    (op, gates), hidden = draw.of(("LSTM", 4), ("GRU", 3)), draw.of(32, 64, 128, 256)
    x = draw.shape((1, 10, 100), (1, 1, 8), (16, 40, 128, 257))
    weights = {"w": (1, gates * hidden, x[2]), "r": (1, gates * hidden, hidden)}
    return _from_text(f"y = {op}<hidden_size={hidden}>(x, w, r)", {"x": x}, **weights)


FAMILIES = {name: function for name, function in globals().items() if name.startswith(("tflite_", "onnx_"))}
