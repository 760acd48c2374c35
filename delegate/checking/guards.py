"""Runs a pipeline on arrays between guard bytes, to see what it writes and what it leaves unwritten."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..backend import ALIGNMENT, aligned_bytes
from ..errors import BackendError
from ..graph import Array, Tensor
from ..runtime.pipeline import Pipeline

_POISON = 0xF5  # a float of these is huge, and so is never taken for a result


class TrespassError(BackendError):
    """A run wrote where it must not."""

    def __init__(self, tensor: Tensor, is_input: bool) -> None:
        super().__init__(f"the run wrote {'into its input' if is_input else 'outside'} {tensor.name}")
        self.tensor, self.is_input = tensor, is_input


def run_guarded(
    pipeline: Pipeline, tensors: Sequence[Tensor], inputs: Sequence[Array], is_aligned: bool = True
) -> list[Array]:
    """`tensors` are its inputs and then its results. The arrays are spoilt afterwards, as they serve one call."""
    starts = [ALIGNMENT + (0 if is_aligned else tensor.dtype.itemsize) for tensor in tensors]
    blocks = [aligned_bytes(start + x.type.nbytes + ALIGNMENT) for x, start in zip(tensors, starts, strict=True)]
    arrays: list[Array] = []
    for tensor, block, start in zip(tensors, blocks, starts, strict=True):
        block[:] = _POISON
        arrays.append(np.ndarray(tensor.shape, tensor.dtype, block, start))
    for array, values in zip(arrays, inputs, strict=False):
        array[...] = values
    pipeline.execute(arrays[: len(inputs)], arrays[len(inputs) :])
    for tensor, array, values in zip(tensors, arrays, inputs, strict=False):
        if array.tobytes() != values.tobytes():
            raise TrespassError(tensor, is_input=True)
    results = [array.copy() for array in arrays[len(inputs) :]]
    for tensor, block, start in zip(tensors, blocks, starts, strict=True):
        if (block[:start] != _POISON).any() or (block[-ALIGNMENT:] != _POISON).any():
            raise TrespassError(tensor, is_input=False)
        block[:] = _POISON
    return results
