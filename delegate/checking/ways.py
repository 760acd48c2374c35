"""The other ways in which a program may reach a workload's code: by its native entry, and from the cache."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

import numpy as np

from ..backend import Backend, NativeEntry, Workload
from ..errors import ExecutionError
from ..graph import Array
from ..runtime.pipeline import Pipeline

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


def other_ways(pipeline: Pipeline, backend: Backend) -> Iterator[tuple[str, Pipeline]]:
    """Each in words, with a pipeline that is valid until the next. Only a single partition has any."""
    if len(pipeline.calls) != 1:
        return
    (call,) = pipeline.calls
    blobs = call.workload.save()
    workloads = {
        "through its native entry": call.workload.native and _Native(call.workload.native),
        "after `save` and `restore`": backend.restore(blobs) if blobs is not None else None,
    }
    for way, workload in workloads.items():
        if workload:
            calls = [call._replace(workload=workload)]
            with contextlib.closing(Pipeline(pipeline.slots, calls, pipeline.results, pipeline.constants)) as other:
                yield way, other


class _Native(Workload):
    def __init__(self, entry: NativeEntry) -> None:
        self._entry = entry

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        addresses = np.array([array.ctypes.data for array in (*inputs, *outputs)], np.uintp)
        if status := _Function(self._entry.function)(self._entry.context, addresses.ctypes.data):
            raise ExecutionError(self._entry.explain(status))
