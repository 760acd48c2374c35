"""Sequences of tensors. No graph can hold one, so each is a tuple that Python makes and reads between segments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import Array
from ..graph.op import require

Arrays = tuple[Array, ...]


def _position(sequence: Arrays, position: Array, last: int) -> int:
    require(-len(sequence) <= position.item() <= last, f"{len(sequence)} tensors have no position {position.item()}")
    return int(position.item() + (len(sequence) if position.item() < 0 else 0))


def _insert(sequence: Arrays, x: Array, position: Array | None = None) -> Arrays:
    index = len(sequence) if position is None else _position(sequence, position, len(sequence))
    return (*sequence[:index], x, *sequence[index:])


def _erase(sequence: Arrays, position: Array | None = None) -> Arrays:
    index = _position(sequence, np.array(-1) if position is None else position, len(sequence) - 1)
    return sequence[:index] + sequence[index + 1 :]


def _split(x: Array, lengths: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Arrays:
    """SplitToSequence. A scalar `lengths` is the length of every part, except that the last may be shorter."""
    extent, step = x.shape[axis], 1 if lengths is None or lengths.ndim else lengths.item()
    ends = np.cumsum(lengths) if lengths is not None and lengths.ndim else np.arange(step, extent + step, step)
    fits = step > 0 and (lengths is None or not lengths.ndim or (lengths.sum() == extent and (lengths >= 0).all()))
    require(fits, f"{extent} elements do not split into parts of {lengths}")
    parts = np.split(x, ends, axis)[:-1]
    return tuple(
        np.array(part.squeeze(axis) if lengths is None and not keepdims else part, order="C") for part in parts
    )


def _join(sequence: Arrays, *, axis: int, new_axis: int = 0) -> Array:
    return np.ascontiguousarray(np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis))


SEQUENCE_OPS: dict[str, Callable[..., Any]] = {
    "SequenceEmpty": lambda dtype=None: (),
    "SequenceConstruct": lambda *tensors: tensors,
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": lambda sequence, position: sequence[_position(sequence, position, len(sequence) - 1)],
    "SequenceLength": lambda sequence: np.array(len(sequence), np.int64),
    "SplitToSequence": _split,
    "ConcatFromSequence": _join,
}
"""Each takes the inputs in order, and the attributes by name."""
