"""Resizes each channel as an image of its own, where the larger of the two images has its channels first.

The resize ops take channels last. Without this, a segmenter would transpose its whole enlarged result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...graph import Node, ops
from ...graph.ops.resize import Resize
from ...graph.rewriting import Links, NewNodes, for_each_node, need
from ...sizes import example

_TO_CHANNELS_FIRST, _TO_CHANNELS_LAST = ops.Transpose((0, 3, 1, 2)), ops.Transpose((0, 2, 3, 1))


@for_each_node
def resize_planes(node: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    """The transpositions that it adds are left for the layout pass to cancel."""
    need(isinstance(node.op, Resize))
    (x,), output = node.inputs, node.output
    batch, height, width, channels = x.shape
    need(example(channels) > 1 and example(height * width) > 1 and example(output.size))
    if example(output.size - x.size) > 0:
        need(all(reader and reader.op == _TO_CHANNELS_FIRST for reader in links.readers[output]))
    else:
        need(x in links.producers and links.producers[x].op == _TO_CHANNELS_LAST)
    new = NewNodes(node.name)
    planes = new.reshape(new.apply(_TO_CHANNELS_FIRST, x), (batch * channels, height, width, 1))
    resized = new.apply(node.op, planes, like=output)
    new.apply(_TO_CHANNELS_LAST, new.reshape(resized, (batch, channels, *node.op.size)))
    return new.ending_in(output)
