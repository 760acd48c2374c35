"""Ops whose state lives in variable tensors."""

from collections.abc import Sequence
from ctypes import Structure
from dataclasses import replace

import numpy as np

from ....errors import GraphError, UnsupportedError
from ....graph import Quantization, Tensor, ops
from ....graph.ops.recurrent import Nonlinearity
from ...host.option_layouts import LstmOptions, SequenceLstmOptions, SvdfOptions
from ..registry import imports
from ..source import Source
from .attributes import activation
from .cells import BYTE_INTERMEDIATES, basic_lstm, byte_lstm
from .weighted import signed

_CURVES: dict[int, Nonlinearity] = {4: "tanh", 6: "logistic"}

# The positions of an LSTM's inputs. A gate has input weights, recurrent weights, bias, peephole and norm.
_GATES = {
    "input": (1, 5, 12, 9, 20),
    "forget": (2, 6, 13, 10, 21),
    "cell": (3, 7, 14, 22),
    "output": (4, 8, 15, 11, 23),
}
_INPUT_GATE, _PEEPHOLE, _NORM, _PROJECTION, _STATES = 1, 11, 21, (16, 17), (18, 19)
_HIDDEN = 4  # the position of the hidden state's intermediate, after those of the four gates


@imports("LSTM", newest_version=4)
def lstm(node: Source) -> Sequence[Tensor]:
    options = node.options(LstmOptions)
    if options.kernel_type:
        return basic_lstm(node)
    if node.input_type(0).dtype == np.int8 and len(node.host.intermediates) == BYTE_INTERMEDIATES:
        return byte_lstm(node, options.cell_clip, options.proj_clip)
    return _lstm(node, options, time_major=True)


@imports("UNIDIRECTIONAL_SEQUENCE_LSTM", newest_version=4)
def sequence_lstm(node: Source) -> Sequence[Tensor]:
    options = node.options(SequenceLstmOptions)
    return _lstm(node, options, options.time_major)


def _lstm(node: Source, options: Structure, time_major: bool) -> Sequence[Tensor]:
    op = ops.Lstm(
        read_nonlinearity(options.activation),
        coupled=not node.has_input(_INPUT_GATE),
        peephole=node.has_input(_PEEPHOLE),
        layer_norm=node.has_input(_NORM),
        cell_clip=options.cell_clip,
        projection_clip=options.proj_clip,
        time_major=time_major,
        asymmetric=options.asymmetric_quantize_inputs,
    )
    x = node.input(0)
    positions = [*_STATES, *(position for gate in op.gates for position in _GATES[gate]), *_PROJECTION]
    inputs = [x, *(signed(node.input(position), x) for position in positions if node.has_input(position))]
    if x.dtype == np.int8:
        op = _with_intermediates(node, op)
        if op.peephole and node.input(_STATES[0]).size != node.input(_STATES[1]).size:
            raise UnsupportedError("TFLite misplaces an int8 LSTM's peepholes unless it has as many units as cells")
    output, *states = node.apply(op, *inputs)
    for position, state in zip(_STATES, states, strict=True):
        node.update(position, state)
    return [output]


def _with_intermediates(node: Source, op: ops.Lstm) -> ops.Lstm:
    if len(node.host.intermediates) > _HIDDEN + 1:
        raise UnsupportedError(f"an int8 {node.host.op} cannot have {len(node.host.intermediates)} intermediates")

    def quantization(position: int) -> Quantization:
        if (found := node.intermediate_type(position).quantization) is None:
            raise GraphError(f"intermediate {position} of an int8 LSTM must be quantised")
        return found

    scales = tuple(quantization(position).scales[0] for position in range(op.coupled, _HIDDEN) if op.layer_norm)
    return replace(op, activation="tanh", gate_scales=scales, hidden=quantization(_HIDDEN))  # always tanh


@imports("SVDF", newest_version=4)
def svdf(node: Source) -> Sequence[Tensor]:
    options, x = node.options(SvdfOptions), node.input(0)
    function = read_nonlinearity(options.activation)
    if x.dtype == np.int8:
        if function != ops.Activation.RELU:
            raise UnsupportedError("an int8 SVDF must declare a ReLU")
        function = ops.Activation.NONE  # the kernel applies no ReLU, and relies on clamping to the output's range
    inputs = [x, node.input(4), signed(node.input(1), x), signed(node.input(2), x)]
    inputs += [node.input(3)] if node.has_input(3) else []
    output, state = node.apply(ops.Svdf(options.rank, function, options.asymmetric_quantize_inputs), *inputs)
    node.update(4, state)
    return [output]


def read_nonlinearity(code: int) -> Nonlinearity:
    """The activation of a recurrent op, which may be tanh or logistic as well as a clamp."""
    return _CURVES[code] if code in _CURVES else activation(code)
