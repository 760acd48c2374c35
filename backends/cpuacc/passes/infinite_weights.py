"""Keeps weights that are not finite away from a convolution's padding, since zero times one of them is NaN."""

from __future__ import annotations

import numpy as np

from delegate.lowering import Builder, Conv, DepthwiseConv, Expr, Load, View, select
from delegate.lowering.windows import sum_without_padding, taps_inside

from .contractions import Redo
from .recasting import recast


def tap_weights(conv: Conv | DepthwiseConv, weights: View) -> Expr:
    """Weights of the shape of a `window_view`, as zeros wherever they meet the padding and might be infinite."""
    return select(taps_inside(conv, weights.shape), Load(weights), 0) if conv.must_skip_padding else Load(weights)


def emit_redo(builder: Builder, conv: Conv, padded: View) -> None:
    """To follow the convolution of the `padded` image. A run that has such weights takes the sums again, slowly."""
    is_wild = (~(abs(Load(conv.weights)) < np.inf)).cast(np.int32)
    trouble = builder.reshape(builder.reduce("maximum", is_wild, conv.weights.shape, range(4)), ())
    builder.emit(recast(sum_without_padding(conv, padded), Redo, trouble=trouble))
