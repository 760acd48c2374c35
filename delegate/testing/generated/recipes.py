"""For each op, a recipe that adds a node with random attributes. After a GraphError, other attributes are tried."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph import Quantization, Shape, Tensor, ops
from ...graph.ops import Activation
from ...graph.ops.elementwise import Binary, Unary
from ..model import Kind
from .site import Site, Twist, like, need

Recipe = Callable[[Site, Any], None]
RECIPES: dict[str, Recipe] = {}
"""By op name. A recipe is called with the Site and the op's class."""
CHAINED: set[str] = set()
"""The ops that accept any values and keep them moderate, and so can follow each other in a graph."""


def recipe(alone: str = "", chained: str = "") -> Callable[[Recipe], Recipe]:
    """Register a recipe for the space-separated op names. Those in `chained` are also added to CHAINED."""

    def register(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(f"{alone} {chained}".split(), function))
        CHAINED.update(chained.split())
        return function

    return register


def _activation(site: Site) -> Activation:
    return site.pick(Activation.NONE, Activation.NONE, Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1)


def _axis(site: Site, x: Tensor) -> int:
    notable = np.argmax(x.shape) if x.size else np.argmin(x.shape)  # the longest axis, or an empty one
    return site.pick(x.rank - 1, x.rank - 1, int(notable), *range(x.rank))


def _any_two(site: Site, *choices: int) -> tuple[int, int]:
    return site.pick(*choices), site.pick(*choices)


