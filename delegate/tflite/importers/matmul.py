"""Matrix products."""

from collections.abc import Sequence
from ctypes import Structure, c_bool, c_int

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ..importer import Source, imports
from .attributes import activation
from .weighted import operands


class FullyConnectedOptions(Structure):
    _fields_ = (
        ("activation", c_int),
        ("weights_format", c_int),
        ("keep_num_dims", c_bool),
        ("asymmetric_quantize_inputs", c_bool),
    )


class BatchMatMulOptions(Structure):
    _fields_ = (("adj_x", c_bool), ("adj_y", c_bool), ("asymmetric_quantize_inputs", c_bool))


@imports("FULLY_CONNECTED", newest_version=14)
def fully_connected(node: Source) -> Sequence[Tensor]:
    options = node.options(FullyConnectedOptions)
    if options.weights_format:
        raise UnsupportedError("shuffled weights are not supported")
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


def _as_convolution(
    node: Source, op: ops.FullyConnected, x: Tensor, weights: Tensor, *bias: Tensor
) -> Sequence[Tensor]:
    """The kernel for sparse int8 weights rounds as the convolutions do, and not as the dense one."""
    shape = op.infer(x, weights, *bias).shape
    units, depth = weights.shape
    image = node.step(ops.Reshape((1, 1, x.size // depth, depth)), x)
    kernel = node.step(ops.Reshape((units, 1, 1, depth)), weights)
    return node.apply(ops.Reshape(shape), *node.apply(ops.Conv2D(activation=op.activation), image, kernel, *bias))


@imports("BATCH_MATMUL", newest_version=4)
def batch_matmul(node: Source) -> Sequence[Tensor]:
    options = node.options(BatchMatMulOptions)
    op = ops.BatchMatMul(
        options.adj_x, options.adj_y, options.asymmetric_quantize_inputs, node.output_type().dtype.name
    )
    return node.apply(op, *node.inputs())
