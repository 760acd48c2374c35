"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from typing import NamedTuple

from ...graph import Shape, Tensor
from ...graph.op import require
from ..source import Source

Margins = tuple[tuple[int, int], ...]


class Sliding(NamedTuple):
    """One value for each spatial axis."""

    size: Shape
    stride: Shape
    dilation: Shape

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)]


def read_sliding(node: Source, x: Tensor, size: Shape) -> Sliding:
    rank = x.rank - 2
    sliding = Sliding(size, node.attribute("strides", (1,) * rank), node.attribute("dilations", (1,) * rank))
    valid = rank > 0 and all(len(values) == rank and min(values) > 0 for values in sliding)
    require(valid, f"the window needs a positive size, stride and dilation for each spatial axis of {x}")
    return sliding


def read_margins(node: Source, needed: Sequence[int]) -> Margins:
    """The padding before and after each spatial axis. `needed` is what the two SAME rules share out along each."""
    rank, mode = len(needed), auto_pad(node)
    pads = node.attribute("pads", (0,) * 2 * rank)
    require(len(pads) == 2 * rank, f"pads must have {2 * rank} values")
    if mode.startswith("SAME"):
        return share_out([max(total, 0) for total in needed], mode)
    require(mode == "NOTSET" or not any(pads), "auto_pad excludes pads")
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def auto_pad(node: Source) -> str:
    return node.choice("auto_pad", "NOTSET", {mode: mode for mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")})


def share_out(totals: Sequence[int], mode: str) -> Margins:
    """An odd element goes to the end for SAME_UPPER, and otherwise to the start."""
    befores = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return tuple((before, total - before) for before, total in zip(befores, totals, strict=True))


def forward_margins(node: Source, x: Tensor, sliding: Sliding) -> Margins:
    axes = zip(x.shape[2:], sliding.stride, sliding.spans, strict=True)
    return read_margins(node, [(extent - 1) // stride * stride + span - extent for extent, stride, span in axes])
