"""The two rarer kinds of LSTM."""

from collections.abc import Sequence

from ....graph import Quantization, Tensor, ops
from ....graph.op import require
from ..source import Source

BYTE_INTERMEDIATES = 12


def basic_lstm(node: Source) -> Sequence[Tensor]:
    """Translate an LSTM with the basic kernel, whose gates share one weight matrix."""
    results = node.apply(ops.BasicLstmCell(), *node.inputs())
    node.update(1, results[0], may_be_input=True)
    node.update(4, results[1], may_be_input=True)
    return results


def byte_lstm(node: Source, cell_clip: float, projection_clip: float) -> Sequence[Tensor]:
    """Translate an LSTM with 8-bit gates. TFLite's kernel always couples the gates, uses tanh and has no peepholes."""

    def quantization(position: int) -> Quantization:
        found = node.intermediate_type(position).quantization
        require(found and not found.per_channel, f"intermediate {position} of an int8 LSTM must have one scale")
        assert found is not None
        return found

    gates = tuple(tuple(map(quantization, range(first, first + 3))) for first in (3, 6, 9))
    positions = [0, 18, 19, *(first + gate for gate in (1, 2, 3) for first in (1, 5, 12, 20)), 16, 17]
    state, cell = node.apply(ops.ByteLstmCell(gates, cell_clip, projection_clip), *map(node.input, positions))
    node.update(18, state)
    node.update(19, cell)
    return [state]
