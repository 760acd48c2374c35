"""Builds small random models, one layer for each seed, so that taking seeds away simplifies a model."""

import math
import random

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from delegate.graph import Quantization
from delegate.testing import Kind, Model, Tolerance
from delegate.testing.families import convolution, pooling
from delegate.testing.families.weighted import SCHEMES

DTYPES = ("int8", "float32", "uint8", "int16")
TOLERANCE = Tolerance(of_largest=1e-4, absolute=1e-4)  # ten layers of values near 1, each within its family's 1e-5
MOST_ELEMENTS = 40_000
MOST_PRODUCTS = 6_000_000
WEIGHTED = {
    "float32": ("float32",),
    "uint8": ("uint8",),
    "int8": ("int8", "int8", "int8_per_tensor"),
    "int16": ("int16x8", "int16x8_bias32"),
}
LAYERS = []
ON_ANY_EMPTY_AXIS = ("binary", "choose", "convert", "curve", "rectify", "reduce", "transpose")


class UnfitError(Exception):
    """The layer that was drawn does not suit the tensor."""


def need(condition):
    if not condition:
        raise UnfitError


def layer(weight):
    return lambda method: LAYERS.extend([method] * weight) or method


def random_model(dtype, seeds, empty_from=None):
    """With `empty_from`, a tensor is empty after so many layers, and the next layers mostly build on it."""
    grower = Grower(dtype, seeds[0], is_empty=empty_from == 0)
    for count, seed in enumerate(seeds[1:], 1):
        grower.grow(seed, Grower.empty if count == empty_from else None)
    model = grower.model
    model.outputs = list(dict.fromkeys(model.results() + grower.exposed))
    model.tolerance = TOLERANCE
    return model


def describe(model):
    def name(tensor):
        return "-" if tensor is None else f"t{tensor.index}:{tensor.kind.dtype}{list(tensor.shape)}"

    def line(node):
        options = vars(node.options) if node.options else ""
        return f"{name(node.outputs[0])} = {node.op}({', '.join(map(name, node.inputs))}) {options}"

    return "\n".join([*map(line, model.nodes), f"outputs: {', '.join(map(name, model.outputs))}"])


