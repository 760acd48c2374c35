"""ONNX Runtime's ops on weights of a few bits, which have a scale for each block."""

import numpy as np

from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require
from ..source import Source, Span, imports
from ..terms import Term
from .matmul import by_matrix

_FLOAT4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NORMAL_FLOAT4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODES = {0: (*_FLOAT4, *-_FLOAT4), 1: _NORMAL_FLOAT4}
"""What the 16 codes of bitsandbytes stand for, by `quant_type`."""


@imports("com.microsoft.MatMulBnb4", widens=True)
def coded_matmul(node: Source) -> Tensor:
    """The weights are 4-bit codes, the first in a byte's upper half. Blocks continue across rows."""
    x, packed, scales = node.inputs()
    depth, units, block = (node.attribute(name) for name in ("K", "N", "block_size"))
    node.expect("transB", 1)
    node.pass_over("training_mode")
    table = np.array(node.choice("quant_type", None, _CODES), np.float32)
    pairs = node.constant(np.stack([table.repeat(16), np.tile(table, 16)], 1))
    values = node.reshape(node.apply(ops.Gather(), pairs, node.cast(packed, "int32")), [2 * packed.size])
    padded = Term(node, values).apply(ops.Pad(((0, scales.size * block - values.size),))).reshape(scales.size, block)
    real = (padded * node.reshape(scales, (scales.size, 1))).reshape(scales.size * block).tensor
    return by_matrix(node, x, node.reshape(node.slice(real, {0: Span(0, units * depth)}), (units, depth)))


@imports("com.microsoft.GatherBlockQuantized")
def blockwise_gather(node: Source) -> Tensor:
    """Dequantises only the gathered rows. A uint8 table may be packed; a 4-bit table was widened when it was read."""
    table, indices, scales, given = node.input(0), node.input(1), node.input(2), node.optional(3)
    axes = (
        normalize_axis(node.attribute(f"{name}_axis", i), table.rank) for i, name in enumerate(("gather", "quantize"))
    )
    require((*axes, table.rank) == (0, 1, 2), "only the rows of a matrix can be gathered, with the blocks along them")
    bits, block, blocks = node.choice("bits", 4, {2: 2, 4: 4, 8: 8}), node.attribute("block_size", 128), scales.shape[1]
    is_packed = node.call.inputs[0] not in node.call.widened
    width = table.shape[1] * (8 // bits if is_packed else 1)

    def gathered(x: Tensor, length: int, unpack: bool = is_packed) -> Term:
        rows = node.apply(ops.Gather(negative_indices=True), x, node.reshape(indices, [indices.size]))
        return _unpacked(node, rows, bits, length) if unpack else Term(node, rows).cast("float32")

    def by_column(x: Term) -> Term:
        return x.apply(ops.Gather(1), node.constant(np.arange(width) // block, "int32"))

    zero_points = by_column(gathered(given, blocks)) if given else 2 ** (bits - 1) * is_packed
    real = (gathered(table, width) - zero_points) * by_column(gathered(scales, blocks, unpack=False))
    return real.cast(scales.dtype).reshape(*indices.shape, width).tensor


@imports("com.microsoft.MatMulNBits", widens=True)
def blockwise_matmul(node: Source) -> Tensor:
    """An `accuracy_level` of 4 allows the input to be quantised to 8 bits. Otherwise the weights are dequantised."""
    x, bias, bits = node.input(0), node.optional(5), node.choice("bits", 4, {2: 2, 4: 4, 8: 8})
    depth, units, block = (node.attribute(name) for name in ("K", "N", "block_size"))
    blocks, given = -(-depth // block), node.optional(3)
    require(x.shape[-1:] == (depth,), f"the last extent of {x} must be {depth}")
    packed, scales = (
        node.reshape(node.input(1), (units, blocks * block * bits // 8)),
        node.reshape(node.input(2), (units, blocks)),
    )
    are_constant = packed.data is not None and scales.data is not None
    middle = 2 ** (bits - 1)
    zero_points = Term(node, node.constant(middle, "float32"))
    if given:
        rows = node.reshape(given, (units, given.size // units))
        zero_points = _unpacked(node, rows, bits, blocks) if given.dtype == "uint8" else Term(node, rows)
    if node.attribute("accuracy_level", 0) == 4 and depth % block == 0 and are_constant:
        centred = node.apply(ops.Xor(), packed, sum(middle << low for low in range(0, 8, bits)))
        result = Term(node, node.apply(ops.BlockwiseFullyConnected(bits, keep_dims=True), x, centred, scales))
        if given:
            sums = Term(node, x).reshape(*x.shape[:-1], blocks, block).apply(ops.Sum((-1,)))
            result -= by_matrix(node, sums.tensor, ((zero_points - middle) * scales).tensor)
    else:
        steps = _unpacked(node, packed, bits, blocks * block).reshape(units, blocks, block)
        real = (steps - zero_points.reshape(*zero_points.tensor.shape, 1)) * node.reshape(scales, (units, blocks, 1))
        result = Term(
            node, by_matrix(node, x, node.slice(real.reshape(units, blocks * block).tensor, {1: Span(0, depth)}))
        )
    return (result + bias if bias else result).tensor


def _unpacked(node: Source, packed: Tensor, bits: int, length: int) -> Term:
    """The first `length` unsigned integers of each row, as float32. Each byte is unpacked from its lowest bits."""
    rows, nbytes = packed.shape
    fields = Term(node, packed).reshape(rows, nbytes, 1).apply(ops.RightShift(), np.arange(0, 8, bits)) & 2**bits - 1
    return Term(node, node.slice(fields.reshape(rows, nbytes * 8 // bits).tensor, {1: Span(0, length)})).cast("float32")