def _window(site: Site) -> Shape:
    if site.has(Twist.ROOMY):
        return 3, 3
    if site.has(Twist.RARE):
        return _any_two(site, 1, 2, 3, 4, 5, 7, 9)
    usual = ((1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (2, 2), (5, 5), (1, 3), (3, 1))
    return site.pick_or_wide(usual, ((7, 7), (9, 9), (10, 4), (1, 17)))


def _sliding(site: Site) -> dict[str, Any]:
    attributes = {
        "stride": site.pick_or_wide([*[(1, 1)] * 3, (2, 2), (2, 2), (1, 2), (3, 1)], [(1, 1), (4, 4), (2, 5)]),
        "dilation": site.pick_or_wide([*[(1, 1)] * 5, (2, 2)], [(1, 1), (4, 4), (1, 3)]),
        "padding": site.pick("same", "same", "valid"),
        "activation": _activation(site),
    }
    if site.has(Twist.RARE):
        attributes.update(stride=_any_two(site, 1, 1, 2, 3, 5), dilation=_any_two(site, 1, 1, 2, 3))
    if site.has(Twist.ROOMY):
        attributes.update(stride=(1, 1), dilation=(1, 1))
    return attributes


def _replaced(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


@recipe(chained="Conv2D")
def convolution(site: Site, op: Any) -> None:
    x = site.take(4)
    groups = site.divisor(math.gcd(x.shape[3], site.width)) if site.has(Twist.RARE) else site.pick(*[1] * 7, 2)
    need(x.shape[3] % groups == 0)
    site.emit_rescaled(op(**_sliding(site)), x, *site.weights(x, (site.width, *_window(site), x.shape[3] // groups), 0))


@recipe(chained="DepthwiseConv2D")
def depthwise(site: Site, op: Any) -> None:
    x, multipliers = site.take(4), (1, 1, 3, 8) if site.has(Twist.RARE) else (1, 1, 1, 2)
    site.emit_rescaled(
        op(**_sliding(site)), x, *site.weights(x, (1, *_window(site), x.shape[3] * site.pick(*multipliers)), 3)
    )


@recipe(chained="TransposeConv2D")
def transposed(site: Site, op: Any) -> None:
    x, stride = site.take(4), site.pick_or_wide((1, 2), (3, 4))
    down, across = _any_two(site, 1, 2, 3) if site.has(Twist.RARE) else (stride, stride)
    attributes = op((down, across), padding="same", size=(x.shape[1] * down, x.shape[2] * across))
    site.emit_rescaled(attributes, x, *site.weights(x, (site.width, *_window(site), x.shape[3]), 0))


@recipe("Conv3D")
def volume(site: Site, op: Any) -> None:
    x = site.take(5)
    site.emit(op(padding="same"), x, *site.weights(x, (site.pick(1, 2), *_window(site), x.shape[4], site.width), 4))


@recipe(chained="FullyConnected")
def dense(site: Site, op: Any) -> None:
    x = site.take(2, 2, 3, 4)
    attributes = op(
        x.rank > 2 and site.pick(True, True, False), _activation(site), not x.quantization and site.pick(False, True)
    )
    site.emit_rescaled(attributes, x, *site.weights(x, (site.width, x.shape[-1]), 0))


@recipe(chained="BatchMatMul")
def product(site: Site, op: Any) -> None:
    x, transposed = site.take(2, 3, 4), site.pick(False, True)
    need(x.shape[-1] and x.size * site.width <= 40_000_000)
    batch = site.broadcasting_to(x.shape[:-2]) if site.has(Twist.RARE) else site.pick((), x.shape[:-2])
    shape = (*batch, *(x.shape[-1], site.width)[:: -1 if transposed else 1])
    site.emit_rescaled(
        op(transpose_b=transposed), x, site.operand(shape, site.kind(x.dtype.name, spread=0.3 / math.sqrt(x.shape[-1])))
    )


@recipe(chained="AveragePool MaxPool L2Pool")
def pool(site: Site, op: Any) -> None:
    x = site.take(4)
    size = site.pick((2, 2), (3, 3), (1, 3), x.shape[1:3] if math.prod(x.shape[1:3]) < 2000 else (2, 1))
    size = _window(site) if site.has(Twist.RARE) else size
    site.emit(op(size, **{**_sliding(site), "dilation": ()}), x)


@recipe("Mul", chained="Add Sub")
def arithmetic(site: Site, op: Any) -> None:
    x = site.take()
    site.emit_rescaled(op(_activation(site)), *site.pair(x), spread=3 if op is ops.Mul else 1.5)


@recipe("SquaredDifference Prelu Atan2")
def binary(site: Site, op: Any) -> None:
    x = site.take()
    if op is ops.Prelu and site.has(Twist.RARE):
        slopes = Kind.of("int8" if x.dtype == "int16" else x.dtype, -0.5, 1.2)
        site.emit_rescaled(op(), x, site.constant(x.shape[-1:], slopes))
    else:
        site.emit_rescaled(op(), *site.pair(x), spread=4)


@recipe("Equal NotEqual Less LessEqual Greater GreaterEqual And Or Xor", chained="Maximum Minimum")
def on_stored_values(site: Site, op: Any) -> None:
    x = site.take()
    site.emit(op(), *site.pair(x, alike=True))


@recipe("Div FloorDiv FloorMod Remainder")
def division(site: Site, op: Any) -> None:
    x = site.take()
    kind = site.kind(positive=True)
    zero = kind.quantization.zero_points[0] if kind.quantization and op is ops.Div else 0
    kind = kind if op is ops.Div or not kind.quantization else Kind(kind.dtype, x.quantization, 1, 100)
    site.emit(op(), x, site.operand(site.pick(x.shape, x.shape[-1:]), kind, [zero] if "int" in site.dtype else []))


@recipe("Pow LeftShift RightShift")
def by_small_counts(site: Site, op: Any) -> None:
    x = site.take(positive=True)
    site.emit(op(), x, site.operand(x.shape, Kind(x.dtype, x.quantization, 0, 3), [-1] if x.dtype.kind == "i" else []))


@recipe("Select")
def select(site: Site, op: Any) -> None:
    x = site.take()
    shape = site.broadcasting_to(x.shape) if site.has(Twist.RARE) else x.shape
    site.emit(op(), site.input(shape, Kind.of("bool")), x, site.partner(x, alike=True))


@recipe(chained="Abs Elu Gelu HardSwish")
def curve(site: Site, op: Any) -> None:
    site.emit_rescaled(op(), site.take())


@recipe("Log Sqrt Rsqrt")
def curve_of_positives(site: Site, op: Any) -> None:
    site.emit_rescaled(op(), site.take(positive=True))


@recipe("Sign Floor Ceil Round Not NonZero MatrixDiag RmsNormalization LayerNormalization", chained="Neg")
def plain(site: Site, op: Any) -> None:
    site.emit(op(), site.take())


@recipe(chained="Logistic Tanh")
def sigmoid(site: Site, op: Any) -> None:
    x = site.take()
    least = -128 if x.dtype == "int8" else 0
    narrow = Quantization(1 / 256, least) if op is ops.Logistic else Quantization(1 / 128, least + 128)
    site.emit(op(), x, quantization=x.quantization and (Quantization(2**-15) if x.dtype == "int16" else narrow))


@recipe(chained="Clamp LeakyRelu")
def rectifier(site: Site, op: Any) -> None:
    site.emit_rescaled(
        op(*site.pick((0,), (0, 6), (-1, 1))) if op is ops.Clamp else op(site.pick(0.1, 0.3)), site.take()
    )


@recipe("Softmax LogSoftmax L2Normalization ArgMax ArgMin CumSum")
def along_an_axis(site: Site, op: Any) -> None:
    x = site.take()
    site.emit(op(_axis(site, x)), x)


@recipe("LocalResponseNormalization")
def local_response(site: Site, op: Any) -> None:
    site.emit(op(*site.pick((4, 2), (5, 2)), alpha=0.1, beta=site.pick(0.5, 0.75)), site.take(4))


@recipe("Sum ReduceAll ReduceAny", chained="Mean ReduceMax ReduceMin")
def reduction(site: Site, op: Any) -> None:
    x = site.take()
    axes = site.pick((_axis(site, x),), (1, 2) if x.rank == 4 else (0,))
    if site.has(Twist.RARE):
        axes = tuple(site.rng.permutation(x.rank)[: site.pick(1, 2, 3)].tolist())
    reducing = op(axes, site.pick(False, True))
    count = max(reducing.count(x), 1)
    if op in (ops.Sum, ops.Mean):
        site.emit_rescaled(reducing, x, spread=(math.sqrt(count) + count / 4) / (count if op is ops.Mean else 1))
    else:
        site.emit(reducing, x)


@recipe("TopK")
def top_k(site: Site, op: Any) -> None:
    site.emit(op(site.width), site.take())


@recipe(chained="Quantize")
def quantize(site: Site, op: Any) -> None:
    keeps_type = site.tensors and not site.has(Twist.RARE)
    dtype = site.dtype if keeps_type else site.pick("int8", "int8", "uint8", "int16")
    site.emit(op(dtype), site.take(), quantization=site.quantization(dtype))


@recipe("Dequantize")
def dequantize(site: Site, op: Any) -> None:
    site.emit(op(), site.take())


@recipe("Cast Bitcast")
def cast(site: Site, op: Any) -> None:
    site.emit(op(site.pick("int8", "uint8", "int16", "int32", *["float32", "bool"] * (op is ops.Cast))), site.take())


@recipe(chained="Reshape")
def reshape(site: Site, op: Any) -> None:
    x = site.take()
    shape = site.pick((-1, x.shape[-1]), (1, 1, -1, x.shape[-1]), (1, -1, 1, x.shape[-1]), (1, -1))
    site.emit(op(_regrouped(site, x.shape) if site.has(Twist.RARE) else shape), x)


def _regrouped(site: Site, shape: Shape) -> Shape:
    """A random new shape: split one or two axes of an image, or merge the axes of a higher rank back into four."""
    extents = list(shape)
    while len(extents) > 4:
        axis = site.pick(*range(len(extents) - 1))
        extents[axis : axis + 2] = [extents[axis] * extents[axis + 1]]
    for _ in range(site.pick(1, 2) if len(shape) <= 4 else 0):
        axis = site.pick(*range(len(extents)))
        extents[axis : axis + 1] = [outer := site.divisor(extents[axis]), extents[axis] // outer]
    return tuple(extents)


@recipe("BroadcastTo")
def broadcast(site: Site, op: Any) -> None:
    if site.has(Twist.RARE):
        x = site.take(4, 5, 6)
        site.emit(op(tuple(site.pick(1, 2, 3) if extent == 1 else extent for extent in x.shape)), x)
    else:
        x = site.take(1, 2, 3)
        site.emit(op((site.width, *x.shape)), x)


@recipe(chained="Transpose")
def transpose(site: Site, op: Any) -> None:
    x = site.take(4, 5, 6) if site.has(Twist.RARE) else site.take(2, 3, 4)
    site.emit(op(tuple(site.rng.permutation(x.rank).tolist())), x)


@recipe(chained="Concatenate")
def concatenate(site: Site, op: Any) -> None:
    x = site.take()
    axis = _axis(site, x)
    if site.has(Twist.BRANCHES):
        fitting = [y for y in site.tensors if y is not x and _can_join(x, y, axis)]
        need(fitting)
        parts = [x, *(site.pick(*fitting) for _ in range(site.pick(1, 2)))]
        site.emit(op(axis), *(parts[index] for index in site.rng.permutation(len(parts))))
        return
    has_other_size = len(site.tensors) == 1 or not x.size
    others = [site.operand(_replaced(x.shape, axis, site.width), like(x))] if has_other_size else []
    others += [site.operand(x.shape, like(x)) for _ in range(site.pick_or_wide([0], [3, 7, 15]))]
    site.emit(op(axis), x, *others, site.partner(x, alike=True))


def _can_join(x: Tensor, y: Tensor, axis: int) -> bool:
    # uint8 inputs are rescaled
    is_alike = x.dtype == y.dtype and (x.quantization == y.quantization or x.dtype == "uint8")
    return is_alike and _replaced(x.shape, axis, 1) == _replaced(y.shape, axis, 1)


@recipe(chained="Pad")
def pad(site: Site, op: Any) -> None:
    x = site.take()
    padded = site.pick((1, 2) if x.rank == 4 else (0,), (_axis(site, x),))
    margins = site.pick_or_wide((0, 1, 2), (3, 8, 16)), site.pick_or_wide((1, 2), (0, 8, 16))
    paddings = tuple(margins[:: site.pick(1, -1)] if axis in padded else (0, 0) for axis in range(x.rank))
    mode, value = site.pick("constant", "constant", "reflect", "symmetric", "edge"), []
    if site.has(Twist.RARE):
        paddings = tuple(_any_two(site, 0, 0, 0, 1, 2, 5) for _ in x.shape)
        value = [site.constant((), like(x))] if mode == "constant" else []
    site.emit(op(paddings, mode), x, *value)


@recipe(chained="Slice")
def slice_(site: Site, op: Any) -> None:
    x = site.take()
    axis, step = _axis(site, x), site.pick(1, 1, 2)
    start = int(site.rng.integers(x.shape[axis] // 2 + 1))
    size = _replaced(x.shape, axis, (x.shape[axis] - start + step - 1) // step)
    if site.has(Twist.RARE):
        step = site.pick(3, -1, -2)
        size = _replaced(x.shape, axis, len(range(x.shape[axis])[start::step]))
    if site.has(Twist.EMPTY):
        size = _replaced(size, site.pick(0, axis), 0)
    site.emit(op(_replaced((0,) * x.rank, axis, start), size, _replaced((1,) * x.rank, axis, step)), x)


@recipe("UpdateSlice")
def update_slice(site: Site, op: Any) -> None:
    x = site.take()
    update = site.input(tuple(max(extent - 1, 1) for extent in x.shape), like(x))
    site.emit(op(site.pick(False, True)), x, update, site.indices((x.rank,), min(*x.shape, 2)))


@recipe("SpaceToBatch BatchToSpace")
def blocks(site: Site, op: Any) -> None:
    x = site.take(4)
    block: Shape = (2, 2) if op is ops.SpaceToBatch else (x.shape[0], 1)
    margins = [(0, 0), (0, 0)]
    if site.has(Twist.RARE):
        block, margins = _any_two(site, 1, 2, 3), [_any_two(site, 0, 0, 1, 2) for _ in block]
        if op is ops.BatchToSpace and (made := [x.op for x in site.graph.nodes if isinstance(x.op, ops.SpaceToBatch)]):
            block = made[-1].block
    if op is ops.SpaceToBatch:
        axes = zip(x.shape[1:3], block, margins, strict=True)
        margins = [(before, -(extent + before) % size + after * size) for extent, size, (before, after) in axes]
    site.emit(op(block, tuple(margins)), x)


@recipe(chained="ResizeBilinear ResizeNearestNeighbor")
def resize(site: Site, op: Any) -> None:
    x = site.take(4)
    size = tuple(math.ceil(extent * site.pick(2, 2, 1.5, 0.5)) for extent in x.shape[1:3])
    size = _any_two(site, 12, 13, 14, 23, 26) if site.has(Twist.ROOMY) else size
    size = _any_two(site, *range(1, 36)) if site.has(Twist.RARE) else size
    site.emit(op(size, *site.pick((False, False), (True, False), (False, True))), x)


@recipe("Gather GatherElements")
def gather(site: Site, op: Any) -> None:
    x = site.take()
    axis = site.pick(0, _axis(site, x))
    need(x.shape[axis])
    shape = (site.width,) if op is ops.Gather else _replaced(x.shape, axis, site.width)
    site.emit(op(axis), x, site.indices(shape, x.shape[axis]))


@recipe("GatherNd")
def gather_nd(site: Site, op: Any) -> None:
    x = site.take()
    site.emit(op(), x, site.indices((site.width, 1), x.shape[0]))


@recipe("ScatterNd")
def scatter_nd(site: Site, op: Any) -> None:
    x = site.take()
    site.emit(op((site.width, *x.shape[1:])), site.indices((x.shape[0], 1), site.width), x)


@recipe("UpdateRows")
def update_rows(site: Site, op: Any) -> None:
    x = site.take(2)
    need(x.size * site.width <= 40_000_000)  # a backend may scan all the indices for each row
    indices, updates = site.indices((site.width,), x.shape[0], ["int32"]), site.input((site.width, x.shape[1]), like(x))
    site.emit(op(site.pick("replace", "sum", "maximum")), x, indices, updates)


@recipe("OneHot")
def one_hot(site: Site, op: Any) -> None:
    x = site.take(1, 2, 3, dtype="int32")
    kind = site.kind()
    site.emit(op(site.width), x, site.constant((), kind), site.constant((), kind))


@recipe("ReverseSequence")
def reverse_sequence(site: Site, op: Any) -> None:
    x = site.take(2, 3)
    site.emit(op(1), x, site.indices(x.shape[:1], x.shape[1] + 1))


@recipe("Rfft2D")
def fourier(site: Site, op: Any) -> None:
    x = site.take(2, 3)
    need(x.shape[-1] < 2000)
    site.emit(op((1, 1 << x.shape[-1].bit_length())), x)


@recipe("Real Imag ComplexAbs")
def complex_part(site: Site, op: Any) -> None:
    need(site.dtype == "float32")
    site.emit(op(), site.take(dtype="complex64"))


@recipe("Attention")
def attention(site: Site, op: Any) -> None:
    x = site.take(3, 4)
    need(x.size * site.width <= 20_000_000)
    keys, values = (site.input((*x.shape[:-2], site.width, x.shape[-1]), site.kind()) for _ in range(2))
    site.emit(op(0.3 / math.sqrt(x.shape[-1])), x, keys, values)


@recipe("Lstm")
def lstm(site: Site, op: Any) -> None:
    x, cells = site.take(3), site.width
    need(x.shape[1] < 300 and x.size // x.shape[2] * cells * (x.shape[2] + cells) <= 10_000_000)
    states = [site.input((x.shape[0], cells), site.kind(spread=0.2)) for _ in range(2)]
    shapes = [(cells, x.shape[2]), (cells, cells), (cells,)] * 4
    site.emit(op(), x, *states, *(site.constant(each, site.kind(spread=0.2 / math.sqrt(each[-1]))) for each in shapes))


# An elementwise op needs a recipe of its own only for special values, or for attributes that have no default.
for _name, _op in vars(ops).items():
    if isinstance(_op, type) and issubclass(_op, Unary | Binary) and _name not in RECIPES:
        RECIPES[_name] = curve if issubclass(_op, Unary) else binary
