"""Padding."""

from collections.abc import Sequence
from ctypes import Structure, c_int

import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ...graph.op import require
from ..importer import Source, imports

_REFLECT, _SYMMETRIC = 1, 2


class MirrorPadOptions(Structure):
    _fields_ = (("mode", c_int),)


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


def pairs(node: Source, position: int) -> tuple[tuple[int, int], ...]:
    """An input that holds (before, after) for each axis."""
    shape = node.input_type(position).shape
    require(shape[1:] == (2,), f"input {position} of {node.host.op} must hold pairs")
    values = node.integers(position, guess=lambda: np.zeros(shape))
    return tuple(zip(values[::2], values[1::2], strict=True))
