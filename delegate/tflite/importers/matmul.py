"""Matrix products."""

from collections.abc import Sequence
from ctypes import Structure, c_bool, c_int

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ..importer import Source, imports
from .attributes import activation


class FullyConnectedOptions(Structure):
    _fields_ = (
        ("activation", c_int),
        ("weights_format", c_int),
        ("keep_num_dims", c_bool),
        ("asymmetric_quantize_inputs", c_bool),
    )


@imports("FULLY_CONNECTED", newest_version=14)
def fully_connected(node: Source) -> Sequence[Tensor]:
    options = node.options(FullyConnectedOptions)
    if options.weights_format:
        raise UnsupportedError("shuffled weights are not supported")
    return node.apply(ops.FullyConnected(options.keep_num_dims, activation(options.activation)), *node.inputs())
