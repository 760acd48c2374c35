"""Random ONNX nodes that reach the corners of each op's attributes. Many are invalid, which ONNX Runtime then says."""

import math
import random

import numpy as np
import onnx
from onnx import helper

EXTREMES = (2**31 - 1, -(2**31), 2**63 - 1, -(2**63), 2**63 - 2, 10**9, -(10**9))
AUTO_PADS = ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Draw(random.Random):
    def of(self, *choices):
        return self.choice(choices)

    def maybe(self, value):
        return self.of(value, None)

    def integers(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, least_rank=1):
        return [self.of(0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7) for _ in range(self.randint(least_rank, 4))]

    def axis(self, rank):
        return self.randrange(-rank, rank) if rank else 0

    def axes(self, rank):
        return [axis - self.of(0, rank) for axis in self.sample(range(rank), self.randint(0, rank))]

    def array(self, shape, dtype="float32"):
        values = np.reshape([self.uniform(-9, 9) for _ in range(math.prod(shape))], shape)
        return np.asarray(abs(values) if dtype == "uint8" else values).astype(dtype)

    def image(self, channels):
        return self.array([self.of(0, *[1] * 8, 2), channels, *self.integers(self.of(1, 1, 2, 2, 3), 1, 7)])

    def sliding(self, rank):
        auto_pad = self.maybe(self.choice(AUTO_PADS))
        has_pads = auto_pad in (None, "", "NOTSET") or self.random() < 0.15
        return {
            "auto_pad": auto_pad,
            "pads": self.maybe(self.integers(2 * rank, 0, self.of(1, 3))) if has_pads else None,
            "strides": self.maybe(self.integers(rank, 1, 4)),
            "dilations": self.maybe(self.integers(rank, 1, self.of(1, 3))),
        }


