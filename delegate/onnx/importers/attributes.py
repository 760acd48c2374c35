"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from typing import NamedTuple

from ...graph import Shape, Tensor
from ...graph.op import require
from ...sizes import greatest
from ..source import Source, Span

Margins = tuple[tuple[int, int], ...]


class Sliding(NamedTuple):
    """A window's size, stride and dilation along each spatial axis."""

    size: Shape
    stride: Shape
    dilation: Shape

    @property
    def spans(self) -> list[int]:
        """The extent that the dilated window covers along each axis."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)]


def read_sliding(node: Source, x: Tensor, size: Shape) -> Sliding:
    """Read and check the attributes `strides` and `dilations`."""
    rank = x.rank - 2
    sliding = Sliding(size, node.attribute("strides", (1,) * rank), node.attribute("dilations", (1,) * rank))
    valid = rank > 0 and all(len(values) == rank and min(values) > 0 for values in sliding)
    require(valid, f"the window needs a positive size, stride and dilation for each spatial axis of {x}")
    return sliding


def read_margins(node: Source, needed: Sequence[int]) -> Margins:
    """The padding before and after each spatial axis. `needed` is each axis's total under the SAME rules."""
    rank, mode = len(needed), auto_pad(node)
    pads = node.attribute("pads", (0,) * 2 * rank)
    require(len(pads) == 2 * rank, f"pads must have {2 * rank} values")
    require(min(pads) >= 0, "pads cannot be negative")
    if mode == "NOTSET":
        return tuple(zip(pads[:rank], pads[rank:], strict=True))
    return ((0, 0),) * rank if mode == "VALID" else share_out(needed, mode)


def auto_pad(node: Source) -> str:
    """The attribute `auto_pad`, with "" read as "NOTSET"."""
    modes = {mode: mode for mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}
    return node.choice("auto_pad", "NOTSET", {**modes, "": "NOTSET"})


def share_out(totals: Sequence[int], mode: str) -> Margins:
    """Split each total padding in two. An odd element goes to the end for SAME_UPPER, and otherwise to the start."""
    doubled = totals if mode == "SAME_UPPER" else [total + 1 for total in totals]
    befores = [greatest(twice, 0) // 2 - greatest(-twice, 0) // 2 for twice in doubled]
    return tuple((before, total - before) for before, total in zip(befores, totals, strict=True))


def same_padding(x: Tensor, strides: Shape, spans: Sequence[int]) -> list[int]:
    """The total padding that SAME needs along each spatial axis. A long stride can make it negative."""
    axes = zip(x.shape[2:], strides, spans, strict=True)
    return [(extent - 1) // stride * stride + span - extent for extent, stride, span in axes]


def forward_margins(node: Source, x: Tensor, needed: Sequence[int]) -> tuple[Tensor, Margins]:
    """The input from the start of its first window on, and the padding around that.

    ONNX Runtime splits negative padding too, and so skips the first elements. The padding at the end may stay negative.
    """
    margins = read_margins(node, needed)
    skipped = {2 + axis: -before for axis, (before, _) in enumerate(margins) if before < 0}
    x = node.slice(x, {axis: Span(count, x.shape[axis] - count) for axis, count in skipped.items()})
    return x, tuple((greatest(before, 0), after) for before, after in margins)
