"""The other ways in which a program may reach a workload's code: by its native entry, and from the cache."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

import numpy as np

from ..backend import Backend, DeviceWorkload, NativeEntry, Workload
from ..errors import ExecutionError
from ..graph import Array
from ..runtime.closing import close_each
from ..runtime.pipeline import Pipeline

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


def other_ways(pipeline: Pipeline, backend: Backend) -> Iterator[tuple[str, Pipeline]]:
    """Each in words, with a pipeline that is valid until the next. There are none if another backend has a part."""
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