def node(op, *inputs, opset=21, outputs=1, **attributes):
    """A model and its input. The other inputs are initialisers, and whatever is None is left out."""
    arrays = [np.int64(x) if isinstance(x, list | int) else x for x in inputs]
    names = ["" if x is None else f"x{position}" for position, x in enumerate(arrays)]
    while not names[-1]:
        names.pop()
    proto = helper.make_node(op, names, [f"y{position}" for position in range(outputs)])
    for name, value in attributes.items():
        if value is not None:
            proto.attribute.append(
                helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if value == [] else None)
            )
    x = np.asarray(arrays[0])
    graph = helper.make_graph(
        [proto],
        "g",
        [helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [onnx.ValueInfoProto(name=name) for name in proto.output],
        [
            onnx.numpy_helper.from_array(np.asarray(a), name)
            for name, a in zip(names[1:], arrays[1:], strict=False)
            if name
        ],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), {"x0": x}


def pool(draw):
    op, x = draw.of("MaxPool", "AveragePool", "LpPool"), draw.image(draw.of(1, 2))
    rank, opset = x.ndim - 2, draw.of(12, 19, 22)
    given = {
        "kernel_shape": draw.integers(rank, 1, draw.of(3, 4, 8)),
        "ceil_mode": draw.of(None, 1),
        **draw.sliding(rank),
    }
    if op == "MaxPool":
        x = draw.array(x.shape, draw.of("float32", "float32", "int8"))
        return node(op, x, opset=opset, outputs=draw.of(1, 1, 2), storage_order=draw.of(None, None, 1), **given)
    given["dilations"] = given["dilations"] if opset > 12 else None
    if op == "LpPool":
        return node(op, x, opset=max(opset, 18), p=draw.of(None, 1, 3), **given)
    return node(op, x, opset=opset, count_include_pad=draw.of(None, 1), **given)


def convolution(draw):
    groups, inputs, outputs = draw.of(1, 1, 2), draw.of(1, 2), draw.of(1, 2)
    x = draw.image(groups * inputs)
    size = draw.integers(x.ndim - 2, 1, 4)
    weights, bias = draw.array([groups * outputs, inputs, *size]), draw.maybe(draw.array([groups * outputs]))
    given = {"group": groups, "kernel_shape": draw.maybe(size), **draw.sliding(len(size))}
    if len(size) < 3 and draw.random() < 0.2:
        return node(
            "ConvInteger", draw.array(x.shape, "uint8"), draw.array(weights.shape, "uint8"), np.uint8(3), **given
        )
    return node("Conv", x, weights, bias, **given)


def transposed_convolution(draw):
    groups, inputs, outputs = draw.of(1, 1, 2), draw.of(1, 2), draw.of(1, 2)
    x = draw.image(groups * inputs)
    size = draw.integers(rank := x.ndim - 2, 1, 4)
    weights, bias = draw.array([groups * inputs, outputs, *size]), draw.maybe(draw.array([groups * outputs]))
    given = draw.sliding(rank)
    near = [
        n * stride + draw.randint(-2, 3) for n, stride in zip(x.shape[2:], given["strides"] or [1] * rank, strict=True)
    ]
    given["output_shape"] = draw.of(None, None, None, near, near, [len(x), groups * outputs, *near])
    given["output_padding"] = draw.of(None, None, draw.integers(rank, 0, draw.of(1, 2)))
    return node("ConvTranspose", x, weights, bias, group=groups, **given)


def strided_slice(draw):
    x = draw.array(draw.shape())
    axes = draw.axes(x.ndim)
    starts, ends = (
        [draw.of(draw.randint(-9, 9), draw.randint(-2, 2), draw.choice(EXTREMES)) for _ in axes] for _ in "se"
    )
    steps = [draw.of(1, -1, -1, 2, -2, 3, -5, draw.choice(EXTREMES)) for _ in axes]
    if draw.random() < 0.2:
        return node("Slice", x, opset=9, starts=starts, ends=ends, axes=draw.maybe(axes))
    return node("Slice", x, starts, ends, draw.maybe(axes), draw.of(steps, steps, None))


def pad(draw):
    x = draw.array(draw.shape(), draw.of("float32", "int32"))
    axes, mode = draw.maybe(draw.axes(x.ndim)), draw.of(None, "", "constant", "reflect", "edge", "wrap")
    pads = [draw.of(0, 0, 0, 1, 1, 2, 5, 9, -1, -2) for _ in range(2 * (x.ndim if axes is None else len(axes)))]
    return node("Pad", x, pads, draw.maybe(draw.array(draw.of([], [1]), x.dtype)), axes, mode=mode)


def split(draw):
    x, count = draw.array(draw.shape()), draw.randint(1, 4)
    axis = draw.axis(x.ndim)
    sizes = np.diff([0, *sorted(draw.integers(count - 1, 0, x.shape[axis])), x.shape[axis]]).tolist()
    return draw.of(
        node("Split", x, draw.of(sizes, [], None), opset=draw.of(13, 18), outputs=count, axis=axis),
        node("Split", x, outputs=count, axis=axis, num_outputs=count),
        node("Split", x, opset=11, outputs=count, axis=axis, split=draw.maybe(sizes)),
    )


def resize(draw):
    x = draw.array([1, draw.of(1, 2), *draw.integers(2, 1, 7)])
    scales = np.float32([1, 1, *(draw.of(1, 2, 3, 0.5, 0.6, 0.75, 1.1, 1.5, 1 / 3, 2.7) for _ in "hw")])
    if draw.random() < 0.15:
        op, opset = draw.of(("Upsample", 9), ("Resize", 10))
        return node(op, x, scales, opset=opset, mode=draw.of(None, "nearest", "linear"))
    mode, sizes = draw.of(None, "nearest", "linear", "cubic"), [*x.shape[:2], *draw.integers(2, 1, 9)]
    places = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    given = {
        "mode": mode,
        "coordinate_transformation_mode": draw.of(None, *places),
        "nearest_mode": draw.of(None, "", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "antialias": draw.of(None, None, 1) if mode in ("linear", "cubic") else None,
        "exclude_outside": draw.maybe(1) if mode == "cubic" else None,
        "cubic_coeff_a": draw.maybe(-0.5),
    }
    policy = draw.of("stretch", "not_larger", "not_smaller")
    axes = [-1, -2] if policy == "stretch" else [3, 2]  # ONNX Runtime overlooks negative axes when it keeps the ratio
    return draw.of(
        node("Resize", x, None, scales, **given),
        node("Resize", x, np.float32([]), np.float32([]), sizes, **given),
        node("Resize", x, None, None, sizes[2:], axes=axes, keep_aspect_ratio_policy=policy, **given),
    )


def arithmetic_range(draw):
    dtype = np.dtype(draw.of("float32", "float64", "int16", "int32", "int64"))
    unit = draw.of(1, 0.1, 0.25, 0.3) if dtype.kind == "f" else 1
    bounds = *draw.integers(2, -12, 12), draw.of(1, 1, 2, 3, -1, -4)
    return node("Range", *(np.full(draw.of([], [], [1]), bound * unit, dtype) for bound in bounds))


def reshape(draw):
    x = draw.array(draw.shape(0))
    shape = [draw.of(n, n, 0, -1) for n in draw.of(x.shape, x.shape[::-1], (x.size,), (*x.shape, 1))]
    ones = [axis for axis in draw.axes(x.ndim) if x.shape[axis] == 1] * draw.of(1, 1, 2)
    return draw.of(
        node("Reshape", x, shape, allowzero=draw.maybe(1)),
        node("Squeeze", x, draw.maybe(ones)),
        node("Squeeze", x, opset=11, axes=draw.maybe(ones)),
        node("Unsqueeze", x, draw.of(draw.axes(x.ndim + 1), draw.axis(x.ndim + 1))),
        node("Flatten", x, axis=draw.maybe(draw.randint(-x.ndim, x.ndim))),
        node("Shape", x, start=draw.maybe(draw.randint(-6, 6)), end=draw.of(None, draw.randint(-6, 6), 2**63 - 1)),
        node("Expand", x, [draw.of(n, 1, 3, 0) for n in (2, *x.shape)][draw.randint(0, 2) :]),
        node("Tile", x, draw.integers(x.ndim, 0, 2)),
        node("Transpose", x, perm=draw.maybe(draw.sample(range(x.ndim), x.ndim))),
        node("Concat", x, draw.array(draw.of(x.shape, [0], draw.shape())), axis=draw.axis(x.ndim)),
    )


def reduction(draw):
    op = "Reduce" + draw.of("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
    x = draw.array(draw.shape(0), "float32" if "Log" in op or "Prod" in op else draw.of("float32", "int32", "int64"))
    x = abs(x) if op == "ReduceLogSum" else x / np.float32(5) if op == "ReduceProd" else x
    axes, keep = draw.maybe(draw.axes(x.ndim) * draw.of(1, 1, 1, 2)), draw.maybe(0)
    return draw.of(
        node(op, x, axes, keepdims=keep, noop_with_empty_axes=draw.maybe(1)),
        node(op, x, opset=11, axes=axes, keepdims=keep),
    )


def along_an_axis(draw):
    x = np.round(draw.array(draw.shape()) / 3)  # with ties
    axis = draw.axis(x.ndim)
    extent = x.shape[axis]
    indices = np.int64([draw.axis(extent) for _ in range(x.size)]).reshape(x.shape)
    return draw.of(
        node(draw.of("ArgMax", "ArgMin"), x, axis=axis, keepdims=draw.maybe(0), select_last_index=draw.maybe(1)),
        node("TopK", x, [draw.randint(0, extent)], outputs=2, axis=axis, largest=draw.maybe(0)),
        node("CumSum", x, axis, exclusive=draw.maybe(1), reverse=draw.maybe(1)),
        node(draw.of("Softmax", "LogSoftmax", "Hardmax"), x, opset=draw.of(11, 13), axis=draw.maybe(axis)),
        node("Gather", x, draw.of(draw.axis(extent), [], [[draw.axis(extent)] * 2]), axis=axis),
        node("GatherElements", x, indices[tuple(slice(draw.randint(1, 7)) for _ in x.shape)], axis=axis),
        node("Compress", x, draw.array([draw.randint(0, 8)]) > 0, axis=draw.maybe(axis)),
        node("OneHot", indices, draw.randint(1, 4), np.float32([2, 5]), axis=draw.axis(x.ndim + 1)),
        node("Trilu", x, draw.of(None, draw.randint(-8, 8), 2**40), upper=draw.maybe(0)),
        node("LpNormalization", x, axis=axis, p=draw.of(1, 2)),
        node(draw.of("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "NonZero"), x),
    )


FAMILIES = (
    *(pool, convolution, transposed_convolution, strided_slice, pad, split),
    *(resize, arithmetic_range, reshape, reduction, along_an_axis),
)
