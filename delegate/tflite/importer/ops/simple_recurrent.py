"""Simple RNNs, which have no gates."""

from collections.abc import Sequence
from ctypes import Structure

from ....graph import Tensor, ops
from ....graph.op import require_dtype, require_rank
from ...host.option_layouts import RnnOptions, SequenceRnnOptions
from ..registry import imports
from ..source import Source
from .recurrent import read_nonlinearity
from .weighted import signed


@imports("RNN", newest_version=3)
def rnn(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    require_rank(x, 2)
    states = rnn_layer(node, node.options(RnnOptions), 1, node.step(ops.Reshape((1, *x.shape)), x), time_major=True)
    return node.apply(ops.Reshape(states.shape[1:]), states)


@imports("UNIDIRECTIONAL_SEQUENCE_RNN", newest_version=3)
def sequence_rnn(node: Source) -> Sequence[Tensor]:
    options = node.options(SequenceRnnOptions)
    return [rnn_layer(node, options, 1, node.input(0), options.time_major)]


def rnn_layer(
    node: Source, options: Structure, first: int, x: Tensor, time_major: bool, second: Sequence[Tensor] = ()
) -> Tensor:
    """Add one RNN layer, and return its sequence of states.

    The node's inputs from `first` on are the layer's weights, recurrent weights, bias and state. `second` may hold a
    second input and its weights.
    """
    weights, recurrent, bias, state = (signed(node.input(position), x) for position in range(first, first + 4))
    require_dtype(x, "float32")
    require_rank(x, 3)
    asymmetric = options.asymmetric_quantize_inputs

    def product(*operands: Tensor) -> Tensor:
        return node.apply(ops.FullyConnected(keep_dims=True, asymmetric=asymmetric), *operands, only_output=0)[0]

    def swapped(sequence: Tensor) -> Tensor:
        return sequence if time_major else node.step(ops.Transpose((1, 0, 2)), sequence)

    shares = product(x, weights, bias)
    if second:
        shares = node.step(ops.Add(), shares, product(*second))
    op = ops.Rnn(read_nonlinearity(options.activation), asymmetric)
    states, last = node.apply(op, swapped(shares), state, recurrent, only_output=0)
    node.update(first + 3, last)
    return swapped(states)
