"""Ops on quantised integers, the standard's and those that ONNX Runtime's quantisers write."""

from collections.abc import Callable, Sequence

from ...graph import Tensor, ops
from ..scope import Quantized
from ..source import Source, imports
from ..terms import Term
from .convolution import convolve_integers
from .integers import dequantized, integer_product, quantized
from .matmul import with_vectors
from .normalization import softmax_of
from .pooling import average_pool_of


@imports("DynamicQuantizeLinear")
def dynamic_quantize(node: Source) -> Sequence[Tensor]:
    return _quantized_by_range(node, node.input(0))


def _quantized_by_range(node: Source, tensor: Tensor) -> Quantized:
    x = Term(node, tensor)

    def bound(reduction: type[ops.ReduceMin | ops.ReduceMax]) -> Term:
        """Reduce each row first, since threads can share that work."""
        return (x.apply(reduction((-1,))) if tensor.rank > 1 else x).apply(reduction())

    low, high = bound(ops.ReduceMin).apply(ops.Clamp(high=0)), bound(ops.ReduceMax).apply(ops.Clamp(low=0))
    scale = (high > low).choose((high - low) / 255, 1)
    zero_point = (-low / scale).apply(ops.Round()).cast("uint8").tensor
    return Quantized(quantized(node, x / scale, zero_point, "uint8"), scale.tensor, zero_point)


@imports("MatMulInteger")
def matmul_integer(node: Source) -> Tensor:
    a, b, a_zero, b_zero = node.input(0), node.input(1), node.optional(2), node.optional(3)
    a_zero = a_zero and _by_row(node, a_zero)
    return with_vectors(node, a, b, lambda a, b: integer_product(node, a, a_zero, b, b_zero).tensor)


@imports("QLinearMatMul")
def quantized_matmul(node: Source) -> Tensor:
    return _requantized_product(
        node, _operand(node, 0), _operand(node, 3), lambda sums, scale: _result(node, sums, scale, 6)
    )


