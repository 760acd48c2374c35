"""Reads the steps between attention's two products: scales, a soft cap, masks and the softmax."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ...graph import Node, Tensor, ops
from ...graph.rewriting import Links, MismatchError, need
from .factors import Factor, Factored, by_axis, joined, leaves
from .hidden_rows import added_condition, is_hidden_row_test, is_nan_test, zeroing_condition
from .reading import Scaling, only_reshapes, scalar, scaling
from .repetition import unrepeated

_HIDING_SCORE = -(2.0**24)  # as in `ops.Attention`, a key with a score this low has no weight beside an unmasked one


class Mask(NamedTuple):
    """A mask that is applied to the scores."""

    values: Factored
    is_inverted: bool = False
    """Whether a bool mask hides where it is true, or a float mask is subtracted."""
    gain: float = 1.0
    """The factor by which the scores were multiplied after the mask was added."""

    @property
    def is_added(self) -> bool:
        """Whether it is a float mask."""
        return bool(self.values.tensor.dtype != bool)


class Scores:
    """The steps applied so far to the first product's result, as the fields of an `ops.Attention`."""

    def __init__(self, links: Links, factors: list[Factor]) -> None:
        self.factors = factors
        """The factors of the scores, in their current order."""
        self.key_axis: list[Factor] = []
        """The factors along which the softmax runs."""
        self.masks: list[Mask] = []
        self._links, self._op = links, ops.Attention()
        self._softmax: Node[Any] | None = None
        self._scaling = Scaling()

    def follow(self, node: Node[Any], x: Tensor) -> None:
        """Account for a node whose input `x` holds the scores."""
        match node.op:
            case _ if only_reshapes(node):
                pass
            case ops.Transpose():
                axes = by_axis(self.factors, x.shape)
                self.factors = joined(axes[axis] for axis in node.op.order)
            case _ if self._softmax:
                self._zero_hidden_rows(node, x, self._softmax)
            case ops.Mul() | ops.Div():
                operand, gain = scaling(node)
                need(operand is x)
                self._multiply(gain, node.op.finite)
            case ops.Tanh():
                need(not self._op.soft_cap and not self.masks)
                self._change(soft_cap=1.0)
            case ops.Add() | ops.Sub():
                self._add(node, x)
            case ops.Select():
                self._select(node, x)
            case ops.Softmax():
                # Softmax applies beta after subtracting the maximum, so it does not overflow where we would.
                need(abs(node.op.beta) <= 1 or self._op.soft_cap)
                self._multiply(node.op.beta, finite=False)
                self._softmax, self.key_axis = node, by_axis(self.factors, x.shape)[node.op.axis]
            case _:
                raise MismatchError

    def op(self, keys: Scaling, values: Scaling) -> ops.Attention:
        """The op, once all steps have been followed. It applies these scalings to the keys and the values itself."""
        # If something else reads the weights, they must be computed in full anyway.
        need(self._softmax and self._links.uses(self._softmax.output) == (3 if self._op.zero_nan_rows else 1))
        scale = self._scaling.gain * keys.gain
        need(all(2.0**-60 < abs(number) < 2.0**60 for number in (scale, keys.gain, self._op.soft_cap or 1)))
        return dataclasses.replace(
            self._op,
            scale=scale,
            key_scale=keys.gain,
            key_limit=keys.limit,
            value_limit=values.limit,
            score_limit=math.inf if self._op.soft_cap else self._scaling.limit,
        )

    def _change(self, **fields: Any) -> None:
        self._op = dataclasses.replace(self._op, **fields)

    def _beside_scores(self, tensor: Tensor, node: Node[Any]) -> Factored:
        """The factors of the operand that an elementwise node combines with the scores."""
        return Factored.broadcasting(tensor, by_axis(self.factors, node.output.shape))

    def _multiply(self, gain: float, finite: bool) -> None:
        """Account for a gain g. After a soft cap c, g * c * tanh(s / c) is the soft cap g * c of the scores g * s."""
        need(gain)
        self._change(soft_cap=self._op.soft_cap * gain)
        self._scaling = self._scaling.then(Scaling.by(gain, finite and not any(x.is_added for x in self.masks)))
        if not self.masks or (gain == 1 and not finite):
            return
        # The gain goes into the mask, unless that could change which sums overflow.
        need(len(self.masks) == 1 and 0 < gain <= 1)
        if (mask := self.masks[0]).is_added:
            need(self._op.finite or not finite)
            self.masks[0] = mask._replace(gain=mask.gain * gain)
        else:
            bounds = ops.Activation.NONE.bounds(np.dtype(np.float32), finite)
            self._change(hidden_score=float(np.clip(self._op.hidden_score * gain, *bounds)))

    def _add(self, node: Node[Any], x: Tensor) -> None:
        is_subtracted = isinstance(node.op, ops.Sub)
        need(len(node.inputs) == 2 and (node.inputs[0] is x or not is_subtracted))
        need(node.op.finite == self._op.finite or not any(mask.is_added for mask in self.masks))
        self._change(finite=node.op.finite)
        self.masks.append(Mask(self._beside_scores(node.inputs[node.inputs[0] is x], node), is_subtracted))

    def _select(self, node: Node[Any], x: Tensor) -> None:
        condition, if_true, if_false = node.inputs
        hidden_score = scalar(if_true if x is if_false else if_false)
        need(hidden_score is not None)
        need(hidden_score == self._op.hidden_score or all(mask.is_added for mask in self.masks))
        self._change(hidden_score=hidden_score)
        self.masks.append(Mask(self._beside_scores(condition, node), x is if_false))

    def _zero_hidden_rows(self, node: Node[Any], weights: Tensor, softmax: Node[Any]) -> None:
        links, (scores,) = self._links, softmax.inputs
        condition, zeroes_if_true = zeroing_condition(links, node, weights)
        follows_softmax = weights is softmax.output
        is_along_rows = follows_softmax and softmax.op.axis in (-1, scores.rank - 1)
        # Only a Select removes the NaN of a fully masked row; a product would keep it.
        selects = isinstance(node.op, ops.Select)
        if selects and follows_softmax and is_nan_test(links, condition, not zeroes_if_true, weights):
            self._change(zero_nan_rows=True)
        elif not (selects and is_along_rows and is_hidden_row_test(links, condition, not zeroes_if_true, scores)):
            self._mask_again(Mask(self._beside_scores(condition, node), zeroes_if_true), selects)
        self._change(zero_hidden_rows=True)

    def _mask_again(self, again: Mask, selects: bool) -> None:
        """Accept the only mask being applied again after the softmax, which changes only fully masked rows."""
        need(len(self.masks) == 1)
        mask, hidden_score = self.masks[0], self._op.hidden_score
        if mask.is_added:
            added, _ = unrepeated(self._links, mask.values)
            condition, number = added_condition(self._links, added.tensor)
            need(math.isfinite(number))
            hidden_score = number * mask.gain * (-1 if mask.is_inverted else 1)
            mask = Mask(Factored(condition, added.factors))
        first, second = (unrepeated(self._links, x.values)[0] for x in (mask, again))
        need(first.tensor is second.tensor and leaves(first.factors) == leaves(second.factors))
        need(mask.is_inverted == again.is_inverted)
        need(hidden_score <= _HIDING_SCORE and (selects or hidden_score > -math.inf))
        self.masks, self._scaling = [mask], self._scaling.then(Scaling.by(1, self._op.finite))
        self._change(hidden_score=-math.inf, finite=False)
