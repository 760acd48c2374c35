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
    op = ops.FullyConnected(
        options.keep_num_dims,
        activation(options.activation),
        options.asymmetric_quantize_inputs,
        node.output_type().dtype.name,
    )
    return node.apply(op, *operands(node))


@imports("BATCH_MATMUL", newest_version=4)
def batch_matmul(node: Source) -> Sequence[Tensor]:
    options = node.options(BatchMatMulOptions)
    op = ops.BatchMatMul(
        options.adj_x, options.adj_y, options.asymmetric_quantize_inputs, node.output_type().dtype.name
    )
    return node.apply(op, *node.inputs())
