"""Padding."""

from collections.abc import Sequence

import numpy as np

from ....errors import UnsupportedError
from ....graph import Tensor, ops
from ....graph.op import require
from ...host.option_layouts import MirrorPadOptions, StablehloPadOptions
from ..registry import imports
from ..source import Source
from .stablehlo import listed

_REFLECT, _SYMMETRIC = 1, 2


@imports("PAD", newest_version=6)
@imports("PADV2", newest_version=6)
def pad(node: Source) -> Sequence[Tensor]:
    value = [node.input(2)] if node.has_input(2) else []
    return node.apply(ops.Pad(pairs(node, 1)), node.input(0), *value)


@imports("MIRROR_PAD", newest_version=3)
def mirror_pad(node: Source) -> Sequence[Tensor]:
    mode = node.options(MirrorPadOptions).mode
    if mode not in (_REFLECT, _SYMMETRIC):
        raise UnsupportedError(f"the mirror mode {mode} is unknown")
    return node.apply(ops.Pad(pairs(node, 1), "reflect" if mode == _REFLECT else "symmetric"), node.input(0))


@imports("DILATE", newest_version=1)
def dilate(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    return node.apply(ops.Dilate(node.integers(1, guess=lambda: [1] * x.rank)), x, node.input(2))


@imports("STABLEHLO_PAD", newest_version=1)
def stablehlo_pad(node: Source) -> Sequence[Tensor]:
    options, x = node.options(StablehloPadOptions), node.input(0)
    before, after, between = (listed(numbers, x.rank) for numbers in (options.before, options.after, options.between))
    result = spaced_out(node, x, node.input(1), [gap + 1 for gap in between], before, after)
    # TFLite gives an empty result the size 0 on every axis.
    return node.apply(ops.Reshape(result.shape if result.size else (0,) * x.rank), result)


def spaced_out(
    node: Source, x: Tensor, value: Tensor, steps: Sequence[int], before: Sequence[int], after: Sequence[int]
) -> Tensor:
    """Dilate `x`, and then pad it with `value`. A negative padding crops."""
    if any(step != 1 for step in steps):
        x = node.step(ops.Dilate(tuple(steps)), x, value)
    sizes = tuple(max(sum(parts), 0) for parts in zip(x.shape, before, after, strict=True))
    if max((*before, *after), default=0) > 0:
        x = node.step(ops.Pad(tuple((max(a, 0), max(b, 0)) for a, b in zip(before, after, strict=True))), x, value)
    return x if x.shape == sizes else node.step(ops.Slice(tuple(max(-count, 0) for count in before), sizes), x)


def pairs(node: Source, position: int) -> tuple[tuple[int, int], ...]:
    """Read an input that holds (before, after) for each axis."""
    shape = node.input_type(position).shape
    require(shape[1:] == (2,), f"input {position} of {node.host.op} must hold pairs")
    values = node.integers(position, guess=lambda: np.zeros(shape))
    return tuple(zip(values[::2], values[1::2], strict=True))
