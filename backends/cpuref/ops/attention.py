"""Attention."""

from __future__ import annotations

import numpy as np

from delegate.graph import Array, Node, ops

from ..elementwise import clamp
from ..table import reference


@reference(ops.Attention)
def attention(node: Node[ops.Attention], queries: Array, keys: Array, values: Array, *masks: Array) -> Array:
    op = node.op
    key_scale, product_scale = map(np.float32, op.scales)
    keys, values = clamp(keys * key_scale, -op.key_limit, op.key_limit), clamp(values, -op.value_limit, op.value_limit)
    products = (queries.astype(np.float64) @ keys.swapaxes(-1, -2)).astype(np.float32)
    scores = clamp(products * product_scale, -op.score_limit, op.score_limit)
    if op.soft_cap:
        scores = np.tanh(scores / np.float32(op.soft_cap)) * np.float32(op.soft_cap)
    for mask in masks:
        if mask.dtype == bool:
            scores = np.where(mask, scores, np.float32(op.hidden_score))
        else:
            scores = clamp(scores + mask, *ops.Activation.NONE.bounds(scores.dtype, op.finite))
    powers = np.exp(scores - scores.max(-1, keepdims=True)).astype(np.float64)
    weights = powers / powers.sum(-1, keepdims=True)
    if op.zero_hidden_rows:
        weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, weights)
    if op.zero_nan_rows:
        weights = np.where(np.isnan(weights), 0, weights)
    return np.asarray(weights @ values, np.float32)
