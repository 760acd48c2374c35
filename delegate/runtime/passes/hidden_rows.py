"""Recognises the steps after a softmax that give zeros for a row whose keys are all masked."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from ...graph import Node, Tensor, ops
from ...graph.rewriting import Links, MismatchError, need
from .reading import LONGEST_CHAIN, direct_producer, producer, reduced_rows, scalar, with_scalar


def zeroing_condition(links: Links, node: Node[Any], weights: Tensor) -> tuple[Tensor, bool]:
    """The condition by which a Select or a Mul zeroes some weights, and whether it does so where that is true."""
    if isinstance(node.op, ops.Select):
        condition, if_true, if_false = node.inputs
        need(scalar(if_true if weights is if_false else if_false) == 0)
        return condition, weights is if_false
    need(isinstance(node.op, ops.Mul))
    return _cast_truth(links, node.inputs[node.inputs[0] is weights]), False


def added_condition(links: Links, mask: Tensor) -> tuple[Tensor, float]:
    """The condition and the number of Keras's mask, (1 - condition) * number."""
    complement, number = with_scalar(direct_producer(links, mask, ops.Mul))
    one, ones_and_zeros = direct_producer(links, complement, ops.Sub).inputs
    need(scalar(one) == 1 and ones_and_zeros.shape == mask.shape)
    return _cast_truth(links, ones_and_zeros), number


def is_nan_test(links: Links, condition: Tensor, is_inverted: bool, weights: Tensor) -> bool:
    """Whether it is ONNX's `isnan(weights)`, or else the opposite if `is_inverted`."""
    with contextlib.suppress(MismatchError):
        compared, is_inverted = _without_negations(links, condition, is_inverted)
        comparison = producer(links, compared, ops.Equal if is_inverted else ops.NotEqual)
        return condition.shape == weights.shape and comparison.inputs == (weights, weights)
    return False


def is_hidden_row_test(links: Links, condition: Tensor, is_inverted: bool, scores: Tensor) -> bool:
    """Whether it is PyTorch's `all(scores == -inf, axis=-1)` in any logical form, or else the opposite."""
    with contextlib.suppress(MismatchError):
        condition = direct_producer(links, condition, ops.BroadcastTo).inputs[0]
    with contextlib.suppress(MismatchError):
        need(condition.shape == (*scores.shape[:-1], 1))
        condition, is_inverted = _without_negations(links, condition, is_inverted)
        elements = reduced_rows(links, condition, ops.ReduceAny if is_inverted else ops.ReduceAll)
        compared, is_inverted = _without_negations(links, elements, is_inverted)
        comparison = producer(links, compared, ops.NotEqual if is_inverted else ops.Equal)
        return elements.shape == scores.shape and with_scalar(comparison) == (scores, -math.inf)
    return False


def _cast_truth(links: Links, ones_and_zeros: Tensor) -> Tensor:
    (condition,) = direct_producer(links, ones_and_zeros, ops.Cast).inputs
    need(condition.dtype == bool)
    return condition


def _without_negations(links: Links, condition: Tensor, is_inverted: bool) -> tuple[Tensor, bool]:
    with contextlib.suppress(MismatchError):
        for _ in range(LONGEST_CHAIN):
            condition, is_inverted = producer(links, condition, ops.Not).inputs[0], not is_inverted
    return condition, is_inverted
