"""Resizes each channel as a separate image, if the larger of input and output is stored channels-first.

The resize ops take channels last. Without this, a segmenter would transpose its whole enlarged result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...graph import Node
from ...graph.ops.resize import Resize
from ...graph.rewriting import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Links, for_each_node, need, plane_by_plane
from ...sizes import example


@for_each_node
def resize_planes(node: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    """Rewrite one resize. The layout pass then cancels the transpositions that this adds."""
    need(isinstance(node.op, Resize))
    (x,), output = node.inputs, node.output
    _, height, width, channels = x.shape
    need(example(channels) > 1 and example(height * width) > 1 and example(output.size))
    if example(output.size - x.size) > 0:
        need(all(reader and reader.op == TO_CHANNELS_FIRST for reader in links.readers[output]))
    else:
        need(x in links.producers and links.producers[x].op == TO_CHANNELS_LAST)
    return plane_by_plane(node)
