"""Attention."""

import math

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..op import Op, broadcast_shapes, require, require_dtype
from ..types import Tensor, TensorType
from .matmul import BatchMatMul

__all__ = ["Attention"]


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Op):
    """softmax(scores) @ values, for queries [..., M, D], keys [..., S, D] and values [..., S, E].

    The leading axes broadcast, so query heads share keys along an axis where the keys have extent 1. The scores [...,
    M, S] are scale * queries @ keys.T. A `soft_cap` c makes them c * tanh(scores / c). The masks then apply in order: a
    float mask is added, and a bool mask sets the score to `hidden_score` where it is false. With `finite`, the sum of
    score and mask is clamped to the range of float32, as in TFLite. A row whose scores are all -inf gives NaN, or 0
    with `zero_hidden_rows`.

    A backend may skip a key and its value if the masks alone put its score 2^24 below another in the same row. With
    `approximate` it may use faster arithmetic, whose accuracy it states. The runtime sets that where the result goes
    only into dynamic-range products, which round it to 8 bits.

    The other fields matter only for overflow and NaN, where they reproduce the nodes that were fused into this op.
    `key_scale` is the factor of `scale` that multiplies the keys before the product; the default is all of `scale` if
    that is below 1. `key_limit`, `value_limit` and `score_limit` clamp the magnitudes of the scaled keys, of the
    values, and of the scores before masking. With `zero_nan_rows`, softmax weights that are NaN become 0.
    """

    scale: float = 1.0
    soft_cap: float = 0.0
    hidden_score: float = -math.inf
    finite: bool = False
    zero_hidden_rows: bool = False
    key_scale: float | None = None
    key_limit: float = math.inf
    value_limit: float = math.inf
    score_limit: float = math.inf
    zero_nan_rows: bool = False
    approximate: bool = False

    _tolerance = OF_PRODUCTS

    @property
    def scales(self) -> tuple[float, float]:
        """`scale` in two factors: one multiplies the keys, and the other their products with the queries."""
        of_keys = self.key_scale or (self.scale if 0 < abs(self.scale) < 1 else 1.0)
        return of_keys, self.scale / of_keys

    def infer(self, queries: Tensor, keys: Tensor, values: Tensor, *masks: Tensor) -> TensorType:
        for tensor in queries, keys, values:
            require_dtype(tensor, "float32")
            require(tensor.rank >= 2, f"{tensor.name!r} must have a rank of 2 or more")
        (rows, depth), length = queries.shape[-2:], keys.shape[-2]
        require(length and depth and keys.shape[-1] == depth, "there must be keys, of as many elements as a query")
        require(values.shape[-2] == length, "there must be a value for each key")
        batch = broadcast_shapes(*(tensor.shape[:-2] for tensor in (queries, keys, values, *masks)))
        for mask in masks:
            require_dtype(mask, "float32", "bool")
            fits = broadcast_shapes(mask.shape[-2:], (rows, length)) == (rows, length)
            require(fits, f"{mask.name!r} must broadcast to {rows} rows of {length}")
        return TensorType((*batch, rows, values.shape[-1]), "float32")


def is_approximate(op: Op) -> bool:
    """Whether the op is an attention, or an attention's last product, that may be computed approximately."""
    return isinstance(op, Attention | BatchMatMul) and op.approximate
