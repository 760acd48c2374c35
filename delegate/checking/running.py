"""Runs a pipeline in ways that expose a backend's faults.

Its arrays are surrounded by guard bytes and filled with poison, to detect stray and missing writes. It is also run
through its native entry and after `save` and `restore`, as real programs run it.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

import numpy as np

from ..backend import ALIGNMENT, Backend, DeviceWorkload, NativeEntry, Workload, aligned_bytes
from ..errors import BackendError, ExecutionError
from ..graph import Array, Tensor
from ..runtime.closing import close_each
from ..runtime.pipeline import Pipeline

_POISON = 0xF5  # four of these bytes make a huge float, which is never mistaken for a result
_Function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


class StrayWriteError(BackendError):
    """A run wrote into an input, or outside its arrays."""

    def __init__(self, tensor: Tensor, is_input: bool) -> None:
        super().__init__(f"the run wrote {'into its input' if is_input else 'outside'} {tensor.name}")
        self.tensor, self.is_input = tensor, is_input


def run_guarded(
    pipeline: Pipeline, tensors: Sequence[Tensor], inputs: Sequence[Array], is_aligned: bool = True
) -> list[Array]:
    """Run between guard bytes, and return the results. `tensors` are the pipeline's inputs and then its results.

    Afterwards the arrays are overwritten, to catch a workload that keeps pointers to them.
    """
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
            raise StrayWriteError(tensor, is_input=True)
    results = [array.copy() for array in arrays[len(inputs) :]]
    for tensor, block, start in zip(tensors, blocks, starts, strict=True):
        if (block[:start] != _POISON).any() or (block[-ALIGNMENT:] != _POISON).any():
            raise StrayWriteError(tensor, is_input=False)
        block[:] = _POISON
    return results


def other_ways(pipeline: Pipeline, backend: Backend) -> Iterator[tuple[str, Pipeline]]:
    """Yield (description, pipeline) for running through the native entry, and after `save` and `restore`.

    Each pipeline is valid until the next is requested. Yields nothing if another backend runs part of the graph.
    """
    if any(call.backend != backend.name for call in pipeline.calls):
        return
    for way, remake in ("through its native entry", _native), ("after `save` and `restore`", _restored):
        workloads = [workload for call in pipeline.calls if (workload := remake(call.workload, backend))]
        if workloads and len(workloads) == len(pipeline.calls):
            with contextlib.closing(pipeline.with_workloads(workloads)) as other:
                yield way, other
        else:
            close_each(workloads)


def _native(workload: Workload, _backend: Backend) -> Workload | None:
    is_shared = isinstance(workload, DeviceWorkload) and (workload.resident_inputs or workload.resident_outputs)
    return _Native(workload.native) if workload.native and not is_shared else None


def _restored(workload: Workload, backend: Backend) -> Workload | None:
    blobs = workload.save()
    return None if blobs is None else backend.restore(blobs)


class _Native(Workload):
    def __init__(self, entry: NativeEntry) -> None:
        self._entry = entry

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        addresses = np.array([array.ctypes.data for array in (*inputs, *outputs)], np.uintp)
        if status := _Function(self._entry.function)(self._entry.context, addresses.ctypes.data):
            raise ExecutionError(self._entry.explain(status))
