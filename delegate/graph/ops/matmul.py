"""Matrix products."""

from dataclasses import dataclass

from ..op import Op, require, require_rank
from ..types import Tensor, TensorType
from .attributes import Activation
from .weighted import require_weighted

__all__ = ["FullyConnected"]


@dataclass(frozen=True)
class FullyConnected(Op):
    """Weights are [units, depth]. The input is read as rows of `depth`, unless `keep_dims` keeps its shape."""

    keep_dims: bool = False
    activation: Activation = Activation.NONE

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> TensorType:
        require_rank(weights, 2)
        require_weighted(x, weights, bias, channel_axis=0)
        units, depth = weights.shape
        require(depth and x.size % depth == 0, f"the input does not divide into rows of {depth}")
        if self.keep_dims:
            require(x.shape[-1:] == (depth,), f"the input's last extent must be {depth}")
            return x.type.with_shape((*x.shape[:-1], units))
        return x.type.with_shape((x.size // depth, units))