@imports("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(node: Source) -> Tensor:
    a, b = (Quantized(node.input(i), node.input(i + 2), _zero_point(node, i + 4, node.input(i))) for i in range(2))
    return _real_product(node, a, b, node.optional(6))


@imports("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Source) -> Tensor:
    return dynamic_product(node, node.input(0), _operand(node, 1), node.optional(4))


def dynamic_product(node: Source, x: Tensor, weights: Quantized, bias: Tensor | None = None) -> Tensor:
    """Quantise the floats `x` to 8 bits over their whole range, and multiply by `weights`."""
    return _real_product(node, _quantized_by_range(node, x), weights, bias)


@imports("com.microsoft.QGemm")
def quantized_gemm(node: Source) -> Tensor:
    a, b = (
        x._replace(stored=node.move_axis(x.stored, 0, 1)) if node.attribute(name, 0) else x
        for x, name in ((_operand(node, 0), "transA"), (_operand(node, 3), "transB"))
    )

    def finish(sums: Term, scale: Term) -> Tensor:
        sums, scale = sums + (node.optional(6) or 0), scale * node.attribute("alpha", 1.0)
        return _result(node, sums, scale, 7) if node.optional(7) else (sums.cast("float32") * scale).tensor

    return _requantized_product(node, a, b, finish)


def _real_product(node: Source, a: Quantized, b: Quantized, bias: Tensor | None) -> Tensor:
    product = _requantized_product(node, a, b, lambda sums, scale: (sums.cast("float32") * scale).tensor)
    product = node.cast(product, a.scale.dtype)
    return node.apply(ops.Add(), product, bias) if bias else product


def _requantized_product(node: Source, a: Quantized, b: Quantized, finish: Callable[[Term, Term], Tensor]) -> Tensor:
    """Multiply two quantised matrices. `finish` takes the integer sums and their scale."""
    scale = Term(node, _by_row(node, node.widened(a.scale))) * node.widened(b.scale)
    zero = _by_row(node, a.zero_point)
    return with_vectors(
        node, a.stored, b.stored, lambda x, y: finish(integer_product(node, x, zero, y, b.zero_point), scale)
    )


@imports("ConvInteger")
def convolution_integer(node: Source) -> Tensor:
    return convolve_integers(node, node.input(0), node.optional(2), node.input(1), node.optional(3)).tensor


@imports("QLinearConv")
def quantized_convolution(node: Source) -> Tensor:
    x, weights = _operand(node, 0), _operand(node, 3)
    sums, rank = convolve_integers(node, x.stored, x.zero_point, weights.stored, weights.zero_point), x.stored.rank
    if bias := node.optional(8):
        sums += node.along(bias, 1, rank)
    return _result(node, sums, Term(node, x.scale) * node.along(weights.scale, 1, rank), 6)


def _channels_first(pool: Callable[[Source, Tensor], Tensor]) -> Callable[[Source, Tensor], Tensor]:
    def in_either_layout(node: Source, x: Tensor) -> Tensor:
        is_last = node.attribute("channels_last", 0)
        return node.move_axis(pool(node, node.move_axis(x, -1, 1)), 1, -1) if is_last else pool(node, x)

    return in_either_layout


# For each op: its number of operands, and the function to apply to their dequantised values.
_THROUGH_FLOATS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "Add": (2, lambda node, a, b: node.apply(ops.Add(), a, b)),
    "Mul": (2, lambda node, a, b: node.apply(ops.Mul(), a, b)),
    "Sigmoid": (1, lambda node, x: node.apply(ops.Logistic(), x)),
    "LeakyRelu": (1, lambda node, x: node.apply(ops.LeakyRelu(node.attribute("alpha", 0.01)), x)),
    "Softmax": (1, lambda node, x: softmax_of(node, x, node.axis(x.rank, -1), node.attribute("opset") < 13)),
    "AveragePool": (1, _channels_first(average_pool_of)),
    "GlobalAveragePool": (1, _channels_first(lambda node, x: node.apply(ops.Mean(tuple(range(2, x.rank)), True), x))),
}


@imports(*(f"com.microsoft.QLinear{name}" for name in _THROUGH_FLOATS))
def through_floats(node: Source) -> Tensor:
    count, compute = _THROUGH_FLOATS[node.op.removeprefix("com.microsoft.QLinear")]
    result = compute(node, *(dequantized(node, _operand(node, 3 * position)) for position in range(count)))
    return _stored(node, result, 3 * count, node.input(0))


@imports("com.microsoft.QLinearConcat")
def quantized_concatenation(node: Source) -> Tensor:
    parts = (dequantized(node, _operand(node, position)) for position in range(2, len(node.call.inputs), 3))
    return node.join([_stored(node, part, 0, node.input(2)) for part in parts], node.attribute("axis"))


def _operand(node: Source, position: int) -> Quantized:
    """The three inputs from `position` on: values, scale and zero point."""
    stored = node.input(position)
    return Quantized(stored, _plain(node, node.input(position + 1)), _zero_point(node, position + 2, stored))


def _zero_point(node: Source, position: int, like: Tensor) -> Tensor:
    return _plain(node, node.optional(position) or node.constant(0, like.dtype))


def _plain(node: Source, x: Tensor) -> Tensor:
    return node.reshape(x, ()) if x.size == 1 else x


def _by_row(node: Source, x: Tensor) -> Tensor:
    return node.reshape(x, (x.size, 1)) if x.rank == 1 else x


def _result(node: Source, sums: Term, scale: Term, position: int) -> Tensor:
    """Requantise sums to the result's scale and zero point, which are the inputs from `position` on."""
    zero_point = _zero_point(node, position + 1, node.input(0))
    steps = sums.cast("float32") * (scale / _plain(node, node.widened(node.input(position))))
    return quantized(node, steps, zero_point, zero_point.dtype)


def _stored(node: Source, real: Tensor, position: int, like: Tensor) -> Tensor:
    steps = Term(node, real) / _plain(node, node.input(position))
    return quantized(node, steps, _zero_point(node, position + 1, like), like.dtype)
