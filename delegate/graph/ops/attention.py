"""Attention."""

import math
from dataclasses import dataclass

from ...tolerance import OF_PRODUCTS
from ..op import Op, broadcast_shapes, require, require_dtype
from ..types import Tensor, TensorType

__all__ = ["Attention"]


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Op):
    """softmax(scores) @ values, for queries [..., M, D], keys [..., S, D] and values [..., S, E].

    The leading axes broadcast, so heads that share keys are an axis along which the keys have extent 1. The scores
    [..., M, S] are scale * queries @ keys.T. A `soft_cap` c makes them c * tanh(scores / c). Then each mask applies in
    turn: a float one is added, and a bool one puts `hidden_score` where it is false. With `finite`, such a sum is held
    within the range of float32, as in TFLite. A row whose scores are all -inf gives NaN, or 0 with `zero_hidden_rows`.

    A backend need not read a key, nor its value, if the masks alone put it 2^24 below another of its row.

    The other fields matter only at overflow and NaN, where they keep the result of the nodes that this op replaces.
    `key_scale` is the part of `scale` that multiplies the keys before the product; by default that is all of a scale
    below 1. The limits are the greatest sizes of such a key's elements, of a value's, and of a score before any mask:
    larger ones are clamped. With `zero_nan_rows`, weights that are NaN become 0.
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

    _tolerance = OF_PRODUCTS

    @property
    def scales(self) -> tuple[float, float]:
        """That of the keys, and that of their products with the queries."""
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