class Grower:
    """Every activation is an image [N, H, W, C]. Each layer takes one and returns another."""

    def __init__(self, dtype, seed, is_empty=False):
        self.model, self.rng = Model(seed), random.Random(seed)
        self.exposed, self.rounded = [], set()
        sizes = [(self.extent(), self.extent())] * 3 + [(self.pick(12, 14, 16, 24), self.pick(12, 18, 24, 28))]
        size = self.pick(*sizes)
        shape = (0 if is_empty else self.pick(1, 1, 1, 2, 3), *size, self.channels())
        self.images = [self.model.input(shape, self.kind(dtype))]

    def grow(self, seed, layer=None):
        self.rng, model = random.Random(seed), self.model
        before = [(items, len(items)) for items in (model.nodes, model.tensors, model.inputs)]
        for _ in range(20):
            x = self.images[-1] if self.chance(0.75) else self.pick(*self.images)
            try:
                self.images.append((layer or self.pick(*self.layers_for(x)))(self, x))
            except UnfitError:
                for items, count in before:
                    del items[count:]
                continue
            self.exposed += self.images[-1:] * self.chance(0.15)
            return

    def layers_for(self, x):
        if all(x.shape):
            return LAYERS
        # LiteRT's windows and products take an empty batch, but no other empty axis.
        plain = [method for method in LAYERS if all(x.shape[1:]) or method.__name__ in ON_ANY_EMPTY_AXIS]
        return plain + [Grower.refill] * (len(plain) // 4)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def extent(self):
        return self.pick(1, self.rng.randint(2, 8), self.rng.randint(2, 12), self.rng.randint(8, 35))

    def channels(self):
        return self.pick(
            self.rng.randint(1, 4), self.rng.randint(5, 40), self.pick(8, 16, 24, 32, 64), self.rng.randint(1, 150)
        )

    def divisor(self, number):
        return self.pick(*(n for n in range(1, number + 1) if number % n == 0))

    def activation(self):
        return self.pick("NONE", "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")

    def kind(self, dtype, reach=4.0):
        """Mostly a range that suits the values. At times one far too wide or narrow, or with zero at an end."""
        if np.dtype(dtype).kind == "f":
            return Kind.of(dtype, -2, 2)
        reach *= 2 ** self.rng.uniform(-6, 6) if self.chance(0.1) else self.rng.uniform(0.5, 1.5)
        below = self.pick(0, 1) if self.chance(0.25) else self.rng.uniform(0.2, 0.8)
        kind = Kind.of(dtype, -2 * reach * below, 2 * reach * (1 - below))
        if self.chance(0.1):  # powers of two make ties in rounding common
            (scale,), (zero_point,) = kind.quantization.scales, kind.quantization.zero_points
            return Kind.quantized(dtype, Quantization(2.0 ** round(math.log2(scale)), zero_point))
        return kind

    def add(self, op, inputs, shape, kind=None, options=None, rounds=False, version=1):
        """`rounds` says that a float result may differ in its last places, so that it must never be quantised."""
        may_be_empty = op == "SLICE" or any(0 in x.shape for x in inputs if x)
        need(min(shape, default=1) >= (not may_be_empty) and math.prod(shape) <= MOST_ELEMENTS)
        result = self.model.op(op, inputs, kind or inputs[0].kind, options, version)
        result.shape = tuple(map(int, shape))
        if result.kind.dtype.kind == "f" and (rounds or self.rounded.intersection(inputs)):
            self.rounded.add(result)
        return result

    def reshaped(self, x, shape):
        return self.add("RESHAPE", [x, self.model.constant(shape)], shape)

    def windows(self, x, sizes, strides, dilations=(1, 1)):
        """A padding, and the rows and columns of the result."""
        padding = self.pick("SAME", "SAME", "VALID")
        lost = [(size - 1) * dilation * (padding == "VALID") for size, dilation in zip(sizes, dilations, strict=True)]
        return padding, [-((less - n) // step) for n, less, step in zip(x.shape[1:3], lost, strides, strict=True)]

    def geometry(self):
        """Sizes, strides and dilations."""
        if self.chance(0.65):
            size, stride = self.pick(1, 3, 3, 3, 5), self.pick(1, 1, 2)
            return (size, size), (stride, stride), (1, 1)
        options = ((1, 2, 3, 4, 5, 7, 9), (1, 1, 2, 3, 5), (1, 1, 2, 3))
        return [(self.pick(*choices), self.pick(*choices)) for choices in options]

    def weights(self, x, shape, channel_axis):
        """The weights, the bias, and the type of the bias as an option."""
        scheme = SCHEMES[self.pick(*WEIGHTED[x.kind.dtype.name])]
        if scheme.x == "float32" and x not in self.rounded and all(x.shape) and self.chance(0.2):
            scheme = SCHEMES["dynamic_range"]
        constant = self.chance(0.93) or scheme is SCHEMES["dynamic_range"]
        weights, bias = scheme.weights_and_bias(self.model, x, shape, channel_axis, constant)
        return weights, bias, getattr(schema.TensorType, scheme.bias.upper()) if scheme.x == "int16" else 0

    def sum_of_products(self, op, inputs, x, shape, terms, options, version=1):
        need(math.prod(shape) * terms <= MOST_PRODUCTS)
        return self.add(op, inputs, shape, self.kind(x.kind.dtype), options, rounds=True, version=version)

    def operand(self, x, shape, kind):
        """An earlier image that fits, or else a new input or a constant."""
        fitting = [image for image in self.images if image.shape == shape and image.kind.dtype == x.kind.dtype]
        if fitting and self.chance(0.8):
            return self.pick(*fitting)
        return self.pick(self.model.input, self.model.random_constant)(shape, kind)

    def empty(self, x):
        axis = self.pick(0, 0, 0, 1, 2, 3)
        shape = [0 if other == axis else extent for other, extent in enumerate(x.shape)]
        return self.add("SLICE", [x, self.model.constant([0] * 4), self.model.constant(shape)], shape)

    def refill(self, x):
        axis = x.shape.index(0)
        shape = (*x.shape[:axis], self.pick(1, 2), *x.shape[axis + 1 :])
        if self.chance(0.3):
            return self.add(
                "PAD",
                [x, self.model.constant([[0, new - old] for old, new in zip(x.shape, shape, strict=True)])],
                shape,
            )
        parts = self.rng.sample([x, self.model.input(shape, x.kind)], 2)
        return self.add("CONCATENATION", parts, shape, x.kind, schema.ConcatenationOptionsT(axis))

    @layer(9)
    def conv(self, x, geometry=None, channels=None):
        sizes, strides, dilations = geometry or self.geometry()
        padding, extents = self.windows(x, sizes, strides, dilations)
        groups = self.divisor(x.shape[3]) if self.chance(0.15) else 1
        shape = (max((channels or self.channels()) // groups, 1) * groups, *sizes, x.shape[3] // groups)
        weights, bias, bias_type = self.weights(x, shape, 0)
        fields = convolution.Layer((), (), strides, dilations, padding, self.activation()).options()
        options, result = schema.Conv2DOptionsT(quantizedBiasType=bias_type, **fields), (x.shape[0], *extents, shape[0])
        return self.sum_of_products("CONV_2D", [x, weights, bias], x, result, math.prod(shape[1:]), options)

    @layer(5)
    def roomy_conv(self, x):
        """One that suits Winograd's method, which chance alone would hardly ever draw."""
        if not 16 <= x.shape[3] <= 70:
            x = self.conv(x, ((1, 1), (1, 1), (1, 1)), self.rng.randint(16, 40))
        if x.shape[1] * x.shape[2] < 144:
            x = self.resize(x, [self.pick(12, 13, 24, 26), self.pick(12, 14, 23, 26)])
        return self.conv(x, ((3, 3), (1, 1), (1, 1)), self.rng.randint(16, 50))

    @layer(6)
    def depthwise(self, x):
        sizes, strides, dilations = self.geometry()
        padding, extents = self.windows(x, sizes, strides, dilations)
        multiplier = self.pick(1, 1, 1, 1, 1, 2, 3, 8)
        shape = (x.shape[0], *extents, x.shape[3] * multiplier)
        weights, bias, bias_type = self.weights(x, (1, *sizes, shape[3]), 3)
        need(bias_type != schema.TensorType.INT32)
        fields = convolution.Layer((), (), strides, dilations, padding, self.activation()).options()
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier, **fields)
        return self.sum_of_products("DEPTHWISE_CONV_2D", [x, weights, bias], x, shape, math.prod(sizes), options)

    @layer(1)
    def conv_between_blocks(self, x):
        """How converters write a dilation."""
        block = np.array([self.pick(1, 2, 3), self.pick(2, 3)])
        margins = np.array([[self.pick(0, 1, 2, 3), 0] for _ in block])
        margins[:, 1] = -(x.shape[1:3] + margins[:, 0]) % block + block * self.pick(0, 1)
        shape = (x.shape[0] * block.prod(), *(x.shape[1:3] + margins.sum(1)) // block, x.shape[3])
        x = self.add("SPACE_TO_BATCH_ND", [x, *map(self.model.constant, (block, margins))], shape)
        x = self.pick(self.conv, self.depthwise)(x)
        crops = np.array([[self.pick(0, 0, 1), self.pick(0, 1, 2)] for _ in block])
        shape = (x.shape[0] // block.prod(), *x.shape[1:3] * block - crops.sum(1), x.shape[3])
        return self.add("BATCH_TO_SPACE_ND", [x, *map(self.model.constant, (block, crops))], shape)

    @layer(2)
    def transposed_conv(self, x):
        sizes, strides = ((self.pick(*choices), self.pick(*choices)) for choices in ((1, 2, 3, 4), (1, 2, 2, 3)))
        shape = (x.shape[0], x.shape[1] * strides[0], x.shape[2] * strides[1], self.channels())
        weights, bias, bias_type = self.weights(x, (shape[3], *sizes, x.shape[3]), 0)
        options = schema.TransposeConvOptionsT(schema.Padding.SAME, *strides[::-1], quantizedBiasType=bias_type)
        inputs, terms = [self.model.constant(shape), weights, x, bias], math.prod(weights.shape[1:])
        version = 5 if bias_type == schema.TensorType.INT32 else 4
        return self.sum_of_products("TRANSPOSE_CONV", inputs, x, shape, terms, options, version)

    @layer(2)
    def dense(self, x):
        x = self.reshaped(x, (*x.shape[:1], 1, x.shape[1], x.shape[2] * x.shape[3])) if self.chance(0.3) else x
        weights, bias, bias_type = self.weights(x, (self.channels(), x.shape[3]), 0)
        activation = getattr(schema.ActivationFunctionType, self.activation())
        options = schema.FullyConnectedOptionsT(activation, keepNumDims=True, quantizedBiasType=bias_type)
        shape = (*x.shape[:3], weights.shape[0])
        return self.sum_of_products("FULLY_CONNECTED", [x, weights, bias], x, shape, x.shape[3], options)

    @layer(1)
    def matmul(self, x):
        need(x.kind.dtype != np.uint8)
        flipped, columns, depth = self.chance(0.5), self.channels(), x.shape[3]
        batch = [extent if self.chance(0.6) else 1 for extent in x.shape[:2]]
        reach = depth**-0.5
        other = self.operand(
            x, (*batch, *(depth, columns)[:: -1 if flipped else 1]), Kind.of(x.kind.dtype, -reach, reach)
        )
        options = schema.BatchMatMulOptionsT(adjY=flipped)
        return self.sum_of_products("BATCH_MATMUL", [x, other], x, (*x.shape[:3], columns), depth, options)

    @layer(3)
    def pool(self, x):
        sizes, strides, _ = self.geometry()
        padding, extents = self.windows(x, sizes, strides)
        options = pooling.Layer((), sizes, strides, padding, self.activation()).options()
        op = self.pick("AVERAGE_POOL_2D", "MAX_POOL_2D")
        return self.add(op, [x], (x.shape[0], *extents, x.shape[3]), options=options, rounds=op != "MAX_POOL_2D")

    @layer(3)
    def pad(self, x):
        op = self.pick("PAD", "PAD", "PADV2", "MIRROR_PAD")
        widths = np.array(
            [[self.pick(0, 1, 1, 2, 5) * self.chance(odds) for _ in "ab"] for odds in (0.05, 0.8, 0.8, 0.2)]
        )
        need(op != "MIRROR_PAD" or (widths.max(1) < x.shape).all())
        inputs = [x, self.model.constant(widths), *([self.model.random_constant((), x.kind)] if op == "PADV2" else [])]
        options = schema.MirrorPadOptionsT(self.pick(0, 1)) if op == "MIRROR_PAD" else None
        return self.add(op, inputs, x.shape + widths.sum(1), options=options)

    @layer(4)
    def concatenate(self, x):
        axis = self.pick(0, 1, 2, 3, 3, 3)

        def rest(image):
            return image.shape[:axis], image.shape[axis + 1 :], image.kind.dtype

        fitting = [image for image in self.images if rest(image) == rest(x)]
        parts = [x, *(self.pick(*fitting) for _ in range(self.pick(1, 1, 2)))]
        if self.chance(0.5):
            parts[1] = self.conv(x)
            need(rest(parts[1]) == rest(x))
            parts[1].kind = x.kind
        if x.kind.dtype != np.uint8:  # the one type that is rescaled on the way
            parts = [
                part if part.kind == x.kind else self.add("QUANTIZE", [part], part.shape, x.kind) for part in parts
            ]
        self.rng.shuffle(parts)
        shape = (*x.shape[:axis], sum(part.shape[axis] for part in parts), *x.shape[axis + 1 :])
        return self.add("CONCATENATION", parts, shape, x.kind, schema.ConcatenationOptionsT(axis))

    @layer(3)
    def cut(self, x):
        need(all(x.shape))
        ranges = []
        for extent in x.shape:
            first, step = self.rng.randrange(extent), self.pick(1, 1, 1, 2, 3, -1, -2)
            last = self.rng.randint(first + 1, extent) if step > 0 else -extent - 1
            ranges.append((first, last, step) if self.chance(0.4) else (0, extent, 1))
        shape = [len(range(extent)[slice(*bounds)]) for extent, bounds in zip(x.shape, ranges, strict=True)]
        bounds = map(self.model.constant, zip(*ranges, strict=True))
        return self.add("STRIDED_SLICE", [x, *bounds], shape, options=schema.StridedSliceOptionsT())

    @layer(2)
    def transpose(self, x):
        order = self.pick((0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1), self.rng.sample(range(4), 4))
        return self.add("TRANSPOSE", [x, self.model.constant(order)], [x.shape[axis] for axis in order])

    @layer(2)
    def reshape(self, x):
        first = self.pick(0, 1, 1, 2)
        product = x.shape[first] * x.shape[first + 1]
        need(product)
        extent = self.divisor(product)
        return self.reshaped(x, (*x.shape[:first], extent, product // extent, *x.shape[first + 2 :]))

    @layer(1)
    def shuffle_pixels(self, x):
        (items, rows, columns, channels), size = x.shape, self.pick(2, 2, 3)
        need(x.kind.dtype != np.int16)
        if channels % size**2 == 0:
            shape = (items, rows * size, columns * size, channels // size**2)
            return self.add("DEPTH_TO_SPACE", [x], shape, options=schema.DepthToSpaceOptionsT(size))
        need(rows % size == columns % size == 0)
        shape = (items, rows // size, columns // size, channels * size**2)
        return self.add("SPACE_TO_DEPTH", [x], shape, options=schema.SpaceToDepthOptionsT(size))

    @layer(1)
    def gather(self, x):
        axis = self.rng.randrange(4)
        need(x.shape[axis])
        indices = [self.rng.randrange(x.shape[axis]) for _ in range(self.extent())]
        shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
        return self.add("GATHER", [x, self.model.constant(indices)], shape, options=schema.GatherOptionsT(axis))

    @layer(1)
    def repeat(self, x):
        need(x.kind.dtype != np.int16)
        multiples = np.array([self.pick(1, 1, 1, 2, 3) for _ in x.shape])
        return self.add("TILE", [x, self.model.constant(multiples)], multiples * x.shape)

    @layer(1)
    def choose(self, x):
        other = self.operand(x, x.shape, x.kind)
        need(other.kind == x.kind)
        shape = tuple(extent if self.chance(0.5) else 1 for extent in x.shape)
        mask = self.model.input(shape, Kind.of("bool"))
        return self.add("SELECT_V2", [mask, *self.rng.sample([x, other], 2)], x.shape, x.kind)

    @layer(1)
    def softmax(self, x):
        dtype = x.kind.dtype
        need(x.shape[3] < 512)  # past that, LiteRT's 8-bit kernel can abort
        kind = x.kind if dtype.kind == "f" else Kind.quantized(dtype, Quantization(1 / 256, np.iinfo(dtype).min))
        kind = Kind.quantized(dtype, Quantization(2**-15)) if dtype == np.int16 else kind
        return self.add("SOFTMAX", [x], x.shape, kind, schema.SoftmaxOptionsT(1), rounds=True)

    @layer(2)
    def resize(self, x, size=None):
        size = size or [self.pick(2 * extent, 2 * extent, self.extent()) for extent in x.shape[1:3]]
        flags = self.pick((False, False), (True, False), (False, True))
        op, options = self.pick(
            ("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT),
            ("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT),
        )
        # LiteRT's signed kernel can step past the last row or column, as its scale has only ten bits.
        need(op != "RESIZE_BILINEAR" or x.kind.dtype.kind != "i" or max(size) < 32)
        shape = (x.shape[0], *size, x.shape[3])
        return self.add(op, [x, self.model.constant(size)], shape, options=options(*flags), rounds=True)

    @layer(6)
    def binary(self, x):
        op = self.pick("ADD", "ADD", "ADD", "SUB", "MUL", "MUL", "MAXIMUM", "MINIMUM")
        shape = x.shape if self.chance(0.6) else tuple(extent if self.chance(0.5) else 1 for extent in x.shape)
        extremum = op in ("MAXIMUM", "MINIMUM")
        other = self.operand(x, shape, x.kind if extremum else self.kind(x.kind.dtype, 2.0))
        operands = self.rng.sample([x, other], 2)
        if extremum:
            need(other.kind == x.kind)
            return self.add(op, operands, x.shape)
        options = getattr(schema, f"{op.title()}OptionsT")()
        options.fusedActivationFunction = getattr(schema.ActivationFunctionType, self.activation())
        options.potScaleInt16 = False
        return self.add(op, operands, x.shape, self.kind(x.kind.dtype), options)

    @layer(3)
    def rectify(self, x):
        op, kind = self.pick("RELU", "RELU6", "LEAKY_RELU", "PRELU"), self.pick(x.kind, self.kind(x.kind.dtype))
        slopes = Kind.of("int8" if x.kind.dtype == np.int16 else x.kind.dtype, -0.5, 1.2)
        inputs = [x, self.model.random_constant(x.shape[3:], slopes)] if op == "PRELU" else [x]
        return self.add(op, inputs, x.shape, kind, schema.LeakyReluOptionsT(0.2) if op == "LEAKY_RELU" else None)

    @layer(3)
    def curve(self, x):
        op, dtype = self.pick("LOGISTIC", "TANH", "HARD_SWISH"), x.kind.dtype
        need(op != "HARD_SWISH" or dtype != np.int16)
        if dtype.kind == "f" or op == "HARD_SWISH":
            return self.add(op, [x], x.shape, rounds=True)
        middle = 128 * (dtype == np.uint8)
        fixed = Quantization(1 / 256, middle - 128) if op == "LOGISTIC" else Quantization(1 / 128, middle)
        return self.add(op, [x], x.shape, Kind.quantized(dtype, Quantization(2**-15) if dtype == np.int16 else fixed))

    @layer(2)
    def convert(self, x):
        dtype = self.pick(*DTYPES)
        need(x not in self.rounded and {dtype, x.kind.dtype.name} not in ({"float32"}, {"uint8", "int16"}))
        return self.add("DEQUANTIZE" if dtype == "float32" else "QUANTIZE", [x], x.shape, self.kind(dtype))

    @layer(3)
    def reduce(self, x):
        op = self.pick("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
        axes = self.pick((1, 2), (3,), self.rng.sample(range(4), self.pick(1, 1, 2, 3)))
        need(op != "SUM" or math.prod(x.shape[axis] for axis in axes) <= 40)
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        sums = op in ("MEAN", "SUM")
        kind, options = self.kind(x.kind.dtype) if sums else x.kind, schema.ReducerOptionsT(keepDims=True)
        return self.add(op, [x, self.model.constant(axes)], shape, kind, options, rounds=sums)
