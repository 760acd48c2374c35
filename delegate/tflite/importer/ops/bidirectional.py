"""Two recurrent layers in one node, of which the second runs from the end of the sequence to its start.

Such a node may have a second input. If that input has weights of its own, both layers read both inputs. Otherwise it is
the input of the backward layer.
"""

from collections.abc import Callable, Sequence
from ctypes import Structure

from ....errors import UnsupportedError
from ....graph import Tensor, ops
from ....graph.op import require, require_dtype, require_rank
from ...host.option_layouts import BidirectionalLstmOptions, BidirectionalRnnOptions
from ..registry import imports
from ..source import Source
from .recurrent import read_nonlinearity
from .simple_recurrent import rnn_layer
from .weighted import signed

# The input positions of each forward gate's input weights, recurrent weights, bias and peephole.
_GATES = {"input": (1, 5, 12, 9), "forget": (2, 6, 13, 10), "cell": (3, 7, 14), "output": (4, 8, 15, 11)}
_PROJECTION, _BACKWARD_SHIFT, _STATES, _SECOND_INPUT = (16, 17), 17, 35, 39


@imports("BIDIRECTIONAL_SEQUENCE_RNN", newest_version=3)
def bidirectional_rnn(node: Source) -> Sequence[Tensor]:
    options = node.options(BidirectionalRnnOptions)

    def layer(backward: bool, x: Tensor, second: Tensor | None) -> Tensor:
        more = [second, signed(node.input(10 + backward), x)] if second else []
        return rnn_layer(node, options, 5 if backward else 1, x, options.time_major, more)

    # Unless it is time-major, TFLite ignores a second input that has no weights.
    has_weights = node.has_input(10)
    is_read = has_weights or (node.has_input(9) and options.time_major)
    return _both_ways(node, options, layer, node.input(9) if is_read else node.input(0), has_weights)


@imports("BIDIRECTIONAL_SEQUENCE_LSTM", newest_version=3)
def bidirectional_lstm(node: Source) -> Sequence[Tensor]:
    options = node.options(BidirectionalLstmOptions)

    def layer(backward: bool, x: Tensor, second: Tensor | None) -> Tensor:
        shift, states = _BACKWARD_SHIFT * backward, (_STATES + 2 * backward, _STATES + 2 * backward + 1)
        op = ops.Lstm(
            read_nonlinearity(options.activation),
            coupled=not node.has_input(shift + _GATES["input"][0]),
            peephole=node.has_input(shift + _GATES["output"][3]),
            cell_clip=options.cell_clip,
            projection_clip=options.proj_clip,
            time_major=options.time_major,
            asymmetric=options.asymmetric_quantize_inputs,
        )
        positions = [*(position for gate in op.gates for position in _GATES[gate]), *_PROJECTION]
        parameters = {p: signed(node.input(shift + p), x) for p in positions if node.has_input(shift + p)}
        if second:  # concatenate the two inputs, and their weights likewise
            if any(parameter.dtype != "float32" for parameter in parameters.values()):
                raise UnsupportedError("a dynamic-range LSTM cannot have weights for a second input")
            x = node.step(ops.Concatenate(-1), x, second)
            for own in (_GATES[gate][0] for gate in op.gates):
                more = node.input(_SECOND_INPUT + 4 * backward + own)
                parameters[own] = node.step(ops.Concatenate(-1), node.input(shift + own), more)
        output, *last = node.apply(op, x, *map(node.input, states), *parameters.values(), only_output=0)
        for position, state in zip(states, last, strict=True):
            node.update(position, state)
        return output

    has_weights = node.has_input(_SECOND_INPUT + _GATES["forget"][0])
    other = node.input(_SECOND_INPUT if has_weights or node.has_input(_SECOND_INPUT) else 0)
    return _both_ways(node, options, layer, other, has_weights)


def _both_ways(
    node: Source,
    options: Structure,
    layer: Callable[[bool, Tensor, Tensor | None], Tensor],
    other: Tensor,
    has_weights: bool,
) -> Sequence[Tensor]:
    """Add the forward and the backward layer. `other` is the second input, or the first if there is no second."""
    x, axis = node.input(0), 0 if options.time_major else 1
    require_dtype(x, "float32")
    require_rank(x, 3)
    require(other.shape[:-1] == x.shape[:-1], "the two inputs must have the same batch and length")

    def reverse(sequence: Tensor) -> Tensor:
        start = tuple(max(extent - 1, 0) * (own == axis) for own, extent in enumerate(sequence.shape))
        return node.step(ops.Slice(start, sequence.shape, (1, -1, 1) if axis else (-1, 1, 1)), sequence)

    if has_weights:
        outputs = [layer(False, x, other), reverse(layer(True, reverse(x), reverse(other)))]
    else:
        outputs = [layer(False, x, None), reverse(layer(True, reverse(other), None))]
    return node.apply(ops.Concatenate(-1), *outputs) if options.merge_outputs else outputs
