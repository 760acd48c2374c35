"""One step of the two rarer kinds of LSTM that TFLite has. `Lstm` is the usual one."""

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..op import Op, require, require_dtype, require_quantized, require_rank
from ..types import Quantization, Shape, Tensor, TensorType

__all__ = ["BasicLstmCell", "ByteLstmCell"]


class BasicLstmCell(Op):
    """One step of TFLite's basic LSTM, which has a single weight matrix [4 * units, depth + units].

    The weights compute the input, cell, forget and output gates from x joined with the previous output. The results are
    the output, the cell state, that joined input, and the gates before their activations. For uint8, x and the output
    have 7 fractional bits and a zero point of 128; the int16 state has 11 fractional bits, and the int16 gates 12.
    """

    _tolerance = OF_PRODUCTS
    _arithmetic = "recurrence"

    def infer(self, x: Tensor, output: Tensor, weights: Tensor, bias: Tensor, cell: Tensor) -> tuple[TensorType, ...]:
        require_dtype(x, "float32", "uint8")
        require_rank(x, 2)
        require_rank(output, 2)
        (batch, depth), units, is_float = x.shape, output.shape[1], x.dtype == "float32"
        require(units, "the weights cannot be empty")
        _require_type(output, (batch, units), x.dtype.name)
        _require_type(weights, (4 * units, depth + units), x.dtype.name)
        _require_type(bias, (4 * units,), "float32" if is_float else "int32")
        _require_type(cell, (batch, units), "float32" if is_float else "int16")
        if not is_float:
            require_quantized(weights, bias, cell)
            require(abs(cell.scale * 2**11 - 1) < 1e-3, "the cell state's scale must be 2^-11")
        gates = TensorType((batch, 4 * units), cell.dtype, None if is_float else Quantization(2**-12))
        return output.type, cell.type, x.type.with_shape((batch, depth + units)), gates


@dataclass(frozen=True, eq=False, repr=False)
class ByteLstmCell(Op):
    """An int8 LSTM with coupled gates, layer normalisation and a projection, whose products are rounded to 8 bits.

    The inputs are x [batch, depth], the output state and the int16 cell state. The forget, cell and output gates
    follow, each with its input weights, recurrent weights, bias and coefficients. The projection and its bias come
    last. The results are the two next states. As in TFLite, the output gate ignores its recurrent product.
    """

    gates: tuple[tuple[Quantization, ...], ...]
    """For each gate: the quantisations of the sum of its two products, and of each of them."""
    cell_clip: float = 0.0
    """This and `projection_clip` limit the magnitude of the cell state and of the projection. 0 means no limit."""
    projection_clip: float = 0.0

    def infer(self, x: Tensor, state: Tensor, cell: Tensor, *parameters: Tensor) -> tuple[TensorType, ...]:
        require(len(parameters) == 14, "three gates and a projection need 14 inputs")
        require([len(gate) for gate in self.gates] == [3] * 3, "each of three gates needs three quantisations")
        require(min(self.cell_clip, self.projection_clip) >= 0, "a clip cannot be negative")
        projection = parameters[-2]
        require_rank(x, 2)
        require_rank(projection, 2)
        (batch, depth), (units, cells) = x.shape, projection.shape
        require(depth and projection.size, "the weights cannot be empty")
        expected = ((cells, depth), "int8"), ((cells, units), "int8"), ((cells,), "int32"), ((cells,), "int16")
        last = (projection.shape, "int8"), ((units,), "int32")
        for tensor, (shape, dtype) in zip(parameters, (*expected * 3, *last), strict=True):
            _require_type(tensor, shape, dtype)
            if dtype != "int32":
                require_quantized(tensor)
        require_dtype(x, "int8")
        _require_type(state, (batch, units), "int8")
        _require_type(cell, (batch, cells), "int16")
        require_quantized(x, state, cell)
        require(cell.scale == 2**-15, "the cell state's scale must be 2^-15")
        return state.type, cell.type


def _require_type(tensor: Tensor, shape: Shape, dtype: str) -> None:
    require_dtype(tensor, dtype)
    require(tensor.shape == shape, f"{tensor.name!r} must have the shape {list(shape)}")
