"""Multiplies only once the channels that are the same in every pixel.

A segmenter's head broadcasts the image's mean to all pixels, concatenates it with their own channels, and mixes them by
a 1×1 convolution. The mean's part of that sum is the same for all pixels, so it is computed once and added.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph import Array, Node, Tensor, ops
from ...graph.ops.resize import Resize
from ...graph.rewriting import Links, NewNodes, for_each_node


@for_each_node
def split_uniform_channels(node: Node[Any], links: Links) -> Sequence[Node[Any]] | None:
    """Split such a convolution into one for the uniform channels and one for the rest."""
    join = links.producers.get(node.inputs[0]) if _mixes_float_channels(node) else None
    if join is None or not isinstance(join.op, ops.Concatenate) or join.op.axis not in (3, -1):
        return None
    pixels = [_spread_pixel(part, links) for part in join.inputs]
    # Bilinear resizing turns an infinite pixel into NaN in some places, so the uniform part of the sum is resized in
    # the same way. Only pixels that were resized alike can go into that part.
    spreads = [links.producers[part].op if pixel else None for part, pixel in zip(join.inputs, pixels, strict=True)]
    if sampling := next((op for op in spreads if isinstance(op, ops.ResizeBilinear)), None):
        pixels = [pixel if op == sampling else None for pixel, op in zip(pixels, spreads, strict=True)]
    uniform = [pixel for pixel in pixels if pixel is not None]
    varying = [part for part, pixel in zip(join.inputs, pixels, strict=True) if pixel is None]
    if not (uniform and varying) or links.uses(join.output) > 1:
        return None
    _, weights, *bias = node.inputs
    is_uniform = np.repeat([pixel is not None for pixel in pixels], [int(part.shape[3]) for part in join.inputs])
    new = NewNodes(node.name)

    def share_of(parts: Sequence[Tensor], channels: Array, *addend: Tensor) -> Tensor:
        assert weights.data is not None
        own = np.ascontiguousarray(weights.data[..., channels])
        x = new.apply(join.op, *parts) if len(parts) > 1 else parts[0]
        return new.apply(ops.Conv2D(), x, Tensor(weights.name, weights.type.with_shape(own.shape), own), *addend)

    once = share_of(uniform, is_uniform)
    once = new.apply(sampling, once) if sampling else once
    rest = share_of(varying, ~is_uniform, *bias)
    new.apply(ops.Add(activation=node.op.activation, finite=node.op.finite), rest, once)
    return new.ending_in(node.output)


def _mixes_float_channels(node: Node[Any]) -> bool:
    """Whether it is a float 1×1 convolution over all channels. Splitting an integer one would round twice."""
    if not isinstance(node.op, ops.Conv2D):
        return False
    x, weights = node.inputs[:2]
    is_pointwise = weights.shape[1:] == (1, 1, x.shape[3]) and set(node.op.stride) == {1}
    is_float = weights.dtype == "float32" and weights.data is not None
    return is_float and is_pointwise and node.output.shape[:3] == x.shape[:3]


def _spread_pixel(image: Tensor, links: Links) -> Tensor | None:
    """The image of one pixel that this one repeats, if there is one."""
    spread = links.producers.get(image)
    if spread is None or not isinstance(spread.op, Resize | ops.BroadcastTo):
        return None
    pixel = spread.inputs[0]
    return pixel if image.shape[3] and pixel.shape == (image.shape[0], 1, 1, image.shape[3]) else None
