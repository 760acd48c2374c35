"""The ops on weights whose blocks have a shape, and FULLY_CONNECTED with a `quant_spec`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....bit_packing import pack, unpack
from ....errors import GraphError, UnsupportedError
from ....graph import Shape, Tensor, ops
from ....graph.op import broadcast_shapes, require, require_dtype, require_rank
from ....graph.ops.blockwise import AffineBlockwise
from ...host.option_layouts import BatchMatMulOptions, FullyConnectedOptions
from ...host.shaped_blocks import BlockRows, ShapedBlocks
from ..source import Source
from .attributes import activation

_ZERO_POINTS_OF_SPECS = {"cint2_fp32_int4_e8m0_drq": -0.5, "int2_fp32_int4_e8m0_drq": 0.0}


def fully_connected_by_blocks(node: Source, options: FullyConnectedOptions, blocks: ShapedBlocks) -> Sequence[Tensor]:
    """Translate a FULLY_CONNECTED whose weights have a `block_shape`."""
    require(len(blocks.shape) == 2, "the weights must be a matrix")
    clamp, is_asymmetric = activation(options.activation), options.asymmetric_quantize_inputs
    op = ops.AffineBlockwiseFullyConnected(blocks.rows.bits, clamp, is_asymmetric and node.input(0).dtype != "int8")
    return _fully_connected(node, op, blocks.rows, blocks.shape[1], options.keep_num_dims)


def fully_connected_by_spec(node: Source, options: FullyConnectedOptions, encoded: bytes) -> Sequence[Tensor]:
    """Translate a FULLY_CONNECTED with a `quant_spec`, a FlexBuffers map that names a quantisation scheme."""
    from flatbuffers import flexbuffers  # few models need it

    try:
        entries = flexbuffers.Loads(encoded)
        name, dilation = str(entries["spec"]), entries["act_dilation"] + 0.0
    except Exception:  # the decoder has no error type of its own
        raise GraphError("its quant_spec must be a map with a 'spec' and a number 'act_dilation'") from None
    if name not in _ZERO_POINTS_OF_SPECS:
        raise UnsupportedError(f"the quant_spec {name!r} is not supported")
    weights = node.input(1)
    require_dtype(node.input(0), "float32")
    require_dtype(weights, "int2")
    require_rank(weights, 2)
    assert weights.data is not None
    scales = np.array(weights.quantization.scales if weights.quantization else [], np.float32)[:, None]
    require(len(scales) == weights.shape[0], f"{name} needs a scale for each row of the weights")
    zero_points = np.full_like(scales, _ZERO_POINTS_OF_SPECS[name])
    rows = BlockRows.of(weights.name, 2, pack(weights.data, 2), scales, zero_points)
    op = ops.MicroscaledFullyConnected(2, activation(options.activation), dilation)
    require(rows.length == weights.shape[1], f"{name} needs rows that divide into groups of {op.GROUP}")
    return _fully_connected(node, op, rows, rows.length, options.keep_num_dims)


def _fully_connected(
    node: Source, op: AffineBlockwise, rows: BlockRows, depth: int, keep_dims: bool
) -> Sequence[Tensor]:
    """Add the product and the reshapes around it. A float16 input is computed in float32."""
    x, bias = node.input(0), [node.input(2)] if node.has_input(2) else []
    require(depth and x.size % depth == 0, f"the input does not divide into rows of {depth}")
    require(not keep_dims or x.shape[-1:] == (depth,), f"the input's last extent must be {depth}")
    shape = (*(x.shape[:-1] if keep_dims else [x.size // depth]), rows.packed.shape[0])
    if is_half := x.dtype == "float16":
        x, *bias = (node.step(ops.Cast("float32"), each) if each.dtype == "float16" else each for each in (x, *bias))
    result = _product(node, op, node.step(ops.Reshape((x.size // depth, depth)), x), rows, *bias)
    return node.apply(ops.Reshape(shape), node.step(ops.Cast("float16"), result) if is_half else result)


def _product(node: Source, op: AffineBlockwise, x: Tensor, rows: BlockRows, *bias: Tensor) -> Tensor:
    if missing := rows.length - x.shape[1]:
        x = node.step(ops.Pad(((0, 0), (0, missing))), x)
    quantization = node.output_type().quantization
    require(x.dtype != "int8" or (quantization and not quantization.per_channel), "the output must have one scale")
    return node.apply(op, x, rows.packed, rows.scales, rows.zero_points, *bias)[0]


def batch_matmul_by_blocks(node: Source, options: BatchMatMulOptions, blocks: ShapedBlocks) -> Sequence[Tensor]:
    """Translate a BATCH_MATMUL into one product per weight matrix, over all the input rows that use that matrix."""

    def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
        return node.step(ops.Transpose(tuple(order)), x)

    def reshaped(x: Tensor, shape: Shape) -> Tensor:
        return node.step(ops.Reshape(shape), x)

    a, shape = node.input(0), blocks.shape
    require_dtype(a, "int8")
    require(min(a.rank, len(shape)) >= 2, "both operands must have a rank of 2 or more")
    a = transposed(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2]) if options.adj_x else a
    depth, units = shape[:-3:-1] if options.adj_y else shape[-2:]
    require(a.shape[-1] == depth, f"rows of {a.shape[-1]} cannot be multiplied by columns of {depth}")
    batch = broadcast_shapes(a.shape[:-2], shape[:-2])
    # The axes along which the weights change come first.
    changing = [axis for axis, extent in enumerate(shape[:-2], len(batch) + 2 - len(shape)) if extent > 1]
    order = [*changing, *(axis for axis in range(len(batch) + 2) if axis not in changing)]
    a = transposed(node.step(ops.BroadcastTo((*batch, *a.shape[-2:])), a), order)
    matrices = blocks.matrices(len(shape) - 2 + options.adj_y)
    count = math.prod(a.shape[len(changing) : -1])
    stacked, results = reshaped(a, (len(matrices), count, depth)), []
    for index, matrix in enumerate(matrices):
        rows = node.step(ops.Gather(), stacked, node.constant(index, np.int32))
        results.append(_product(node, ops.AffineBlockwiseFullyConnected(matrix.bits), rows, matrix))
    whole = reshaped(node.apply(ops.Concatenate(0), *results)[0], (*a.shape[:-1], units))
    return [transposed(whole, np.argsort(order).tolist())]


def look_up_blocks(node: Source, blocks: ShapedBlocks, indices: Tensor) -> Tensor:
    """Look up rows of the table, and dequantise only those to float32. The table stays packed."""
    require(len(blocks.shape) >= 2, "the table must have a rank of 2 or more")
    rows, count = blocks.rows, indices.size
    if rows.bits == 16:
        assert rows.packed.data is not None
        stored = node.step(
            ops.Cast("float32"), node.step(ops.Gather(), node.constant(unpack(rows.packed.data, 16)), indices)
        )
    else:
        ones = node.constant(np.ones((blocks.shape[0], 1)), np.float32)
        stored = node.step(ops.BlockwiseEmbeddingLookup(rows.bits), rows.packed, ones, indices)
    by_block = count, rows.scales.shape[1]
    real = node.step(ops.Reshape((*by_block, blocks.block[-1])), stored)
    for op, table in (ops.Sub(), rows.zero_points), (ops.Mul(), rows.scales):
        real = node.step(op, real, node.step(ops.Reshape((*by_block, 1)), node.step(ops.Gather(), table, indices)))
    shape = count, *blocks.shape[1:]
    real = node.step(ops.Reshape((*shape[:-1], rows.length // math.prod(shape[1:-1]))), real)
    return real if real.shape == shape else node.step(ops.Slice((0,) * len(shape), shape), real)
