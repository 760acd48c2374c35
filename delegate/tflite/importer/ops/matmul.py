"""Matrix products."""

import math
from collections.abc import Sequence

from ....graph import Quantization, Shape, Tensor, TensorType, ops
from ....graph.op import require, require_quantized
from ...host.option_layouts import BatchMatMulOptions, FullyConnectedOptions
from ..registry import imports
from ..source import Source
from .attributes import activation
from .blockwise import batch_matmul_by_blocks, fully_connected_by_blocks, fully_connected_by_spec
from .weighted import operands


@imports("FULLY_CONNECTED", newest_version=17)
def fully_connected(node: Source) -> Sequence[Tensor]:
    options = node.options(FullyConnectedOptions)
    if spec := node.quant_spec():
        require(not options.weights_format and not node.is_sparse(1), "a quant_spec needs plain, dense weights")
        return fully_connected_by_spec(node, options, spec)
    if options.weights_format:
        return _with_shuffled_weights(node, options)
    if blocks := node.shaped_blocks(1):
        return fully_connected_by_blocks(node, options, blocks)
    if weights := node.blockwise(1):
        blockwise = ops.BlockwiseFullyConnected(weights.bits, options.keep_num_dims, activation(options.activation))
        bias = [node.input(2)] if node.has_input(2) else []
        return node.apply(blockwise, node.input(0), weights.packed, weights.scales, *bias)
    op = ops.FullyConnected(
        options.keep_num_dims,
        activation(options.activation),
        options.asymmetric_quantize_inputs,
        node.output_type().dtype.name,
        finite=True,
    )
    if node.is_sparse(1) and node.input(0).dtype == "int8":
        return _as_convolution(node, op, *operands(node))
    return node.apply(op, *operands(node))


def _with_shuffled_weights(node: Source, options: FullyConnectedOptions) -> Sequence[Tensor]:
    """The weights are signed bytes in blocks of 4 by 16. The second output is the input, shuffled for the kernel."""
    x, stored, bias = map(node.input, range(3))
    require(options.weights_format == 1, f"there is no weights format {options.weights_format}")
    require(x.dtype == stored.dtype == "uint8" and stored.rank == 2, "shuffled weights and their input must be uint8")
    require_quantized(x, stored)
    units, depth = stored.shape
    require(depth and not (units % 4 or depth % 16 or x.size % depth), f"{stored} does not divide into blocks")

    def reordered(tensor: Tensor, shape: Shape, order: Shape) -> Tensor:
        return node.step(ops.Transpose(order), node.step(ops.Reshape(shape), tensor))

    weights = node.step(ops.Cast("int8"), stored, quantization=Quantization(stored.scale))
    weights = node.step(ops.Reshape(stored.shape), reordered(weights, (units // 4, depth // 16, 4, 16), (0, 2, 1, 3)))
    centered = node.step(ops.Sub(), node.step(ops.Cast("int32"), x), node.constant(128, "int32"))
    wide = node.step(ops.Cast("int16"), centered, quantization=Quantization(x.scale))
    op = ops.FullyConnected(options.keep_num_dims, activation(options.activation))
    workspace = node.step(ops.Cast("uint8"), reordered(centered, (-1, depth // 16, 16), (1, 0, 2)))
    shape = node.declared_shape(1)
    shape = shape if math.prod(shape) == x.size else x.shape
    return *_as_convolution(node, op, wide, weights, bias), *node.apply(ops.Reshape(shape), workspace, only_output=1)


def _as_convolution(
    node: Source, op: ops.FullyConnected, x: Tensor, weights: Tensor, *bias: Tensor
) -> Sequence[Tensor]:
    """Import as a 1×1 convolution, since TFLite's sparse and shuffled kernels round as its convolutions do."""
    shape = op.infer(x, weights, *bias).shape
    units, depth = weights.shape
    image = node.step(ops.Reshape((1, 1, x.size // depth, depth)), x)
    kernel = node.step(ops.Reshape((units, 1, 1, depth)), weights)
    return node.apply(ops.Reshape(shape), *node.apply(ops.Conv2D(activation=op.activation), image, kernel, *bias))


@imports("BATCH_MATMUL", newest_version=5)
def batch_matmul(node: Source) -> Sequence[Tensor]:
    options = node.options(BatchMatMulOptions)
    if blocks := node.shaped_blocks(1):
        return batch_matmul_by_blocks(node, options, blocks)
    op = ops.BatchMatMul(
        options.adj_x, options.adj_y, options.asymmetric_quantize_inputs, node.output_type().dtype.name
    )
    a, b = node.input(0), node.input(1)
    if a.dtype == "int16" and b.dtype == "int8" and b.quantization and b.quantization.per_channel:
        # The kernel looks for a single scale, finds 0, and so gives zeros.
        shape = op.infer(a, Tensor(b.name, TensorType(b.shape, b.dtype, Quantization(1)))).shape
        return node.apply(ops.BroadcastTo(shape), node.constant(0, a.dtype))
    return node.apply(op, *node.inputs())
