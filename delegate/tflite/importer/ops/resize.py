"""Resampling of images."""

import functools
from collections.abc import Sequence

from ....graph import Tensor, ops
from ....graph.ops.resize import Resize
from ...host.option_layouts import ResizeOptions
from ..registry import imports
from ..source import Source


def resize(op: type[Resize], node: Source) -> Sequence[Tensor]:
    """Translate a resize into `op`."""
    options = node.options(ResizeOptions)
    size = node.integers(1, guess=lambda: [max(extent, 1) for extent in node.output_type().shape[1:3]] or (1, 1))
    return node.apply(op(size, options.align_corners, options.half_pixel_centers), node.input(0))


imports("RESIZE_BILINEAR", newest_version=4)(functools.partial(resize, ops.ResizeBilinear))
imports("RESIZE_NEAREST_NEIGHBOR", newest_version=4)(functools.partial(resize, ops.ResizeNearestNeighbor))
