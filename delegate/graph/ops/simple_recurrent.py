"""The plain recurrent network, without gates."""

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..op import Op, require, require_dtype, require_rank
from ..types import Tensor, TensorType
from .recurrent import Nonlinearity, require_nonlinearity, require_parameter, require_state

__all__ = ["Rnn"]


@dataclass(frozen=True, eq=False, repr=False)
class Rnn(Op):
    """state = activation(x[t] + state @ weights.T), for each step of the float32 x [time, batch, units].

    x is the input already multiplied by its weights, plus any bias. The outputs are the sequence of states and the
    final state. int8 weights make the op dynamic-range.
    """

    activation: Nonlinearity = "tanh"
    asymmetric: bool = False
    """Whether dynamic-range rows are quantised with a zero point."""

    _tolerance = OF_PRODUCTS
    _arithmetic = "recurrence"

    def infer(self, x: Tensor, state: Tensor, weights: Tensor) -> tuple[TensorType, TensorType]:
        require_nonlinearity(self.activation)
        require_dtype(x, "float32")
        require_rank(x, 3)
        _, batch, units = x.shape
        require(units, "the weights cannot be empty")
        require_parameter(weights, (units, units), "float32" if weights.dtype == "float32" else "int8")
        require_state(state, batch * units, "float32")
        return x.type, state.type
