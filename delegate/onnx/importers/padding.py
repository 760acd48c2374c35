"""Padding."""

from collections.abc import Sequence
from typing import Any

from ...graph import Tensor, ops
from ...graph.op import normalize_axis, require
from ..source import Source, Span, imports
from ..terms import Term

_MODES: dict[str, Any] = {mode: mode for mode in ("constant", "reflect", "edge", "wrap")}


@imports("Pad", since=2)
def pad(node: Source) -> Tensor:
    x, pads, mode = node.input(0), node.integers(1, "pads"), node.choice("mode", "constant", _MODES)
    axes = [normalize_axis(axis, x.rank) for axis in node.integers(3, default=range(x.rank))]
    require(len(pads) == 2 * len(axes), f"there must be {2 * len(axes)} pads")
    pairs = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    margins = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    op = ops.Pad(tuple((max(before, 0), max(after, 0)) for before, after in margins), mode)
    value = node.optional(2) or node.constant(node.attribute("value", 0), x.dtype)
    shape = [extent + sum(margin) for extent, margin in zip(x.shape, margins, strict=True)]
    if 0 in shape:
        return node.zeros(shape, x.dtype)
    if mode != "constant":
        x = _crop(node, x, margins)
        return _wrap(node, x, op) if mode == "wrap" else node.apply(op, x)
    # then omit it, so that passes can fold the Pad into a convolution
    is_zero = value.data is not None and not any(value.data.tobytes())
    return _crop(node, node.apply(op, x) if is_zero else node.apply(op, x, value), margins)


def _wrap(node: Source, x: Tensor, op: ops.Pad) -> Tensor:
    """Wrap-around padding. Our op wraps only once, so margins longer than the input use a Gather."""
    if not x.size or all(max(margin) <= extent for margin, extent in zip(op.paddings, x.shape, strict=True)):
        return node.apply(op, x)
    for axis, (before, after) in enumerate(op.paddings):
        if before or after:
            places = Term(node, node.positions(before + x.shape[axis] + after)) - before
            x = node.apply(ops.Gather(axis), x, places.apply(ops.FloorMod(), x.shape[axis]).tensor)
    return x


def _crop(node: Source, x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    """Apply the negative margins, which crop."""
    kept = [
        Span(max(-before, 0), n + min(before, 0) + min(after, 0))
        for n, (before, after) in zip(x.shape, margins, strict=True)
    ]
    require(all(each.length >= 0 for each in kept), "it crops more than there is")
    return node.slice(x, dict(enumerate(kept)))
