"""Sampling at coordinates that a tensor gives, as a weighted sum of gathers."""

import functools
import itertools
import math
import operator

from ...graph import Tensor, ops
from ...graph.op import require, require_rank
from ...graph.ops.elementwise import is_float
from ..source import Source, imports
from ..terms import Term
from .resize import cubic_weight, linear_weight

_MODES = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}  # the taps on either side


@imports("GridSample", widens=True)
def grid_sample(node: Source) -> Tensor:
    x, grid = node.inputs()
    batch, channels, *extents = x.shape
    fits = extents and (grid.rank, grid.shape[0], grid.shape[-1]) == (x.rank, batch, len(extents))
    require(fits, f"{grid} must have a coordinate for each spatial axis of {x}")
    reach, aligned = node.choice("mode", "linear", _MODES), bool(node.attribute("align_corners", 0))
    padding = node.choice("padding_mode", "zeros", {name: name for name in ("zeros", "border", "reflection")})
    dtype = x.dtype if is_float(x.dtype) or not reach else grid.dtype
    pixels = node.reshape(node.move_axis(node.cast(x, dtype), 1, -1), (batch, math.prod(extents), channels))
    # The coordinates are listed from the last axis to the first.
    places = (Term(node, node.take(grid, -1, position)) for position in reversed(range(len(extents))))
    along = [_taps(place, extent, reach, aligned, padding) for place, extent in zip(places, extents, strict=True)]
    terms = []
    for taps in itertools.product(*along):
        indices, insides, weights = zip(*taps, strict=True)
        index = indices[0]
        for following, extent in zip(indices[1:], extents[1:], strict=True):
            index = index * extent + following
        value = Term(node, pixels).apply(ops.Gather(1, batch_dims=1), index)
        if padding == "zeros":
            value = functools.reduce(operator.and_, insides).reshape(*grid.shape[:-1], 1).choose(value, 0)
        if reach:
            value *= functools.reduce(operator.mul, weights).cast(dtype).reshape(*grid.shape[:-1], 1)
        terms.append(value)
    return node.move_axis(functools.reduce(operator.add, terms).cast(x.dtype).tensor, -1, 1)


@imports("RoiAlign", widens=True)
def align_regions(node: Source) -> Tensor:
    """Each bin is the mean of a grid of samples. Without a `sampling_ratio`, the grid fits the largest region."""
    x, boxes, items = node.inputs()
    require_rank(x, 4)
    node.expect("mode", "avg")
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    shift = node.choice("coordinate_transformation_mode", default, {"half_pixel": 0.5, "output_half_pixel": 0})
    corners = Term(node, boxes) * node.attribute("spatial_scale", 1.0) - shift
    (batch, channels, height, width), count, ratio = x.shape, boxes.shape[0], node.attribute("sampling_ratio", 0)

    def taps(axis: int, extent: int, bins: int) -> tuple[Term, Term]:
        """Indices and weights, as [region, bin, tap]."""
        start, end = (Term(node, node.take(corners.tensor, 1, i)).reshape(count, 1, 1) for i in (axis, axis + 2))
        length = (end - start if shift else (end - start).apply(ops.Clamp(1))) / bins
        samples = length * 0 + ratio if ratio > 0 else length.apply(ops.Ceil()).apply(ops.Clamp(0))
        most = (
            ratio
            if ratio > 0 or not count
            else node.scope.known(samples.apply(ops.ReduceMax()).cast("int64").tensor).item()
        )
        numbers = Term(node, node.positions(max(most, 1), x.dtype))
        places = start + length * (
            Term(node, node.positions(bins, x.dtype)).reshape(bins, 1) + (numbers + 0.5) / samples
        )
        share = ((numbers < samples) & (places >= -1) & (places <= extent)).choose(1 / samples, 0)
        places = places.clamp(0, extent - 1)
        below = places.apply(ops.Floor())
        indices = node.join([each.cast("int32").tensor for each in (below, (below + 1).clamp(0, extent - 1))], 2)
        weights = node.join([(share * each).tensor for each in (1 - (places - below), places - below)], 2)
        return Term(node, indices), Term(node, weights)

    by_row, by_column = (
        taps(1, height, node.attribute("output_height", 1)),
        taps(0, width, node.attribute("output_width", 1)),
    )
    rows, row_weights = (each.reshape(count, each.tensor.shape[1], 1, each.tensor.shape[2], 1, 1) for each in by_row)
    columns, column_weights = (
        each.reshape(count, 1, each.tensor.shape[1], 1, each.tensor.shape[2], 1) for each in by_column
    )
    index = (Term(node, items).cast("int32").reshape(count, 1, 1, 1, 1, 1) * height + rows) * width + columns
    pixels = Term(node, node.move_axis(x, 1, -1)).reshape(batch * height * width, channels)
    values = pixels.apply(ops.Gather(), index.reshape(*index.tensor.shape[:-1]))
    return node.move_axis((values * (row_weights * column_weights)).apply(ops.Sum((3, 4))).tensor, -1, 1)


def _taps(place: Term, extent: int, reach: int, aligned: bool, padding: str) -> list[tuple[Term, Term, Term]]:
    """Along one axis, for each tap: its index, whether that lies within the input, and its weight."""
    place = (place + 1) / 2 * (extent - 1) if aligned else ((place + 1) * extent - 1) / 2

    def brought_in(x: Term) -> Term:
        if padding == "reflection" and extent > 1:
            low, span = (0, extent - 1) if aligned else (-0.5, extent)
            x = span - abs(abs(x - low).apply(ops.Remainder(), 2 * span) - span) + low
        return x.clamp(0, extent - 1)

    if padding != "zeros" and reach < 2:  # a cubic's taps are brought into range one by one, below
        place = brought_in(place)
    nearest = place.apply(ops.Floor() if reach else ops.Round())
    taps = []
    for offset in range(1 - reach, reach + 1) if reach else [0]:
        tap = nearest + offset
        weight = cubic_weight(-0.75, abs(tap - place)) if reach == 2 else linear_weight(abs(tap - place))
        index = brought_in(tap) if reach == 2 else tap.clamp(0, extent - 1)
        taps.append((index.cast("int32"), (tap >= 0) & (tap <= extent - 1), weight))
    return taps
